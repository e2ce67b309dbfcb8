"""Decode and score a validation or test set one direction at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from polyhead.data_pipeline.directions import Direction
from polyhead.train.inference.lines import Line
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.scoring.off_target import Identifier
from polyhead.train.tasks.evaluation import Trial


def directions_of(trial: Trial) -> dict[Direction, list[int]]:
    """Return the indices of each direction's decoded pairs. There are none unless the data has directions."""
    found, counts = defaultdict[Direction, list[int]](list), trial.data.manifest.splits[trial.split].directions
    for index, direction in enumerate(trial.thinned([way for way, count in counts for _ in range(count)])):
        found[direction].append(index)
    return found


def decoded(translator: TextToText, sources: Sequence[str], trial: Trial) -> list[str]:
    """Return the best output for each source. Every rank must call this, and decodes its share."""
    ranks, outputs = trial.ranks, dict[int, str]()
    groups: dict[Any, Sequence[int]] = {**directions_of(trial)} or {None: range(len(sources))}
    for direction, indices in groups.items():
        own = translator.toward(direction.source, direction.target) if direction else translator
        lines = [Line(index + 1, sources[index]) for index in indices if index % ranks.size == ranks.rank]
        answers = own.answers(lines, own.options(beam=trial.beam))
        outputs |= {answer.line.number: answer.translations[0].text for answer in answers}
    return trial.in_order([outputs[number] for number in sorted(outputs)])


def direction_scores(
    sources: Sequence[str],
    outputs: Sequence[str],
    references: Sequence[str],
    trial: Trial,
    score: Callable[[list[int], str], dict[str, Any]],
) -> dict[str, Any]:
    """Return the scores that a multilingual model adds to the pooled ones. `score` takes indices and their language."""
    groups = directions_of(trial)
    if len({*groups, *(direction for direction, _ in trial.data.manifest.splits["train"].directions)}) < 2:
        return {}
    by_language = defaultdict[str, list[str]](list)
    for direction, indices in groups.items():
        by_language[direction.source] += (sources[index].removeprefix(direction.tag) for index in indices)
        by_language[direction.target] += (references[index] for index in indices)
    identifier, found = Identifier(by_language), {}
    for direction, indices in groups.items():
        wrong = identifier.off_target([outputs[index] for index in indices], direction.target)
        found[direction.name] = score(indices, direction.target) | {"off_target": wrong, "sentences": len(indices)}
    pooled = sum(own["off_target"] * own["sentences"] for own in found.values()) / len(outputs)
    return {"off_target": pooled, "directions": found}
