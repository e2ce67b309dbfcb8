"""The commands and the scores of summarization, dialogue and grammar correction."""

import json
import math
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer
from texts import jsonl, run, sentences, untrained

from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.inference.lines import Line
from polyhead.train.inference.rewriters import edited, edits
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.scoring.gleu import gleu
from polyhead.train.scoring.rouge import rouge
from polyhead.train.scoring.words import distinct


def test_gleu_is_its_formula():
    source, output, reference = "a b c d e x g h", "a b c d e x g i", "a b c d e f g i j"
    # Matches less the runs with x that were left in: 7 - 1, 5 - 2, 3 - 2, and none of four words.
    assert gleu([source], [output], [[reference]]) == 0
    whole = "p q r s t u"
    precisions = [(6 + 6) / 14, (3 + 5) / 12, (1 + 4) / 10, (0 + 3) / 8]
    expected = 100 * math.exp(1 - 15 / 14) * math.prod(precisions) ** 0.25
    assert gleu([source, whole], [output, whole], [[reference], [whole]]) == pytest.approx(expected)


def test_gleu_draws_references_as_its_authors_do():
    right = sum(int(random.Random(101 * draw).random() * 3) == 1 for draw in range(500))
    assert gleu(["x"], ["a b c d"], [["e f g h", "a b c d", "i j k l"]]) == pytest.approx(100 * right / 500)


def test_rouge_takes_the_best_reference_and_reads_any_script():
    output, references = "the cats were running home", ["a dog sat", "the cat runs away home now"]
    theirs = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score(references[1], output)
    ours = rouge([output, ""], [references, ["words"]])
    assert [ours[name] for name in theirs] == pytest.approx([50 * score.fmeasure for score in theirs.values()])
    assert rouge(["猫在跑。"], [["猫在睡觉"]])["rouge1"] == pytest.approx(100 * 2 * 2 / (3 + 4))
    assert rouge(["Кошка спит"], [["кошка бежит"]])["rouge1"] == 50


def test_distinct_n_is_the_share_of_different_runs():
    assert [distinct(["I see.", "i see you", ""], order) for order in (1, 2)] == [3 / 5, 2 / 3]


def write(folder, **texts):
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return [folder / name for name in texts]


def test_evaluate_gives_gleu_beside_that_of_the_uncorrected_text(tmp_path, capsys):
    right = sentences(8)
    wrong, other = [text.replace(" a ", " ") for text in right], [f"Well, {text}" for text in right]
    source, output, *references = write(tmp_path, src=wrong, out=right, ref0=right, ref1=other)
    command = ["evaluate", "--hypothesis", output, "--reference", *references, "--metrics", "gleu"]
    scores, both = json.loads(*run(capsys, *command, "--source", source, "--json")), [*zip(right, other, strict=True)]
    assert scores["gleu"] == gleu(wrong, right, both) > scores["uncorrected_gleu"] == gleu(wrong, wrong, both)
    assert f"GLEU {scores['gleu']:6.2f}   uncorrected" in run(capsys, *command, "--source", source)[0]
    assert main(list(map(str, command))) == 2 and "--source" in capsys.readouterr().err


def test_a_summarizer_reads_records_and_is_scored_beside_the_first_sentence(tmp_path, capsys):
    model, said = untrained(tmp_path / "model", "summarization", max_source_length=12), sentences(6)
    documents = [said[:3], said[3:]]
    path = jsonl(tmp_path / "a.jsonl", [{"text": document, "gist": ["x", document[0]]} for document in documents])
    assert main(["summarize", str(model), "-i", str(path)]) == 0
    printed = capsys.readouterr()
    assert "line 2 was cut to its first 12 tokens" in printed.err
    summaries = printed.out.split("\n")[:-1]
    assert summaries == Translator.load(model).translate([" ".join([*document, "More."]) for document in documents])
    assert run(capsys, "summarize", model, "--whole", stdin="\n".join(documents[1])) == summaries[1:]

    files = ["--source", path, "--source-field", "text", "--reference", path, "--reference-field", "gist"]
    scores = json.loads(*run(capsys, "evaluate", model, *files, "--json", "-o", tmp_path / "out"))
    assert scores["first_sentence_rougeL"] == 100 > scores["rougeL"] and "bleu" not in scores
    assert (tmp_path / "out").read_text() == printed.out
    assert main(["summarize", str(model), "-i", str(path), "--field", "body"]) == 2
    assert "has no field body. It has text, gist" in capsys.readouterr().err


def test_a_chat_gives_the_model_the_turns_so_far(tmp_path, capsys, monkeypatch):
    from polyhead.train.inference.rewriters import Responder

    model, read, parts = untrained(tmp_path / "model", "dialogue"), [], Responder._parts
    monkeypatch.setattr(Responder, "_parts", lambda self, text, *rest: read.append(text) or parts(self, text, *rest))
    replies = run(capsys, "chat", model, "--sample", stdin="A dog.\n<self> A\tcat.\n\nAn owl.\n")
    assert replies[0] and all(map(str.isprintable, replies))
    assert read == ["<other> A dog.", f"<other> A dog.\t<self> {replies[0]}\t<other> <self> A cat.", "<other> An owl."]
    bare, marked, swapped = Translator.load(model).score(
        ["A\tB", "<self> A\t<other> B", "<other> A\t<self> B"], ["C"] * 3
    )
    assert bare == pytest.approx(marked, abs=1e-4) and abs(bare - swapped) > 1e-3


def test_a_correction_keeps_the_edits_that_gain_more_than_the_margin(tmp_path, capsys):
    model, text = untrained(tmp_path / "model", "grammar_correction", max_length=5, min_length=5), "A dog runs far."
    translator = Translator.load(model)
    proposed = edits(text.split(), translator.translate([text])[0].split())
    alone = [edited(text.split(), [edit]) for edit in proposed]
    unchanged, *changed = translator.score([text] * (1 + len(alone)), [text, *alone])
    for margin in (min(changed) - unchanged - 0.01, max(changed) - unchanged - 0.01, max(changed) - unchanged + 0.01):
        kept = [edit for edit, score in zip(proposed, changed, strict=True) if score - unchanged > margin]
        assert run(capsys, "correct", model, f"--margin={margin}", stdin=text) == [edited(text.split(), kept)]


@pytest.mark.parametrize("margin", [1e6, -1e6])
def test_a_correction_carries_the_scores_of_the_text_that_remains(tmp_path, margin):
    model, text = untrained(tmp_path / "model", "grammar_correction", max_length=5, min_length=5), "A dog runs far."
    corrector, translator = TextToText.load([model], "cpu"), Translator.load(model)
    corrector.margin = margin
    ((kept,),) = (answer.translations for answer in corrector.answers([Line(1, text)], corrector.options()))
    expected = [translator.score([text], [kept.text], alpha=alpha)[0] for alpha in (0, 1)]
    assert [kept.log_probability, kept.score] == pytest.approx(expected, abs=1e-4)
    assert (kept.text == text) == (margin > 0)


def test_edits_are_made_one_by_one():
    written, corrected = map(str.split, ("he go to school of yesterday", "He went to the school yesterday"))
    found = edits(written, corrected)
    assert len(found) == 4 and edited(written, found) == " ".join(corrected)
    assert edited(written, found[1:3]) == "he went to the school of yesterday"


@pytest.mark.parametrize("command", ["summarize", "correct", "chat"])
def test_a_model_of_another_task_is_refused(tmp_path, capsys, command):
    assert main([command, str(untrained(tmp_path / "model", "translation"))]) == 2
    assert "is a model for the task translation, and this needs" in capsys.readouterr().err
