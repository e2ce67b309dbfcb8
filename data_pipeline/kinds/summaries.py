"""Pair documents with their summaries."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from polyhead.data_pipeline.kinds.base.derived import Group, Truncated
from polyhead.data_pipeline.text.sentences import TAB

if TYPE_CHECKING:
    from polyhead.data_pipeline.kinds.base.derived import DerivedCorpus
    from polyhead.data_pipeline.vocab import Vocabulary

DOCUMENTS = ("source", "document", "article", "dialogue", "text", "input", "content", "body", "abstract", "prompt")
SUMMARIES = ("target", "summary", "summaries", "highlights", "tldr", "output", "reference", "references", "completion")


class Config(Truncated):
    """`data.kind=summaries` provides document-summary pairs.

    `summary_list` says whether a list of summaries holds alternative references or the sentences of one summary.
    """

    prompt = "summarize:"

    summary_list: Literal["references", "sentences"]

    def groups(self, corpus: "DerivedCorpus") -> Iterator[Group]:
        found = corpus.referenced(DOCUMENTS, SUMMARIES)
        if sentences := corpus.generated():  # A generated document has three sentences, and the second is its summary.
            found = ((" ".join(sentences[at : at + 3]), [sentences[at + 1]]) for at in range(0, len(sentences) - 2, 3))
        between = TAB if self.summary_list == "references" else " "
        for document, summaries in found:
            yield document, [(document, between.join(summaries))]

    def fit(self, vocabulary: "Vocabulary", sources: list[str]) -> tuple[list[list[int]], list[bool]]:
        return beginnings(vocabulary, sources, self.max_source_length)


def beginnings(vocabulary: "Vocabulary", documents: list[str], most: int) -> tuple[list[list[int]], list[bool]]:
    """Return the first `most` tokens of each document, and whether each was truncated."""
    whole = vocabulary.tokenize(documents)
    return [tokens[:most] for tokens in whole], [len(tokens) > most for tokens in whole]
