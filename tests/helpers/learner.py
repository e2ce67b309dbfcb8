"""A model that has really learnt some of the generated corpus, in seconds and without DeepSpeed."""

from functools import cache

import numpy as np
import torch

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.config import DecodeConfig
from polyhead.train.kernels import PORTABLE
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.model_folder import ModelMetadata, save_model
from polyhead.train.tasks.translation import TranslationTask

SHAPE = {"encoder_layers": 1, "decoder_layers": 1, "width": 48, "ffn_width": 64, "heads": 4, "norm": "pre"}
SOURCES, REFERENCES = map(list, zip(*generate()["test"][:64], strict=True))


@cache
def vocabulary():
    return Vocabulary.learn([text for pair in generate()["train"][:1000] for text in pair], 600)


def _task(changes):
    torch.manual_seed(0)
    task = TranslationTask(ModelConfig(**SHAPE | changes), len(vocabulary()))
    return task, task.build(PORTABLE, recompute=False)


@cache
def _learnt():
    task, model = _task({})
    sources, targets = zip(*generate()["train"][:4000], strict=True)
    examples = Examples.of(source=vocabulary().encode(sources), target=vocabulary().encode(targets))
    optimizer, steps = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), fused=True), 250
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 1e-2 * min((step + 1) / 20, 2 * (1 - step / steps), 1)
        batch = task.collate(examples.take((np.arange(32) + 32 * step) % len(examples)))
        (model(batch, 0.1)[0] / batch.count).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def save(folder, model, words=None):
    metadata = ModelMetadata(
        model=model.config,
        vocab_size=len(vocabulary()),
        source_lang="en",
        target_lang="de",
        decode=DecodeConfig(beam=4, alpha=0.6),
        trained_on_generated_text=True,
        batch_tokens=384,
    )
    folder.mkdir(parents=True, exist_ok=True)
    save_model(folder, metadata, model.state_dict(), words or vocabulary())
    return folder


def learnt(folder):
    return save(folder, _learnt())


def untrained(folder, **changes):
    """With noise on every parameter, so that no bias is zero and no gain is one."""
    model = _task(changes)[1]
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return save(folder, model)
