"""Measure how closely each export follows Polyhead's own decoder. Each is run by the example in its model card."""

import argparse
import re
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import sacrebleu

from polyhead.launch import cli
from polyhead.launch.console.inputs import pairs
from polyhead.train import Translator

EXPORTS = [("ctranslate2", "fp32"), ("ctranslate2", "fp16"), ("ctranslate2", "int8"), ("huggingface", "fp32")]
BATCH = 32


def greedy(export: Path, texts: list[str]) -> list[str]:
    scope: dict[str, Any] = {}
    with chdir(export):
        exec(re.findall("```python\n(.*?)```", Path("README.md").read_text(encoding="utf-8"), re.S)[0], scope)
    return [line for start in range(0, len(texts), BATCH) for line in scope["translate"](texts[start:][:BATCH], 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    options = parser.parse_args()
    texts, references = map(list, zip(*pairs(options.source, options.reference), strict=True))
    ours = Translator.load(options.model, device="cpu").translate(texts, beam=1)
    print("| | Weights | Lines as Polyhead's | BLEU |\n|---|---|---|---|")
    print(f"| Polyhead | | | {sacrebleu.corpus_bleu(ours, [references]).score:.2f} |")
    for name, precision in EXPORTS:
        with tempfile.TemporaryDirectory() as scratch:
            export = Path(scratch) / "export"
            if cli.main(["export", options.model, "--format", name, "--precision", precision, "-o", str(export)]):
                raise SystemExit(1)
            outputs, size = greedy(export, texts), next(export.glob("model.*")).stat().st_size
        same = statistics.mean(a == b for a, b in zip(outputs, ours, strict=True))
        bleu = sacrebleu.corpus_bleu(outputs, [references]).score
        print(f"| {name}, {precision} | {size / 1e6:.1f} MB | {same:.1%} | {bleu:.2f} |", flush=True)


if __name__ == "__main__":
    main()
