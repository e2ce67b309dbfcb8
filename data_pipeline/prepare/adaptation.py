"""Fit a trained model's vocabulary to new text: add what it cannot spell, and leave out what the text never uses."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from polyhead.data_pipeline.directions import Directions, closest
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.prepare.directions import DirectionPlan
from polyhead.data_pipeline.text.languages import nearest, script
from polyhead.data_pipeline.vocab import SIDES, Vocabulary
from polyhead.data_pipeline.vocab.resizing import Change, resized
from polyhead.data_pipeline.vocab.sentence_pieces import SPACE_MARK

_FEWEST_USES, _MOST_CHARACTERS = 2, 10_000  # A character is added if it is this frequent, up to this many of them.
_BATCH = 10_000  # texts that are tokenised at once
_END_OF_LATIN = "\u0250"

Sides = Sequence[Sequence[bytes]]  # These are the sources and the targets of a sample of the training pairs.


def adapted(vocabulary: Vocabulary, config: PairData, plan: DirectionPlan, sides: Sides) -> Vocabulary:
    """Return the vocabulary as `data.extend_vocabulary` and `data.trim_vocabulary` ask. New codes are always added."""
    known = set(vocabulary.pieces())
    codes = [code for code in (plan.directions.codes.values() if plan.directions else ()) if code not in known]
    tags, characters = list[str](), list[str]()
    if config.extend_vocabulary:
        tags = [tag for tag in dict.fromkeys([*config.tags, *plan.tags]) if not known & {tag, SPACE_MARK + tag}]
        characters = _unknown_characters(vocabulary, sides)
    if codes or tags or characters:
        vocabulary = resized(vocabulary, Change(characters=characters, tags=tags, codes=codes))
    if config.trim_vocabulary:
        prompts = [one.tag.encode() for one in plan.of_corpus.values()]
        vocabulary = resized(vocabulary, Change(kept=_used(vocabulary, [[*sides[0], *prompts], sides[1]])))
    return vocabulary


def _batches(sides: Sides) -> Iterable[tuple[list[bytes], str]]:
    for texts, side in zip(sides, SIDES, strict=True):
        yield from ((list(texts[at : at + _BATCH]), side) for at in range(0, len(texts), _BATCH))


def _unknown_characters(vocabulary: Vocabulary, sides: Sides) -> list[str]:
    """Return the characters that become UNK, most frequent first, as the tokenizer's normaliser leaves them."""
    unknown, counts = vocabulary.specials.unknown, Counter[str]()
    for texts, side in _batches(sides):
        field, met = vocabulary.tokenize_field(texts, side), Counter[str]()
        for row in np.unique(field.offsets.searchsorted(np.flatnonzero(field.tokens == unknown), "right") - 1):
            met.update("".join(vocabulary.tokenizer.normalised(texts[row].decode(), side).split()))
        spelt = zip(met.items(), vocabulary.tokenize(list(met), side), strict=True)
        counts.update({character: count for (character, count), ids in spelt if unknown in ids})
    return [character for character, count in counts.most_common(_MOST_CHARACTERS) if count >= _FEWEST_USES]


def _used(vocabulary: Vocabulary, sides: Sides) -> set[str]:
    """Return the subwords to keep: those of the text, and enough characters to spell other words in its scripts."""
    pieces, is_used = vocabulary.pieces(), np.zeros(len(vocabulary), bool)
    for texts, side in _batches(sides):
        is_used[vocabulary.tokenize_field(texts, side).tokens] = True
    used = {pieces[number] for number in np.flatnonzero(is_used)}
    met = set("".join(used))
    scripts = {_script(character) for character in met if character.isalpha()}

    def may_come(character: str) -> bool:
        return character in met or character < _END_OF_LATIN or not character.isalpha() or _script(character) in scripts

    return used | {piece for piece in pieces if len(piece) == 1 and may_come(piece)}


def _script(character: str) -> str:
    return unicodedata.name(character, "").partition(" ")[0]


def origins(
    old: Vocabulary, new: Vocabulary, before: Directions | None, now: Directions | None, related: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return, for each subword that was added, the old subwords from whose mean embedding it starts.

    A language starts from the one that `related` names, or else from the nearest, or else from all of its script. A
    character starts from its base letter, and any other tag from the subwords that it used to be split into.
    """
    pieces = old.pieces()
    known = set(pieces)
    marks = {code: piece for code, tag in _marks(before).items() for piece in known & {tag, SPACE_MARK + tag}}
    languages = {piece: code for code, tag in _marks(now).items() for piece in (tag, SPACE_MARK + tag)}
    check_related(related, before)
    letters = [piece for piece in pieces if len(piece) == 1][:100]
    found = {}
    for piece in (piece for piece in new.pieces() if piece not in known):
        if (language := languages.get(piece)) and marks:
            named = closest(related[key], marks) if (key := closest(language, related)) else nearest(language, marks)
            alike = [named] if named else [code for code in marks if script(code) == script(language)] or list(marks)
            found[piece] = [marks[code] for code in alike]
            continue
        spellings = [piece, piece.swapcase(), unicodedata.normalize("NFKD", piece)[0]]
        texts = spellings if len(piece) == 1 else [piece.removeprefix(SPACE_MARK)]
        rows = ([pieces[n] for n in ids if n != old.specials.unknown] for ids in old.tokenize(texts, "target"))
        found[piece] = next((row for row in rows if set(row) - {SPACE_MARK}), letters or pieces[:1])
    return found


def check_related(related: Mapping[str, str], before: Directions | None) -> None:
    """Refuse `data.related` unless the model has a token for each language that it names to start from."""
    marks = _marks(before)
    for language in related.values():
        if not closest(language, marks):
            has = f"It has them for {', '.join(marks)}" if marks else "It has none for any language"
            raise InputError(f"data.related names {language}, for which the model has no code or tag. {has}.")


def _marks(directions: Directions | None) -> dict[str, str]:
    """Return the code or the tag of each language that has one."""
    if directions is None or directions.marking == "prompt":
        return {}
    return directions.codes or {one.target: one.tag for one in directions.listed if one.tag}
