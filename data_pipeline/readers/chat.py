"""Read the records of chat and instruction data as conversations, and conversations as user-assistant pairs.

A record is a list of messages (OpenAI's, ShareGPT's, Gemini's), or a prompt and its answer (Alpaca's, Dolly's, TRL's).
"""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers import columns, junk

USER, ASSISTANT, SYSTEM, TOOL = "user", "assistant", "system", "tool"
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "input", "instruction", "prompt", "question", "query"), USER),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "ai", "bard", "bing"), ASSISTANT),
    **dict.fromkeys(("output", "response", "answer", "completion"), ASSISTANT),
    **dict.fromkeys(("system", "developer"), SYSTEM),
    **dict.fromkeys(("tool", "function", "function_call", "tool_call", "function_response", "observation"), TOOL),
    "ipython": TOOL,
}
# These are the keys of a message, and then those of a record. Of several, the first that is there counts.
_SPEAKERS, _TEXTS = ("role", "from", "speaker", "author"), ("content", "value", "text", "parts", "message", "utterance")
_CONVERSATIONS = ("messages", "conversations", "conversation", "contents", "chat", "dialogue", "dialog", "turns")
_INSTRUCTIONS, _INPUTS = ("instruction", "prompt"), ("input", "context")
_PROMPTS = (*_INSTRUCTIONS, "query", "question", "inputs", "user", "human")
_ANSWERS = (
    *("output", "response", "completion", "chosen", "preferred_output", "answer", "ideal"),
    *("outputs", "targets", "assistant", "gpt"),
)


class Message(NamedTuple):
    """A message is what one speaker says. One that is not `learnt` has the weight 0, and is no answer to train on."""

    speaker: str
    text: str
    learnt: bool = True

    @property
    def role(self) -> str | None:
        return _role(self.speaker)


@lru_cache(256)
def _role(speaker: str) -> str | None:
    return _ROLES.get(unicodedata.normalize("NFKC", speaker).strip(" \xa0.:").casefold())


def _text(content: Any) -> str:
    """Return the text of a message's content, which may be a list of parts of which some are images or tool calls."""
    if isinstance(content, dict):
        content = content.get("text") or content.get("parts")
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return " ".join(_text(part).strip() for part in parts if part and not isinstance(part, list | dict))
    if isinstance(content, dict):
        return ""
    if isinstance(content, bytes):
        return content.decode(errors="surrogateescape")
    return "" if content is None or content != content else str(content)  # NaN is pandas's empty cell


def messages(value: Any, *, paired: bool = True) -> list[Message]:
    """Return the messages in a field's value, or none if it is no list of messages with a user or an assistant.

    If `paired`, an item may also hold both sides of an exchange, as {"human": ..., "assistant": ...} does.
    """
    if isinstance(value, str) and value.startswith("[{"):  # A table can hold the list only as text.
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return []
    found = []
    for item in value:
        fields = {str(key).casefold(): field for key, field in item.items()}
        speaker = next((fields[key] for key in _SPEAKERS if isinstance(fields.get(key), str)), None)
        if speaker is not None and (any(key in fields for key in _TEXTS) or _role(speaker)):
            text = _text(next((fields[key] for key in _TEXTS if fields.get(key)), None))
            found.append(Message(speaker, text, fields.get("weight") not in (0, "0", "0.0")))
        elif paired and (exchange := [Message(key, _text(fields[key])) for key in fields if key in _ROLES]):
            found += sorted(exchange, key=lambda message: message.role == ASSISTANT)
        else:
            return []
    return found if any(message.role in (USER, ASSISTANT) for message in found) else []


def _fields(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a flat record's values by the last part of their keys, in lower case. The first of a name counts."""
    return {key.rpartition(".")[2].strip().casefold(): record[key] for key in reversed(list(record))}


def _first(fields: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    """Return the first of these keys that has a value, or else the first that is there."""
    present = [key for key in keys if key in fields]
    return next((key for key in present if fields[key]), present[0] if present else None)


def conversation(record: Mapping[str, Any], standing: str = "") -> list[Message]:
    """Return the conversation in a flat record, or none. A `standing` instruction is left out before an input."""
    fields = _fields(record)
    answer = _first(fields, _ANSWERS)
    reply = messages(fields[answer]) or [Message(ASSISTANT, _text(fields[answer]))] if answer else []
    if said := next(filter(None, (messages(fields.get(key)) for key in _CONVERSATIONS)), None):
        return said if said[-1].role == ASSISTANT else said + reply
    if any(message.role == USER for message in reply):  # Preference data may repeat the prompt in its answers.
        return reply
    if not (answer and (prompt := _first(fields, _PROMPTS))):
        return []
    if said := messages(fields[prompt]):
        return said + reply
    given = _first(fields, _INPUTS if prompt == "instruction" else _INPUTS[:1]) if prompt in _INSTRUCTIONS else None
    asked, more = _text(fields[prompt]).strip(), _text(fields[given]).strip() if given else ""
    history = fields.get("history")
    earlier = messages(history) or [
        Message(role, _text(text))
        for exchange in (history if isinstance(history, list) else [])
        if isinstance(exchange, list) and len(exchange) == 2
        for role, text in zip((USER, ASSISTANT), exchange, strict=True)
    ]
    return [*earlier, Message(USER, more if more and asked == standing else f"{asked}\n{more}".strip()), *reply]


def spoken(said: Sequence[Message]) -> list[Message]:
    """Leave out system prompts and the traffic with tools. Without an assistant, SYSTEM may be the one who answers."""
    answered = any(message.role == ASSISTANT for message in said)
    first = next((number for number, message in enumerate(said) if message.role != SYSTEM), len(said))
    return [
        message
        for number, message in enumerate(said)
        if message.role != TOOL
        and not (message.role == SYSTEM and (answered or (number < first and message.speaker.islower())))
    ]


def exchanges(said: Sequence[Message]) -> list[Pair]:
    """Return each turn of the user with the assistant's answer, or one pair with an empty side if there is none."""
    filled = (message for message in spoken(said) if message.text.strip())
    turns = [(role, list(run)) for role, run in groupby(filled, lambda message: message.role)]
    texts = [
        (role, "\n".join(message.text for message in run if message.learnt or role == USER)) for role, run in turns
    ]
    found = [
        (prompt, answer)
        for (first, prompt), (second, answer) in zip(texts, texts[1:], strict=False)
        if (first, second) == (USER, ASSISTANT) and answer
    ]
    prompt = next((text for role, text in texts if role == USER), "")
    return found or [(prompt, "" if prompt else dict(texts).get(ASSISTANT, ""))]


def holds_conversations(sample: Sequence[Mapping[str, Any]]) -> bool:
    """Tell whether most of these flat records are chat or instruction data."""
    return 2 * sum(bool(conversation(record)) for record in sample) > len(sample)


def is_header(names: Sequence[str], reading: ReadOptions) -> bool:
    """Tell whether a table's row names the columns of chat or instruction data, and no source and target."""
    words = {name.strip().casefold() for name in names}
    is_instructed = ("instruction" in words or words >= {"prompt", "input"}) and not words.isdisjoint(_ANSWERS)
    has_messages = len(words) > 1 and words - junk.METADATA in ({"messages"}, {"conversations"})
    if reading.columns or reading.first_edition:
        return False
    return (is_instructed or has_messages) and not columns.name_both_sides(names, reading)


def standing_instruction(sample: Sequence[Mapping[str, Any]]) -> str:
    """Return the instruction that all the records share, such as "Translate into German.", or an empty string."""
    found = {_text(fields[key]).strip() for fields in map(_fields, sample) if (key := _first(fields, _INSTRUCTIONS))}
    return found.pop() if len(found) == 1 and len(sample) > 1 else ""


def pairs(
    sample: Sequence[Mapping[str, Any]], rest: Iterable[Mapping[str, Any]], place: str, reading: ReadOptions
) -> Iterator[Pair]:
    """Yield the exchanges of flat records, of which `sample` holds the first."""
    standing = standing_instruction(sample)
    first = [pair for record in sample for pair in exchanges(conversation(record, standing))]
    prompts, answers = ([text for pair in first if (text := pair[side].strip())] for side in (0, 1))
    if kind := junk.kind_of_junk(prompts, answers, sure=True):
        raise NoCorpus(f"{place} looks like chat or instruction data, but its prompts are {kind}. {columns.ADVICE}")
    reading.tell(f"{place}: each prompt of the user is a source, and the answer to it the target")
    reading.guessed[place] = "is read as prompts and their answers"
    yield from first
    for record in rest:
        yield from exchanges(conversation(record, standing))
