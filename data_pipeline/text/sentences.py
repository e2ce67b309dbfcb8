"""Split text into sentences in any script that marks them, and join their translations again.

A model that was trained on single sentences tends to translate one of several and drop the rest, so a missed boundary
costs more than a false one. docs/sentences.md lists the rules and compares them with other splitters. `one_line`
removes tabs and line feeds from a text, for the formats that use them as separators.
"""

import re
from collections.abc import Iterable, Iterator

import regex

from polyhead.data_pipeline.text.abbreviations import ends_sentence, is_lower, starts_sentences
from polyhead.data_pipeline.text.languages import primary
from polyhead.data_pipeline.text.subwords import cut
from polyhead.data_pipeline.text.words import CJK

__all__ = ["TAB", "cut", "join", "one_line", "split"]

# Unicode's sentence terminals include the commas of Burmese, Balinese and Javanese, and Armenian's semicolon. They
# lack the ellipsis, the Greek question mark, Tibetan's shads, the stops of Sylheti and old Sinhala, a Bengali sign
# that is typed for the danda, and in old versions Khmer's stops.
_STOP = r"[[\p{Sentence_Terminal}…\u037e\u0f0d-\u0f12\u09f7\u0df4\u17d4\u17d5\u2055]--[\u104a\u1b5e\ua9c8\u2024]]"
_INDIC = r"[\u0900-\u0b7f]"
_STAND_INS = (  # These end a sentence only in one script. Each checks its context last, which is faster.
    r"၊၊|፡፡|[፡:][፡:](?<=\p{Ethiopic}[\W\d]{0,6}..)",
    r":(?<= [^\s:]{1,20} \p{Ethiopic}{1,20}[”») ]?:)(?=\s)",  # After every word, a colon is only a space.
    r":(?<=\p{Armenian}[^\s:]{0,20}(?:\s[^\s:]{0,20}){0,2}:)(?!\d|//)",
    r";(?<=\p{Greek}\p{M}?\p{L}\p{M}?[\s»”\")]?;)",
    rf"\|(?<={_INDIC}\s?\|)(?=\s)",
    r"[ཀག]\u0f7c?(?=\s)",  # Tibetan leaves out the shad after these letters, whose last stroke looks like one.
    r"(?:ครับ|ค่ะ|นะคะ)(?=\s)",  # Thai has no mark, but these polite particles close a sentence.
)
# Closing quotes and brackets, a footnote's number and closing tags stay with their sentence. French puts a space first.
_CLOSER = r"[\p{Quotation_Mark}\p{Pe}\p{Cf}*_]|\s[»›](?!\w)|\[\d{1,3}\]|</\w{1,20}>"
_CANDIDATE = regex.compile(
    rf"(?P<stop>(?:{_STOP}|{'|'.join(_STAND_INS)})(?:\s?{_STOP})*+)(?P<closers>(?:{_CLOSER})*+)(?P<space>\s*+)",
    regex.VERSION1,
)
_CERTAIN_CLOSERS = regex.compile(r"(?:[\p{Pe}\p{Pf}\p{Cf}]|\[\d+\]|</\w+>)*+")

_CONTEXT = 40  # No rule looks further than this many characters from a stop, which keeps the time linear.
_LETTER, _WORD_START = regex.compile(r"\p{L}"), regex.compile(r"[\p{L}\p{N}]")
_LAST_WORD = regex.compile(r"(?r)(?:[\w°$\\](?:[\w°$\\+/^.'’]|(?<=\.)-)*)?")
_NEXT_WORD = regex.compile(r"[\p{L}\p{N}][\w.]*")
_QUOTE_OR_BRACKET = regex.compile(r"[\p{Quotation_Mark}\p{Pe}]")
_DASH = regex.compile(r"\p{Pd}")
_PAUSE = regex.compile(r"[,;:，、；：،၊፣\p{Pe}]")
# Urdu writes initials with its full stop, and Khmer its "et cetera".
_DOTTED = regex.compile(r"(?<=\w[۔។]\w{1,3}[۔។])|(?<=[۔។])\w{1,3}[۔។]")

# After a quotation, these go on with the sentence: Japanese and Korean particles, and "Tom said" in Chinese and
# English.
_PARTICLE = (
    "と(?!ても|ころ|にかく|もかく|きどき)|って|など|[のをがにへ]|や[「『]|は(?![いじ])|で(?![もは])|も(?![うしちっ])"
)
_REPORTED = regex.compile(
    rf"{_PARTICLE}|(?:이?라[고며는]|하[고며]|고|며)\s|\w{{1,12}}(?:[说說问問喊答]|(?<![知味])道|表示)(?:[。，]|$)"
    r"|\w{1,20} (?:said|asked|replied|shouted|cried)\."
)
_IN_SHORT_QUOTATION = regex.compile(rf"(?<=[「『（][^」』）]{{1,20}})[^「『（」』）]{{1,20}}[」』）](?:{_PARTICLE})")
# Tibetan also puts a shad after a clause. These are the particles that end one, and those that follow a quotation.
_TIBETAN_CLAUSE = regex.compile(r"(?<=་(?:དང|ནས|སྟེ|ཏེ|ན|ནི|ཞིང|ཅིང|ཀྱང|ཡང|མོད|ཟད|སྐབས|རྗེས|ཕྱིར|ལ)[་༌]?)།\s|།\s+[ཞཅ]ེས་")

_FULL_WIDTH_END = re.compile("[。｡！？][”’」』）]*$")
_CJK = re.compile(f"[{CJK}]")
_CJK_LANGUAGES = {"zh", "yue", "wuu", "lzh", "ja"}

TAB = "\t"
_BREAK = re.compile(r"[\t\n]")


def split(text: str, language: str) -> list[str]:
    """Split text into sentences by its punctuation. Only the white space between them is lost.

    `language` chooses the abbreviations that end no sentence. The other rules go by the script.
    """
    language, cased = primary(primary(language).partition("-")[0]), not (text.islower() or text.isupper())
    sentences, start = [], 0
    letter, word = _LETTER.search(text), _WORD_START.search(text)
    for found, end in _candidates(text):
        # Each search goes on from where it was, so that a line of punctuation alone is read only once.
        if word and word.start() < end:
            word = _WORD_START.search(text, end)
        if not word or not letter:
            break
        # A sentence has a letter, and more than the label of a list's item.
        is_label = letter.end() == found.start() and found["stop"] == "." and letter[0].isascii()
        if letter.start() < found.start() and not is_label and _ends(found, end, word.start(), language, cased):
            sentences.append(text[start:end].strip())
            start, letter = end, _LETTER.search(text, end)
    return [*sentences, text[start:]]


def _candidates(text: str) -> Iterator[tuple[regex.Match[str], int]]:
    """Yield each run of stops, with the place at which the next sentence would start."""
    quotes, counted = 0, 0
    for found in _CANDIDATE.finditer(text):
        end = found.end()
        if found["closers"] and not found["space"]:  # With no space after it, a quote may open the next sentence.
            end = _CERTAIN_CLOSERS.match(text, found.end("stop"), end).end()
            quotes, counted = quotes + text.count('"', counted, end), end
            end += quotes % 2 and text.startswith('"', end)
        yield found, end


def _ends(found: regex.Match[str], end: int, next_word: int, language: str, cased: bool) -> bool:
    """Tell whether a run of stops ends a sentence. The next would start at `end`, and its first word at `next_word`."""
    text, stop, start = found.string, found["stop"], found.start()
    closed = _QUOTE_OR_BRACKET.search(text, found.end("stop"), end)
    if _PAUSE.match(text, end) or closed and _REPORTED.match(text, end):
        return False
    if _IN_SHORT_QUOTATION.match(text, end) or _TIBETAN_CLAUSE.match(text, start):
        return False
    word = _LAST_WORD.match(text, max(0, start - _CONTEXT), start)[0]
    following = _NEXT_WORD.match(text, next_word, next_word + _CONTEXT)[0]
    if not found["space"]:
        if stop in ".!?" and is_lower(word[-2:]) and len(word) > 1 and starts_sentences(following, language):
            return True  # The writer forgot the space.
        return _ends_without_space(text, stop, start, end, following)
    small = cased and is_lower(following)
    if stop == ".":
        if small and (closed or _DASH.match(text, end)):
            return False
        return bool(closed) or ends_sentence(word, following, language, cased)
    if stop.endswith((".", "…")) and stop.startswith((".", "…")):
        return not is_lower(following)
    if stop == ";":
        return not small
    # A small letter goes on with the sentence after a quotation, as in `"Why?" he asked`, and after a name like Yahoo!
    return not (small and stop.isascii() and (closed or _DASH.match(text, end) or stop == "!" and word.istitle()))


def _ends_without_space(text: str, stop: str, start: int, end: int, following: str) -> bool:
    """Tell whether stops end a sentence though no space follows, as they do in Chinese and never in a web address."""
    if stop[0] in "。｡！？":
        return True
    if stop.strip("…") == "" or text[start - 1].isdigit() and text[end].isdigit():
        return False
    if stop[0] in ".．!?":
        return ".." not in stop and bool(_CJK.match(text, start - 1) and _CJK.match(following))
    if stop in (":", ";"):
        return following.istitle() and not following.isascii()
    return not _DOTTED.match(text, end)


def join(sentences: Iterable[str], language: str = "") -> str:
    """Join sentences with spaces, except in Chinese and Japanese.

    Thai, Lao, Khmer and Burmese get the space too, since it is what marks the end of a sentence there. The script on
    both sides of a boundary decides. If `language` is Chinese or Japanese, one side in its script is enough.
    """
    enough = any if primary(language) in _CJK_LANGUAGES else all
    parts: list[str] = []
    for sentence in filter(None, sentences):
        if parts and not (_FULL_WIDTH_END.search(parts[-1]) or enough(map(_CJK.match, (parts[-1][-1], sentence[0])))):
            parts.append(" ")
        parts.append(sentence)
    return "".join(parts)


def one_line(text: str) -> str:
    """Replace each run of tabs and line feeds, with the white space around it, by one space, and strip the ends."""
    return " ".join(filter(None, map(str.strip, _BREAK.split(text))))
