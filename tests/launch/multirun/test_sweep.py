"""Sweeps on one machine, and the paper's Table 3."""

import json
import re

import pytest
from jobs import train
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest
from support import metrics, snapshot

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.launch.multirun import table3
from polyhead.launch.multirun.sweep import expand


def changes(*overrides):
    rows = table3.rows(load_config(overrides), "all")
    return [(name[7], *(float(n) for c in changed for n in re.findall(r"=([\d.]+)", c))) for name, changed in rows[1:]]


def test_the_rows_of_base_are_the_papers():
    assert changes("experiment=plain", "model=base") == [
        *[("A", 1, 512, 512), ("A", 4, 128, 128), ("A", 16, 32, 32), ("A", 32, 16, 16), ("B", 16), ("B", 32)],
        *[("C", 2, 2), ("C", 4, 4), ("C", 8, 8), ("C", 256, 32, 32), ("C", 1024, 128, 128), ("C", 1024), ("C", 4096)],
        *[("D", 0), ("D", 0.2), ("D", 0), ("D", 0.2), ("E",)],
    ]


def test_no_row_of_a_small_model_repeats_another():
    found = changes("experiment=plain", "model=tiny", "model.heads=2", "model.dropout=0", "model.encoder_layers=1")
    assert [row[1] for row in found if row[0] == "A"] == [1, 4, 8]
    assert [row[1] for row in found if row[0] == "D"] == [0.1, 0.2, 0, 0.2]


@pytest.mark.slow
def test_the_table_is_one_job_array_and_combines_with_other_sweeps(toy, tmp_path, capsys):
    assert main(["submit", "--dry-run", "-m", *toy, f"run.dir={tmp_path}", "table3=B,E", "run.seed=1,2"]) == 0
    script = capsys.readouterr().out
    assert "--array=0-7" in script and f"{tmp_path}/run.seed=2,table3=B,model.key_width=4" in script
    assert "\n      table3=" not in script and "      model.positions=learned\n" in script


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table3=all"], "Add -m"),
        (["-m", "table3=F"], "some of A,B,C,D,E"),
        (["-m", "run.seed=1,1"], "one value twice"),
    ],
)
def test_a_wrong_sweep_is_refused(capsys, arguments, message):
    assert main(["train", *arguments]) == 2 and message in capsys.readouterr().err


def test_a_sweep_refuses_a_bad_combination_before_any_run():
    with pytest.raises(InputError, match="no dot products"):
        expand(["variant=none,[additive,rotary]"])


@pytest.mark.slow
def test_a_local_sweep_continues_and_its_report_has_the_table(toy, tmp_path, capsys):
    command = ["-m", *toy, f"run.dir={tmp_path}", "table3=B", "train.max_steps=2", "decode.beam=1"]
    base, first, second = (tmp_path / f"table3={n}" for n in ("base", "B,model.key_width=4", "B,model.key_width=8"))
    first.mkdir()
    (first / "STOP").touch()
    assert train(1, *command).statuses == [75] and not second.exists()
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "page.html")]) == 0
    assert "key width 4 (unfinished)" in capsys.readouterr().out
    finished = snapshot(base)
    assert train(1, *command).statuses == [0] and snapshot(base) == finished
    assert metrics(first, "step") == metrics(second, "step") == [1, 2]

    # Two steps teach nothing, so the outputs are replaced by some whose scores differ.
    references = (base / "valid.ref").read_text().splitlines()
    with open(next(e for e in toy if e.startswith("data.valid=")).partition("=")[2] + ".de") as file:
        assert references == file.read().splitlines()
    outputs = [(run.name, ["ein Hund"] * n + references[n:]) for run, n in ((base, 1), (first, 5), (second, 2))]
    for name, lines in outputs:
        (tmp_path / name / "valid.hyp").write_text("\n".join([*lines, ""]))
    expected = PairedTest(outputs, {"bleu": BLEU()}, [references], "bs")()[1]["BLEU"]
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "page.html")]) == 0
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[:2] for row in rows] == [["base", ""], ["B", "key width 4"], ["B", "key width 8"]]
    assert [row[6] for row in rows[1:]] == [f"{result.p_value:.3f}" for result in expected[1:]]
    scores = json.loads((first / "results.json").read_text())["valid"]
    assert rows[1][3:5] == [f"{scores['perplexity']:.2f}", f"{scores['bleu']:.2f}"]
    narrower = 5 * 2 * (32 + 1) * 2 * (16 - 4)  # attentions, queries and keys, their inputs, heads, columns
    assert int(rows[0][2].replace(",", "")) - int(rows[1][2].replace(",", "")) == narrower
    assert "<td>key width 4</td>" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_a_run_that_fails_does_not_end_the_sweep(toy, tmp_path):
    (tmp_path / "run.seed=1" / "model").mkdir(parents=True)
    done = train(1, "-m", *toy, f"run.dir={tmp_path}", "run.seed=1,2", "train.max_steps=1", "decode.beam=1")
    assert done.statuses == [2] and "1 of 2 runs failed: run.seed=1" in done.stderr
    scores = json.loads((tmp_path / "run.seed=2" / "results.json").read_text())["valid"]
    headings, failed, trained = (re.split("  +", line) for line in done.stdout.splitlines()[-3:])
    row = dict(zip(headings, trained, strict=True))
    assert failed == ["run.seed=1", "failed"] and (row["Run"], row["Steps"]) == ("run.seed=2", "1")
    assert (row["valid chrF"], row["valid loss"]) == (f"{scores['chrf']:.2f}", f"{scores['loss']:.3f}")
