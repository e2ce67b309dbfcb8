"""NLLB, M2M-100, mBART, T5 and Marian with two vocabularies are the same functions here, and in their exports."""

import ctranslate2
import published
import pytest
import torch
from published import KINDS, PAIRS
from texts import run

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.storage.model_folder import StoredModel

# The last is longer than the reach of the tiny T5's position bias.
SOME = [*PAIRS[:3], tuple(" ".join(side) for side in zip(*PAIRS[3:7], strict=True))]
SOURCES, TARGETS = ([pair[side] for pair in SOME] for side in (0, 1))
EN_DE = {"source_lang": "en", "target_lang": "de"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")

    def of(name):
        if not (root / name).exists():
            assert main(["import", str(published.save(name, root / f"{name}-hf")), "-o", str(root / name)]) == 0
        return root / f"{name}-hf", root / name

    return of


def directed(folder):
    stored = StoredModel.load(folder)
    found = stored.metadata.directions
    return stored, found.framed(stored.vocabulary, found.choose("en", "de")) if found else stored.vocabulary


@torch.no_grad()
def our_log_probabilities(folder):
    stored, vocabulary = directed(folder)
    targets = [row[: row.index(vocabulary.specials.end) + 1] for row in vocabulary.encode(TARGETS, "target")]
    return stored.model.forced(vocabulary.encode(SOURCES), targets, vocabulary.decoder_start)


@pytest.mark.parametrize("name", KINDS)
def test_log_probabilities_are_those_of_transformers(name, models):
    theirs, ours = models(name)
    expected = published.log_probabilities(name, theirs, SOME)
    torch.testing.assert_close(our_log_probabilities(ours), expected, rtol=0, atol=1e-4)
    scores = Translator.load(ours).score(SOURCES, TARGETS, **EN_DE)
    assert sum(scores) == pytest.approx(float(expected.sum()), abs=1e-2)


@pytest.mark.parametrize("name", KINDS)
def test_the_training_loss_is_that_of_transformers(name, models):
    theirs, ours = models(name)
    tokenizer, model = published.load(name, theirs)
    batches = [tokenizer(KINDS[name].prompt + s, text_target=t, return_tensors="pt") for s, t in SOME]
    expected = sum(model(**batch).loss.item() * batch["labels"].numel() for batch in batches)
    stored, vocabulary = directed(ours)
    examples = Examples.of(source=vocabulary.encode(SOURCES), target=vocabulary.encode(TARGETS, "target"))
    batch = stored.metadata.make_task(stored.vocabulary).collate(examples)
    assert stored.model(batch, 0.0)[0].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", KINDS)
def test_a_search_scores_its_output_as_teacher_forcing_does(name, models):
    stored, vocabulary = directed(models(name)[1])
    source, target = vocabulary.encode(SOURCES)[-1], vocabulary.tokenize(TARGETS, "target")[-1]
    decoding, inputs = stored.model.start([source]), [vocabulary.decoder_start, *target]
    stepwise = [decoding.step(torch.tensor([last]))[0, token] for last, token in zip(inputs, target, strict=False)]
    expected = stored.model.forced([source], [target], vocabulary.decoder_start)
    torch.testing.assert_close(torch.stack(stepwise), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_the_export_to_hugging_face_is_the_same_architecture_and_function(name, models, tmp_path):
    theirs, ours = models(name)
    assert main(["export", str(ours), "--format", "huggingface", "-o", str(tmp_path / "hf")]) == 0
    before, after = ([type(part) for part in published.load(name, folder)] for folder in (theirs, tmp_path / "hf"))
    assert before == after
    expected = published.log_probabilities(name, theirs, SOME)
    torch.testing.assert_close(published.log_probabilities(name, tmp_path / "hf", SOME), expected, rtol=0, atol=1e-4)
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "again")]) == 0
    assert Translator.load(tmp_path / "again").directions == Translator.load(ours).directions


@pytest.mark.parametrize("name", KINDS)
def test_the_export_to_ctranslate2_is_the_same_function(name, models, tmp_path):
    ours = models(name)[1]
    assert main(["export", str(ours), "--format", "ctranslate2", "-o", str(tmp_path / "ct2")]) == 0
    _, vocabulary = directed(ours)
    pieces, is_last = vocabulary.pieces(), name == "mbart"
    sources = [[pieces[n] for n in (row if is_last else row[:-1])] for row in vocabulary.encode(SOURCES)]
    first = [vocabulary.decoder_start] if is_last else vocabulary.opening
    targets = [[pieces[n] for n in (*first, *row)] for row in vocabulary.tokenize(TARGETS, "target")]
    scored = ctranslate2.Translator(str(tmp_path / "ct2")).score_batch(sources, targets)
    found = torch.tensor([value for one in scored for value in one.log_probs])
    torch.testing.assert_close(found, our_log_probabilities(ours), rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in KINDS if name != "mbart"])
def test_the_fast_engine_translates_as_torch_does(name, models, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    plain, fast = (Translator.load(models(name)[1], engine=engine, **EN_DE) for engine in ("torch", "ctranslate2"))
    options = {"beam": 1, "max_length": 6, "min_length": 6, "protect": False}
    assert fast.translate(SOURCES[:3], **options) == plain.translate(SOURCES[:3], **options)
    assert fast.score(SOURCES, TARGETS) == pytest.approx(plain.score(SOURCES, TARGETS), abs=1e-2)


def test_languages_are_named_in_any_spelling_and_an_unknown_one_gets_the_list(models, capsys):
    nllb = Translator.load(models("nllb")[1])
    spellings = [("en", "de"), ("eng_Latn", "deu_Latn"), ("en-GB", "deu"), ("en", "fr")]
    scores = [nllb.score(SOURCES, TARGETS, source_lang=source, target_lang=target) for source, target in spellings]
    assert scores[0] == scores[1] == scores[2] != scores[3]
    with pytest.raises(InputError, match=r"no language tlh\. Its languages are .*deu_Latn"):
        nllb.translate(SOURCES, source_lang="en", target_lang="tlh")
    with pytest.raises(InputError, match="nothing says which direction line 1 is for"):
        nllb.translate(SOURCES, target_lang="de")

    t5 = models("t5")[1]
    assert Translator.load(t5).directions == [("en", "de"), ("en", "fr")]
    typed = run(capsys, "translate", t5, "--max-length=5", stdin=KINDS["t5"].prompt + SOURCES[0])
    assert typed == run(capsys, "translate", t5, "--max-length=5", "--to=de", stdin=SOURCES[0])
    assert main(["translate", str(t5), "--from=de", "--to=en"]) == 2
    assert "does not translate from de to en. Its directions are en-de, en-fr." in capsys.readouterr().err


@pytest.mark.large
def test_t5_small_translates(capsys, tmp_path):
    assert main(["import", "google-t5/t5-small", "-o", str(tmp_path / "t5")]) == 0
    assert run(capsys, "translate", tmp_path / "t5", "--to=de", stdin="The house is wonderful.") == [
        "Das Haus ist wunderbar."
    ]
