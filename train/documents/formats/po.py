"""Translate the unfinished messages of a gettext catalogue, and mark them as fuzzy."""

import gettext
import re
from collections import Counter
from typing import Any

from babel.core import UnknownLocaleError
from babel.messages.plurals import get_plural

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.reading import ReadOptions
from polyhead.data_pipeline.readers import catalogues, po
from polyhead.data_pipeline.text.languages import primary
from polyhead.train.documents.segments import Code, Segment, Translation, joined, masked

COMMENT = "Machine translation by Polyhead"
_LAYOUT = r"(?P<layout>[\n\t\r\v\f\a\b]+| {2,})"
_PRINTF = (
    r"%%|%(?P<named>\d+\$|\([^()]*\))?[-+ #0'I]*(?:\d+|\*(?:\d+\$)?)?"
    r"(?:\.(?:\d+|\*(?:\d+\$)?)?)?(?:<PRI\w+>|[hlLqjzt]*[A-Za-z@])"
)
_BRACES = r"\{\{|\}\}|\{(?P<field>[^{}]*)\}"
_OTHERS = r"%L?\d+|%n|\$\{\w+\}|\$\w+"
_ACCELERATOR = re.compile(r"(?<![\w&~])([_&~])(?=[^\W_])|(?<=[^\W_])([_&~])(?=[^\W_])")
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)")


def translated(job: Translation) -> bytes:
    declared = catalogues.declared_encoding(job.file.head(catalogues.HEAD))
    po.checked_lines(job.file, ReadOptions(declared=declared))
    catalogue = po.parsed(re.sub(r"\r\n", "\n", job.text(declared)) + "\n", job.file)
    header = catalogue.metadata
    job.check_languages(header.get("X-Source-Language"), header.get("Language"))
    entries = [entry for entry in catalogue if entry.msgid and not entry.obsolete and not entry.translated()]
    forms = _plural_forms(header, job) if any(entry.msgid_plural for entry in entries) else []
    messages = {
        (number, text): _Message(text, entry.flags)
        for number, entry in enumerate(entries)
        for text in filter(None, (entry.msgid, entry.msgid_plural))
    }
    outputs = job.segments([message.segment for message in messages.values()])
    found = {key: message.restored(output) for (key, message), output in zip(messages.items(), outputs, strict=True)}
    for number, entry in enumerate(entries):
        if entry.msgid_plural:
            one, many = (messages[number, text] for text in (entry.msgid, entry.msgid_plural))
            # Russian's singular also serves 21, so "one file" cannot stand for it.
            serves = [1 in counts and len(forms) > 1 and (max(counts) == 1 or one.is_like(many)) for counts in forms]
            texts = (found[number, entry.msgid if is_singular else entry.msgid_plural] for is_singular in serves)
            own = {} if entry.fuzzy else entry.msgstr_plural
            entry.msgstr_plural = {form: own.get(form) or text for form, text in enumerate(texts)}
        else:
            entry.msgstr = found[number, entry.msgid]
        entry.fuzzy, entry.previous_msgid, entry.previous_msgid_plural, entry.previous_msgctxt = True, None, None, None
        if COMMENT not in entry.tcomment:
            entry.tcomment = f"{entry.tcomment}\n{COMMENT}".lstrip("\n")
    header["Content-Type"] = "text/plain; charset=UTF-8"
    header["Language"] = header.get("Language") or (job.target_tag or "").replace("-", "_")
    return po.shown(str(catalogue)).encode()


def _plural_forms(header: dict[str, str], job: Translation) -> list[list[int]]:
    """Return the counts up to 200 that take each plural form. A header without a rule gets that of its language."""
    if not _PLURAL_FORMS.search(header.get("Plural-Forms", "")):
        try:
            header["Plural-Forms"] = get_plural(primary(header.get("Language") or job.target_lang)).plural_forms
        except (UnknownLocaleError, ValueError):
            raise InputError(f"{job.file.name} needs a Plural-Forms header, as its language's is unknown.") from None
    rule: Any = _PLURAL_FORMS.search(header["Plural-Forms"])
    try:
        form_of = gettext.c2py(rule[2])
        return [[count for count in range(200) if form_of(count) == form] for form in range(int(rule[1]))]
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{job.file.name} has a damaged Plural-Forms header.") from None


class _Message:
    """A message is a source string as a segment, without the mark of its keyboard accelerator."""

    def __init__(self, text: str, flags: list[str]) -> None:
        self._text = text
        kinds = {flag.removesuffix("-format") for flag in flags if flag.endswith("-format") and flag[:3] != "no-"}
        braces = {kind for kind in kinds if "brace" in kind or kind in ("java", "csharp", "rust", "c++")}
        others = kinds & {"qt", "qt-plural", "kde", "kde-kuit", "sh"}
        self._is_printf = bool(kinds - braces - others)
        patterns = [_LAYOUT, *[_OTHERS] * bool(others), *[_PRINTF] * self._is_printf, *[_BRACES] * bool(braces)]
        self.segment = masked(text, re.compile("|".join(patterns)), _code)
        self._accelerator = ""
        marks = [(n, m) for n, p in enumerate(self.segment) if isinstance(p, str) for m in _ACCELERATOR.finditer(p)]
        # In a label such as "Save _As" it starts a word or is within one that has a capital; max_size has none.
        if len(marks) == 1 and len(text.split()) <= 8 and not re.search(r"&#?\w+;|://", text):
            place, mark = marks[0]
            word = re.search(r"\S*$", mark.string[: mark.start()])
            if mark[1] or (word and word[0].istitle() and word[0].isalpha()):
                self._accelerator = mark[0] + mark.string[mark.end()]
                self.segment[place] = mark.string[: mark.start()] + mark.string[mark.end() :]

    def is_like(self, other: "_Message") -> bool:
        """Tell whether two messages have the same placeholders."""
        own, theirs = (Counter(c.content for c in m.segment if isinstance(c, Code)) for m in (self, other))
        return own == theirs

    def restored(self, output: Segment) -> str:
        if joined(output) == joined(self.segment):
            return self._text
        if self._accelerator:
            mark, letter = self._accelerator[0], self._accelerator[1]
            texts = [(place, piece) for place, piece in enumerate(output) if isinstance(piece, str)]
            same = f"(?i:{re.escape(letter)})"
            patterns = (rf"\b{same}", same, r"[A-Za-z\u00c0-\u052f]")
            # The mark goes only into an ordinary word, and never into a tag or a variable's name.
            searches = ((place, re.search(rf"(?<!\S)[^\W_]*?(?={p})", text)) for p in patterns for place, text in texts)
            place, found = next(((place, found) for place, found in searches if found), (0, None))
            if found:
                output[place] = found.string[: found.end()] + mark + found.string[found.end() :]
            elif texts:  # Chinese and Japanese add the letter in brackets.
                output[texts[-1][0]] = re.sub(r"(?=[\s.…:：]*$)", f"({mark}{letter.upper()})", texts[-1][1], count=1)
        return joined(output, lambda text: text.replace("%", "%%") if self._is_printf else text)


def _code(found: re.Match[str]) -> Code:
    groups = found.groupdict()
    if groups["layout"]:
        return Code("break", found[0])
    is_positional = bool(re.match(r"%[^%]", found[0]) and "named" in groups and not groups["named"])
    return Code(
        "word", found[0], ordered=is_positional or (groups.get("field") or ":")[0] in ":!" and found[0][0] == "{"
    )
