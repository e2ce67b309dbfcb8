"""Measure how a translation system copes with real text, by changing the sources of a test set in many ways.

It needs only a function that translates, so it measures an export as well as a model. Which word translates which is
learnt from the system's own translations of the clean sources.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from random import Random
from typing import Any, NamedTuple

from polyhead.data_pipeline.robustness.augmentation import FINAL_STOP, with_typo
from polyhead.data_pipeline.robustness.lexicon import Lexicon, Span
from polyhead.data_pipeline.text.words import UNSPACED
from polyhead.train.scoring.metrics import Scorer

Translate = Callable[[list[str]], list[str]]
WithGlossary = Callable[[list[str], dict[str, str]], list[str]]

_MOST_SENTENCES, _PROBES, _TERMS, _EXAMPLES = 2000, 200, 25, 2
_UNSPACED = re.compile(f"[{UNSPACED}]")
_NOTHING = ("2024", "* * *", "😀", "https://example.org/a?b=1", "12:30", "---", "%s", "{name}", "<br/>", "3.14 %")
_SPANS: dict[str, Callable[[Random], str]] = {
    "numbers": lambda r: r.choice(
        [f"{r.randrange(21, 100)}", f"{r.randrange(100, 99999)}", f"{r.randrange(999) / 10}"]
    ),
    "URLs": lambda r: f"https://example.org/{r.choice(['news', 'a/b', 'Q-A'])}?id={r.randrange(999)}",
    "addresses": lambda r: f"{r.choice(['info', 'a.lee', 'post'])}{r.randrange(99)}@example.com",
    "emoji": lambda r: r.choice(["😀", "🎉", "👍🏽", "❤️", "🇩🇪", "👩‍🚀"]),
    "%s and {name}": lambda r: r.choice(["%s", "%d", "%1$s", "{name}", "{0}", "${user}"]),
    "unseen letters": lambda r: r.choice(["Łódź", "Þingvellir", "თბილისი", "Երևան", "ᏣᎳᎩ", "Đắk"]),
}


@dataclass
class Row:
    """A row has the results for one kind of input. Its `shares` are percentages, by what they count."""

    input: str
    count: int
    bleu: float | None = None
    shares: dict[str, float] = field(default_factory=dict)
    examples: list[dict[str, str]] = field(default_factory=list)  # These went wrong.


class _Probe(NamedTuple):
    """A probe is a source and its clean translation, with the offsets of a word in each that translate each other."""

    source: str
    output: str
    word: Span
    own: Span


class Robustness:
    """This class runs the probes on one test set. `pieces` are the system's subwords, for scripts without spaces."""

    def __init__(
        self,
        translate: Translate,
        sources: Sequence[str],
        references: Sequence[Sequence[str]],
        language: str,
        pieces: Iterable[str] = (),
    ) -> None:
        kept = [index for index, source in enumerate(sources) if source.strip()]
        kept = kept[:: len(kept) // (_MOST_SENTENCES + 1) + 1]
        self._translate, self._language = translate, language
        self._sources, self._references = [sources[i] for i in kept], [references[i][0] for i in kept]
        self._clean = translate(self._sources)
        self._clean_bleu = self._bleu(self._clean, self._references)
        self._lexicon = Lexicon(zip(self._sources, self._clean, strict=True), pieces)
        self._probes = [
            probe for pair in zip(self._sources, self._clean, strict=True) for probe in self._probes_of(*pair)
        ]
        Random(0).shuffle(self._probes)

    def rows(self, with_glossary: WithGlossary | None = None) -> Iterator[Row]:
        """Yield a row for each kind of input that applies to this test set."""
        yield Row("clean", len(self._sources), self._clean_bleu)
        random = Random(1)
        for name, change in _invisible_changes(random).items():
            yield from self._changed(name, change, "unchanged", lambda output, clean: output == clean)
        yield from self._changed("UPPER CASE", str.upper, "in capitals", lambda output, _: output == output.upper())
        yield from self._changed("Title Case", lambda text: re.sub(r"(?<!\S)\w", lambda m: m[0].upper(), text))
        yield from self._changed("one typo", lambda text: with_typo(text, random.random))
        yield from self._changed("no final stop", lambda text: FINAL_STOP.sub("", text), without_stops=True)
        for name, make in _SPANS.items():
            yield self._spans(name, make)
        outputs = self._translate([*_NOTHING])
        yield _row("nothing to translate", _NOTHING, outputs, {"unchanged": map(str.__eq__, _NOTHING, outputs)})
        yield from self._single_words()
        if self._probes:
            yield self._tags()
            yield from [self._glossary(with_glossary)] if with_glossary else []

    def _bleu(self, outputs: Sequence[str], references: Sequence[str]) -> float:
        scorer = Scorer([[text.casefold() for text in references]], self._language, ["bleu"])
        return float(scorer.summary([text.casefold() for text in outputs])["bleu"])

    def _changed(
        self,
        name: str,
        change: Callable[[str], str],
        wanted: str = "",
        is_right: Callable[[str, str], bool] = lambda *_: True,
        *,
        without_stops: bool = False,
    ) -> Iterator[Row]:
        """Yield the row of a change to every source, unless it changes hardly any."""
        sources = [change(source) for source in self._sources]
        changed = [index for index, source in enumerate(sources) if source != self._sources[index]]
        if 20 * len(changed) < len(sources):
            return
        inputs, outputs = [sources[index] for index in changed], list(self._clean)
        for index, output in zip(changed, self._translate(inputs), strict=True):
            outputs[index] = output
        clean, references = (
            [FINAL_STOP.sub("", text) if without_stops else text for text in texts]
            for texts in (self._clean, self._references)
        )
        checks = {wanted: [is_right(outputs[index], clean[index]) for index in changed]} if wanted else {}
        row = _row(name, inputs, [outputs[index] for index in changed], checks)
        row.bleu = self._bleu(outputs, references)
        base = self._bleu(clean, references) if without_stops else self._clean_bleu
        row.shares = ({"of clean": 100 * row.bleu / base} if base else {}) | row.shares
        yield row

    def _probes_of(self, source: str, output: str) -> Iterator[_Probe]:
        aligned = self._lexicon.align(source, output)
        for link in aligned.links:
            word, own = aligned.characters(link)
            text = source[slice(*word)]
            is_long = len(text) >= (2 if _UNSPACED.match(text) else 4) and text.lower() not in self._lexicon.common
            if is_long and link.source[0] == link.source[1] and output.count(output[slice(*own)]) == 1:
                yield _Probe(source, output, word, own)

    def _spans(self, name: str, make: Callable[[Random], str]) -> Row:
        """Put a span in place of a word, or after it. It is in place if it has a neighbour that the clean word had."""
        random, inputs, spans, neighbours = Random(name), [], [], []
        probes = self._probes or [_Probe(text, "", (len(text), len(text)), (0, 0)) for text in self._sources]
        for source, output, (start, end), own in random.sample(probes, min(_PROBES, len(probes))):
            spans.append(span := make(random))
            start, gap = (start, "") if random.random() < 0.5 and start < end else (end, " ")
            inputs.append(f"{source[:start]}{gap}{span}{source[end:]}")
            neighbours.append({*self._beside(output, *own), *self._words(output[slice(*own)])})
        outputs = self._translate(inputs)
        # A number may take the target's form.
        patterns = (rf"(?<!\d){re.escape(span)}(?!\d)".replace(r"\.", "[.,]") for span in spans)
        found = [re.search(pattern, output) for pattern, output in zip(patterns, outputs, strict=True)]
        placed = [
            bool(match and near & self._beside(output, *match.span()))
            for match, output, near in zip(found, outputs, neighbours, strict=True)
        ]
        return _row(
            name, inputs, outputs, {"survive": map(bool, found)} | ({"in place": placed} if self._probes else {})
        )

    def _words(self, text: str) -> list[str]:
        """Return the words' first letters, which their inflected forms share."""
        return [text[start:end].lower()[:4] for start, end in self._lexicon.words(text)]

    def _beside(self, text: str, start: int, end: int) -> set[str]:
        return {*(self._words(text[:start])[-1:] or ["^"]), *(self._words(text[end:])[:1] or ["$"])}

    def _single_words(self) -> Iterator[Row]:
        """A word is translated well if it becomes at most three words, none of them twice, and no sentence."""
        found = (text[start:end] for text in self._sources for start, end in self._lexicon.words(text))
        words = sorted({word for word in found if len(word) >= (2 if _UNSPACED.match(word) else 3)})
        if inputs := Random(2).sample(words, min(_PROBES, len(words))):
            outputs = self._translate(inputs)
            found_words = ([text[start:end].lower() for start, end in self._lexicon.words(text)] for text in outputs)
            are_short = (0 < len(set(own)) == len(own) <= 3 for own in found_words)
            good = [is_short and not FINAL_STOP.search(text) for is_short, text in zip(are_short, outputs, strict=True)]
            yield _row("a single word", inputs, outputs, {"stay a word": good})

    def _tags(self) -> Row:
        probes = self._probes[:_PROBES]
        inputs = [f"{text[:start]}<b>{text[start:end]}</b>{text[end:]}" for text, _, (start, end), _ in probes]
        outputs = self._translate(inputs)
        found = [re.fullmatch("[^<]*<b>([^<]*)</b>[^<]*", output) for output in outputs]
        right = [
            bool(match) and self._is_round(match, self._words(probe.output[slice(*probe.own)]))
            for match, probe in zip(found, probes, strict=True)
        ]
        return _row("inline tags", inputs, outputs, {"well-formed": map(bool, found), "in place": right})

    def _is_round(self, match: Any, own: list[str]) -> bool:
        """Return whether the tags hold the clean translation's word, or one that has replaced it, and little else."""
        inside = self._words(match[1])
        is_replaced = not set(own) & set(self._words(match[0]))
        return 0 < len(inside) <= len(own) + 1 and (is_replaced or bool(set(own) & set(inside)))

    def _glossary(self, translate: WithGlossary) -> Row:
        """Ask for a rare word of the references as the translation of each of the words that most sentences have."""
        by_word = defaultdict(list)
        for probe in self._probes:
            by_word[probe.source[slice(*probe.word)].lower()].append(probe)
        clean = " ".join(self._clean)
        words = {text[start:end] for text in self._references for start, end in self._lexicon.words(text)}
        terms = sorted(word for word in words if len(word) > 3 and word not in clean) or ["Xanthippe"]
        random, inputs, outputs, used, replaced = Random(3), [], [], [], []
        for word in sorted(by_word, key=lambda word: -len(by_word[word]))[:_TERMS]:
            probes, term = by_word[word][: _PROBES // _TERMS], random.choice(terms)
            for probe, output in zip(probes, translate([p.source for p in probes], {word: term}), strict=True):
                inputs.append(f"{probe.source} ({word}: {term})")
                outputs.append(output)
                used.append(term in output)
                replaced.append(term in output and probe.output[slice(*probe.own)] not in output.replace(term, ""))
        return _row("glossary terms", inputs, outputs, {"used": used, "replace the model's word": replaced})


def _invisible_changes(random: Random) -> dict[str, Callable[[str], str]]:
    def somewhere(text: str, places: list[int], new: str, old: int) -> str:
        at = random.choice(places) if places else None
        return text if at is None else text[:at] + new + text[at + old :]

    def odd_space(text: str) -> str:
        spaces = [found.start() for found in re.finditer(" ", text)]
        return somewhere(text, spaces, random.choice(["  ", "\xa0", "\u2009", "\u202f", "\t"]), 1)

    def invisible(text: str) -> str:
        letters = [found.start() for found in re.finditer(r"\w", text)]
        return somewhere(text, letters, random.choice("\xad\u200b\u200e\u2060\ufeff"), 0)

    return {
        "odd spaces": odd_space,
        "invisible marks": invisible,
        "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    }


def _row(name: str, inputs: Sequence[str], outputs: Sequence[str], checks: Mapping[str, Iterable[bool]]) -> Row:
    """Return a row with the share of the outputs that pass each check, and with the first that fail one."""
    passed = {check: list(results) for check, results in checks.items()}
    failed = dict.fromkeys(index for results in passed.values() for index, good in enumerate(results) if not good)
    examples = [{"source": inputs[index], "output": outputs[index]} for index in list(failed)[:_EXAMPLES]]
    return Row(name, len(inputs), None, {check: 100 * sum(own) / len(own) for check, own in passed.items()}, examples)


def as_json(rows: Iterable[Row]) -> list[dict[str, Any]]:
    return [asdict(row) for row in rows]


def describe(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the lines of the table of `as_json`, and then the examples of what went wrong."""
    yield f"{'input':22}{'lines':>6}{'BLEU':>8}  (lower-cased)"
    for row in rows:
        bleu = "" if row["bleu"] is None else f"{row['bleu']:.2f}"
        shares = ", ".join(f"{share:.1f}% {name}" for name, share in row["shares"].items())
        yield f"{row['input']:22}{row['count']:6,}{bleu:>8}  {shares}".rstrip()
    for row in rows:
        for number, example in enumerate(row["examples"]):
            yield from [f"\n{row['input']}:"] * (not number)
            yield f"  {example['source']!r}\n    -> {example['output']!r}"
