"""Show what is in a data folder, a run, a checkpoint or a model, and check its files."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from polyhead.data_pipeline import manifest
from polyhead.data_pipeline.dataset import Dataset
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import checksum
from polyhead.data_pipeline.settings import SPLITS
from polyhead.train import checkpoint, model_folder, run_folder


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead inspect", description=__doc__)
    parser.add_argument("path", type=Path, metavar="PATH")
    parser.add_argument("--pairs", choices=SPLITS, metavar="SPLIT", help="print a split's text as JSON lines")
    options = parser.parse_args(arguments)
    path = options.path.parent if options.path.is_file() else options.path
    if not path.exists():
        raise InputError(f"there is no folder {path}.")
    if options.pairs:
        data = Dataset(_data_folder(path))
        if options.pairs not in data.splits:
            raise InputError(f"{data.folder} has no {options.pairs} split.")
        for source, target in data.pairs(options.pairs):
            line = json.dumps({"source": source, "target": target}, ensure_ascii=False)
            # Some readers of lines would break at these.
            line = line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
            sys.stdout.buffer.write(line.encode() + b"\n")
    elif (path / run_folder.RECORD).exists():
        print("\n".join(describe_run(path)))
    elif (path / model_folder.CONFIG).exists():
        print("\n".join(describe_model(path)))
    else:
        print("\n".join(describe_data(_data_folder(path))))
    return 0


def _data_folder(path: Path) -> Path:
    candidates = [path, path / "data"]
    if (path / run_folder.RECORD).exists() and (path / "config.yaml").exists():
        candidates.insert(1, Path(yaml.safe_load((path / "config.yaml").read_bytes())["data"]["dir"]).expanduser())
    for folder in candidates:
        if (folder / manifest.FILE).exists():
            return folder
    raise InputError(f"{path} holds no shards, run, checkpoint or model that this command can show.")


def describe_data(folder: Path) -> Iterator[str]:
    data = Dataset(folder)
    record = data.manifest
    yield f"shards      {folder}" + (" (generated corpus)" if record.generated else "")
    yield f"languages   {' to '.join(data.languages)}"
    yield f"vocabulary  {record.vocab_size:,} pieces"
    for name, split in record.splits.items():
        for shard in split.shards:
            if checksum(folder / shard.name) != shard.crc32:
                raise InputError(f"{folder / shard.name} is damaged: its checksum is not the manifest's.")
        tokens = ", ".join(f"{count:,} {side}" for side, count in split.tokens.items())
        yield (
            f"{name:12}{split.pairs:,} pairs; {tokens} tokens; longest {split.longest:,}; "
            f"{split.packs:,} packs in {len(split.shards):,} shards"
        )
    train = record.splits["train"]
    fill = max(train.tokens.values()) / train.packs / record.origin["pack_tokens"]
    yield f"pack fill   {fill:.0%} on the fuller side"
    yield f"dropped     {', '.join(f'{count:,} {reason}' for reason, count in record.dropped.items()) or 'none'}"


def describe_model(folder: Path) -> Iterator[str]:
    about = model_folder.Description.load(folder)
    weights = model_folder.load_tensors(folder / model_folder.WEIGHTS)
    if (folder / checkpoint.STATE).exists():
        state = checkpoint.read_state(folder, verify=True)
        yield f"checkpoint  {folder}"
        yield f"step        {state.step:,}, after {state.seconds / 60:,.1f} minutes; data position {state.position:,}"
        if state.best_step:
            yield f"best        validation at step {state.best_step:,}"
    else:
        yield f"model       {folder}"
    origin = ", trained on the generated corpus" if about.trained_on_generated_text else ""
    yield f"task        {about.task}, {about.source_lang} to {about.target_lang}{origin}"
    yield f"parameters  {sum(weight.numel() for weight in weights.values()):,}"
    yield f"vocabulary  {about.vocab_size:,} pieces"
    yield f"shape       {' '.join(f'{key}={value}' for key, value in about.model if value is not None)}"


def describe_run(folder: Path) -> Iterator[str]:
    steps = model_folder.checkpoint_folders(folder)
    yield f"run         {folder}"
    yield f"checkpoints {', '.join(path.name for path in steps.values()) or 'none'}"
    results = run_folder.RunFolder(folder).results() or {}
    for split in SPLITS:
        if scores := results.get(split):
            yield f"{split:12}BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f} at step {results['step']:,}"
    if steps or (folder / "model").exists():
        yield from describe_model(model_folder.find_model(folder))
