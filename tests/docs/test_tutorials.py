"""The commands and files of docs/tutorials work as written, and print what the pages show."""

import json

import pytest
from cluster import needs_slurm, running_slurm
from huggingface_hub.constants import HF_HUB_CACHE
from support import ROOT, free_port, metrics
from tutorials import first_stale_line, read_steps, run_steps

# All that is run otherwise than the pages have it. An empty replacement leaves a command out.
CHANGES = {
    "new_language": {"train.max_steps=40": "train.max_steps=16"},
    "small_model": {"train.max_steps=300": "train.max_steps=90", "en[4000:7000]": "en[4000:4500]"},
    "own_memory": {"train.max_steps=400": "train.max_steps=150", "5000": str(free_port()), "sleep 1": "sleep 0.1"},
    "own_corpus": {"train.max_steps=600": "train.max_steps=150 eval.every_steps=0", "sleep 1": "sleep 0.1"},
    "own_variant": {"train.max_steps=80": "train.max_steps=20"},
    "slurm": {
        "TORCH_BUILD=default make install": "make install",  # the tests keep the torch that they have
        "train.max_steps=400": "train.max_steps=120",
        "sleep 1": "sleep 0.1",
        # These need WMT14 and 16 GPUs.
        'polyhead submit "${big[@]}"': "",
        "polyhead evaluate --hypothesis runs/wmt14_en_de_big/test.hyp --reference runs/wmt14_en_de_big/test.ref": "",
    },
}
# These print only a model's translations, so only their lines are counted.
TRANSLATING = ("polyhead translate", "python use_export.py", "grep ^msg", "curl -s localhost")


def follow(name, folder):
    """Run a tutorial, check the output that it shows, and return the checkout that it ran in."""
    page = (ROOT / "docs/tutorials" / f"{name}.md").read_text()
    for written, changed in CHANGES[name].items():
        assert written in page
        page = page.replace(written, changed)
    steps = [step for step in read_steps(page) if step.commands.strip()]
    checkout = run_steps(steps, folder)
    for step in steps:
        if any(command in step.commands for command in TRANSLATING):
            assert len(step.printed.splitlines()) == len(step.shown.splitlines()), step.printed
        else:
            stale = first_stale_line(step.shown, step.printed)
            assert stale is None, f"{name}.md shows\n{stale}\nbut\n{step.commands}printed\n{step.printed}"
    return checkout


def results(run):
    return json.loads((run / "results.json").read_text())


def test_every_tutorial_is_followed():
    assert {page.stem for page in (ROOT / "docs/tutorials").glob("*.md")} == set(CHANGES)


def test_shown_output_may_differ_in_numbers_and_cuts_but_not_in_words_or_order():
    printed = "kept 1,200 pairs in /home/a/run\nstep 5  lr 1.00e-02\nBLEU  9.10\n"
    assert first_stale_line("kept 7 pairs in .../run\n...\nBLEU 31.25\n", printed) is None
    assert first_stale_line("step 50  lr 0.5\nchrF 9.10\n", printed) == "chrF 9.10"
    assert first_stale_line("BLEU 9.10\nstep 5 ...\n", printed) == "step 5 ..."
    assert first_stale_line("step 5\n", printed) == "step 5"


@pytest.mark.slow
def test_a_file_of_pairs_becomes_an_exported_model_that_translates(tmp_path):
    run = follow("own_corpus", tmp_path).with_name("own-corpus") / "runs/auto"
    assert results(run)["test"]["bleu"] > 50


@pytest.mark.slow
@needs_slurm
def test_the_rehearsal_on_slurm_loses_no_step_and_the_full_size_job_is_planned(tmp_path, tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")):
        run = follow("slurm", tmp_path) / "runs/rehearsal"
    last = results(run)["step"]
    assert set(range(10, last + 1, 10)) <= set(metrics(run, "step"))


@pytest.mark.slow
def test_a_variant_and_a_task_of_ones_own_train(tmp_path):
    runs = follow("own_variant", tmp_path) / "runs"
    plain, changed = (results(runs / f"qk/variant={name}")["valid"]["loss"] for name in ("none", "qk_norm"))
    assert plain != changed
    assert results(runs / "target_lm")["valid"]["perplexity"] < 1000  # that of guessing among the 1,000 pieces


@pytest.mark.slow
def test_t5_learns_a_new_language(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
    found = results(follow("new_language", tmp_path).with_name("new-language") / "runs/auto")
    assert found["valid"]["bleu"] > found["initial"]["valid"]["bleu"] + 15


@pytest.mark.slow
def test_a_noisy_corpus_becomes_a_student(tmp_path):
    folder = follow("small_model", tmp_path).with_name("small-model")
    teacher, student = json.loads((folder / "student/distillation.json").read_text())["rows"]
    assert 3 * student["weights"] <= teacher["weights"] and teacher["bleu"] > 20 and student["chrf"] > 30
    page = (folder / "report.html").read_text()
    assert all(text in page for text in ("teacher/backward", "back-translated", "Teacher against student"))


@pytest.mark.slow
def test_a_model_is_adapted_to_a_memory_and_served(tmp_path):
    folder = follow("own_memory", tmp_path).with_name("own-memory")
    assert "Köter" in (folder / "de.po").read_text()
    assert results(folder / "adapted")["valid"]["bleu"] > results(folder / "adapted")["initial"]["valid"]["bleu"]
