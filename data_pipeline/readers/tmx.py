"""TMX translation memories, of any number of languages."""

from collections.abc import Iterator

from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, Reading
from polyhead.data_pipeline.readers.markup import text_of, units

_CODES = {"bpt", "ept", "it", "ph", "ut"}
_PATIENCE = 10_000  # units


def read(file: File, reading: Reading) -> Iterator[Pair]:
    """A unit that lacks one language has an empty side. Of several regions, the best fit is taken, then the first."""
    seen: dict[str, None] = {}
    complete = False
    waiting: list[Pair] = []  # one-sided units before the first whole one, which may never come
    for unit, _ in units(file, reading, {"tu"}):
        texts, fits = ["", ""], [0, 0]
        for variant in unit.iterfind("tuv"):
            code = variant.get("xml:lang") or variant.get("lang") or ""
            if len(seen) < 12:
                seen[code[:20]] = None
            if (found := reading.languages.match(code)) and found[1] > fits[found[0]]:
                texts[found[0]], fits[found[0]] = text_of(variant.find("seg"), _CODES), found[1]
        complete = complete or all(fits)
        if any(fits):
            waiting.append((texts[0], texts[1]))
        if complete or len(waiting) > _PATIENCE:
            yield from waiting
            waiting.clear()
    if not complete:
        raise NoCorpus(f"{file.name} has no unit in both of {reading.languages}. It has {', '.join(seen) or 'none'}.")
