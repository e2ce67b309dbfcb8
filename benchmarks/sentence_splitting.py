"""Compare sentence splitters on real text, and time them on long lines. docs/sentences.md gives the method.

`collect` gathers sentences from unpacked Debian packages. `accuracy` joins such sentences into paragraphs, and counts
the boundaries that each splitter misses or invents. It reads any files with one sentence on a line and a language code
before the suffix, such as NTREX's. A splitter that is not installed is left out.
"""

import argparse
import contextlib
import html
import importlib
import json
import time
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import regex
from babel.messages.mofile import read_mo

from polyhead.data_pipeline.text import sentences
from polyhead.data_pipeline.text.languages import primary

Splitter = Callable[[str, str], Iterable[str]]

PARAGRAPH = 5  # This many sentences are joined into one line.
FEWEST = 20  # A file needs this many sentences in each half.
LONG_LINES = {
    "prose": "The dog runs. ",
    "lower case": "a dog runs. ",
    "Chinese": "他来了。",
    "abbreviations": "Mr. ",
    "no letters": "1. ",
    "only stops": ". ",
    "open quotes": "“A (dog. ",
    "one word": "a",
}

_ONE_SENTENCE = regex.compile(r"[A-Z][^.!?:;]+ [^.!?:;]+ [^.!?:;]+[.!?]")
_MARKUP = regex.compile(r"[<>{}\[\]|\n]")
_PARAGRAPH = regex.compile(r'<p id="(par_id\w+)"[^>]*>(.*?)</p>')
_LAST_MARK = regex.compile(r"""(?r)((?![,،"'])\p{Po})[\p{Quotation_Mark}\p{Pe}\p{Cf}\s]*$""")


def translations(root: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the language, the English and the translation of each message and paragraph of help under `root`."""
    for original in root.rglob("i18n/**/en.json"):
        english = json.loads(original.read_bytes())
        for path in original.parent.glob("*.json"):
            for key, text in json.loads(path.read_bytes()).items():
                if isinstance(text, str) and key in english and path.stem != "qqq":
                    yield path.stem, english[key], text
    for path in root.rglob("LC_MESSAGES/*.mo"):
        with path.open("rb") as file:
            for message in read_mo(file):
                if isinstance(message.id, str) and isinstance(message.string, str):
                    yield path.parts[-3], message.id, message.string
    for folder in root.rglob("help/en-US"):
        for page in folder.rglob("*.html"):
            english = _paragraphs(page)
            for path in folder.parent.glob(f"*/{page.relative_to(folder)}"):
                language = path.relative_to(folder.parent).parts[0]
                yield from ((language, english[key], text) for key, text in _paragraphs(path).items() if key in english)


def _paragraphs(page: Path) -> dict[str, str]:
    return {key: html.unescape(regex.sub("<[^>]*>", "", text)) for key, text in _PARAGRAPH.findall(page.read_text())}


def collect(root: Path, out: Path) -> None:
    """Write the translations of single English sentences, one file for each language."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for language, english, text in translations(root):
        if text != english and _ONE_SENTENCE.fullmatch(english) and not _MARKUP.search(english + text):
            found[language.lower()][english] = " ".join(text.split())
    out.mkdir(parents=True, exist_ok=True)
    for language, texts in found.items():
        # The order is random, and the same in every language.
        lines = dict.fromkeys(
            texts[english] for english in sorted(texts, key=lambda english: zlib.crc32(english.encode()))
        )
        (out / f"debian.{language}.txt").write_text("".join(line + "\n" for line in lines))


def splitters() -> dict[str, Splitter]:
    """Return the installed splitters. Each gets English rules for a language that it refuses."""

    @cache
    def made(make: Callable[..., Any], language: str) -> Any:
        with contextlib.suppress(Exception):  # Each library has its own exception for this.
            return make(language=language)
        return make(language="en")

    calls: dict[str, tuple[str, Callable[[Any, str, str], Iterable[str]]]] = {
        "sentencex": ("sentencex", lambda m, text, language: m.segment(language, text)),
        "ICU": ("icu4py.breakers", lambda m, text, language: m.SentenceBreaker(text, language + "@ss=standard")),
        "pysbd": ("pysbd", lambda m, text, language: made(m.Segmenter, language).segment(text)),
        "blingfire": ("blingfire", lambda m, text, _: m.text_to_sentences(text).split("\n")),
        "Moses": ("sentence_splitter", lambda m, text, language: made(m.SentenceSplitter, language).split(text)),
        "uniseg": ("uniseg.sentencebreak", lambda m, text, _: m.sentences(text)),
    }
    found: dict[str, Splitter] = {"Polyhead": sentences.split}
    for name, (module, call) in calls.items():
        with contextlib.suppress(ImportError):
            found[name] = partial(call, importlib.import_module(module))
    return found


def marked(lines: list[str]) -> list[str]:
    """Return the lines that end in a mark with which at least 2% of them end. This leaves out headlines."""
    marks = [found[1] if (found := _LAST_MARK.search(line)) else None for line in lines]
    counts = Counter(marks)
    return [line for line, mark in zip(lines, marks, strict=True) if mark and 50 * counts[mark] >= len(lines)]


def script_of(lines: list[str]) -> str:
    """Return the first word of the Unicode name of most of the letters, such as DEVANAGARI."""
    names = Counter(unicodedata.name(letter, "?").split()[0] for letter in "".join(lines[:100]) if letter.isalpha())
    name = names.most_common(1)[0][0]
    return "Han and kana" if name in ("CJK", "HIRAGANA", "KATAKANA") else name.title()


def boundaries(parts: Iterable[str]) -> set[int]:
    """Return the number of letters and digits before each boundary, since splitters treat spaces and quotes freely."""
    ends = list(accumulate(sum(map(str.isalnum, part)) for part in parts))
    return set(ends) - {0, *ends[-1:]}


def count(split: Splitter, lines: list[str], language: str) -> Counter[str]:
    total: Counter[str] = Counter()
    for at in range(0, len(lines), PARAGRAPH):
        some = lines[at : at + PARAGRAPH]
        true, found = boundaries(some), boundaries(split(sentences.join(some, language), language))
        total.update(sentences=len(some), true=len(true), missed=len(true - found), false=len(found - true))
    return total


def accuracy(paths: list[Path], chosen: dict[str, Splitter], half: int, by: str, most: int) -> None:
    """Print the missed boundaries in percent, and the false splits per 100 sentences, as a Markdown table."""
    rows: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for path in paths:
        language = primary(path.stem.rpartition(".")[2].partition("-")[0])
        lines = marked([line.strip() for line in path.read_text().splitlines()])
        lines = (lines[len(lines) // 2 :] if half else lines[: len(lines) // 2])[:most]
        if len(lines) >= FEWEST:
            for name, split in chosen.items():
                rows[script_of(lines) if by == "script" else path.stem][name].update(count(split, lines, language))
    print(f"| | Boundaries | {' | '.join(chosen)} |\n|---|{'--:|' * (len(chosen) + 1)}")
    for row, totals in sorted(rows.items()):
        cells = [
            f"{100 * t['missed'] / t['true']:.1f} / {100 * t['false'] / t['sentences']:.1f}" for t in totals.values()
        ]
        print(f"| {row} | {next(iter(totals.values()))['true']:,} | {' | '.join(cells)} |")


def speed(chosen: dict[str, Splitter], longest: int) -> None:
    """Print the CPU seconds for each kind of long line. The line doubles until it takes a second or is `longest`."""
    print(f"| | {' | '.join(chosen)} |\n|---|{'--:|' * len(chosen)}")
    for kind, unit in LONG_LINES.items():
        cells = []
        for split in chosen.values():
            list(split("Dr. Who came. He left.", "en"))
            for length in (longest >> halvings for halvings in range(9, -1, -1)):
                text, start = unit * (length // len(unit)), time.process_time()
                list(split(text, "en"))
                if (seconds := time.process_time() - start) > 1:
                    break
            cells.append(f"{seconds:.2f}" + f" at {length:,}" * (length < longest))
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    collecting, scoring, timing = map(commands.add_parser, ("collect", "accuracy", "speed"))
    collecting.add_argument("root", type=Path, help="where mediawiki and LibreOffice's l10n and help are unpacked")
    collecting.add_argument("out", type=Path)
    scoring.add_argument("files", type=Path, nargs="+")
    scoring.add_argument(
        "--half", choices=["tune", "test"], default="test", help="the first or the second of each file"
    )
    scoring.add_argument("--by", choices=["script", "file"], default="script")
    scoring.add_argument("--most", type=int, default=500, help="the number of sentences to read of each file")
    timing.add_argument("--length", type=int, default=1_024_000, help="in characters")
    for command in (scoring, timing):
        command.add_argument("--only", nargs="+", help="the splitters to run")
    options = parser.parse_args()
    if options.command == "collect":
        return collect(options.root, options.out)
    chosen = {name: split for name, split in splitters().items() if name in (options.only or [name])}
    if options.command == "speed":
        return speed(chosen, options.length)
    return accuracy(options.files, chosen, options.half == "test", options.by, options.most)


if __name__ == "__main__":
    main()
