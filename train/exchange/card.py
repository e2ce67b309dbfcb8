"""Write an export's model card: a `README.md` with Hugging Face's YAML front matter."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from polyhead.data_pipeline.directions import SEVERAL
from polyhead.data_pipeline.text.languages import primary
from polyhead.data_pipeline.transforms import turns
from polyhead.train.exchange import protection
from polyhead.train.exchange.usage import DIRECTIONS, directions_of, write_directions
from polyhead.train.storage.model_folder import StoredModel

_HEADINGS = {"sentences": "Sentences", "beam": "Beam", "bleu": "BLEU", "chrf": "chrF"}  # for scores that include BLEU


def pipeline_of(task: str) -> str:
    """Return the Hugging Face Hub's pipeline tag for a text-to-text task."""
    named = {"summarization": task, "dialogue": "text2text-generation", "grammar_correction": "text2text-generation"}
    return named.get(task, "translation")


def write_card(
    folder: Path,
    stored: StoredModel,
    library: str,
    usage: str,
    results: Mapping[str, Any],
    pipeline: str | None = None,
) -> None:
    """Write the card into `folder`. `results` are those of the run whose final model this is, or else empty."""
    metadata, shape = stored.metadata, stored.metadata.model
    directions = directions_of(metadata)
    write_directions(folder, metadata)
    pipeline = pipeline or pipeline_of(metadata.task)
    front_matter: dict[str, Any] = {"library_name": library, "pipeline_tag": pipeline, "tags": ["polyhead"]}
    title = f"A model for the task {metadata.task}"
    if translates := pipeline == "translation":
        front_matter["language"] = [metadata.source_lang, metadata.target_lang]
        title = f"Translation from {metadata.source_lang} to {metadata.target_lang}"
        if directions:
            pairs = (code for one in directions.listed for code in (one.source, one.target))
            front_matter["language"] = languages = list(dict.fromkeys(map(primary, directions.codes or pairs)))
            title = f"Translation between {len(languages):,} languages" if SEVERAL in title.split() else title
    parameters = sum(weight.numel() for weight in stored.model.parameters())
    pieces = f", and {metadata.vocab_size:,} subwords in its vocabulary" if metadata.vocab_size else ""
    lines = [
        f"---\n{yaml.safe_dump(front_matter, allow_unicode=True)}---\n",
        f"# {title}\n",
        f"A {shape.norm}-norm Transformer of {parameters:,} parameters, of width {shape.width}{pieces}. "
        f"Exported by Polyhead {version('polyhead')}, which it does not need.\n",
    ]
    if metadata.imported_from:
        lines.append(f"It derives from `{metadata.imported_from}`, whose licence applies.\n")
    if metadata.trained_on_generated_text:
        lines.append("It was trained on a small generated corpus, and knows only examples like those.\n")
    if translates and metadata.protection:
        usage = protection.protected_usage(folder, stored, usage)
        lines.append(protection.ABOUT)
    if "trust_remote_code" in usage:
        lines.append(
            "No encoder-decoder of `transformers` has this model's rotary positions. `modeling_polyhead.py` adds "
            "them in 40 lines, and `trust_remote_code=True` lets `transformers` run that file.\n"
        )
    hint = ", with one sentence in each text" if translates else ""
    lines.append(f"## Use\n\nIn this folder{hint}:\n\n```python\n{usage}```\n")
    if directions and translates:
        choices = directions.describe().replace("(", "(`").replace(")", "`)")
        lines.append(f"`source_lang` and `target_lang` choose a direction, by `{DIRECTIONS}`. {choices}.\n")
    if metadata.task == "dialogue":
        other, own = (stored.vocabulary.pieces()[token] for token in turns.mark_ids(stored.vocabulary))
        lines.append(f"A text is the turns so far: the model's own each after `{own}`, the others after `{other}`.\n")
    if scored := {split: results[split] for split in ("valid", "test") if results.get(split)}:
        for split, scores in list(scored.items()):
            scored |= {f"{split} {way}": own for way, own in scores.get("directions", {}).items()}
        lines += ["## Scores\n\nPolyhead's own code measured these in fp32, before the export.\n", *_table(scored)]
    (folder / "README.md").write_text("\n".join(lines).rstrip() + "\n", encoding="utf-8")


def _table(scored: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return the lines of a Markdown table with one row of scores for each split."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return "`" + value.replace("|", "\\|") + "`"
        return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.2f}"

    first = next(iter(scored.values()))
    headings = {name: name for name, value in first.items() if isinstance(value, float)}
    if "bleu" in first:
        headings = _HEADINGS | {"signature": "sacreBLEU's signature"}
    rows = [["Set", *headings.values()], ["---"] * (1 + len(headings))]
    rows += [[split, *(cell(scores.get(name)) for name in headings)] for split, scores in scored.items()]
    return [f"| {' | '.join(row)} |" for row in rows]
