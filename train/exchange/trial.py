"""Try an export before it is handed over, by running the code of its card on some sentences."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import chdir, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import sacrebleu

from polyhead.data_pipeline.errors import Failure
from polyhead.data_pipeline.loading.dataset import Dataset, local_folder
from polyhead.train.exchange import usage
from polyhead.train.inference.lines import Line
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.storage.model_folder import StoredModel
from polyhead.train.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_SENTENCES, _MADE_UP = 8, 3
_LEAST_CHRF = 50  # An export that is wrong scores far below this against the model, and a right one near 100.


def validation_sources(model: Path, count: int) -> list[str]:
    """Return sources of the validation set of the run that this model is in, if it is at hand with one direction."""
    for run in filter(RunFolder.has_begun, map(RunFolder, model.resolve().parents[:2])):
        with suppress(Failure, KeyError):
            data = Dataset(local_folder(run.data_dir()))
            if not data.manifest.directions:
                return [*islice((source for source, _ in data.pairs("valid") if 0 < len(source) < 300), count)]
    return []


def own_outputs(stored: StoredModel, texts: Sequence[str], **search: Any) -> list[str]:
    """Return what Polyhead makes of these texts, in the card's default direction. One that does not end is blank."""
    chosen: dict[str, Any] = usage.parameters(stored.metadata)
    model = TextToText([stored.model], stored.vocabulary, stored.metadata)
    model = model.toward(chosen.get("source_lang"), chosen.get("target_lang"))
    answers = model.answers([Line(*line) for line in enumerate(texts, 1)], model.options(**search))
    return [answer.translations[0].text * ("cut off" not in " ".join(answer.warnings)) for answer in answers]


def card_code(folder: Path) -> Callable[..., list[str]]:
    """Return the function `translate` that the card in this folder defines. We have just written that card."""
    scope: dict[str, Any] = {}
    with chdir(folder):
        exec(re.findall("```python\n(.*?)```", Path("README.md").read_text("utf-8"), re.S)[0], scope)
    return scope["translate"]


def check(stored: StoredModel, source: Path, load: Callable[[], Callable[..., list[str]]], *, exact: bool) -> None:
    """Raise `Failure` if a translation model's export does not run, or should be `exact` and translates otherwise.

    `load` returns the export's `translate`. Without a validation set, the sentences are words of the vocabulary.
    """
    words = [piece[1:] for piece in stored.vocabulary.pieces() if piece[1:].isalpha() and piece[0] in "▁Ġ"]
    made_up = [" ".join(words[20 + start :: 7][:5]).lower() or "a" for start in range(_MADE_UP)]
    texts = validation_sources(source, _SENTENCES) or made_up
    try:
        theirs = load()(texts, beam=1)
    except ImportError as error:
        log.warning("the export is untried, as %s is not installed", error.name)
        return
    except Exception as error:
        raise Failure(f"the export does not run: {type(error).__name__}: {error}. Nothing was written.") from None
    ours = own_outputs(stored, texts, beam=1, split_sentences=False)
    # What a barely trained model writes without ever ending depends on each library's rules for odd tokens.
    compared = [(text, one.strip(), other) for text, one, other in zip(texts, theirs, ours, strict=True) if other]
    if not compared:
        log.warning("the export runs, but the model ended none of the trial sentences, so they were not compared")
        return
    texts, theirs, ours = map(list, zip(*compared, strict=True))
    same = sum(map(str.__eq__, theirs, ours))
    if 2 * same < len(texts) and sacrebleu.corpus_chrf(theirs, [ours]).score < _LEAST_CHRF:
        problem = f"the export translates {texts[0]!r} as {theirs[0][:200]!r}, and the model as {ours[0][:200]!r}"
        if exact:
            raise Failure(f"{problem}. Nothing was written.")
        log.warning("%s", problem)
    log.info("the export translates %d of %d trial sentences exactly as the model does", same, len(texts))
