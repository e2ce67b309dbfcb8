"""Measure the figures of docs/recipe.md: what Polyhead, Eole and Marian score after the same minutes on the same cores.

It takes about ten hours. Finished runs are kept, so the same command continues.
"""

import argparse
import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU
from sacremoses import MosesPunctNormalizer, MosesTokenizer
from timed_runs import Runs

from polyhead.data_pipeline.atomic import write_text
from polyhead.data_pipeline.readers.text import read_lines

MULTI30K = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
# Each part of the recipe, and the overrides that take it out.
FREE_PARTS = {  # which leave the cost of a step as it is
    "Decay to zero": ["optim.schedule=inverse_sqrt"],
    "Identity at the start": ["train.init=xavier"],
    "Output bias": ["model.output_bias=false"],
    "Decay of the embeddings": ["optim.embedding_decay=0"],
}
TIMED_PARTS = {
    "Muon": ["optim=adam", "optim.lr=3e-3", "optim.clip_norm=1", "train.init=xavier"],  # as suits Adam
    "Rotary positions": ["variant=none"],
    "Fewer layers": ["model=tiny"],
    "Small batches": ["train.batch_tokens=4096"],
}
SUBWORD_DROPOUT = ["train.subword_dropout=0.08", "model.dropout=0.05"]
PLAIN = ["experiment=plain", "model=small", "optim.lr=1e-3", "optim.warmup_steps=200", "train.batch_tokens=1024"]
Row = tuple[str, dict[str, Any]]


def multi30k(options: argparse.Namespace, experiment: str = "multi30k") -> list[str]:
    files = (f"data.{split}={options.data / 'multi30k' / name}" for split, name in MULTI30K.items())
    return [f"experiment={experiment}", *files]


def wmt_news(options: argparse.Namespace) -> list[str]:
    folder = options.data / "wmt-news"
    return [f"data.train={folder / 'train.de-en'}", f"data.valid={folder / 'valid.de-en.json'}"]


def write_lines(file: Path, lines: Iterable[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, "".join(line + "\n" for line in lines))


def tuned(runs: Runs, options: argparse.Namespace, minutes: float, seed: int = 1) -> dict[str, Any]:
    return runs.polyhead(f"seed{seed}", minutes, [*multi30k(options), f"run.seed={seed}"])


def seeds(runs: Runs, options: argparse.Namespace) -> Iterator[Row]:
    found = [tuned(runs, options, options.minutes, seed) for seed in (1, 2, 3)]
    yield from ((f"Seed {seed}", record) for seed, record in enumerate(found, 1))
    yield "Mean", {"test": {key: statistics.mean(r["test"][key] for r in found) for key in ("bleu", "chrf")}}


def curve(runs: Runs, options: argparse.Namespace) -> Iterator[Row]:
    """Each point is a whole run, since our schedule and Eole's decay to their budget."""
    from matplotlib.figure import Figure

    budgets = [share * options.minutes for share in (0.2, 0.4, 1)]
    for_peers = [*multi30k(options), "model.dropout=0.05"]  # less than ours, as they get through fewer epochs
    trios = [
        (tuned(runs, options, m), runs.peer("eole", m, [*for_peers, "model=tiny"]), runs.peer("marian", m, for_peers))
        for m in budgets
    ]
    figure = Figure((5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, records in zip(("Polyhead", "Eole", "Marian"), zip(*trios, strict=True), strict=True):
        axes.plot(budgets, [record["test"]["bleu"] for record in records], "o-", label=name)
        yield from ((f"{name}, {minutes:g} minutes", r) for minutes, r in zip(budgets, records, strict=True))
    axes.set(xlabel="Minutes of training", ylabel="sacreBLEU on test2016", xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(runs.folder / "recipe.png", dpi=130)


def parts(runs: Runs, options: argparse.Namespace) -> Iterator[Row]:
    """A shared host's speed moves a short run's score by more than most parts do. So a part that costs no time is
    compared at equal steps, and the others side by side.
    """
    recipe, short = [*multi30k(options), *SUBWORD_DROPOUT, "data.test=null"], 0.2 * options.minutes

    def name(part: str) -> str:
        return "without-" + "-".join(part.lower().split())

    for part, overrides in TIMED_PARTS.items():
        pair = runs.side_by_side(f"with-and-{name(part)}", short, [recipe, [*recipe, *overrides]])
        yield from zip((f"With: {part}", f"Without: {part}"), pair, strict=True)
    whole = runs.polyhead("all-parts", short, recipe)
    yield f"All parts, {short:g} minutes", whole
    for part, overrides in FREE_PARTS.items():
        settings = [*recipe, *overrides, f"train.max_steps={whole['step']}"]
        yield f"Without: {part}", runs.polyhead(name(part), options.minutes, settings)


def subwords(runs: Runs, options: argparse.Namespace) -> Iterator[Row]:
    """Subword dropout against more of the ordinary kind: at few epochs, and on so few pairs that there are many."""

    def compare(name: str, share: float, one: list[str], other: list[str]) -> Iterator[Row]:
        pair = runs.side_by_side(f"subwords-{name}", share * options.minutes, [one, other])
        return zip((f"With: {name}", f"Without: {name}"), pair, strict=True)

    recipe = [*multi30k(options), "data.test=null"]
    cases = {f"seed{seed}": [*recipe, f"run.seed={seed}"] for seed in (1, 2, 3)}
    cases["wmt-news"] = ["experiment=multi30k", *wmt_news(options)]
    for name, case in cases.items():
        yield from compare(name, 1.5, [*case, *SUBWORD_DROPOUT], case)
    for language in ("en", "de"):
        lines = read_lines(options.data / "multi30k" / f"train.{language}.gz")
        write_lines(runs.folder / "few" / f"train.{language}", islice(lines, 5000))
    few = [*recipe, f"data.train={runs.folder / 'few' / 'train'}", "data.vocab_size=4000", "train.batch_tokens=1024"]
    yield from compare("few-pairs", 0.5, [*few, "train.subword_dropout=0.1"], [*few, "model.dropout=0.2"])


def auto(runs: Runs, options: argparse.Namespace) -> Iterator[Row]:
    yield "Multi30k, tuned", tuned(runs, options, options.minutes)
    yield "Multi30k, auto", runs.polyhead("auto-multi30k", options.minutes, multi30k(options, "auto"))
    tatoeba = options.data / "tatoeba"
    corpora = {
        "tatoeba-de": [f"data.train={tatoeba / 'deu-eng.zip'}"],
        "tatoeba-zh": [f"data.train={tatoeba / 'cmn.txt.gz'}", "data.target_lang=zh"],
        "wmt-news": wmt_news(options),
    }
    for corpus, data in corpora.items():
        for name, recipe in (("auto", ["experiment=auto"]), ("plain", PLAIN)):
            yield f"{corpus}, {name}", runs.polyhead(f"{name}-{corpus}", options.minutes, [*recipe, *data])


def published(runs: Runs, options: argparse.Namespace) -> Iterator[Row]:
    """On text that is lower-cased, normalised and tokenised by Moses's rules, and scored as it stands."""
    folder = runs.folder / "lower" / "multi30k"
    for language in ("en", "de"):
        normalize, tokenize = MosesPunctNormalizer(language).normalize, MosesTokenizer(language).tokenize
        for name in MULTI30K.values():
            lines = read_lines(options.data / "multi30k" / f"{name}.{language}.gz")
            tokenized = (tokenize(normalize(line.lower()), return_str=True) for line in lines)
            write_lines(folder / f"{name}.{language}", tokenized)
    lower = argparse.Namespace(data=folder.parent)
    settings = [*multi30k(lower, "auto"), "decode.beam=5"]
    for minutes in options.long_minutes:
        scores = []
        for seed in options.seeds:
            record = runs.polyhead(name := f"published{seed}", minutes, [*settings, f"run.seed={seed}"])
            for split in ("valid", "test"):
                files = runs.path(name, minutes) / f"{split}.hyp", folder / f"{MULTI30K[split]}.de"
                outputs, references = (file.read_text(encoding="utf-8").splitlines() for file in files)
                record[split]["bleu"] = BLEU(tokenize="none", force=True).corpus_score(outputs, [references]).score
            scores.append(record["test"]["bleu"])
            yield f"{minutes:g} minutes, seed {seed}", record
        yield f"{minutes:g} minutes, mean", {"test": {"bleu": statistics.mean(scores)}}


TABLES: dict[str, Callable[[Runs, argparse.Namespace], Iterator[Row]]] = {
    table.__name__: table for table in (curve, seeds, parts, subwords, auto, published)
}


def print_table(name: str, rows: list[Row]) -> None:
    print(f"\n| {name} | Valid BLEU | chrF | Test BLEU | chrF | Steps | Peak GB | Host's GFLOP/s |\n|{'---|' * 8}")
    for label, record in rows:
        scores = [(record.get(split) or {}).get(key) for split in ("valid", "test") for key in ("bleu", "chrf")]
        cells = ["" if score is None else f"{score:.2f}" for score in scores]
        if "step" in record:
            cells += [f"{record['step']:,}", f"{record['memory'] / 1e9:.2f}", f"{record['rate'] / 1e9:.0f}"]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("data", type=Path, help="holds multi30k/, tatoeba/ and wmt-news/; see docs/recipe.md")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="which to make")
    parser.add_argument("--minutes", type=float, default=10, help="of a run")
    parser.add_argument("--long-minutes", type=float, nargs="+", default=[30, 90], help="for `published`")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="for `published`")
    parser.add_argument("--out", type=Path, default=Path("runs/time_to_quality"), help="for the runs and the plot")
    parser.add_argument("--peers", type=Path, default=Runs.peers, help="where the peers are installed")
    options = parser.parse_args()
    for name in options.tables:
        print_table(name, list(TABLES[name](Runs(options.out, options.peers), options)))


if __name__ == "__main__":
    main()
