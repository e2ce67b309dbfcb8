"""Scores a model, or finished outputs, on behalf of a Python caller."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.api.results import Scores

PathLike = str | os.PathLike[str]
Text = PathLike | Sequence[str]  # a file, or its lines
Corpus = PathLike | Mapping[str, Any]  # one entry of `data.test`


def evaluate(
    *models: PathLike,
    test: Corpus | Sequence[Corpus] | None = None,
    source: Text | None = None,
    reference: Text | Sequence[Text] | None = None,
    hypothesis: Text | None = None,
    metrics: Sequence[str] | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    columns: Sequence[str | int] | None = None,
    raw: bool = False,
    tokenize: str | None = None,
    device: str | None = None,
    precision: str = "fp32",
    engine: str = "torch",
    shortlist: PathLike | None = None,
    robustness: bool = False,
    **search: Any,
) -> Scores:
    """Score a model's outputs, or a finished `hypothesis`, as `polyhead evaluate --json` would.

    `test` is anything that `data.test` takes, and stands in for `source` and `reference`. Each other text is the path
    of a file or a list of lines. Several references are a list of `Path`s or a list of lists. Several models make an
    ensemble. The other keywords are the command's flags, such as `beam` and `alpha`.
    """
    from polyhead.launch import segments
    from polyhead.launch.corpora import Context
    from polyhead.train.inference.evaluator import Evaluator

    def text_of(given: Any, name: str) -> segments.Text:
        if isinstance(given, str | os.PathLike):
            return segments.Text.at(Path(given).expanduser())
        lines = list(given)
        if wrong := [line for line in lines if not isinstance(line, str)]:
            raise TypeError(f"a line is a text, and not {wrong[0]!r}")
        return segments.Text(lines, name)

    if (test is None) == (reference is None) or (test is not None and source is not None):
        raise InputError("give either test=, which holds the sources and the references, or reference=.")
    if bool(models) == (hypothesis is not None) or (models and source is None and test is None):
        raise InputError("give either a model and source=, or hypothesis=. With a model, test= also gives the source.")
    if (search or robustness) and not models:
        raise InputError(f"{next(iter(search), 'robustness')}= needs a model, and a hypothesis is translated already.")
    corpora: Any = [] if test is None else [test] if isinstance(test, str | os.PathLike | Mapping) else list(test)
    if test is not None and not corpora:
        raise InputError("test= names no corpus.")
    references = []
    if reference is not None:
        given: Any = reference if isinstance(reference, str | os.PathLike) else list(reference)
        several = isinstance(given, list) and given and not any(isinstance(item, str) for item in given)
        texts = given if several else [given]
        references = [text_of(text, "another reference" if n else "reference") for n, text in enumerate(texts)]
    names = metrics.split(",") if isinstance(metrics, str) else metrics

    model = None
    if models:
        from polyhead.train.inference.text_to_text import TextToText

        model = TextToText.load(models, device, precision=precision, engine=engine, shortlist=shortlist)
        model = model.toward(source_lang, target_lang) if model.metadata.directions else model
    context = Context(
        source_lang,
        target_lang,
        tuple(map(str, columns.split(",") if isinstance(columns, str) else columns)) if columns else None,
        raw,
        names or (),
        Path(models[0]) if models else None,
        model and model.metadata,
    )
    found = segments.read(
        context,
        corpora,
        None if source is None else text_of(source, "source"),
        references,
        [] if hypothesis is None else [text_of(hypothesis, "hypothesis")],
    )
    evaluator = Evaluator(
        found.references,
        found.name,
        metrics=names,
        language=found.language,
        tokenize=tokenize,
        model=model,
        search=search,
        precision=precision,
        engine=engine,
        shortlist=bool(shortlist),
    )
    probed = {"robustness": evaluator.robustness(found.sources or [])} if robustness else {}
    outputs = evaluator.decode(found.sources or []) if model else found.outputs[0]
    return Scores(evaluator.scores(found.sources, outputs) | probed)
