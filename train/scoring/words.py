"""Split text in any script into words, and measure their diversity."""

from collections.abc import Sequence

from polyhead.data_pipeline.text.words import WORD


def words(text: str) -> list[str]:
    """Return the words in lower case, without punctuation. In scripts that have no spaces, each character is a word."""
    return [word for word in WORD.findall(text.casefold().replace("_", " ")) if word[0].isalnum()]


def distinct(texts: Sequence[str], order: int) -> float:
    """Return distinct-n (Li et al., 2016): the number of different n-grams in the texts, divided by their total."""
    grams = [tuple(row[at : at + order]) for row in map(words, texts) for at in range(len(row) + 1 - order)]
    return len(set(grams)) / max(1, len(grams))
