"""Measure how closely each export follows Polyhead's own decoder. Each is run by the example in its model card.

`--argos PYTHON` names an interpreter that has Argos Translate, which then installs and runs the package.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import sacrebleu

from polyhead.launch import cli
from polyhead.launch.console.inputs import pairs
from polyhead.train import Translator
from polyhead.train.exchange.trial import card_code

EXPORTS = [("ctranslate2", "fp32"), ("ctranslate2", "int8"), ("huggingface", "fp32")]
IN_ARGOS = """
import json, sys
from argostranslate import package, translate
package.install_from_path(sys.argv[1])
own = package.get_installed_packages()[0]
print(json.dumps([translate.translate(text, own.from_code, own.to_code) for text in json.load(sys.stdin)]))
"""


def in_argos(python: str, package: Path, texts: list[str]) -> list[str]:
    env = os.environ | dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(package.parent))
    command = [python, "-c", IN_ARGOS, str(package)]
    return list(json.loads(subprocess.check_output(command, input=json.dumps(texts).encode(), env=env)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--argos", metavar="PYTHON")
    options = parser.parse_args()
    texts, references = map(list, zip(*pairs(options.source, options.reference), strict=True))
    translator, start = Translator.load(options.model, device="cpu"), time.perf_counter()
    ours = translator.translate(texts)

    def show(name: str, outputs: list[str]) -> None:
        seconds, bleu = time.perf_counter() - start, sacrebleu.corpus_bleu(outputs, [references]).score
        same = statistics.mean(a == b for a, b in zip(outputs, ours, strict=True))
        print(f"| {name} | {same:.0%} | {bleu:.2f} | {seconds:.0f} |", flush=True)

    print("| | Lines equal to Polyhead's | BLEU | Seconds |\n|---|---|---|---|")
    show("Polyhead", ours)
    for name, precision in EXPORTS + [("argos", "int8")] * bool(options.argos):
        with tempfile.TemporaryDirectory() as scratch:
            export = Path(scratch) / "export"
            if cli.main(["export", options.model, "--format", name, "--precision", precision, "-o", str(export)]):
                raise SystemExit(1)
            start, lines = time.perf_counter(), [f"{text}\n" for text in texts]
            outputs = in_argos(options.argos, export, texts) if name == "argos" else card_code(export)(lines)
            show(f"`{name}`, `{precision}`", outputs)


if __name__ == "__main__":
    main()
