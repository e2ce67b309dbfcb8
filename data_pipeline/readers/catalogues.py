"""Turn a gettext catalogue's entries into pairs, for the readers of its two formats, PO and MO."""

import gettext
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from polyhead.data_pipeline.inputs import naming
from polyhead.data_pipeline.inputs.decoding import is_encoding
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, OtherLanguage, Pair, ReadOptions, nothing_translated
from polyhead.data_pipeline.readers import inline, junk
from polyhead.data_pipeline.readers.orientation import Orientation
from polyhead.data_pipeline.readers.table import SAMPLE
from polyhead.data_pipeline.text.languages import Languages, identify, is_language, primary

FUZZY, UNTRANSLATED = "fuzzy", "not yet translated"
HEAD = 1 << 16  # The header of a PO file lies within this many bytes.

_CHARSET = re.compile(rb"Content-Type:[^\n]{0,40}?charset=([\w.:-]{1,30})", re.I)
_LOCALE_FOLDER = re.compile(r"([^/]+)/LC_MESSAGES/[^/]+$")
_CREDITS = {"translator-credits", "translator_credits", "Your names", "Your emails"}  # GNOME's and KDE's


def declared_encoding(content: bytes) -> str | None:
    """Return the encoding that a catalogue's header declares. A template has a placeholder there."""
    name = found[1].decode() if (found := _CHARSET.search(content)) else ""
    return name if is_encoding(name) else None


def check_folder(file: File, reading: ReadOptions) -> None:
    """Refuse a catalogue that is installed for another language, which spares parsing it."""
    languages, code = reading.languages, _installed_for(file)
    if code and languages.source != languages.target and not languages.match(code):
        raise OtherLanguage(f"{file.name} is a catalogue for {code}, and not for {languages}.")


def _installed_for(file: File) -> str:
    return found[1] if (found := _LOCALE_FOLDER.search(file.label)) and is_language(found[1]) else ""


def pairs(catalogue: Any, file: File, reading: ReadOptions, left_out: Counter[str]) -> Iterator[Pair]:
    """Yield the pairs of a catalogue that polib has parsed. A message is a pair in each of its contexts."""
    header = {key.strip().casefold(): value for key, value in catalogue.metadata.items()}
    singular, found = _singular_form(header), []
    for entry in catalogue:
        forms = entry.msgstr_plural or {singular: entry.msgstr}
        if not entry.msgid or entry.msgid in _CREDITS:
            continue
        if not any(forms.values()):
            left_out[UNTRANSLATED] += 1
        elif "fuzzy" in getattr(entry, "flags", ()):
            left_out[FUZZY] += 1
        elif entry.msgid_plural and len(forms) == 1:  # as in Chinese, which has one form for every number
            found += [(source, *forms.values()) for source in (entry.msgid, entry.msgid_plural)]
        else:
            found += [(entry.msgid if form == singular else entry.msgid_plural, text) for form, text in forms.items()]
    if not found:
        raise nothing_translated(file.name, left_out)
    reading.left_out[file.name], reading.inline[file.name] = left_out, Counter()
    for msgid, _ in found:
        inline.count(None, msgid, reading.inline[file.name])
    orient, (first, second) = Orientation(file.name, reading), _languages(header, found, file, reading)
    yield from filter(None, (orient(pair, first, second) for pair in found))
    orient.finish()


def _singular_form(header: Mapping[str, str]) -> int:
    """Return the index of the form for the number 1. It is not the first in Arabic, which has a form for zero."""
    try:
        return int(gettext.c2py(header["plural-forms"].partition("plural=")[2].partition(";")[0].strip())(1))
    except (KeyError, ValueError, SyntaxError, ArithmeticError):
        return 0


def _languages(header: Mapping[str, str], found: list[Pair], file: File, reading: ReadOptions) -> tuple[str, str]:
    """Return the languages of the msgids and of their translations, each empty if the file does not state it.

    Most catalogues do not state the first, and some lack or misstate the second, so the text is asked as well.
    """
    languages, some = reading.languages, found[:: len(found) // SAMPLE + 1]
    msgids, translations = ([text for pair in some if (text := pair[side].strip())] for side in (0, 1))
    if junk.are_keys(msgids, translations):
        raise NoCorpus(f"{file.name} has keys such as {msgids[0][:40]!r} for its msgids, and so only one language.")
    first, second = header.get("x-source-language", ""), _installed_for(file) or _stated(header, file, languages)
    match = languages.match(second)
    if not languages.differ or (second and not match):
        return first, second
    if not (first or second) and primary(languages.target) == "en" and languages.side_of_text(msgids) != 0:
        first = languages.target  # Programs are written in English.
    side = match[0] if match else 1 - (languages.match(first) or [0])[0]  # that of the translations

    def refusal(what: str, texts: list[str], key: str) -> NoCorpus:
        return NoCorpus(
            f"{file.name} has {what} that read as {(identify(texts) or ['en'])[0]}, which does not fit {languages}. "
            f"Correct these, or state the {key} in its header."
        )

    if not second and languages.rules_out(translations, side):
        raise refusal("translations", translations, "Language")
    if not first and primary(languages[1 - side]) != "en":
        # The msgids of en_GB.po are English too, so beside English they must prove to be in the other language.
        is_english = languages.rules_out(msgids, 1 - side) and identify(msgids)[0] == "en"
        if is_english or (primary(second) == "en" and languages.side_of_text(msgids) != 1 - side):
            raise refusal("msgids", msgids, "X-Source-Language")
    return first, second


def _stated(header: Mapping[str, str], file: File, languages: Languages) -> str:
    """Return the translations' language by the header, or by a name such as `sr@latin.po` if that says more."""
    word = naming.unwrapped(file.label).rpartition("/")[2].rpartition(".")[0].rpartition(".")[2]
    named = word if languages.is_code(word.replace("_", "-").partition("@")[0]) else ""
    stated = header.get("language", "")
    stated = stated if is_language(stated) or languages.match(stated) else languages.code_of(stated) or ""
    return named if not stated or (primary(named) == primary(stated) and len(named) > len(stated)) else stated
