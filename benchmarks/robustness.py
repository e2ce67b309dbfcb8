"""Make the corpora and the figures of docs/robustness.md. It gives the commands.

`export` measures an export through its card's code. `opustrainer` writes a corpus with Mozilla's augmentation, to train
the baseline on. `help` makes a corpus with inline tags of LibreOffice's help, and `tags` scores a model on one.
"""

import argparse
import contextlib
import html
import json
import random
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import sacrebleu

from polyhead.launch.corpora import Context, ScoredCorpus
from polyhead.train import Translator
from polyhead.train.scoring import robustness

# These are the rates with which Mozilla trains its students, apart from the inline noise, which needs word alignments.
MODIFIERS = [{"UpperCase": 0.07}, {"TitleCase": 0.05}, {"RemoveEndPunct": 0.2}, {"Typos": 0.05}, {"Noise": 0.0005}]
HELD_OUT = {"valid": range(3), "test": range(3, 8)}  # of 100 buckets, into which the pages are hashed

_PARAGRAPH = re.compile(r'<(p|h\d) id="((?:par|hd)_id\w+)"[^>]*>(.*?)</\1>', re.S)
_TAG = re.compile(r"<[^<>]+>")


def pairs_of(corpus: str) -> list[tuple[str, str]]:
    return [(source, references[0]) for source, references in ScoredCorpus([corpus], Context())]


def export(folder: Path, corpus: str) -> None:
    sources, references = zip(*pairs_of(corpus), strict=True)
    scope: dict[str, Any] = {}
    with contextlib.chdir(folder):
        exec(Path("README.md").read_text().split("```python\n")[1].split("```")[0], scope)
    probes = robustness.Robustness(scope["translate"], sources, [[text] for text in references], "und")
    print("\n".join(robustness.describe(robustness.as_json(probes.rows()))))


def opustrainer(corpus: str, out: Path, epochs: int, python: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, out.open("wb") as file:
        Path(scratch, "clean.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in pairs_of(corpus) if "\t" not in s + t))
        stages = {"stages": ["only"], "only": ["clean 1.0", f"until clean {epochs}"]}
        config = {"datasets": {"clean": "clean.tsv"}, **stages, "modifiers": MODIFIERS, "seed": 1, "num_fields": 2}
        Path(scratch, "config.yml").write_text(json.dumps(config))
        command = [python, "-m", "opustrainer", "--config", "config.yml", "--do-not-resume", "cat"]
        subprocess.run(command, cwd=scratch, stdout=file, check=True)


def help_corpus(root: Path, out: Path, language: str) -> None:
    """Pair the paragraphs by page and id. Whole pages are held out, and so is no source that training has."""
    splits: dict[str, dict[str, str]] = {"train": {}, "valid": {}, "test": {}}
    for page in sorted((root / "en-US").rglob("*.html")):
        name = page.relative_to(root / "en-US")
        if not (root / language / name).exists():
            continue
        source, target = (
            {key: " ".join(text.split()) for _, key, text in _PARAGRAPH.findall(path.read_text())}
            for path in (page, root / language / name)
        )
        split = next((s for s, buckets in HELD_OUT.items() if zlib.crc32(bytes(name)) % 100 in buckets), "train")
        for key in source.keys() & target.keys():
            sides = source[key], target[key].replace(f'href="{language}/', 'href="en-US/')
            if (
                all(structure(text) is not None and _TAG.sub("", text).strip() for text in sides)
                and sides[0] != sides[1]
            ):
                splits[split].setdefault(*sides)
    out.mkdir(parents=True, exist_ok=True)
    for split, found in splits.items():
        kept = sorted(pair for pair in found.items() if split == "train" or pair[0] not in splits["train"])
        random.Random(0).shuffle(kept)
        for side, code in enumerate(("en", language)):
            (out / f"{split}.{code}").write_text("".join(pair[side] + "\n" for pair in kept))
        print(f"{split}: {len(kept):,} pairs, {sum('<' in source for source, _ in kept):,} with tags")


def structure(text: str) -> Any:
    """Return the tree of the names of a text's tags, or None if it is not well-formed."""

    def tree(element: ElementTree.Element) -> Any:
        return element.tag, tuple(map(tree, element))

    closed = re.sub(r"<(br|img|input)\b([^<>]*?)/?>", r"<\1\2/>", text)
    try:
        return tree(ElementTree.fromstring(f"<root>{closed}</root>"))
    except ElementTree.ParseError:
        return None


def piecewise(translator: Translator, sources: Sequence[str]) -> list[str]:
    """Translate the text between the tags piece by piece, and keep the tags and the spaces where they are."""
    lines = [re.split(r"((?:\s*<[^<>]+>\s*)+)", source) for source in sources]
    done = iter(translator.translate([piece for pieces in lines for piece in pieces[::2]]))
    return ["".join(piece if place % 2 else next(done) for place, piece in enumerate(pieces)) for pieces in lines]


def tags(model: Path, corpus: str) -> None:
    sources, references = zip(*(pair for pair in pairs_of(corpus) if _TAG.search(pair[0])), strict=True)
    translator = Translator.load(model)
    print(f"{len(sources):,} pairs with tags\n")
    print(
        "| | Well-formed | Every tag | Reference's structure | BLEU without tags | chrF within tags |\n"
        + "|---" * 6
        + "|"
    )
    for name, outputs in (("Whole", translator.translate(sources)), ("In pieces", piecewise(translator, sources))):
        rows = list(zip(sources, references, outputs, strict=True))
        alike = [(ref, out) for _, ref, out in rows if structure(out) == structure(ref) is not None]
        counts = (
            sum(structure(output) is not None for output in outputs),
            sum(sorted(_TAG.findall(source)) == sorted(_TAG.findall(output)) for source, _, output in rows),
            len(alike),
        )
        plain = [[html.unescape(_TAG.sub("", text)) for text in side] for side in (outputs, references)]
        inside = [[t for pair in alike for t in re.findall(r"<[^/<>][^<>]*>([^<>]*)</", pair[side])] for side in (1, 0)]
        scores = sacrebleu.corpus_bleu(plain[0], plain[1:]).score, sacrebleu.corpus_chrf(inside[0], inside[1:]).score
        print(
            f"| {name} | "
            + " | ".join([*(f"{n / len(rows):.1%}" for n in counts), *(f"{s:.1f}" for s in scores)])
            + " |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name, work, arguments in (
        ("export", export, {"folder": Path, "corpus": str}),
        ("opustrainer", opustrainer, {"corpus": str, "out": Path}),
        ("help", help_corpus, {"root": Path, "out": Path, "language": str}),
        ("tags", tags, {"model": Path, "corpus": str}),
    ):
        command = commands.add_parser(name)
        command.set_defaults(work=work)
        for argument, kind in arguments.items():
            command.add_argument(argument, type=kind)
        if name == "opustrainer":
            command.add_argument("--epochs", type=int, default=8)
            command.add_argument("--python", default=sys.executable, help="one that has opustrainer")
    options = vars(parser.parse_args())
    options.pop("work")(**options)


if __name__ == "__main__":
    main()
