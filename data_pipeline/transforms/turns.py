"""Parse a conversation's turns, and encode those before a reply as the model's context.

As text, a context is its turns separated by tabs. Each follows a speaker tag: SELF for the speaker who is to reply, and
OTHER for anyone else. When it is encoded, each tag becomes a special token.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.text.sentences import TAB, one_line

if TYPE_CHECKING:
    from polyhead.data_pipeline.vocab import Vocabulary

SPEAKER_TAGS = OTHER, SELF = "<other>", "<self>"

_SPEAKERS = ("speaker", "role", "from", "author", "name", "agent")
_TEXTS = ("text", "content", "value", "utterance", "message")
_LABELLED = re.compile(r"([^\s:：.,!?][^:：,!?]{0,29})(?::(?!//|\d)|：)(.*)", re.S)
_END_OF_TURN = "__eou__"  # The DailyDialog corpus ends each turn with this.


class Turn(NamedTuple):
    """A turn is what one speaker says before another speaks."""

    speaker: str
    text: str


def turns_of(value: str | list[Any], place: str) -> list[Turn]:
    """Parse a dialogue from a list or from lines of text. `place` locates it in error messages.

    If no speakers are named, two alternate. Consecutive turns of one speaker are merged.
    """
    items: list[Any] = value if isinstance(value, list) else value.replace(_END_OF_TURN, "\n").split("\n")
    if any(isinstance(item, list) for item in items) or len(set(map(type, items))) > 1:
        raise InputError(f"{place}: the turns must all be texts, or all be objects with a speaker and a text.")
    if items and isinstance(items[0], dict):
        turns = [_of_object(item, number, place) for number, item in enumerate(items)]
    else:
        turns = _of_lines([line for line in map(one_line, items) if line])
    spoken = groupby((turn for turn in turns if turn.text), lambda turn: turn.speaker)
    return [Turn(speaker, " ".join(turn.text for turn in run)) for speaker, run in spoken]


def _of_object(item: dict[str, Any], number: int, place: str) -> Turn:
    texts = {key.casefold(): value for key, value in item.items() if isinstance(value, str)}
    if not (key := next((key for key in _TEXTS if key in texts), None)):
        raise InputError(f"{place}: a turn has no text under {', '.join(_TEXTS)}. It has {', '.join(item)[:200]}.")
    return Turn(next((texts[name] for name in _SPEAKERS if texts.get(name)), str(number % 2 + 1)), one_line(texts[key]))


def _of_lines(lines: list[str]) -> list[Turn]:
    """Parse lines as `Speaker: text` if the first and most of them have that form. Otherwise two speakers alternate."""
    labels = [_LABELLED.fullmatch(line) for line in lines]
    if not (labels and labels[0] and 2 * sum(map(bool, labels)) > len(lines)):
        return [Turn(str(number % 2 + 1), line) for number, line in enumerate(lines)]
    turns: list[Turn] = []
    for line, label in zip(lines, labels, strict=True):
        turns.append(Turn(label[1].strip(), label[2].strip()) if label else Turn(turns[-1].speaker, line))
    return turns


def context(turns: Iterable[Turn], replier: str) -> str:
    """Format turns as the context to which `replier` replies."""
    return TAB.join(f"{SPEAKER_TAGS[turn.speaker == replier]} {turn.text}" for turn in turns)


def tagged_turns(line: str) -> list[tuple[int, str]]:
    """Parse a context into each turn's index in SPEAKER_TAGS and its text.

    Unless every turn has a tag, the speakers alternate, and the last turn is OTHER's.
    """
    turns = [turn for turn in map(str.strip, line.split(TAB)) if turn]
    parts = [turn.partition(" ") for turn in turns]
    if all(tag in SPEAKER_TAGS and text for tag, _, text in parts):
        return [(SPEAKER_TAGS.index(tag), text) for tag, _, text in parts]
    return [((len(turns) - 1 - number) % 2, turn) for number, turn in enumerate(turns)]


def latest(vocabulary: "Vocabulary", contexts: Sequence[str], most: int) -> tuple[list[list[int]], list[bool]]:
    """Encode the newest whole turns of each context that fit in `most` tokens, or else the end of its last turn.

    Return the ids, and whether each context was truncated.
    """
    tag_ids, found = mark_ids(vocabulary), [tagged_turns(line) for line in contexts]
    texts = list(dict.fromkeys(text for turns in found for _, text in turns))  # Most turns occur in many contexts.
    tokens = dict(zip(texts, vocabulary.tokenize(texts), strict=True))
    rows, shortened = [], []
    for turns in found:
        row: list[int] = []
        for tag, text in reversed(turns):
            if row and len(row) + 1 + len(tokens[text]) > most:
                break
            row = [tag_ids[tag], *tokens[text][1 - most :], *row]
        rows.append(row)
        shortened.append(len(row) < sum(1 + len(tokens[text]) for _, text in turns))
    return rows, shortened


def spell(vocabulary: "Vocabulary", tokens: Sequence[int]) -> str:
    """Decode the ids that `latest` made back into a context."""
    tag_ids = mark_ids(vocabulary)
    starts = [place for place, token in enumerate(tokens) if token in tag_ids]
    turns = (tokens[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=False))
    return TAB.join(f"{SPEAKER_TAGS[tag_ids.index(turn[0])]} {vocabulary.decode(turn[1:])}" for turn in turns)


def mark_ids(vocabulary: "Vocabulary") -> tuple[int, ...]:
    """Return the ids of the special tokens that stand for OTHER and SELF."""
    if len(spare := vocabulary.specials.spare) < len(SPEAKER_TAGS):
        raise InputError("this vocabulary has no two special tokens to spare, which marking the speakers takes.")
    return spare[: len(SPEAKER_TAGS)]
