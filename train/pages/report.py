"""Render the page of `polyhead report`, which compares runs by their scores, curves, settings and samples."""

import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from polyhead.train.pages import ablations, charts, render
from polyhead.train.pages.charts import Chart, Series, chart, short
from polyhead.train.pages.likeness import Facet, Likeness, groups
from polyhead.train.pages.runs import Run
from polyhead.train.pages.settings import differences
from polyhead.train.scoring import paper
from polyhead.train.storage import stages
from polyhead.train.task_config import Metric, config_of, task_names

FLOPS = "train/flops"
_SPLITS = {"valid": "Validation", "test": "Test"}
_OF_TOKENS = ("perplexity", "loss")  # These are means over tokens, and so depend on the vocabulary.
_FURTHER_BLEU = re.compile(r"(valid/[^/]+|general)/bleu")
_OPTIMIZER = {"train/lr": "Learning rate", "train/grad_norm": "Gradient norm"}
_SPEEDS = {
    "perf/target_tokens_per_s": "Target tokens a second",
    "perf/mfu": "Share of peak FLOP/s",
    "perf/peak_memory_gb": "Peak memory, GB",
}

Cells = dict[str, tuple[Any, str]]  # A row has a value and its format under each heading.


@dataclass(frozen=True)
class _Entry:
    """An entry is one run in the report, with its display name and the index of its line style."""

    name: str
    style: int
    run: Run

    def series(self, name: str, against: str = "step") -> Series:
        return Series(self.name, self.style, self.run.curve(name, against))


@dataclass(frozen=True)
class _Table:
    """A table has a row for each of its entries, and its formatted columns by heading."""

    entries: list[_Entry]
    columns: dict[str, list[str]]
    title: str = ""
    about: str = ""


def report_page(runs: Sequence[Run], tables: Sequence[ablations.Table] = ()) -> str:
    """Return the HTML that compares the runs, including any ablation tables."""
    entries = [_Entry(name, style, run) for style, (name, run) in enumerate(zip(_names(runs), runs, strict=True))]
    like = Likeness(runs)

    def curves(name: str, title: str, *facets: Facet, against: str = "step", zero: bool = False) -> list[Chart]:
        """Return one chart of the logged figure for each group of runs that are alike."""
        drawn = []
        for group in groups([entry.style for entry in entries if entry.run.curve(name, against)], *facets):
            series, by_flops = [entries[i].series(name, against) for i in group.members], against == FLOPS
            drawn.append(chart(group.title(title), "FLOPs" if by_flops else "step", series, log_x=by_flops, zero=zero))
        return [one for one in drawn if one]

    valid, of_tokens = like.sets["valid"], (like.vocabularies, like.smoothings)
    learning = [
        *curves("train/loss", "Training loss", like.sets["train"], *of_tokens),
        *curves("valid/loss", "Validation loss", valid, *of_tokens),
    ]
    for name, metric in _metrics(runs).items():
        learning += curves(
            f"valid/{name}", f"Validation {metric.title}", valid, *[like.vocabularies] * (name in _OF_TOKENS)
        )
    for name in dict.fromkeys(key for run in runs for row in run.rows for key in row if _FURTHER_BLEU.fullmatch(key)):
        learning += curves(name, f"{name.split('/')[-2].replace('general', 'General')} BLEU during training", valid)
    on_the_way = curves("valid/bleu", "Validation BLEU during training", valid, against=FLOPS)
    summary, *scores = _tables(entries, like)
    return render(
        "report.html",
        area=charts,
        entries=entries,
        summary=summary,
        scores=scores,
        tables=tables,
        stages=[(entry, table) for entry in entries for table in stages.tables(entry.run.path)],
        headings=ablations.HEADINGS,
        notes=_notes(entries),
        differences=differences(runs),
        curves=learning + [one for name, title in _OPTIMIZER.items() for one in curves(name, title)],
        speeds=[one for name, title in _SPEEDS.items() for one in curves(name, title, zero=True)],
        costs=[*filter(None, _final_scores(entries, like)), *on_the_way],
        shows_paper=any(_paper_set(run) for run in runs),
        samples=_samples(entries),
    )


def _names(runs: Sequence[Run]) -> list[str]:
    """Name each run by its path, without the leading folders that all runs share."""
    paths = [run.path.absolute() for run in runs]
    shared = os.path.commonpath([os.path.normpath(path / os.pardir) for path in paths])
    return [os.path.relpath(path, shared) for path in paths]


def _metrics(runs: Sequence[Run]) -> dict[str, Metric]:
    """Return the metrics of all the runs' tasks, by name."""
    tasks = dict.fromkeys(run.settings.get("task.name", "translation") for run in runs)
    return {n: m for task in tasks if task in task_names() for n, m in config_of(task).metrics.items()}


def _tables(entries: Sequence[_Entry], like: Likeness) -> list[_Table]:
    """Return the summary, which has the scores too if all runs share their sets, and else one table for each set."""
    cells = [_costs(entry.run) for entry in entries]
    if len(set(like.vocabularies)) > 1:
        for row, label in zip(cells, like.vocabularies, strict=True):
            row["Vocabulary no."] = (label.split()[-1], "")
    scores = {split: [_scores(entry.run, split) for entry in entries] for split in _SPLITS}
    by_set = {
        split: groups(
            [i for i, row in enumerate(rows) if any(v is not None for v, _ in row.values())], like.sets[split]
        )
        for split, rows in scores.items()
    }
    apart = any(len(sets) > 1 for sets in by_set.values())
    tables = []
    for split, sets in by_set.items():
        for group in sets:
            rows = {i: _by_vocabulary(scores[split][i], i, group.members, like) for i in group.members}
            if apart:
                title = f"{_SPLITS[split]} {group.label or 'set'}"
                members = [entries[i] for i in group.members]
                tables.append(_Table(members, _columns([*rows.values()]), title, like.describe(split, group.members)))
            else:
                for i, row in rows.items():
                    cells[i] |= row
    return [_Table(list(entries), _columns(cells)), *tables, *_by_direction(entries), *_before_and_after(entries)]


def _by_direction(entries: Sequence[_Entry]) -> Iterator[_Table]:
    """Yield a table of each direction's final scores, for each multilingual run."""
    for entry in entries:
        rows = defaultdict[str, Cells](dict)
        for split in _SPLITS:
            for way, scores in entry.run.results.get(split, {}).get("directions", {}).items():
                rows[way] |= {"Direction": (way, "")} | _cells(entry.run, split.capitalize(), scores)
        if rows:
            yield _Table([entry] * len(rows), _columns([*rows.values()]), "By direction")


def _before_and_after(entries: Sequence[_Entry]) -> Iterator[_Table]:
    """Yield a table of the fine-tuned runs' scores at their start and at their last validation."""
    tuned, rows = [entry for entry in entries if entry.run.rows[:1] and not entry.run.rows[0]["step"]], []
    for run in (entry.run for entry in tuned):
        rows.append(dict[str, tuple[Any, str]]())
        for split in ("valid", "general"):
            for when, place in (("before", 0), ("after", -1)):
                scores = {name: own[place][1] for name in _metrics([run]) if (own := run.curve(f"{split}/{name}"))}
                rows[-1] |= _cells(run, f"{split.capitalize()} {when}:", scores)
    if tuned:
        yield _Table(tuned, _columns(rows), "Fine-tuning", "the initial model and the last step, with eval.beam")


def _cells(run: Run, word: str, scores: dict[str, Any]) -> Cells:
    return {f"{word} {metric.title}": (scores.get(name), metric.digits) for name, metric in _metrics([run]).items()}


def _costs(run: Run) -> Cells:
    speeds = [speed for _, speed in run.curve("perf/target_tokens_per_s")]
    return {
        "State": ("finished" if run.results else "unfinished", ""),
        "Parameters": (run.parameters, ","),
        "Vocabulary": (run.vocab_size, ","),
        "Vocabulary no.": (None, ""),
        "Steps": (run.last("step"), ","),
        "Batch tokens": (run.settings.get("train.batch_tokens"), ","),
        "Minutes": (run.last("perf/minutes"), ",.1f"),
        "Tokens/s": (statistics.median(speeds) if speeds else None, ",.0f"),
        "FLOPs": (short(flops) if (flops := run.last(FLOPS)) else None, ""),
    }


def _scores(run: Run, split: str) -> Cells:
    """Return a run's final scores on a split, or else those of its latest validation."""
    final, word = run.results.get(split, {}), split.capitalize()
    forms = {"perplexity": ("perplexity", ",.2f")} if split == "valid" else {}
    forms |= {name: (metric.title, metric.digits) for name, metric in _metrics([run]).items()}
    cells = {f"{word} {title}": (final.get(n, run.last(f"{split}/{n}")), form) for n, (title, form) in forms.items()}
    return cells | ({"Paper-style test BLEU": (final.get("paper_bleu"), ".2f")} if split == "test" else {})


def _by_vocabulary(cells: Cells, run: int, others: Sequence[int], like: Likeness) -> Cells:
    """Give each vocabulary its own column for a perplexity, if the runs have several."""
    if len({like.vocabularies[i] for i in others}) == 1:
        return cells
    own = like.vocabularies[run]
    return {f"{name}, {own}" if name.endswith(_OF_TOKENS) else name: cell for name, cell in cells.items()}


def _columns(rows: Sequence[Cells]) -> dict[str, list[str]]:
    """Return the rows' formatted values by heading, leaving out the columns in which no row has one."""
    columns = {heading: [row.get(heading, (None, "")) for row in rows] for row in rows for heading in row}
    return {
        heading: ["" if value is None else format(value, form) for value, form in cells]
        for heading, cells in columns.items()
        if any(value is not None for value, _ in cells)
    }


def _notes(entries: Sequence[_Entry]) -> list[str]:
    """Return the footnotes that say how the summary's scores were measured."""
    scores = [e.run.results[split] for e in entries for split in ("valid", "test") if split in e.run.results]
    notes = [
        f"BLEU is sacreBLEU: {signature}" for signature in dict.fromkeys(s["signature"] for s in scores if "bleu" in s)
    ]
    if any(s.get("paper_bleu") is not None for s in scores):
        notes.append(f"Paper-style BLEU is {paper.LABEL}, as in Vaswani et al., 2017. Do not set it against sacreBLEU.")
    if not all(entry.run.results for entry in entries):
        notes.append("An unfinished run shows its latest periodic validation, whose beam is eval.beam.")
    if generated := [entry.name for entry in entries if entry.run.results.get("generated_corpus")]:
        notes.append(f"Trained and scored on the generated corpus: {', '.join(generated)}.")
    return notes


def _paper_set(run: Run) -> str | None:
    """Return which of the paper's test sets the run was scored on, if any.

    English-German is recognised by its text, and English-French by its languages, its size and its name.
    """
    test, name = run.results.get("test", {}), str(run.settings.get("data.test")).lower()
    french = (run.settings.get("data.source_lang"), run.settings.get("data.target_lang")) == ("en", "fr")
    if french and test.get("sentences") == 3003 and ("newstest2014" in name or "wmt14" in name):
        return paper.EN_FR
    return test.get("paper_test_set")


def _final_scores(entries: Sequence[_Entry], like: Likeness) -> list[Chart | None]:
    """Chart final BLEU against FLOPs, once for each set, since only those scores are comparable."""
    points: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for entry in entries:
        run, split = entry.run, "test" if "test" in entry.run.results else "valid"
        if not ("bleu" in (scores := run.results.get(split, {})) and (flops := run.last(FLOPS))):
            continue
        if name := _paper_set(run):
            key, bleu = (f"Paper-style BLEU on {name}", name), scores["paper_bleu"]
        else:
            sets = {like.sets[split][e.style] for e in entries if split in e.run.results}
            which = f": {like.sets[split][entry.style]}" * (len(sets) > 1)
            key, bleu = (f"Final BLEU on {scores['sentences']:,} {split} sentences{which}", ""), scores["bleu"]
        points[key].append(Series(entry.name, entry.style, [(flops, bleu)]))
    for (_, name), series in points.items():
        series += [
            Series(f"paper, {r.model}: {r.bleu}", None, [(r.flops, r.bleu)]) for r in paper.TABLE_2.get(name, ())
        ]
    return [chart(title, "FLOPs", series, log_x=True) for (title, _), series in points.items()]


def _samples(entries: Sequence[_Entry]) -> dict[tuple[tuple[str, str], ...], list[tuple[_Entry, str]]]:
    """Group the runs' sample outputs by their inputs, which are (column, text) pairs such as source and reference."""
    samples = defaultdict(list)
    for entry in entries:
        for *given, output in entry.run.results.get("samples", ()):
            samples[tuple(zip(entry.run.results.get("columns", ()), given, strict=False))].append((entry, output))
    return samples
