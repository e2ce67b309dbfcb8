"""Read TMX translation memories, which may hold any number of languages."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers import inline, markup
from polyhead.data_pipeline.readers.orientation import is_wanted

_CODES = {"bpt", "ept", "it", "ph", "ut"}
_PATIENCE = 10_000  # the most one-sided units that are held back


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    """Yield a pair for each translation unit, with an empty side if the unit lacks that language.

    Of several varieties of a language, the best match is taken, and then the first.
    """
    text_of: Callable[..., str] = (
        markup.text_of if reading.first_edition else partial(inline.text_of, keep=reading.keep_tags)
    )
    met = Counter[str]()
    seen: dict[str, None] = {}
    complete, left_out = False, Counter[str]()
    waiting: list[Pair] = []  # one-sided units before the first whole one, which may never come
    for unit, _ in markup.units(file, reading, {"tu"}):
        texts, fits, codes, source = ["", ""], [0, 0], ["", ""], None
        for variant in unit.iterfind("tuv"):
            code = variant.get("xml:lang") or variant.get("lang") or ""
            if len(seen) < 12:
                seen[code[:20]] = None
            if (found := reading.languages.match(code)) and found[1] > fits[side := found[0]]:
                texts[side], fits[side], codes[side] = text_of(variant.find("seg"), _CODES), found[1], code
                source = source if side else variant.find("seg")
        if all(fits) and not all(is_wanted(code, reading) for code in codes):
            left_out["of another script or region"] += 1
            continue
        complete = complete or all(fits)
        if any(fits):
            waiting.append((texts[0], texts[1]))
            inline.count(source, markup.text_of(source, _CODES), met)
        if complete or len(waiting) > _PATIENCE:
            yield from waiting
            waiting.clear()
    if not complete:
        raise NoCorpus(f"{file.name} has no unit in both of {reading.languages}. It has {', '.join(seen) or 'none'}.")
    reading.left_out[file.name], reading.inline[file.name] = left_out, +met
