"""`evaluate` from Python, and the page that lists the public API."""

import json
import re
from importlib import import_module

import pytest
import sacrebleu
from support import ROOT

from polyhead.launch.api import InputError, evaluate
from polyhead.launch.cli import main

STORED = ROOT / "tests/released/b2dcdea/stored"
OUTPUTS = ["Der Hund sieht heute eine Katze.", "Ein Fuchs hört die alte Eule."]
FIRST = ["Der Hund sieht heute eine Maus.", "Ein Fuchs hört die Eule."]
SECOND = ["Ein Hund sieht heute eine Katze.", "Der Fuchs hört die alte Eule."]


def test_lines_and_files_get_the_scores_of_sacrebleu(tmp_path):
    for name, lines in (("outputs", OUTPUTS), ("first", FIRST), ("second", SECOND)):
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    one, both = (sacrebleu.corpus_bleu(OUTPUTS, references).score for references in ([FIRST], [FIRST, SECOND]))
    assert one != both
    for reference, expected in [
        (FIRST, one),
        (str(tmp_path / "first"), one),
        ([FIRST, SECOND], both),
        ([tmp_path / "first", tmp_path / "second"], both),
    ]:
        assert evaluate(hypothesis=OUTPUTS, reference=reference, metrics=["bleu"]).bleu == pytest.approx(expected)
    assert evaluate(hypothesis=tmp_path / "outputs", reference=FIRST)["bleu"] == pytest.approx(one)


def test_a_model_gets_the_scores_of_the_command(capsys):
    model, source, reference = (str(STORED / name) for name in ("finished", "valid.en", "valid.de"))
    assert main(["evaluate", model, "--source", source, "--reference", reference, "--beam", "2", "--json"]) == 0
    assert evaluate(model, source=source, reference=reference, beam=2) == json.loads(capsys.readouterr().out)


def test_robustness_is_measured_with_the_given_glossary():
    sources, references = ((STORED / f"valid.{side}").read_text("utf-8").splitlines()[:4] for side in ("en", "de"))
    given = {"source": sources, "reference": references, "beam": 1, "robustness": True}
    glossary = {source.split()[1]: "Ziege" for source in sources}
    plain, changed = (evaluate(STORED / "finished", **given, **more) for more in ({}, {"glossary": glossary}))
    assert changed["robustness"][0]["input"] == "clean"
    assert changed["robustness"][0]["bleu"] < plain["robustness"][0]["bleu"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either a model and source=, or hypothesis="),
        ({"hypothesis": OUTPUTS[:1]}, "hypothesis has 1 lines and reference has 2"),
        ({"hypothesis": OUTPUTS, "metrics": ["blue"]}, "no metric blue"),
        ({"hypothesis": OUTPUTS, "tokenize": "moses"}, "no tokenizer moses"),
        ({"hypothesis": OUTPUTS, "metrics": ["gleu"]}, "needs the uncorrected source"),
        ({"hypothesis": OUTPUTS, "beam": 2}, "beam= needs a model"),
        ({"hypothesis": "absent.de"}, "absent.de"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(reference=FIRST, **arguments)


def test_the_page_lists_what_is_exported_and_all_that_it_lists_exists():
    listed = {}
    for module, names in re.findall(
        r"^\| `(polyhead[\w.]+)` \| ([^|]+)\|", (ROOT / "docs/python.md").read_text(), re.M
    ):
        listed[module] = set(re.findall(r"`(\w+)`", names))
        assert all(hasattr(import_module(module), name) for name in listed[module]), module
    for package in ("launch.api", "train", "train.variants", "train.tasks", "data_pipeline.vocab"):
        assert listed[f"polyhead.{package}"] == set(import_module(f"polyhead.{package}").__all__)
