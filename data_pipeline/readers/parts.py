"""Turn files into the parts of a corpus: pair the sides, and pass over the files that hold no wanted pairs."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import naming
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.locate import Place
from polyhead.data_pipeline.inputs.reading import NoCorpus, OtherLanguage, Part, ReadOptions
from polyhead.data_pipeline.readers import flores, formats, mo, po, sgm, text, wmt_xml
from polyhead.data_pipeline.readers.orientation import has_better, is_wanted
from polyhead.data_pipeline.text.languages import Languages, is_language, primary

_ANY_TEXT = (".txt", ".xml", "")  # A file with such an extension may be one side, or a whole corpus.
_PAIR_IN_NAME = re.compile(r"(?<![^\W_])(?=([a-z]{2,3})[-_]([a-z]{2,3})(?![^\W_]))")
_SHOWN = 5  # This many of the files that are passed over are named.

Tags = set[str]  # These are the tags by which a part, or its files' names, state the wanted languages.


def parts(place: Place, split: str, reading: ReadOptions) -> list[Part]:
    """Return the parts of the corpus at `place`. If it has any, files without pairs are skipped with a warning."""
    languages = reading.languages
    files = formats.for_split(formats.opened(place, languages), split, reading)
    groups: dict[object, list[File]] = defaultdict(list)
    sides = {file: side for file in files if (side := naming.side(file.label, languages))}
    for file in files:
        groups[sides[file].key if file in sides else file].append(file)
    paired = {key for key, group in groups.items() if len({sides[f].number for f in group if f in sides}) == 2}
    stems = Counter(naming.unwrapped(file.label).rpartition(".")[0] for file in files)

    found: list[tuple[Part, Tags]] = []
    passed: list[InputError] = []
    foreign = 0
    for key, group in groups.items():
        if key in paired:
            best = [max((f for f in group if sides[f].number == n), key=lambda f: sides[f].fit) for n in (0, 1)]
            tags = {sides[file].code for file in best}
            if reading.only_stated and not all(map(languages.match, tags)):
                raise _unstated(best[0])
            found.append((aligned(best[0], best[1], reading), tags))
            passed += [NoCorpus(f"{f.name} is a further file for one side.") for f in group if f not in best]
            continue
        for file in group:
            word = next((word for slot, word in naming.slots(file.label) if slot in paired), None)
            try:
                if file in sides and naming.extension(file.label) not in _ANY_TEXT:
                    alone = _alone(file, sides[file], languages, stems)
                    raise NoCorpus(str(alone)) if reading.only_stated and len(files) == 1 else alone
                if word and _is_tag(word) and not reading.first_edition:
                    foreign += 1
                elif reading.only_stated:
                    found.append(_stated(file, reading))
                else:
                    tags = _tried(file, reading, word is not None) if len(files) > 1 else set()
                    found.append((_whole(file, reading), tags))
            except NoCorpus as problem:
                passed.append(problem)
    if not found:
        raise _telling(passed) if passed else InputError(f"{place.files[0].name} holds no corpus.")
    foreign += sum(isinstance(problem, OtherLanguage) for problem in passed)
    passed = [problem for problem in passed if not isinstance(problem, OtherLanguage)]
    closest = _closest(found, passed, reading)
    if reading.only_stated:  # The other files are for other directions.
        return closest
    if foreign:
        reading.tell(f"data.{split} leaves out {foreign:,} file{'s' * (foreign > 1)} in other languages")
    for reason in passed[:_SHOWN]:
        reading.warn(f"passed over: {reason}")
    if len(passed) > _SHOWN:
        reading.warn(f"passed over: {len(passed) - _SHOWN:,} more files.")
    return closest


def _stated(file: File, reading: ReadOptions) -> tuple[Part, Tags]:
    """Return the part of a file that names both languages, within it or as `en-de.tsv` does."""
    languages, name = reading.languages, naming.unwrapped(file.label)
    if any(_is_tag(word) for _, word in naming.slots(file.label)[:1]) and not formats.has_known_extension(name):
        raise OtherLanguage(f"{file.name} is one side of a corpus, and not of one with {languages}.")
    named = [pair for pair in _PAIR_IN_NAME.findall(name) if all(map(is_language, pair))][-1:]
    sides = [found[0] if (found := languages.match(code)) else None for pair in named for code in pair]
    if named and sides not in ([0, 1], [1, 0]):
        raise OtherLanguage(f"{file.name} is for {' and '.join(named[0])}, and not for {languages}.")
    # Columns without names are in the order of the file's name.
    own = replace(reading, languages=Languages(languages.target, languages.source)) if sides == [1, 0] else reading
    tags = _tried(file, own, False)
    shown = {found[0] for tag in tags if (found := languages.match(tag))}
    if not named and len(shown) < 2:
        if formats.reader_of(file) not in (po.read, mo.read) or not shown:
            raise _unstated(file)
        if primary(languages[1 - shown.pop()]) != "en":
            raise OtherLanguage(f"{file.name} is a catalogue from English, and not for {languages}.")
    return _whole(file, own) if own is reading else _whole(file, own).reversed(), tags


def _unstated(file: File) -> InputError:
    return InputError(
        f"{file.name} does not name its two languages, so its direction is unknown. "
        "List it as {path:FILE,source_lang:L,target_lang:L}."
    )


def _is_tag(word: str) -> bool:
    """Tell whether a word of a file's name is a language. FLORES has some that CLDR does not know."""
    is_tag = is_language(word) or bool(re.match(r"[a-z]{3}_[A-Z][a-z]{3}(_|$)", word))
    return is_tag and not formats.has_known_extension(f"name.{word}")


def _telling(passed: list[InputError]) -> InputError:
    """Return the reason to give when no file holds pairs. A missing side says more than a file that is no side."""
    return next((problem for problem in passed if "is one side of a corpus" in str(problem)), passed[0])


def _whole(file: File, reading: ReadOptions) -> Part:
    """Return the part that a file with both sides forms."""
    reader = formats.reader_of(file)
    if reading.first_edition and reader in (po.read, mo.read):
        raise NoCorpus(f"{file.name} is a gettext catalogue, and these shards were begun without it.")

    @cache
    def all_stated() -> Tags:
        scan = reading.apart()
        with suppress(NoCorpus):
            for _ in reader(file, scan):
                pass
        return scan.stated

    own = replace(reading, all_stated=all_stated)
    references = partial(wmt_xml.read_references, file, own) if reader is wmt_xml.read else None
    return Part(file.name, partial(reader, file, own), references)


def _tried(file: File, reading: ReadOptions, is_companion: bool) -> Tags:
    """Read the first pair of a file that lies among others, and raise `NoCorpus` if the file should be passed over.

    A companion has the name of two aligned files with another ending, as `x.meta` has beside `x.en` and `x.de`.
    """
    trial, is_known = reading.apart(), formats.has_known_extension(file.label)
    is_metadata = naming.is_metadata(file.label)
    if is_companion and not is_known and not reading.first_edition:
        raise NoCorpus(f"{file.name} accompanies two aligned files, and is neither of their sides.")
    try:
        next(_whole(file, trial).read(), None)
    except NoCorpus:
        raise
    except InputError as error:
        # What is named as a corpus may be neither damaged nor ambiguous. Any other file may hold anything.
        if is_metadata or is_companion or not (is_known or naming.extension(file.label) in _ANY_TEXT):
            raise NoCorpus(str(error)) from None
        raise
    if is_metadata and trial.guessed:
        raise NoCorpus(f"{file.name} is named as metadata, and has no header that names the two sides.")
    return trial.stated


def _closest(found: list[tuple[Part, Tags]], passed: list[InputError], reading: ReadOptions) -> list[Part]:
    """Return the parts for which no other has a closer variety of a language, and add the others to `passed`.

    Of files that differ only in their tags, as `pt.po` and `pt_BR.po` do, only the best is read.
    """
    languages, stated = reading.languages, set[str]().union(*(tags for _, tags in found))
    ranks = [_rank(part.name, tags, languages) for part, tags in found]
    best = dict(sorted(ranks))
    kept = []
    for (part, tags), (name, score) in zip(found, ranks, strict=True):
        worse = score < best[name] or any(has_better(tag, stated, languages) for tag in tags)
        if worse and not reading.first_edition:
            passed.append(NoCorpus(f"{part.name}: other text comes closer to {languages}."))
        else:
            kept.append((part, tags))
    kept = kept or found  # Each may be the closer on one side.
    for tag in sorted(set[str]().union(*(tags for _, tags in kept))):
        is_wanted(tag, reading)  # This warns of another script or region.
    return [part for part, _ in kept]


def _rank(name: str, tags: Tags, languages: Languages) -> tuple[str, int]:
    """Return a part's name with its tags blanked out, and how well those that it had in its name fit."""
    total = 0
    for tag in sorted(tags, key=lambda tag: (-len(tag), tag)):
        spelt = "[-_]".join(map(re.escape, re.split("[-_]", tag)))
        name, count = re.subn(rf"(?<![^\W_]){spelt}(?![^\W_])", "*", name, flags=re.I)
        total += found[1] if count and (found := languages.match(tag)) else 0
    return name, total


def listed_parts(sources: Place, targets: Place, reading: ReadOptions) -> list[Part]:
    """Return the parts of a corpus whose source and target files the user names separately."""
    first, second = (sorted(formats.opened(place, None), key=lambda file: file.label) for place in (sources, targets))
    if len(first) != len(second):
        raise InputError(
            f"the source, {sources.files[0].name}, names {len(first):,} files and the target, "
            f"{targets.files[0].name}, {len(second):,}, so they cannot be paired."
        )
    return [aligned(source, target, reading) for source, target in zip(first, second, strict=True)]


def aligned(source: File, target: File, reading: ReadOptions) -> Part:
    """Return the part that two files form, whether they are line-aligned text, SGM or FLORES's records."""
    name, sides = f"{source.name} and {target.name}", (source, target, reading)
    if formats.is_sgm(source):
        return Part(name, partial(sgm.read, *sides), partial(sgm.read_references, *sides))
    has_records = naming.extension(source.label) in (".jsonl", ".parquet") and not reading.first_edition
    return Part(name, partial(flores.read if has_records else text.read, *sides))


def _alone(file: File, side: naming.Side, languages: Languages, stems: Counter[str]) -> InputError:
    """Return the error for a file that is one side of a corpus whose other side is missing."""
    if languages.source == languages.target:
        return InputError(f"data.source_lang and data.target_lang are both {languages.source}, and name one file.")
    stem = naming.unwrapped(file.label).rpartition(".")[0]
    other = languages[1 - side.number]
    partner = f"{stem}.{other}" if side.key == f"{stem}.*" else f"for {other}"
    kind = NoCorpus if stems[stem] > 1 else InputError  # its partner is there, but in a third language
    return kind(f"{file.name} is one side of a corpus, and there is no file {partner}. The languages are {languages}.")
