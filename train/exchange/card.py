"""The model card of an export: `README.md`, with Hugging Face's metadata."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from polyhead.train.model_folder import StoredModel


def write_card(folder: Path, stored: StoredModel, library: str, usage: str, results: Mapping[str, Any]) -> None:
    """`results` are those of the run whose final model this is, or empty."""
    about, shape = stored.description, stored.description.model
    languages = [about.source_lang, about.target_lang]
    metadata = {"language": languages, "library_name": library, "pipeline_tag": "translation", "tags": ["polyhead"]}
    parameters = sum(weight.numel() for weight in stored.model.parameters())
    lines = [
        f"---\n{yaml.safe_dump(metadata, allow_unicode=True)}---\n",
        f"# Translation from {about.source_lang} to {about.target_lang}\n",
        f"A {shape.norm}-norm Transformer of {parameters:,} parameters: {shape.encoder_layers} + "
        f"{shape.decoder_layers} layers of width {shape.width}, {shape.heads} heads, and {about.vocab_size:,} "
        f"SentencePiece pieces. Exported by Polyhead {version('polyhead')}, which it does not need.\n",
    ]
    if about.imported_from:
        lines.append(f"It derives from `{about.imported_from}`, whose licence applies.\n")
    if about.trained_on_generated_text:
        lines.append("It was trained on a small generated corpus, and translates only sentences like those.\n")
    lines.append(f"## Use\n\nIn this folder, with one sentence in each text:\n\n```python\n{usage}```\n")
    if scored := [(split, results[split]) for split in ("valid", "test") if results.get(split)]:
        lines += [
            "## Scores\n\nOf Polyhead's own decoder in fp32, before the export.\n",
            "| Set | Sentences | Beam | BLEU | chrF | sacreBLEU's signature |\n|---|---|---|---|---|---|",
        ]
        for split, scores in scored:
            signature = scores["signature"].replace("|", "\\|")
            lines.append(
                f"| {split} | {scores['sentences']:,} | {scores['beam']} | {scores['bleu']:.2f} | "
                f"{scores['chrf']:.2f} | `{signature}` |"
            )
    (folder / "README.md").write_text("\n".join(lines).rstrip() + "\n", encoding="utf-8")
