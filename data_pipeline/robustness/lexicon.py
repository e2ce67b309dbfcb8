"""Learn which words translate each other, and find them in a sentence pair.

The model is IBM Model 1 with a preference for the diagonal, as in fast_align. It links few words, but rarely wrong
ones. It uses only arithmetic that rounds alike on every machine, so all ranks learn the same lexicon.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from polyhead.data_pipeline.text.words import MARKS, UNSPACED

_SPACED = rf"[[\p{{L}}{MARKS}]--[{UNSPACED}]]"
_WORD = regex.compile(rf"(?V1){_SPACED}++(?:-{_SPACED}++)*+|([[\p{{L}}{MARKS}]&&[{UNSPACED}]]++)")
_LONGEST_PIECE = 8  # characters
_MOST_WORDS, _MOST_CELLS = 60, 6_000_000  # in a sentence, and pairs of words in all sentences
_ITERATIONS, _UNALIGNED = 5, 0.02
# Two words enter the lexicon if they are aligned this often, and in this share of the rarer one's uses.
_FEWEST_LINKS, _LEAST_SHARE = 2, 0.3
_MOST_LINKED = 3  # words on one side of a link
_COMMONEST = 12  # The most frequent source words, such as articles, carry little meaning.

Span = tuple[int, int]


class Link(NamedTuple):
    """A link joins a run of source words with the run that translates it. Each has its first and last word's index."""

    source: Span
    target: Span


class Aligned(NamedTuple):
    """This holds the offsets of a pair's words on each side, the words in lower case, and their links in order."""

    offsets: tuple[list[Span], list[Span]]
    words: tuple[list[str], list[str]]
    links: list[Link]

    def characters(self, link: Link) -> tuple[Span, Span]:
        """Return the link's offsets in the source and in the target."""
        source, target = (
            (spans[first][0], spans[last][1]) for spans, (first, last) in zip(self.offsets, link, strict=True)
        )
        return source, target


class Lexicon:
    """A lexicon is learnt from sentence pairs. In scripts without spaces, its words are the longest of `pieces`."""

    def __init__(self, pairs: Iterable[tuple[str, str]], pieces: Iterable[str] = ()) -> None:
        self._pieces = {piece for piece in pieces if len(piece) > 1 and regex.match(f"[{UNSPACED}]", piece)}
        sources, targets, cells = [], [], 0
        for pair in pairs:
            source, target = ([text[start:end].lower() for start, end in self.words(text)] for text in pair)
            if source and target and max(len(source), len(target)) <= _MOST_WORDS:
                sources.append(source)
                targets.append(target)
                if (cells := cells + len(source) * len(target)) > _MOST_CELLS:
                    break
        self._translations = _learn(sources, targets) if sources else {}
        self.common = {word for word, _ in Counter(word for words in sources for word in words).most_common(_COMMONEST)}

    def words(self, text: str) -> list[Span]:
        """Return the offsets of a text's words."""
        spans = []
        for found in _WORD.finditer(text):
            start, end = found.span()
            while found[1] and start < end:
                stops = range(min(end, start + _LONGEST_PIECE), start + 1, -1)
                spans.append((start, next((stop for stop in stops if text[start:stop] in self._pieces), start + 1)))
                start = spans[-1][1]
            if start < end:
                spans.append((start, end))
        return spans

    def align(self, source: str, target: str) -> Aligned:
        """Link the words that have one translation in the pair, or a short run of them, and no other."""
        offsets = self.words(source), self.words(target)
        words = [source[a:b].lower() for a, b in offsets[0]], [target[a:b].lower() for a, b in offsets[1]]
        places, users = defaultdict(list), defaultdict(list)
        for place, word in enumerate(words[1]):
            places[word].append(place)
        # A word that the lexicon lacks may be a name, which translates itself.
        found = [
            sorted(place for other in self._translations.get(word, {word}) & places.keys() for place in places[other])
            for word in words[0]
        ]
        for index, own in enumerate(found):
            for place in own:
                users[place].append(index)
        links = []
        for index, own in enumerate(found):
            group = users[own[0]] if own else ()
            if group and group[0] == index and _is_run(own) and _is_run(group):
                is_closed = all(found[other] == own for other in group) and all(users[place] == group for place in own)
                links += [Link((index, group[-1]), (own[0], own[-1]))] * is_closed
        return Aligned(offsets, words, links)

    def phrase(self, pair: Aligned, first: int, count: int, *, widen: bool) -> Link:
        """Return `count` links from this one on as one phrase, or this link alone if others come between them.

        With `widen`, the phrase takes in the words before it on both sides, such as articles, if they fit each other.
        """
        some = pair.links[first : first + count]
        start, end = some[0].source[0], some[-1].source[1]
        low, high = min(link.target[0] for link in some), max(link.target[1] for link in some)
        if abs(end - start - high + low) > 2 or sum(low <= link.target[0] <= high for link in pair.links) > len(some):
            (start, end), (low, high) = some[0]
        if widen and start and low and pair.words[1][low - 1] in self._translations.get(pair.words[0][start - 1], ()):
            start, low = start - 1, low - 1
        return Link((start, end), (low, high))


def _is_run(places: Sequence[int]) -> bool:
    return places[-1] - places[0] == len(places) - 1 < _MOST_LINKED


def _learn(sources: list[list[str]], targets: list[list[str]]) -> dict[str, set[str]]:
    """Return the translations of each source word, by aligning in both directions."""
    names, ids, lengths = [], [], []
    for side in (sources, targets):
        numbers: dict[str, int] = {}
        ids.append(np.array([numbers.setdefault(word, len(numbers)) for words in side for word in words]))
        names.append(list(numbers))
        lengths.append(np.array([*map(len, side)]))
    # A cell pairs one word of a source with one word of its target.
    sizes = lengths[0] * lengths[1]
    sentence = np.repeat(np.arange(len(sizes)), sizes)
    places = np.divmod(np.arange(sizes.sum()) - (sizes.cumsum() - sizes)[sentence], lengths[1][sentence])
    tokens = [(n.cumsum() - n)[sentence] + place for n, place in zip(lengths, places, strict=True)]
    distance = np.abs((places[0] + 0.5) / lengths[0][sentence] - (places[1] + 0.5) / lengths[1][sentence])
    prior = 1 / ((1 + 3 * distance) * (1 + 3 * distance))
    entries, entry = np.unique(ids[0][tokens[0]] * len(names[1]) + ids[1][tokens[1]], return_inverse=True)
    words = np.divmod(entries, len(names[1]))

    is_linked = np.zeros(len(entry), bool)
    for given, chosen in ((0, 1), (1, 0)):
        probability = np.ones(len(entries))
        for _ in range(_ITERATIONS):
            scores = probability[entry] * prior
            posterior = scores / (np.bincount(tokens[chosen], scores) + _UNALIGNED)[tokens[chosen]]
            counts = np.bincount(entry, posterior)
            # The added count keeps a rare word from claiming all the words beside it.
            probability = counts / (np.bincount(words[given], counts) + 2)[words[given]]
        is_linked |= posterior > 0.6
    links = np.bincount(entry, is_linked)
    rarer = np.minimum(np.bincount(ids[0])[words[0]], np.bincount(ids[1])[words[1]])
    translations = defaultdict(set)
    for index in np.flatnonzero((links >= _FEWEST_LINKS) & (links >= _LEAST_SHARE * rarer)):
        translations[names[0][words[0][index]]].add(names[1][words[1][index]])
    return dict(translations)
