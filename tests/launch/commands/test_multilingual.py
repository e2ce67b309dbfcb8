"""One model of three directions, from its training to its exports."""

import io
import json

import pytest
import sacrebleu
from jobs import train_many
from published import card_code
from support import metrics, wandb_history, write_pairs
from texts import run

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.scoring.off_target import Identifier
from polyhead.train.storage.model_folder import StoredModel

LANGUAGES = ("en", "de", "fr")


def rows(split, count):
    """The third language is English with other letters."""
    short = [pair for pair in generate()[split] if len(pair[0].split()) < 8][:count]
    return [(en, de, en.translate(str.maketrans("aeiout", "àéïôùç"))) for en, de in short]


TEST = rows("test", 20)
ENGLISH = [row[0] for row in TEST]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multilingual")
    counts = {"train": 1500, "valid": 20, "test": 20}
    data = [f"data.{split}={write_pairs(folder / split, rows(split, n), LANGUAGES)}" for split, n in counts.items()]
    shape = [
        "variant=none",
        "model.width=64",
        "model.encoder_layers=2",
        "model.decoder_layers=1",
        "data.vocab_size=700",
    ]
    steps = [
        "train.max_steps=260",
        "train.batch_tokens=512",
        "eval.every_steps=130",
        "decode.beam=1",
        "wandb.mode=offline",
    ]
    settings = ["experiment=quickstart", *data, *shape, *steps, "train.augmentation=0.2", "optim.lr=1e-2"]
    train_many(2, [[*settings, "data.directions=[en-de,en-fr,de-en]", f"run.dir={folder / 'run'}"]])
    return folder / "run"


@pytest.mark.slow
def test_each_direction_has_its_own_scores_everywhere(trained, capsys, tmp_path):
    results, translator = json.loads((trained / "results.json").read_text()), Translator.load(trained)
    assert list(results["test"]["directions"]) == ["en-de", "en-fr", "de-en"] and results["test"]["sentences"] == 60
    for name, scores in results["test"]["directions"].items():
        source, target = name.split("-")
        sources, references = ([row[LANGUAGES.index(code)] for row in TEST] for code in (source, target))
        outputs = translator.translate(sources, source_lang=source, target_lang=target)
        assert (
            scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [references]).score) and scores["bleu"] > 15
        )
        assert scores["off_target"] == 0
        flags = [f"--test={trained.parent / 'test'}", "--from", source, "--to", target, "--json"]
        assert json.loads(run(capsys, "evaluate", trained, *flags)[0])["bleu"] == pytest.approx(scores["bleu"])
    logged = [
        row["valid/de-en/bleu"] for row in wandb_history(next(trained.glob("wandb/**/*.wandb"))) if "valid/loss" in row
    ]
    assert logged == metrics(trained, "valid/de-en/bleu") and len(logged) == 2
    run(capsys, "report", trained, "-o", tmp_path / "report.html")
    assert all(part in (tmp_path / "report.html").read_text() for part in ("<td>de-en</td>", "Test wrong language"))


@pytest.mark.slow
def test_flags_and_typed_tags_choose_alike(trained, capsys):
    german, french = (run(capsys, "translate", trained, "--to", code, stdin=ENGLISH[0]) for code in ("de", "fr"))
    mixed = run(capsys, "translate", trained, stdin=f"<2fr> {ENGLISH[0]}\n\n<2de> {ENGLISH[0]}\n")
    assert mixed == [*french, "", *german] and german != french
    assert Translator.load(trained, source_lang="de").translate([TEST[0][1]]) == run(
        capsys, "translate", trained, "--to=en", stdin=TEST[0][1]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        ([], "A dog.", "nothing says which direction line 1 is for"),
        (["--from=en"], "A dog.", "nothing says which direction line 1 is for"),
        ([], "<2de> A dog.\n<2es> A dog.", "line 2 starts with <2es>, which the model lacks"),
        (["--to=es"], "A dog.", "does not translate to es"),
        (["--from=fr", "--to=de"], "A dog.", "does not translate from fr to de"),
    ],
)
def test_a_missing_or_unknown_language_is_refused_with_the_list(
    flags, text, message, trained, capsys, monkeypatch, tmp_path
):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert main(["translate", str(trained), *flags, "-o", str(tmp_path / "out")]) == 2
    said = capsys.readouterr().err
    assert message in said and "en-de (<2de>), en-fr (<2fr>), de-en (<2en>)" in said and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_tag_against_the_flags_and_a_test_set_of_another_direction_are_refused(trained, capsys):
    with pytest.raises(InputError, match="starts with <2fr>, but en-de was asked for"):
        Translator.load(trained).translate(["<2fr> A dog."], target_lang="de")
    test = f"{{path:{trained.parent / 'test'},source_lang:en,target_lang:fr}}"
    assert main(["evaluate", str(trained), "--test", test, "--to=de"]) == 2
    assert "Give --from en --to fr" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["huggingface", "ctranslate2"])
def test_an_export_carries_the_languages(kind, trained, tmp_path):
    assert main(["export", str(trained), "--format", kind, "-o", str(tmp_path / kind)]) == 0
    card, translate = (tmp_path / kind / "README.md").read_text(), card_code(tmp_path / kind)
    assert "language:\n- en\n- de\n- fr\n" in card and "en-fr (`<2fr>`)" in card and "| test de-en |" in card
    assert translate(ENGLISH, target_lang="fr") == Translator.load(trained).translate(ENGLISH, target_lang="fr")
    assert translate(ENGLISH) == Translator.load(trained).translate(ENGLISH, target_lang="de")


@pytest.mark.slow
def test_fine_tuning_keeps_the_directions_and_makes_a_new_tag_one_subword(trained, tmp_path):
    train = f"data.train=[{{path:{trained.parent / 'train'},tag:<bt>}}]"
    short = ["train.max_steps=2", "eval.every_steps=0", "wandb.mode=disabled", f"data.valid={trained.parent / 'valid'}"]
    train_many(1, [["experiment=quickstart", f"train.init_from={trained}", train, *short, f"run.dir={tmp_path}/run"]])
    vocabulary, translator = StoredModel.load(tmp_path / "run").vocabulary, Translator.load(tmp_path / "run")
    assert vocabulary.pieces() == [*StoredModel.load(trained).vocabulary.pieces(), "▁<bt>"]
    assert translator.translate(ENGLISH) == translator.translate(ENGLISH, target_lang="de")
    assert translator.directions == [("en", "de"), ("en", "fr"), ("de", "en")]


def test_outputs_in_another_language_of_the_set_are_counted():
    identifier = Identifier({code: [row[side] for row in TEST] for side, code in enumerate(LANGUAGES)})
    unseen = rows("valid", 10)
    outputs = [row[1] for row in unseen[:5]] + [row[0] for row in unseen[5:7]] + [unseen[7][2], "", "42"]
    assert identifier.off_target(outputs, "de") == 0.3
