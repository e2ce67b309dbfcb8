"""Recognise text that another toolkit has already tokenised or split into subwords."""

from collections.abc import Sequence

import regex

_LOOK_AT, _CHARACTERS = 5000, 2000  # This many lines are searched, and this much of the end of each.
# A sign counts if it is in this share of the lines, or in the smaller share and, as in sacreBLEU, in 100 of them.
_OFTEN, _SELDOM, _MANY = 0.25, 0.03, 100

# Each sign has its description, its pattern, and the share of the lines from which it counts.
_SIGNS = (
    ("has BPE's subword marks (@@)", regex.compile(r"[^\s@]@@(?: |$)"), 0.02),
    ("has SentencePiece's subword marks (▁)", regex.compile(r"(?:^| )▁[^\s▁-█]"), _OFTEN),
    ("has WordPiece's subword marks (##)", regex.compile(r"\w ##\w"), 0.05),
    ("has the escapes of Moses's tokenizer (&apos;, @-@)", regex.compile(r" &apos;\w|\w&apos; | &quot; | @-@ "), 0.05),
    # French puts a space before ? ! : and ;, and Hindi often before its danda, so those say nothing.
    ("has spaces before its full stops and commas", regex.compile(r"[^\s.] [.。]$|\w [,，、] "), _OFTEN),
)


def tokenised_warning(texts: Sequence[str], name: str) -> str | None:
    """Return a warning if the lines of `name` look tokenised or split into subwords, and otherwise None."""
    lines = [line for text in texts[:: len(texts) // _LOOK_AT + 1] if (line := text[-_CHARACTERS:].strip())]
    for sign, pattern, least in _SIGNS:
        count = sum(1 for line in lines if pattern.search(line))
        share = count / max(1, len(lines))
        if (share >= least and (count > 1 or share == 1)) or (share >= _SELDOM and count >= _MANY):
            return (
                f"{name} looks tokenised: it {sign} in {share:.0%} of its lines. Polyhead takes raw text, and scores "
                "on tokenised text do not compare with others. Detokenise it first."
            )
    return None
