"""`polyhead evaluate` and `polyhead compare`, against sacreBLEU's own command."""

import io
import json
import math
import sys
from pathlib import Path

import learner
import pytest
import sacrebleu
from learner import REFERENCES, SOURCES
from support import execute

from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.scoring import paper

WORSE = [line.replace("die ", "das ").replace(" weil", "") for line in REFERENCES]
OTHER = [line.replace("die ", "das ", 1) for line in REFERENCES]
CHINESE = ["今天天气很好。", "我们明天去北京看朋友。", "他喜欢喝绿茶。"]


@pytest.fixture
def polyhead(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0, **files):
        for name, lines in files.items():
            Path(name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
        assert main(command.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in command else out

    return run


def sacrebleus_own(arguments):
    done = execute(sys.executable, "-m", "sacrebleu", *arguments.split(), "-w", "6", "-f", "json", cwd=".")
    return json.loads(done.stdout)


def test_three_lines_of_which_one_is_right_score_as_in_sacrebleus_command(polyhead):
    ours = polyhead("evaluate --hypothesis h --reference r --json", h=[REFERENCES[0], "Nein.", ""], r=REFERENCES[:3])
    theirs = [score["score"] for score in sacrebleus_own("r -i h -m bleu chrf ter")]
    assert [ours["bleu"], ours["chrf"], ours["ter"]] == pytest.approx(theirs, abs=1e-5)


def test_scores_signatures_and_intervals_of_two_references_are_sacrebleus(polyhead):
    ours = polyhead("evaluate --hypothesis h --reference a b --json", h=WORSE, a=REFERENCES, b=OTHER)
    theirs = sacrebleus_own("a b -i h -m bleu chrf ter --confidence")
    for name, key, their in zip(("bleu", "chrf", "ter"), ("", "chrf_", "ter_"), theirs, strict=True):
        assert ours[name] == pytest.approx(their["score"], abs=1e-5)
        assert ours[f"{name}_ci"] == pytest.approx(their["confidence_var"], abs=1e-3)
        assert ours[f"{key}signature"] == their["signature"].replace("|bs:1000|seed:12345", "")


def test_scores_are_printed_in_an_ascii_locale(polyhead, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii"))
    polyhead("evaluate --hypothesis r --reference r --metrics chrf", r=REFERENCES[:2])
    assert stdout.buffer.getvalue().startswith(b"chrF 100.00 ? 0.00")


def test_scores_by_length_are_those_of_the_sentences_of_that_length(polyhead):
    buckets = polyhead("evaluate --hypothesis h --reference r --json", h=WORSE, r=REFERENCES)["by_length"]
    assert [(bucket["from"], bucket["to"]) for bucket in buckets] == [(0, 9), (10, 19)]
    for bucket in buckets:
        inside = [
            (h, r) for h, r in zip(WORSE, REFERENCES, strict=True) if bucket["from"] <= len(r.split()) <= bucket["to"]
        ]
        hypotheses, references = zip(*inside, strict=True)
        assert bucket["sentences"] == len(inside)
        assert bucket["bleu"] == pytest.approx(sacrebleu.corpus_bleu(hypotheses, [references]).score)


@pytest.mark.parametrize("flag", ["--target-lang zh", "--target-lang zho_Hans", ""])
def test_chinese_gets_its_tokenizer_named_or_not(polyhead, flag):
    hypotheses = [line.replace("天", "年") for line in CHINESE]
    scores = polyhead(f"evaluate --hypothesis h --reference r --json {flag}", h=hypotheses, r=CHINESE)
    assert "tok:zh" in scores["signature"] and scores["paper_bleu"] is None
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(hypotheses, [CHINESE], tokenize="zh").score)
    assert scores["ter"] == pytest.approx(100 * 3 / len("".join(CHINESE)))


def test_the_papers_measure_tokenises_and_splits_compounds(polyhead):
    files = {"h": ["Das Open-Air-Konzert “beginnt” heute."], "r.de": ['Das Open-Air-Konzert "beginnt" morgen.']}
    # Das Open - Air - Konzert " beginnt " heute .   has 11 tokens, of which the tenth is wrong.
    expected = 100 * math.prod([10 / 11, 8 / 10, 7 / 9, 6 / 8]) ** 0.25
    scores = polyhead("evaluate --hypothesis h --reference r.de --json", **files)
    assert scores["paper_bleu"] == pytest.approx(expected) and scores["bleu"] < 50 and scores["paper_test_set"] is None


def test_the_papers_figures_come_with_its_test_set_in_any_order(polyhead, monkeypatch):
    command = "evaluate --hypothesis h --reference r --metrics bleu"
    assert "27.3" not in polyhead(command, h=WORSE, r=REFERENCES)
    monkeypatch.setitem(paper._DIGESTS, paper.digest(REFERENCES[::-1]), paper.EN_DE)
    assert "27.3 for base and 28.4 for big" in polyhead(command)


def test_a_models_scores_say_why_they_may_be_below_the_papers(polyhead, tmp_path):
    expected = Translator.load(learner.learnt(tmp_path / "model")).translate(SOURCES, beam=2)
    out = polyhead("evaluate model --source s --reference r --beam 2 -o out", s=SOURCES, r=REFERENCES)
    assert Path("out").read_text().splitlines() == expected
    assert f"{sacrebleu.corpus_bleu(expected, [REFERENCES]).score:.2f}" in out.splitlines()[0]
    for shown in ("nrefs:1|case:mixed|eff:no|tok:13a", "batch size 384", "25,000", "paper-style BLEU", "not sacreBLEU"):
        assert shown in out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate --hypothesis h --reference r", "h has 2,737 lines and r has 3,003"),
        ("compare --reference r r h", "r has 3,003 lines and h has 2,737"),
        ("evaluate --hypothesis empty --reference empty", "nothing to score"),
        ("evaluate --hypothesis h --reference latin", "latin, line 2: the byte 0xf6 is not UTF-8"),
        ("evaluate model --hypothesis h --reference r", "give either"),
        ("evaluate --hypothesis r --reference r --beam 2", "need a MODEL"),
    ],
)
def test_files_that_cannot_be_scored_are_refused(polyhead, command, message):
    Path("latin").write_bytes(b"gr\xc3\xbcn\nsch\xf6n\n")
    assert message in polyhead(command, 2, h=["a"] * 2737, r=["a"] * 3003, empty=[])


def test_compare_is_sacrebleus_paired_test_and_finds_a_copy_no_different(polyhead):
    close = [*WORSE[:30], *OTHER[30:]]
    files = {"r": REFERENCES, "base": WORSE, "close": close, "perfect": REFERENCES, "copy": WORSE}
    ours = polyhead("compare --reference r base close perfect copy --json", **files)["systems"]
    for row, their in zip(ours[:3], sacrebleus_own("r -i base close perfect -m bleu --paired-bs"), strict=True):
        assert row["bleu"] == pytest.approx({key: their["BLEU"][key] for key in row["bleu"]}, abs=1e-4)
    assert ours[0]["chrf"]["score"] == pytest.approx(sacrebleu.corpus_chrf(WORSE, [REFERENCES]).score)
    assert ours[3]["bleu"]["p_value"] == 1
    table = polyhead("compare --reference r base perfect copy --metrics bleu").splitlines()
    assert [line.split()[-1] for line in table[1:4]] == ["baseline", "0.0010*", "1.0000"]
