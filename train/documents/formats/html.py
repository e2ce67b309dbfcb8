"""Translate HTML, whether a page or a fragment. All that is not translated stays as it was written."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import accumulate, groupby

from polyhead.data_pipeline.inputs.decoding import is_encoding
from polyhead.train.documents.segments import Code, Segment, Translation, joined

_INLINE = "a abbr b bdi bdo big cite data del dfn em font i ins mark q s small span strike strong sub sup time u"
_WORDS = "code img input kbd math samp svg tt var"  # These stand in a sentence, and their contents are kept.
_VOID = "area base br col embed hr img input link meta param source track wbr"
_KEPT = "pre script style textarea"
_MAY_NOT_END = "dd dt li option p td th tr"
_ATTRIBUTE = re.compile(r"""(\s+)([^\s=/>]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s>]*))?""")
_TRANSLATED = ("alt", "title", "placeholder", "aria-label")


@dataclass
class _Token:
    """A token is a start tag, an end tag, text or other markup, with the source that it was parsed from."""

    kind: str
    start: tuple[int, int]
    name: str = ""
    attributes: dict[str, str | None] = field(default_factory=dict)
    raw: str = ""
    is_kept: bool = False  # whether it is, or lies within, an element that is not to be translated
    is_in_word: bool = False  # whether that element stands in a sentence


class _Tokenizer(HTMLParser):
    """This parser only notes where each token starts, so that the page can be put together from its own source."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens: list[_Token] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(_Token("empty" if tag in _VOID.split() else "start", self.getpos(), tag, dict(attrs)))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(_Token("empty", self.getpos(), tag, dict(attrs)))

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(_Token("end", self.getpos(), tag))

    def handle_data(self, data: str) -> None:
        self.tokens.append(_Token("text", self.getpos()))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(_Token("other", self.getpos()))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def _tokens(page: str) -> list[_Token]:
    (parser := _Tokenizer()).feed(page)
    parser.close()
    lines = [0, *accumulate(len(line) + 1 for line in page.split("\n"))]
    starts = [0, *(lines[token.start[0] - 1] + token.start[1] for token in parser.tokens[1:]), len(page)]
    inside: list[_Token] = []
    for number, token in enumerate(tokens := parser.tokens or [_Token("other", (1, 0))]):
        token.raw, names = page[starts[number] : starts[number + 1]], [element.name for element in inside[-50:]]
        if token.kind == "start" and names[-1:] == [token.name] and token.name in _MAY_NOT_END.split():
            inside.pop()
        around = inside[-1] if inside else _Token("other", (0, 0))
        if token.kind == "end" and token.name in names:
            while (around := inside.pop()).name != token.name:
                pass
        flag = (token.attributes.get("translate") or "").lower()
        keeps = flag == "no" or "notranslate" in (token.attributes.get("class") or "").split()
        keeps |= token.kind == "start" and token.name in f"{_KEPT} {_WORDS}".split()
        token.is_kept = keeps or (around.is_kept and (flag != "yes" or around.is_in_word))
        is_word = keeps and not around.is_kept and token.name in f"{_INLINE} {_WORDS}".split()
        token.is_in_word = around.is_in_word or is_word
        inside += [token] * (token.kind == "start")
    return tokens


def _pieces(tokens: list[_Token]) -> Iterator[str | Code]:
    for (is_kept, is_word), run in groupby(tokens, lambda token: (token.is_kept, token.is_in_word)):
        if is_kept:
            yield Code("word" if is_word else "break", "".join(token.raw for token in run))
            continue
        for token in run:
            if token.kind == "text":
                yield html.unescape(token.raw)
            elif token.name in _INLINE.split() and token.kind != "empty":
                yield Code("open" if token.kind == "start" else "close", token.raw, token.name)
            elif token.name in _WORDS.split():
                yield Code("word", token.raw)
            else:
                yield Code("anchor" if token.raw.startswith("<!--") or token.name == "wbr" else "break", token.raw)


def _set(token: _Token, name: str, value: str) -> None:
    def changed(found: re.Match[str]) -> str:
        return f'{found[1]}{found[2]}="{html.escape(value)}"' if found[2].lower() == name else found[0]

    if token.attributes.get(name) not in (None, value):
        token.raw = _ATTRIBUTE.sub(changed, token.raw)


def _texts_in_attributes(token: _Token) -> Iterator[str]:
    is_description = token.name == "meta" and token.attributes.get("name") == "description"
    is_button = token.name == "input" and token.attributes.get("type") in ("button", "submit", "reset")
    names = [*_TRANSLATED, *["content"] * is_description, *["value"] * is_button]
    return (name for name in names if token.attributes.get(name) and not token.is_kept)


def translated_pages(pages: list[str], job: Translation) -> list[str]:
    """Translate several pages or fragments at once."""
    parsed = [*map(_tokens, pages)]
    named = [(token, name) for tokens in parsed for token in tokens for name in _texts_in_attributes(token)]
    values = job.segments([[token.attributes[name] or ""] for token, name in named])
    for (token, name), value in zip(named, values, strict=True):
        _set(token, name, joined(value))
    for token in (token for tokens in parsed for token in tokens):
        if token.name == "html" and job.target_tag:
            _set(token, "lang", job.target_tag)
            _set(token, "xml:lang", job.target_tag)
        if token.name == "meta" or token.raw.startswith("<?xml"):
            token.raw = re.sub(r"""(?i)((?:charset|encoding)\s*=\s*["']?)(?!utf-8)[\w-]+""", r"\1utf-8", token.raw)
    sources: list[Segment] = [list(_pieces(tokens)) for tokens in parsed]
    return [
        "".join(token.raw for token in tokens) if joined(output) == joined(source) else joined(output, _escaped)
        for tokens, source, output in zip(parsed, sources, job.segments(sources), strict=True)
    ]


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def translated(job: Translation) -> bytes:
    found = re.search(rb"""(?i)<meta[^>]*charset\s*=\s*["']?([\w-]+)""", job.file.head(4096))
    declared = found[1].decode() if found and is_encoding(found[1].decode()) else None
    return translated_pages([job.text(declared)], job)[0].encode()
