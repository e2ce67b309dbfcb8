"""Settle the directions of a data folder, from its corpora and from the model whose vocabulary it takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, cycle, islice

from polyhead.data_pipeline.config import PAIRS
from polyhead.data_pipeline.directions import SEVERAL, Direction, Directions, LanguagePair, same_language, target_of_tag
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.readers.corpus import Corpus
from polyhead.data_pipeline.vocab import Vocabulary

# A language's share of the text that the vocabulary is learnt from follows this root of its size.
_VOCABULARY_TEMPERATURE = 5


@dataclass(frozen=True)
class DirectionPlan:
    """A plan says which direction each corpus belongs to. It is empty for one direction that needs no marking."""

    directions: Directions | None = None
    of_corpus: Mapping[Corpus, Direction] = field(default_factory=dict)
    trained: Sequence[Direction] = ()

    @classmethod
    def of(cls, config: PairData, corpora: Mapping[str, list[Corpus]], inherited: Directions | None) -> "DirectionPlan":
        """`inherited` are the directions of the model that `data.vocabulary` names."""
        every = [corpus for split in corpora.values() for corpus in split]
        if config.edition == 1:
            return cls()
        if config.kind != PAIRS:
            return cls._of_one_language(config, every, inherited)
        languages = _languages(every, exactly=bool(config.directions))
        typed: dict[LanguagePair, str] = {}
        for corpus in corpora["train"]:  # A direction needs no tag if any of its corpora has none.
            typed[languages[corpus]] = typed.get(languages[corpus], corpus.entry.tag or "") if corpus.entry.tag else ""
        wanted = [
            Direction(source=source, target=target, tag=typed.get((source, target), ""))
            for source, target in languages.values()
        ]
        if not (inherited or config.directions):
            if len(typed) == 1:
                return cls()
            inherited = Directions(listed=[Direction(source=s, target=t, tag=tag) for (s, t), tag in typed.items()])
        else:  # Only a tag that names a language can stand for a direction. Any other goes after the direction's own.
            wanted = [one if target_of_tag(one.tag) else one.model_copy(update={"tag": ""}) for one in wanted]
        directions, found = (inherited or Directions()).including(wanted)
        of_corpus = dict(zip(every, found, strict=True))
        trained = list(dict.fromkeys(of_corpus[corpus] for corpus in corpora["train"]))
        return cls(directions.only(found) if config.trim_vocabulary else directions, of_corpus, trained)

    @classmethod
    def _of_one_language(cls, config: PairData, every: list[Corpus], inherited: Directions | None) -> "DirectionPlan":
        """Plan a task such as summarization, which a published model takes with a prompt or a language's code."""
        direction = Direction(source=config.source_lang, target=config.target_lang)
        if inherited and inherited.codes:
            inherited, (direction,) = inherited.including([direction])
        elif inherited and inherited.marking == "prompt":
            direction = direction.model_copy(update={"tag": config.prompt})
        else:
            return cls()
        directions = inherited.only([direction]).model_copy(update={"listed": [direction]})
        return cls(directions, dict.fromkeys(every, direction), [direction])

    @property
    def is_multilingual(self) -> bool:
        return len(self.trained) > 1

    @property
    def default(self) -> LanguagePair | None:
        """Return the languages that the model takes when none are named, with `SEVERAL` for a side that is open."""
        untagged = [one for one in self.trained if not one.tag and self.directions and not self.directions.codes]
        sides = zip(*((one.source, one.target) for one in untagged or self.trained), strict=True)
        found = [side[0] if len(set(side)) == 1 else SEVERAL for side in sides]
        return (found[0], found[1]) if found else None

    @property
    def tags(self) -> list[str]:
        """Return the directions' tags that are to be one subword each."""
        is_tagged = self.directions and self.directions.marking == "tag"
        return [one.tag for one in dict.fromkeys(self.of_corpus.values()) if one.tag and is_tagged]

    def warnings(self, validated: Sequence[Corpus]) -> Iterator[str]:
        """Yield what the user should know of a multilingual plan whose validation set is from these corpora."""
        if lacking := [one.name for one in self.trained if one not in map(self.of_corpus.__getitem__, validated)]:
            yield f"data.valid has no pairs of {', '.join(lacking)}, so validation will not show how that goes."
        for one, other in combinations(self.trained if self.directions and not self.directions.codes else (), 2):
            if (one.source, one.tag) == (other.source, other.tag):
                yield f"nothing tells the model {one.name} from {other.name}. Set data.directions, or give each a tag."

    def framed(self, vocabulary: Vocabulary, corpus: Corpus) -> Vocabulary:
        """Return the vocabulary as it encodes this corpus. A tag that the entry has typed is in the text already."""
        if self.directions is None or corpus.entry.tag == self.of_corpus[corpus].tag:
            return vocabulary
        return self.directions.framed(vocabulary, self.of_corpus[corpus])


def _languages(corpora: Sequence[Corpus], *, exactly: bool) -> dict[Corpus, LanguagePair]:
    """Return each corpus's languages. Unless `exactly`, all varieties of a language go by the first one's code."""
    known: list[str] = []

    def named(code: str) -> str:
        known.append(code)
        return code if exactly else next(other for other in known if same_language(code, other))

    found = {}
    for corpus in corpora:
        (source, target), by_tag = corpus.direction, target_of_tag(corpus.entry.tag)
        found[corpus] = named(source), named(by_tag if by_tag and not same_language(by_tag, target) else target)
    return found


def fair_sample(by_language: Mapping[str, Sequence[bytes]]) -> list[bytes]:
    """Return sentences to learn a vocabulary from, in which a language with little text is repeated.

    A sentence counts once, however many directions it is in.
    """
    distinct = [list(dict.fromkeys(texts)) for texts in by_language.values() if texts]
    sizes = [sum(map(len, texts)) for texts in distinct]
    repeats = [(max(sizes) / size) ** (1 - 1 / _VOCABULARY_TEMPERATURE) for size in sizes]
    # With many small languages, the repeats would make the sample many times as large.
    shrink = min(1.0, 2 * sum(sizes) / sum(size * times for size, times in zip(sizes, repeats, strict=True)))
    counts = (max(1, round(len(texts) * times * shrink)) for texts, times in zip(distinct, repeats, strict=True))
    return [text for texts, count in zip(distinct, counts, strict=True) for text in islice(cycle(texts), count)]
