"""Show what is in a data folder, a run, a checkpoint or a model, and check its files."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import CHECKSUMS, Damaged, verify_files
from polyhead.data_pipeline.config import GENERAL, SPLITS, default_cache
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.loading.dataset import Dataset, local_folder
from polyhead.data_pipeline.prepare.summary import show_facts, summary
from polyhead.data_pipeline.shards import manifest
from polyhead.train.storage import checkpoint, model_folder, run_folder, stages
from polyhead.train.storage.layout import holds_any
from polyhead.train.task_config import TaskConfig, config_of, task_names

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead inspect", description=__doc__)
    parser.add_argument("path", metavar="PATH", help="a folder, or the URL of shards")
    parser.add_argument(
        "--pairs", choices=(*SPLITS, GENERAL), metavar="SPLIT", help="print a split's examples as JSON lines"
    )
    options = parser.parse_args(arguments)
    if remote.is_url(options.path):
        _show_data(options.path, options.pairs)
        return 0
    path = Path(options.path).expanduser()
    path = path.parent if path.is_file() else path
    if not path.exists():
        raise InputError(f"there is no folder {path}.")
    if options.pairs:
        _show_data(_data_place(path), options.pairs)
    elif (path / run_folder.RECORD).exists():
        _show_run(path)
    elif (path / stages.PAIRS).exists():
        stages.verify_pairs(path)
        print("\n".join(stages.of_pairs([path]).lines()))
    elif holds_any(path, (model_folder.CONFIG, CHECKSUMS)):
        _verify_model(path)
        print("\n".join(describe_model(path)))
    else:
        _show_data(_data_place(path), None)
    return 0


def _data_place(path: Path) -> str:
    """Return the folder or URL of the shards that `path` holds, or that the run at `path` uses."""
    candidates = [str(path), str(path / "data")]
    if (path / run_folder.RECORD).exists() and (run := run_folder.RunFolder(path)).has_begun():
        candidates.insert(1, run.data_dir())
    for place in candidates:
        if remote.is_url(place) or (local_folder(place) / manifest.FILE).exists():
            return place
    raise InputError(f"{path} holds no shards, run, checkpoint or model that this command can show.")


def _show_data(place: str, split: str | None) -> None:
    """Print a split's examples, or with no split verify the shards and print their summary.

    Shards behind a URL are not downloaded to be verified.
    """
    is_remote = remote.is_url(place)
    data = Dataset.at_url(place, default_cache(), 0) if is_remote else Dataset(local_folder(place))
    place = remote.shown(place) if is_remote else place
    if split is None:
        if not is_remote:
            data.verify()
        print("\n".join(summary(data.manifest, place)))
        return
    if split not in data.splits:
        raise InputError(f"{place} has no {split} split.")
    for record in data.records(split):
        line = json.dumps(record, ensure_ascii=False)
        # Some line readers would take these characters for line breaks.
        line = line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
        sys.stdout.buffer.write(line.encode() + b"\n")


def describe_model(folder: Path) -> Iterator[str]:
    """Yield the lines that describe a model folder or a checkpoint."""
    metadata = model_folder.ModelMetadata.load(folder)
    weights = model_folder.load_tensors(folder / model_folder.WEIGHTS)
    if (folder / checkpoint.STATE).exists():
        state = checkpoint.read_state(folder, verify=False)
        yield f"checkpoint  {folder}"
        yield f"step        {state.step:,}, after {state.seconds / 60:,.1f} minutes; data position {state.position:,}"
        if state.best_step:
            yield f"best        validation at step {state.best_step:,}"
    else:
        yield f"model       {folder}"
    origin = ", trained on the generated corpus" if metadata.trained_on_generated_text else ""
    languages = (
        f", {metadata.source_lang} to {metadata.target_lang}" if metadata.source_lang != metadata.target_lang else ""
    )
    yield f"task        {metadata.task}{languages}{origin}"
    if metadata.directions and (metadata.directions.listed or metadata.directions.codes):
        yield f"directions  {metadata.directions.describe().split(' are ', 1)[1]}"
    yield f"parameters  {sum(weight.numel() for weight in weights.values()):,}"
    if metadata.vocab_size:
        yield f"vocabulary  {metadata.vocab_size:,} pieces"
    yield from show_facts(metadata.options | metadata.facts)
    yield f"shape       {' '.join(f'{key}={value}' for key, value in metadata.model if value is not None)}"


def _verify_model(folder: Path) -> None:
    """Raise `InputError` if a model or a checkpoint is damaged. One without checksums is loaded instead."""
    is_checkpoint = holds_any(folder, (checkpoint.STATE, checkpoint.MOMENTS))
    if is_checkpoint or folder.parent.name == "checkpoints":
        checkpoint.read_state(folder, verify=True)
    elif not model_folder.verify_model(folder):
        model_folder.StoredModel.load(folder, tasks=None)
        log.info("%s loads, but has no checksums of its own", folder)


def _show_run(path: Path) -> None:
    """Describe a run and verify all of it. Every damaged part is named, in one error at the end."""
    run, saved = run_folder.RunFolder(path), model_folder.checkpoint_folders(path)
    print(f"run         {path}\ncheckpoints {', '.join(folder.name for folder in saved.values()) or 'none'}")
    problems: list[str] = []

    def check(place: Path, work: Callable[[], object]) -> None:
        try:
            if place.exists():
                work()
        except InputError as error:
            if place.exists():  # else training has deleted it meanwhile
                problems.append(str(error))

    check(path, run.id)
    check(path, partial(_show_results, run))
    for name in (stages.BACK_TRANSLATED, stages.DISTILLED):
        check(path / name, partial(stages.verify_pairs, path / name))
    check(path, lambda: [print("\n".join(["", *table.lines(), ""])) for table in stages.tables(path)])
    final, initial = path / "model", path / run_folder.INITIAL
    models = [folder for folder in (final, initial) if holds_any(folder, (CHECKSUMS, model_folder.WEIGHTS))]
    for folder in (*saved.values(), *models):
        check(folder, partial(_verify_model, folder))
    if final in models and not (final / CHECKSUMS).exists():
        check(final, partial(_compare_with_checkpoint, run, saved))
    if run.has_begun():
        check(path, partial(_verify_shards, run))
    if saved or final in models:
        try:
            print("\n".join(describe_model(model_folder.find_model(path))))
        except InputError as error:
            problems = problems or [str(error)]
    if problems:
        listed = "\n  ".join(dict.fromkeys(problems))
        raise Damaged(listed if len(problems) == 1 else f"{path} is damaged in several places:\n  {listed}")


def _show_results(run: run_folder.RunFolder) -> None:
    results = run.results(strict=True) or {}
    for split in (*SPLITS, GENERAL):
        if scores := results.get(split):
            task = config_of(results["task"]) if results.get("task") in task_names() else TaskConfig
            print(f"{split:12}{task.show(scores, between=', ')} at step {results['step']:,}")
    if altered := run.altered_outputs(results):
        raise Damaged(f"{' and '.join(str(run.path / name) for name in altered)}: not the text that was scored.")


def _compare_with_checkpoint(run: run_folder.RunFolder, saved: dict[int, Path]) -> None:
    """Verify a final model of the first release, which has no checksums, by the checkpoint that it is a copy of."""
    results = run.results(strict=True) or {}
    steps = results.get("model_from_steps", [])
    if len(steps) == 1 and steps[0] in saved and results["step"] == max(saved) and "files" not in results:
        listed = model_folder.state_checksums(saved[steps[0]])
        verify_files(run.path / "model", {n: listed[n] for n in (model_folder.WEIGHTS, *vocab.FILES) if n in listed})


def _verify_shards(run: run_folder.RunFolder) -> None:
    """Verify the run's shards if they are on this machine. A folder that was deleted is prepared again when needed."""
    place = run.data_dir()
    if remote.is_url(place):
        print(f"shards      {remote.shown(place)}, not verified")
    elif not any(local_folder(place).glob("*.index.npy")) and not (local_folder(place) / manifest.FILE).exists():
        print(f"shards      {place}, not found")
    else:
        Dataset(local_folder(place)).verify()
        print(f"shards      {place}")
