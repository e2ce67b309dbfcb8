"""Turn a model's output for one sentence into a masked translation that has each of the source's items exactly once."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping

import regex

from polyhead.data_pipeline.robustness.placeholders import MARK, STAND_IN, Items
from polyhead.data_pipeline.robustness.spans import NUMBER
from polyhead.data_pipeline.text.words import CJK
from polyhead.train.inference.protection.projection import Projection, Span

_CJK = re.compile(f"[{CJK}]")
_RAW = re.compile(r"<|&(?!#?\w+;)")
_NUMBER, _DIGIT = re.compile(NUMBER), regex.compile(r"(?V1)[\d--[0-9]]")
_SPELT_OUT = 20  # A translation may write a number up to this one as a word.


def read(output: str, tokens: Mapping[str, str], items: Items) -> str:
    """Return the output with a stand-in for each token that it has. `tokens` maps stand-ins to marks or to their text.

    A mark that comes again, or that the source did not have, is dropped.
    """
    output = STAND_IN.sub("", output)
    waiting = defaultdict[str, deque[str]](deque)
    closing = defaultdict[str, list[str]](list)
    for stand_in, token in tokens.items():
        if items[stand_in].kind != "close":
            waiting[token].append(stand_in)

    def stand_in_of(found: re.Match[str]) -> str:
        if closing[found[0]]:
            return closing[found[0]].pop()
        if not waiting[found[0]]:
            return MARK.sub("", found[0])
        stand_in = waiting[found[0]].popleft()
        if partner := items[stand_in].partner:
            closing[tokens[partner]].append(partner)
        return stand_in

    # A number must not be found inside a longer one.
    texts = sorted({*tokens.values()}, key=len, reverse=True)
    patterns = ("(?<![0-9])" * t[0].isdigit() + re.escape(t) + "(?![0-9])" * t[-1].isdigit() for t in texts)
    return re.sub("|".join([*patterns, MARK.pattern]), stand_in_of, output)


def completed(source: str, output: str, items: Items, project: Callable[[str], Projection]) -> tuple[str, list[str]]:
    """Return the output with all of the source's stand-ins, nested as there, and the words whose place is a guess.

    `project` aligns the source with a translation. It is called only if something is missing.
    """
    places = {found[0]: found.start() for found in STAND_IN.finditer(source)}
    plain, spans = _without_pairs(output, items)
    present = {*STAND_IN.findall(plain), *spans}
    missing = [own for own in places if own not in present and items[own].kind != "close"]
    points: dict[int, list[str]] = defaultdict(list)
    if missing:
        projection = project(plain)
        for own in missing:
            if partner := items[own].partner:
                spans[own] = projection.span(places[own], places[partner])
            else:
                points[projection.point(places[own])].append(own)
    for point in sorted(points, reverse=True):
        is_tight = source[places[points[point][0]] - 1 :][:1] != " " and point and items[points[point][0]].kind == "tag"
        added = "".join(points[point]) if is_tight else spaced(plain[:point], " ".join(points[point]), plain[point:])
        plain = plain[:point] + added + plain[point:]
        spans = {k: (s + len(added) * (s >= point), e + len(added) * (e > point)) for k, (s, e) in spans.items()}
    guessed = [own for some in points.values() for own in some if items[own].kind != "tag"]
    return _nested(source, plain, spans, items), guessed


def spaced(before: str, word: str, after: str) -> str:
    """Return a word with the spaces that it needs between these two texts."""
    left, right = before[-1:], after[:1]
    needs = left.strip() and left not in "([" and not _CJK.match(left), right.isalnum() and not _CJK.match(right)
    return " " * bool(needs[0]) + word + " " * bool(needs[1])


def _without_pairs(text: str, items: Items) -> tuple[str, dict[str, Span]]:
    """Take the paired tags out of a text. Return the rest, and the offsets within each pair that holds anything."""
    plain, offsets = "", {}
    for part in re.split(f"({STAND_IN.pattern})", re.sub("  +", " ", text)):
        if STAND_IN.match(part) and items[part].partner:
            offsets[part] = len(plain)
        else:
            plain += part if plain[-1:].strip() else part.lstrip(" ")
    plain, spans = plain.rstrip(" "), {}
    for own, start in offsets.items():
        if items[own].kind == "open" and (inside := plain[start : offsets.get(items[own].partner, 0)]).strip():
            spans[own] = start + inside.startswith(" "), start + len(inside.rstrip(" "))
    return plain, spans


def _nested(source: str, plain: str, spans: Mapping[str, Span], items: Items) -> str:
    """Put each pair round its span, but within the pair that holds it in the source and clear of its siblings."""
    children, around = defaultdict(list), [""]
    for own in STAND_IN.findall(source):
        if items[own].kind == "open":
            children[around[-1]].append(own)
            around.append(own)
        elif items[own].kind == "close":
            around.pop()
    parts: list[str] = []
    work: list[str | tuple[str, int, int]] = [("", 0, len(plain))]  # This is a stack, since tags may nest deeply.
    while work:
        if isinstance(job := work.pop(), str):
            parts.append(job)
            continue
        (parent, at, last), inside = job, list[str | tuple[str, int, int]]()
        for own in sorted(children[parent], key=spans.__getitem__):
            start = min(max(spans[own][0], at), last)
            start += start < last and plain[start] == " "
            end = min(max(spans[own][1], start), last)
            inside += [plain[at:start], own, (own, start, end), items[own].partner]
            at = end
        work += reversed([*inside, plain[at:last]])
    return "".join(parts)


def with_terms(text: str, terms: Mapping[str, str], items: Items) -> str:
    """Put each term in place of the words within its pair, unless they hold it already, and take those pairs out."""
    for own, term in terms.items():
        (before, rest), partner = text.split(own), items[own].partner
        inside, after = rest.split(partner)
        if term not in inside:
            others = "".join(f" {other}" for other in STAND_IN.findall(inside))
            inside = (term if inside else spaced(before, term, after)) + others
        text = before + inside + after
    return text


def escaped(output: str, source: str) -> str:
    """Escape the signs that would break the markup, unless the source has such signs itself."""
    return output if _RAW.search(source) else _RAW.sub(lambda found: "&lt;" if found[0] == "<" else "&amp;", output)


def lost_numbers(source: str, output: str) -> list[str]:
    """Return the source's numbers whose digits the output lacks.

    A small number may have become a word, so it counts as lost only if the output has a number from nowhere.
    """
    if not (wanted := _NUMBER.findall(source)):
        return []
    found = _NUMBER.findall(_DIGIT.sub(lambda digit: str(int(digit[0])), " ".join(output.split())))
    (known_whole, known_runs), (whole, runs) = (
        (
            {re.sub(r"\D", "", n) for n in numbers},
            Counter(run.lstrip("0") for n in numbers for run in re.findall(r"\d+", n)),
        )
        for numbers in (wanted, found)
    )
    is_invented = bool(whole - known_whole) and bool(runs.keys() - known_runs.keys())
    return [
        number
        for number in wanted
        if re.sub(r"\D", "", number) not in whole
        and not all(run.lstrip("0") in runs for run in re.findall(r"\d+", number))
        and (is_invented or len(number) > 2 or int(number) > _SPELT_OUT)
    ]
