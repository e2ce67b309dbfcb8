"""Turn conversations into pairs. Each turn but the first is a reply, and the turns before it are its context."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from polyhead.data_pipeline.config import Text
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.kinds.base.derived import Group, Truncated
from polyhead.data_pipeline.readers import chat
from polyhead.data_pipeline.text.sentences import TAB
from polyhead.data_pipeline.transforms import turns
from polyhead.data_pipeline.transforms.turns import Turn

if TYPE_CHECKING:
    from polyhead.data_pipeline.kinds.base.derived import DerivedCorpus
    from polyhead.data_pipeline.vocab import Vocabulary

_FIELDS = ("dialogue", "dialog", "turns", "messages", "conversation", "conversations", "utterances", "text")


class Config(Truncated):
    """`data.kind=dialogues` provides context-reply pairs. If `replier` is set, only that speaker replies."""

    prompt = "reply:"

    field: Text | None
    replier: Text | None

    def groups(self, corpus: "DerivedCorpus") -> Iterator[Group]:
        replies = 0
        for dialogue in self._dialogues(corpus):
            asked = [at for at, turn in enumerate(dialogue) if at and self.replier in (None, turn.speaker)]
            replies += len(asked)
            pairs = [(self._context(dialogue, at), dialogue[at].text) for at in asked]
            yield TAB.join(turn.text for turn in dialogue), pairs
        if not replies:
            whose = f" by data.replier={self.replier}" if self.replier else ", as none has two turns"
            raise InputError(f"no dialogue of {corpus.name} has a reply{whose}. Turns are a list, or a line each.")

    def _dialogues(self, corpus: "DerivedCorpus") -> Iterator[list[Turn]]:
        if sentences := corpus.generated():
            for said in sentences[::3]:
                yield turns.turns_of([said, f"Did you say: {said}", "Yes, I did.", "I see."], corpus.name)
            return
        if corpus.entry.columns:
            raise InputError("data.columns names two fields, and a dialogue is one. Name it in data.field.")
        fields = corpus.fields([self.field or _FIELDS], "data.field", None if self.field else _as_record)
        for name, records in fields.parts():
            values = (value for (value,) in records)
            if name in fields.plain:  # Each line is a turn, and blank lines separate the dialogues.
                values = ([*lines] for filled, lines in groupby(values, lambda line: bool(str(line).strip())) if filled)
            for number, value in enumerate(values, 1):
                if not corpus.reading.first_edition and (messages := chat.messages(value)):
                    value = _as_turns(messages)
                yield turns.turns_of(value, f"{name}, dialogue {number:,}")

    def _context(self, dialogue: list[Turn], reply: int) -> str:
        """Return the context of turn number `reply`, as text.

        A word takes at least one token, so old turns that cannot fit are left out before tokenisation. One turn too
        many is kept, so that `fit` still counts the context as truncated.
        """
        first, words = reply, 0
        while first and words <= self.max_source_length:
            first -= 1
            words += 1 + len(dialogue[first].text.split())
        return turns.context(dialogue[first:reply], dialogue[reply].speaker)

    def sentences(self, sources: list[bytes], targets: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        """Return only the last turn of each context, without its speaker tag, and the replies."""
        return [turns.tagged_turns(source.decode())[-1][1].encode() for source in sources], targets

    def fit(self, vocabulary: "Vocabulary", sources: list[str]) -> tuple[list[list[int]], list[bool]]:
        return turns.latest(vocabulary, sources, self.max_source_length)

    @classmethod
    def spell(cls, vocabulary: "Vocabulary", source: list[int]) -> str:
        return turns.spell(vocabulary, source)


def _as_turns(said: list[chat.Message]) -> list[dict[str, str]]:
    """Return what the people and the assistant say in a conversation, without system prompts and calls of tools."""
    return [{"speaker": message.speaker, "text": message.text} for message in chat.spoken(said)]


def _as_record(said: list[chat.Message]) -> list[list[Any]]:
    return [[_as_turns(said)]]
