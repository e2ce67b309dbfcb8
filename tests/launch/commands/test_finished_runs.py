"""What is done with runs once they end: `polyhead average` and `polyhead report`."""

import json
import shutil

import pytest
import torch
from browser import HOSTILE, opened
from jobs import train_many
from safetensors.torch import load_file
from support import metrics, write_pairs

from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.scoring import paper

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    test = write_pairs(folder / "test", [(HOSTILE, f"猫 {HOSTILE}"), *generate()["test"][:2]])
    common = [*toy, f"data.test={test}", f"data.dir={folder / 'shards'}", "eval.every_steps=3"]
    averaged = ["checkpoint.every_steps=2", "checkpoint.keep_last=2", "checkpoint.final=average", "wandb.mode=offline"]
    sweep = {"run-9": [*averaged, "eval.every_steps=0"], "run-10 <b>": ["optim.lr=1e-3", "model.heads=4"]}
    train_many(1, [[*common, f"run.dir={folder / 'sweep' / name}", *more] for name, more in sweep.items()])
    return [folder / "sweep" / name for name in sweep]


def test_an_average_is_the_mean_and_what_a_run_makes_by_itself(runs, tmp_path):
    assert main(["average", str(runs[0]), "--last", "2", "-o", str(tmp_path / "mean")]) == 0
    folders = (tmp_path / "mean", runs[0] / "model", runs[0] / "checkpoints/step-4", runs[0] / "checkpoints/step-6")
    mean, final, fourth, sixth = (load_file(folder / "model.safetensors") for folder in folders)
    torch.testing.assert_close(mean, {name: (fourth[name] + sixth[name]) / 2 for name in sixth})
    torch.testing.assert_close(mean, final)
    assert not torch.equal(mean["embedding"], sixth["embedding"]) and Translator.load(tmp_path / "mean")


def test_an_average_needs_enough_whole_checkpoints(runs, tmp_path, capsys):
    run = shutil.copytree(runs[0], tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    with (run / "checkpoints/step-4/model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(b"\1")
    for last, message in (
        ("3", "more than the 2 checkpoints"),
        ("2", "step-4/model.safetensors is missing or damaged"),
    ):
        assert main(["average", str(run), "--last", last, "-o", str(tmp_path / "mean")]) == 2
        assert message in capsys.readouterr().err and not (tmp_path / "mean").exists()


def test_validation_sends_attention_pages_to_wandb(runs):
    pages = [path.read_text() for path in runs[0].glob("wandb/offline-run-*/files/media/html/**/*.html")]
    sources = [source for source, _ in generate()["valid"][:7]]
    assert len(pages) == 3 and all('id="overview"' in page and any(s in page for s in sources) for page in pages)


def test_a_card_has_the_scores_of_the_final_model_only(runs, tmp_path):
    chrf = json.loads((runs[0] / "results.json").read_text())["test"]["chrf"]
    for name, model in (("final", runs[0]), ("earlier", runs[0] / "checkpoints/step-4")):
        assert main(["export", str(model), "--format", "huggingface", "-o", str(tmp_path / name)]) == 0
        assert (f"| {chrf:.2f} |" in (tmp_path / name / "README.md").read_text()) == (name == "final")


def table(page, name):
    return [row.locator("th, td").all_inner_texts() for row in page.locator(f"#{name} tr").all()]


def test_a_report_compares_runs_and_text_stays_text(runs, tmp_path):
    assert main(["report", str(runs[0].parent), str(runs[1]), "-o", str(tmp_path / "page.html")]) == 0
    with opened(tmp_path / "page.html") as page:
        headings, *rows = table(page, "summary")
        assert [row[0].strip() for row in rows] == ["run-9", "run-10 <b>"]
        for run, row in zip(runs, rows, strict=True):
            shown, results = dict(zip(headings, row, strict=True)), json.loads((run / "results.json").read_text())
            parameters = sum(weight.numel() for weight in load_file(run / "model/model.safetensors").values())
            assert (shown["Test chrF"], shown["Parameters"]) == (f"{results['test']['chrf']:.2f}", f"{parameters:,}")
            assert float(shown["FLOPs"]) == pytest.approx(
                6 * parameters * sum(metrics(run, "train/target_tokens")), rel=0.2
            )
        settings = {key: values for key, *values in table(page, "settings")}
        assert settings["model.heads"] == ["2", "4"] and not {"model.width", "run.dir"} & set(settings)

        curve = page.locator("[aria-label='Training loss'] polyline").first.get_attribute("points")
        heights, losses = [float(point.split(",")[1]) for point in curve.split()], metrics(runs[0], "train/loss")
        assert torch.corrcoef(torch.tensor([heights, losses]))[0, 1] < -0.999
        assert page.locator("[aria-label='Final BLEU on 3 test sentences'] circle").count() == 2
        assert f"猫 {HOSTILE}" in page.locator(".sample td").all_inner_texts()
        assert page.locator("script, img, b, .published").count() == 0


def test_the_papers_figures_stand_only_beside_its_test_set_and_an_unfinished_run_shows(runs, tmp_path):
    news, cut = (shutil.copytree(runs[1], tmp_path / name) for name in ("news", "cut"))
    results = json.loads((news / "results.json").read_text())
    results["test"] |= {"paper_test_set": paper.EN_DE, "paper_bleu": 21.5}
    (news / "results.json").write_text(json.dumps(results))
    (cut / "results.json").unlink()
    with (cut / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "train/loss": null}\n{"step": 8, "tra')
    assert main(["report", *map(str, (news, cut, runs[0])), "-o", str(tmp_path / "page.html")]) == 0
    with opened(tmp_path / "page.html") as page:
        tips = page.locator("[aria-label='Paper-style BLEU on newstest2014 en-de'] circle").all_text_contents()
        assert ": 21.5 at " in tips[0] and [tip.split(": ")[-1] for tip in tips[1:]] == [
            "27.3 at 3.3e18",
            "28.4 at 2.3e19",
        ]
        assert page.locator(".published").count() == 2
        assert [row[1] for row in table(page, "summary")[1:]] == ["finished", "unfinished", "finished"]


def test_runs_on_other_data_share_no_column_and_the_curves_come_first(toy, runs, tmp_path):
    corpora = [write_pairs(tmp_path / f"part{n}", generate()["train"][n * 20 : n * 20 + 20]) for n in range(20)]
    entries = [f"data.train=[{','.join(corpora)}]", f"data.dir={tmp_path / 'shards'}", f"run.dir={tmp_path / 'tuned'}"]
    settings = [entry for entry in toy if not entry.startswith(("model.", "data.vocab_size"))]
    train_many(1, [[*settings, *entries, f"train.init_from={runs[1]}"]])
    assert main(["report", str(runs[1]), str(tmp_path / "tuned"), "-o", str(tmp_path / "page.html")]) == 0
    with opened(tmp_path / "page.html") as page:
        assert page.locator("figure").first.bounding_box()["y"] < 200
        headings, *rows = table(page, "summary")
        assert [row[headings.index("Vocabulary")] for row in rows] == ["451", "451"]
        assert not any(heading.startswith("Test") for heading in headings)
        tables = [table(page, f"scores-{number}") for number in (1, 2, 3)]
        assert [(len(rows), headings[1].split()[0]) for headings, *rows in tables] == [
            (2, "Valid"),
            *[(1, "Test")] * 2,
        ]


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "page.html")]) == 2
    assert "is no run" in capsys.readouterr().err and not list(tmp_path.iterdir())
