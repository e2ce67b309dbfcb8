"""Generated text and untrained models for the tests of summarization, dialogue and grammar correction."""

import io
import json
from functools import cache
from unittest.mock import patch

import torch

from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.launch.cli import main
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.model_folder import ModelMetadata, save_model

SMALL = ["data.vocab_size=330", "data.pack_tokens=64", "train.batch_tokens=128", "decode.max_length=6"]


def sentences(count):
    return list(dict.fromkeys(source for source, _ in generate()["valid"]))[:count]


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def run(capsys, *arguments, stdin=""):
    """A command's lines of output."""
    capsys.readouterr()
    with patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))):
        status = main(list(map(str, arguments)))
    printed = capsys.readouterr()
    assert status == 0, printed.err
    return printed.out.split("\n")[:-1]


@cache
def vocabulary():
    return Vocabulary.learn(sentences(200), 400)


def untrained(folder, task, options=None, **decode):
    torch.manual_seed(0)
    shape = ModelConfig(encoder_layers=1, decoder_layers=1, width=16, ffn_width=16, heads=2)
    metadata = ModelMetadata(
        task=task,
        options=options or {},
        model=shape,
        vocab_size=len(vocabulary()),
        source_lang="en",
        target_lang="en",
        decode={"beam": 2, "alpha": 1, "max_length": 6} | decode,
    )
    folder.mkdir()
    save_model(folder, metadata, Seq2Seq(shape, metadata.vocab_size).state_dict(), vocabulary())
    return folder
