"""Train to a BLEU score with Muon and with `auto`, and time decoding in fp32 and in 16 bits."""

import json
import time
from pathlib import Path

import sacrebleu
import torch

from gpu_parts.setting import BIG, FOLDER, REAL_CORPUS, REHEARSAL, TEXT, TINY, case, record
from polyhead.data_pipeline.errors import Failure
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch import cli
from polyhead.launch.config import load_config
from polyhead.train import Translator
from polyhead.train.kernels import PLAIN
from polyhead.train.storage.model_folder import ModelMetadata, save_model
from polyhead.train.task_config import task_of

_LEAST_BLEU = 50  # on the built-in corpus, which a model that trains at all learns almost perfectly
_OUTPUT_TOKENS = 30
_DECODING = f"Decoding Transformer-big, {_OUTPUT_TOKENS} tokens a sentence"
_DEVICE = "cpu" if REHEARSAL else "cuda"


def _precisions() -> list[str]:
    if REHEARSAL:
        return ["fp32", "bf16"]
    return ["fp32", *["bf16"] * torch.cuda.is_bf16_supported(including_emulation=False), "fp16"]


def to_bleu(name: str) -> int:
    """Run `polyhead train` to its end, and translate its held-out text again in each precision.

    It trains on the user's corpus, or else on the built-in one, since the text for timing has nothing to learn.
    """
    recipe = {
        "muon": ["experiment=multi30k"] if REAL_CORPUS else ["experiment=quickstart", "optim=muon"],
        "auto": ["experiment=auto"],
    }[name]
    budget = [*TINY, "train.max_steps=20", "decode.max_length=8"] if REHEARSAL else ["train.max_minutes=1"]
    overrides = [*recipe, *budget, f"data.train={TEXT if REAL_CORPUS else 'generated'}", f"run.dir={FOLDER / name}"]
    if status := cli.main(["train", *overrides, "eval.every_steps=0"]):
        return status
    results = json.loads((FOLDER / name / "results.json").read_text())
    split = "test" if "test" in results else "valid"
    row = {"Run": name, "Steps": results["step"], "Seconds": round(60 * results["minutes"]), "Split": split}
    record("BLEU", {**row, "Decoded": "by the run", "BLEU": round(results[split]["bleu"], 2)})

    sources, references = zip(*Dataset(FOLDER / name / "data").pairs(split), strict=True)
    scores = [results[split]["bleu"]]
    for precision in _precisions()[1:]:
        outputs = Translator.load(FOLDER / name, device=_DEVICE, precision=precision).translate(sources)
        scores.append(sacrebleu.corpus_bleu(outputs, [references]).score)
        record("BLEU", {**row, "Decoded": f"in {precision}", "BLEU": round(scores[-1], 2)})
    if not (REAL_CORPUS or REHEARSAL) and min(scores) < _LEAST_BLEU:
        raise Failure(f"BLEU is {min(scores):.1f} on the built-in corpus, where it should be above {_LEAST_BLEU}.")
    return 0


def decoding_speed() -> int:
    """Time Transformer-big with random weights. Every output is made to have the same length, so all do equal work."""
    config = load_config(BIG)
    vocabulary = Dataset.open(config.data).vocabulary
    metadata = ModelMetadata(
        model=config.model, vocab_size=len(vocabulary), source_lang="en", target_lang="de", decode=config.decode
    )
    weights = task_of("translation")(config.model, len(vocabulary)).build(PLAIN, recompute=False).state_dict()
    (folder := FOLDER / "random-model").mkdir()
    save_model(folder, metadata, weights, vocabulary)
    texts = Path(f"{TEXT}.en").read_text(encoding="utf-8").split("\n")
    options = {"min_length": _OUTPUT_TOKENS, "max_length": _OUTPUT_TOKENS, "split_sentences": False}
    many, few = (8, 2) if REHEARSAL else (1000, 10)

    failed: list[str] = []
    for precision in _precisions():
        with case(_DECODING, {"Precision": precision}, failed) as row:
            translator = Translator.load(folder, device=_DEVICE, precision=precision)
            translator.translate(texts[: many // 4], **options)  # the first call loads kernels and grows the allocator
            for beam in (4, 1):
                start = time.perf_counter()
                translator.translate(texts[:many], beam=beam, **options)
                row[f"Sentences/s, beam {beam}"] = round(many / (time.perf_counter() - start), 1)
            start = time.perf_counter()
            for text in texts[:few]:
                translator.translate([text], beam=4, **options)
            row["ms for one sentence, beam 4"] = round(1e3 * (time.perf_counter() - start) / few)
    return int(bool(failed))
