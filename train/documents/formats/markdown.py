"""Translate CommonMark with tables. Code, link targets, front matter and the layout of the blocks stay as they are."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from polyhead.data_pipeline.imports import require
from polyhead.train.documents.formats.html import translated_pages
from polyhead.train.documents.segments import Code, Segment, Translation, joined

_FRONT_MATTER = re.compile(r"(---|\+\+\+)\n\w.*?\n\1(\n|$)", re.S)
_MARKUP = re.compile(r"[\\`*_\[\]<|~]|&(?=#?\w+;)")
_BLOCK_START = re.compile(r"^([-+>#=](?=[\s#=-]|$))|^(\d+)([.)])(?=\s)")
_TAG = re.compile(r"<(/?)([A-Za-z][\w-]*)")
_KEEPING = re.compile(r"""<(code|kbd|samp|var)\b|\btranslate\s*=\s*["']?no\b""")


def translated(job: Translation) -> bytes:
    whole = job.text()
    text = re.sub(r"\r\n?", "\n", whole)
    front = found[0] if (found := _FRONT_MATTER.match(text)) else ""
    text, parser, references = text[len(front) :], _parser(), dict[str, Any]()
    offsets = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    at, places = 0, {}
    for token in parser.parse(text, references):
        if token.type in ("inline", "html_block") and token.content.strip():
            # A block's lines lack the marks of the lists and quotes round it, and a cell's bars their escapes.
            lines = (re.escape(line.strip()).replace(r"\|", r"\\?\|") for line in token.content.strip().split("\n"))
            start = max(at, offsets[token.map[0]])
            if place := re.compile(r"[ \t]*\n[ \t>]*".join(lines)).search(text, start, offsets[token.map[1]]):
                places[place.span()], at = token, place.end()
    blocks = [span for span, token in places.items() if token.type == "html_block"]
    pages = [text[slice(*span)] for span in blocks if not re.search(r"\n[ \t]*>", text[slice(*span)])]
    by_page = dict(zip(pages, translated_pages(pages, job), strict=True))
    changes = {span: by_page.get(text[slice(*span)], text[slice(*span)]) for span in blocks}
    inline = {span: token for span, token in places.items() if token.type == "inline"}
    sources = [list(_pieces(token.children, text[slice(*span)])) for span, token in inline.items()]
    for span, source, output in zip(inline, sources, job.segments(sources), strict=True):
        if joined(output) != joined(source):
            changes[span] = _written(output, source, lambda line: parser.parseInline(line, references)[0].children)
    parts, at = [front], 0
    for (start, end), new in sorted(changes.items()):
        parts, at = [*parts, text[at:start], new], end
    return "".join([*parts, text[at:]]).replace("\n", "\r\n" if "\r\n" in whole else "\n").encode()


def _parser() -> Any:
    """Return a parser whose inline tokens keep the source of their code spans, links and images."""
    library, rules = require("markdown_it", "documents"), require("markdown_it.rules_inline", "documents")
    parser = library.MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("text_join")

    def noting(name: str, rule: Callable[[Any, bool], bool]) -> Callable[[Any, bool], bool]:
        def noted(state: Any, silent: bool) -> bool:
            start, before = state.pos, len(state.tokens)
            if (matched := rule(state, silent)) and len(state.tokens) > before:
                end, meta = state.pos, state.tokens[-1].meta
                meta["whole"] = state.src[start:end]
                if name in ("link", "image"):
                    label = parser.helpers.parseLinkLabel(state, opening := start + (name == "image"))
                    # A reference that was named by its text needs that name once the text is translated.
                    tail = state.src[label + 1 : end]
                    meta["tail"] = "]" + (tail if tail not in ("", "[]") else state.src[opening : label + 1])
            return matched

        return noted

    for name, rule in {"backticks": "backtick", "link": "link", "image": "image", "autolink": "autolink"}.items():
        parser.inline.ruler.at(name, noting(name, getattr(rules, rule)))
    return parser


def _pieces(tokens: list[Any], source: str) -> Iterator[str | Code]:
    remaining = iter(tokens)
    for token in remaining:
        if token.type in ("text", "softbreak"):
            yield token.content or " " * (token.type == "softbreak")
        elif token.type == "text_special":
            yield token.content if token.info == "escape" else Code("word", token.markup)
        elif token.type == "hardbreak":
            prefix = re.search(r"\n[ \t>]*", source)
            yield Code("break", ("\\" if "\\\n" in source else "  ") + (prefix[0] if prefix else "\n"))
        elif token.type == "link_open" and token.markup == "autolink":
            yield Code("word", next(later for later in remaining if later.type == "link_close").meta["whole"])
        elif token.type == "link_open":
            yield Code("open", "[", "link")
        elif token.type == "link_close":
            yield Code("close", token.meta["tail"], "link")
        elif token.type == "image":
            yield from (Code("open", "![", "image"), *_pieces(token.children or [], source))
            yield Code("close", token.meta["tail"], "image")
        elif token.nesting:
            yield Code("open" if token.nesting > 0 else "close", token.markup, token.tag)
        elif token.type == "html_inline":
            yield _tag(token, remaining, source)
        else:
            code = token.meta["whole"].replace("\n", " ")
            yield Code("word", code.replace("|", "\\|") if "\\|" in source and "\\|" not in code else code)


def _tag(token: Any, remaining: Iterator[Any], source: str) -> Code:
    """Return an HTML tag's code. One that starts an element which is not translated takes its contents along."""
    markup, tag = token.content.replace("\n", " "), _TAG.match(token.content)
    if not tag or markup.endswith("/>") or tag[2] in ("br", "img", "wbr"):
        return Code("anchor", markup)
    if not _KEEPING.search(markup):
        return Code("close" if tag[1] else "open", markup, f"<{tag[2]}")
    inside = []
    for later in remaining:
        inside.append(later)
        if later.content.startswith(f"</{tag[2]}"):
            return Code("word", markup + joined([*_pieces(inside, source)], _escaped))
    return Code("word", markup + joined([*_pieces(inside, source)], _escaped))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _written(output: Segment, source: Segment, parse: Callable[[str], list[Any]]) -> str:
    """Return the plainest Markdown that parses into the source's codes again.

    Text is escaped only if it must be. Emphasis whose marks no longer count, as between Chinese characters and a
    bracket, becomes HTML.
    """

    def kinds(segment: Segment) -> list[tuple[str, str]]:
        return sorted((code.kind, str(code.key)) for code in segment if isinstance(code, Code))

    def as_html(code: Code) -> Code:
        is_emphasis = code.key in ("em", "strong", "s")
        return Code(code.kind, f"<{'/' * (code.kind == 'close')}{code.key}>") if is_emphasis else code

    attempts = joined(output, lambda text: text.replace("|", "\\|").replace("\\\\|", "\\|")), joined(output, _escaped)
    line = next((one for one in attempts if kinds([*_pieces(parse(one), one)]) == kinds(source)), None)
    line = line or joined([as_html(piece) if isinstance(piece, Code) else piece for piece in output], _escaped)
    return _BLOCK_START.sub(lambda found: f"\\{found[1]}" if found[1] else f"{found[2]}\\{found[3]}", line)
