"""Score summaries (ROUGE), corrections (GLEU) and dialogue replies (distinct-n).

ROUGE and GLEU come with a trivial baseline: the document's first sentence, and the uncorrected source.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.text import sentences
from polyhead.train.scoring import rouge
from polyhead.train.scoring.gleu import gleu
from polyhead.train.scoring.words import distinct

BY_TASK = {"summarization": ["rouge"], "grammar_correction": ["gleu"], "dialogue": ["distinct"]}
METRICS = [metric for metrics in BY_TASK.values() for metric in metrics]


def check(metrics: Collection[str]) -> None:
    """Make sure that the metrics' libraries are installed, before any long work starts."""
    if "rouge" in metrics:
        require("rouge_score", "rouge")


def scores(
    metrics: Collection[str],
    sources: Sequence[str] | None,
    outputs: Sequence[str],
    references: Sequence[Sequence[str]],
    language: str,
) -> dict[str, Any]:
    """Return the named metrics. `references` holds a list of references for each output.

    Without `sources`, GLEU and the baselines are left out.
    """
    found: dict[str, Any] = {}
    if "rouge" in metrics:
        found |= rouge.rouge(outputs, references)
        if sources:
            baseline = rouge.rouge([sentences.split(source, language)[0] for source in sources], references)
            found |= {f"first_sentence_{name}": baseline[name] for name in rouge.NAMES}
    if "gleu" in metrics and sources:
        found |= {"gleu": gleu(sources, outputs, references), "uncorrected_gleu": gleu(sources, sources, references)}
    if "distinct" in metrics:
        found |= {f"distinct_{order}": distinct(outputs, order) for order in (1, 2)}
    return found


def describe(found: Mapping[str, Any]) -> Iterator[str]:
    """Yield the result of `scores` as lines to print, with each baseline beside its score."""
    for name, label in (rouge.NAMES | {"gleu": "GLEU"}).items():
        if name in found:
            beside = (kind for kind in ("first_sentence", "uncorrected") if f"{kind}_{name}" in found)
            baseline = "".join(f"   {kind.replace('_', ' ')} {found[f'{kind}_{name}']:.2f}" for kind in beside)
            yield f"{label} {found[name]:6.2f}{baseline}"
    if "rouge_signature" in found:
        yield found["rouge_signature"]
    yield from (f"distinct-{n} {found[f'distinct_{n}']:.3f}" for n in (1, 2) if f"distinct_{n}" in found)
