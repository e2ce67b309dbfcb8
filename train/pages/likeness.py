"""Decide which runs' figures may share a chart or a column.

A score compares only on the same set, by the same metric. A loss or a perplexity is a mean over tokens, so it also
needs the same vocabulary, and a loss the same label smoothing.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from polyhead.data_pipeline.config import AUTO, NAMED
from polyhead.data_pipeline.shards.manifest import VOCABULARY_KEYS
from polyhead.train.pages.runs import Run
from polyhead.train.pages.settings import shown

_SIGNATURES = ("signature", "rouge_signature")
_LEARNT_FROM = ("kind", "train", "vocabulary", *VOCABULARY_KEYS)

Facet = list[str]  # A facet has a label for each run, and runs with equal labels are alike in that respect.


@dataclass(frozen=True)
class Group:
    """A group holds the indices of runs that are alike, and the labels that tell it from the other groups."""

    members: list[int]
    label: str

    def title(self, name: str) -> str:
        return f"{name}: {self.label}" if self.label else name


def groups(members: Sequence[int], *facets: Facet) -> list[Group]:
    """Split these runs by the facets. A facet in which they all agree is left out of the labels."""
    varying = [facet for facet in facets if len({facet[i] for i in members}) > 1]
    found: dict[str, list[int]] = {}
    for i in members:
        found.setdefault(", ".join(facet[i] for facet in varying), []).append(i)
    return [Group(indices, label) for label, indices in found.items()]


class Likeness:
    """This class labels each run by its sets, its vocabulary and its label smoothing."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self.sets = {
            split: [
                f"{'corpus' if split == 'train' else 'set'} {_letters(number)}"
                for number in _numbered([_text(run, split) for run in runs], [_measure(run, split) for run in runs])
            ]
            for split in ("train", "valid", "test")
        }
        # A vocabulary is known by its files. A run that has none yet goes by what its vocabulary is learnt from.
        recipes = [str([run.origin.get(key, run.settings.get(f"data.{key}")) for key in _LEARNT_FROM]) for run in runs]
        by_recipe = {recipe: run.vocabulary for recipe, run in zip(recipes, runs, strict=True) if run.vocabulary}
        known = [run.vocabulary or by_recipe.get(recipe, recipe) for recipe, run in zip(recipes, runs, strict=True)]
        self.vocabularies = [f"vocabulary {number + 1}" for number in _numbered(known, [None] * len(runs))]
        self.smoothings = [f"smoothing {run.settings.get('train.label_smoothing')}" for run in runs]

    def describe(self, split: str, members: Sequence[int]) -> str:
        """Return the name, the languages and the size of the set that these runs share."""
        run = next((self._runs[i] for i in members if split in self._runs[i].results), self._runs[members[0]])
        named, train = run.settings.get(f"data.{split}"), run.settings.get("data.train")
        if named in (None, AUTO) and split != "train":
            is_named = named == AUTO and any(word in NAMED for word in re.split(r"[\s\[\],]+", shown(train)))
            named = f"{'that of' if is_named else 'held out of'} {shown(train)}"
        source, target = (run.settings.get(f"data.{side}_lang") for side in ("source", "target"))
        sentences = run.results.get(split, {}).get("sentences")
        facts = [shown(named).replace("\n", ", ")[:200], f"{source} to {target}" if source != target else ""]
        return "; ".join(filter(None, [*facts, f"{sentences:,} sentences" if sentences else ""]))


def _text(run: Run, split: str) -> Hashable:
    """Return what identifies the text of a run's split: its digest, or that of the corpus that it is held out of."""
    digest = run.origin.get(split, run.settings.get(f"data.{split}"))
    held_out_of = [run.origin.get(key) for key in ("train", "clean")] if digest is None and split == "valid" else None
    return run.settings.get("task.name"), run.origin.get("kind"), str(digest), str(held_out_of)


def _measure(run: Run, split: str) -> Hashable | None:
    """Return the references and the metrics' settings that a run's final scores record, if it has any."""
    scores: dict[str, Any] | None = run.results.get(split) if split != "train" else None
    if scores is None:
        return None
    return scores.get("references"), *(re.sub(r"\|version:.*", "", scores.get(key) or "") for key in _SIGNATURES)


def _numbered(keys: Sequence[Hashable], details: Sequence[Hashable | None]) -> list[int]:
    """Number the distinct pairs of a key and a detail. A missing detail is taken to be the first of that key."""
    first = {key: detail for key, detail in reversed(list(zip(keys, details, strict=True))) if detail is not None}
    numbers: dict[Hashable, int] = {}
    pairs = ((key, first.get(key) if detail is None else detail) for key, detail in zip(keys, details, strict=True))
    return [numbers.setdefault(pair, len(numbers)) for pair in pairs]


def _letters(number: int) -> str:
    """Return A for 0, Z for 25 and AA for 26."""
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)
