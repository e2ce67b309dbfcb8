"""The grammar correction task trains an encoder-decoder to rewrite sentences without their mistakes."""

from polyhead.train.inference.rewriters import Corrector
from polyhead.train.tasks.rewriting import Rewriting


class GrammarCorrection(Rewriting):
    """This task decodes with `Corrector`, and scores the corrections by GLEU."""

    answering = Corrector
    columns = ("written", "reference", "corrected")


TASK = GrammarCorrection
