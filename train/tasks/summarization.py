"""The summarization task trains an encoder-decoder to summarize documents."""

from polyhead.train.inference.rewriters import Summarizer
from polyhead.train.tasks.rewriting import Rewriting


class Summarization(Rewriting):
    """This task decodes with `Summarizer`, and scores the summaries by ROUGE."""

    answering = Summarizer
    columns = ("document", "reference", "summary")


TASK = Summarization
