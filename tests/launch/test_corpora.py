"""`evaluate`, `score` and `compare` read what `data.test` reads. Expected scores are sacreBLEU's."""

import csv
import gzip
import io
import json
import os
import sys
import zipfile
from pathlib import Path

import pytest
import sacrebleu
from jobs import train_many
from support import ROOT, write_pairs

from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.api import InputError, evaluate
from polyhead.launch.cli import main

MODEL = ROOT / "tests/released/b2dcdea/stored/finished"
PAIRS = generate()["test"][:6]
SOURCES, FIRST = map(list, zip(*PAIRS, strict=True))
OUTPUTS = [" ".join(["Also", *line.split()[1:]]) for line in FIRST]
SECOND = [f"{line} Ja." for line in OUTPUTS]
CHINESE = ["今天天气很好，我们去公园散步。", "我们明天去北京看朋友。", "他喜欢在早上喝绿茶。"] * 2


def bleu(*references, outputs=OUTPUTS, **options):
    return pytest.approx(sacrebleu.corpus_bleu(outputs, references, **options).score)


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def tmx(pairs, source="en", target="de"):
    side = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    units = lines(f"<tu>{side(source, one)}{side(target, other)}</tu>" for one, other in pairs)
    return f'<?xml version="1.0"?>\n<tmx><header srclang="{source}"/><body>\n{units}</body></tmx>'


def xliff(targets, sources=SOURCES):
    unit = '<trans-unit id="{}"><source>{}</source><target>{}</target></trans-unit>'.format
    units = lines(map(unit, range(len(sources)), sources, targets))
    return f'<xliff version="1.2"><file source-language="en" target-language="de"><body>{units}</body></file></xliff>'


def segments(texts):
    return lines(f'<seg id="{number}">{text}</seg>' for number, text in enumerate(texts, 1))


def wmt(*references):
    parts = (f'<ref lang="de" translator="{n}"><p>{segments(texts)}</p></ref>' for n, texts in enumerate(references))
    return f'<dataset><doc id="a"><src lang="en"><p>{segments(SOURCES)}</p></src>{lines(parts)}</doc></dataset>'


def sgm(kind, *systems, order=(0, 3)):
    documents = (
        f'<doc sysid="{n}" docid="{at}">\n{segments(texts[at : at + 3])}</doc>'
        for n, texts in enumerate(systems)
        for at in order
    )
    return f"<{kind}>\n{lines(documents)}</{kind}>\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    (folder / "set").mkdir()
    csv.writer(table := io.StringIO()).writerows([("id", "de", "en"), *((n, t, s) for n, (s, t) in enumerate(PAIRS))])
    files = {
        "out": lines(OUTPUTS),
        "set/test.en": lines(SOURCES),
        "set/test.de": lines([*FIRST, "", " "]),
        "set/train.en": "One.\n",
        "set/train.de": "Eins.\n",
        "a.tmx": tmx(PAIRS),
        "head.tmx": tmx(PAIRS[:2]),
        "tail.tmx": tmx(PAIRS[2:]),
        "memory": tmx(PAIRS),
        "a.xlf": xliff(FIRST),
        "out.xlf": xliff(OUTPUTS),
        "turned.xlf": xliff(OUTPUTS[::-1], SOURCES[::-1]),
        "a.tsv": lines(map("\t".join, PAIRS)),
        "tabs.txt": lines(map("\t".join, PAIRS)),
        "wide.tsv": lines(f"{s}\t{o}\t{t}" for (s, t), o in zip(PAIRS, SECOND, strict=True)),
        "a.csv": table.getvalue(),
        "commas": table.getvalue(),
        "a.jsonl": lines(json.dumps({"translation": {"de": t, "en": s}}) for s, t in PAIRS),
        "out.jsonl": lines(json.dumps({"text": text}) for text in OUTPUTS),
        "wmt.xml": wmt(FIRST, SECOND),
        "news-src.en.sgm": sgm("srcset", SOURCES),
        "news-ref.de.sgm": sgm("refset", FIRST, SECOND, order=(3, 0)),
        "ref.sgm": sgm("refset", FIRST, SECOND),
        "out.sgm": sgm("tstset", OUTPUTS, order=(3, 0)),
        "page.xml": '<?xml version="1.0"?>\n<page>\n' + lines(FIRST[:3]) + "</page>\n",
        "zh.tmx": tmx(zip(SOURCES, CHINESE, strict=True), "en-US", "zh-CN"),
        "zh.out": lines(line.replace("我们", "你们") for line in CHINESE),
        "c.en": lines(SOURCES),
        "c.zh": lines(CHINESE),
    }
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "a.tmx.gz").write_bytes(gzip.compress(files["a.tmx"].encode()))
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for name in ("set/test.en", "set/test.de"):
            archive.writestr(name, files[name])
    return folder


@pytest.fixture
def polyhead(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(command, status=0):
        assert main(command.replace("MODEL", str(MODEL)).split()) == status, capsys.readouterr().err
        out, run.err = capsys.readouterr()
        return run.err if status else json.loads(out) if "--json" in command else out

    return run


SCORE = "evaluate --json --metrics bleu --hypothesis"


@pytest.mark.parametrize(
    "corpus",
    [
        *["set/test", "set", "set/test.*", "a.zip", "a.zip/set/test", "a.tmx", "a.xlf", "a.tsv", "a.csv", "a.jsonl"],
        *["{source:set/test.en,target:set/test.de}", "{path:wide.tsv,columns:[1,3]}", "wide.tsv --columns 1,3"],
        *["[head.tmx,tail.tmx]", "head.tmx --test tail.tmx"],
    ],
)
def test_any_corpus_gets_the_score_of_its_lines(polyhead, corpus):
    scores = polyhead(f"{SCORE} out --test {corpus}")
    assert (scores["bleu"], scores["sentences"]) == (bleu(FIRST), 6) and "warning" not in polyhead.err


def test_a_url_and_a_named_set_are_corpora(polyhead, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert polyhead(f"{SCORE} out --test {folder.as_uri()}/a.tmx")["bleu"] == bleu(FIRST)
    outputs = [target for _, target in generate()["test"]]
    assert evaluate(hypothesis=outputs, test="generated", metrics=["chrf"]).chrf == 100


@pytest.mark.parametrize("name", ["a.tmx.gz", "memory", "a.xlf", "a.tsv", "tabs.txt", "a.csv", "commas", "a.jsonl"])
def test_a_structured_reference_gives_its_targets(polyhead, name):
    assert polyhead(f"{SCORE} out --reference {name}")["bleu"] == bleu(FIRST)


@pytest.mark.parametrize(
    "arguments",
    [
        *["out --test wmt.xml", "out --reference wmt.xml", "out --test news-src.en.sgm", "out --reference ref.sgm"],
        *["out.sgm --reference ref.sgm", "out.xlf --test wmt.xml", "out.jsonl --hypothesis-field text --test wmt.xml"],
    ],
)
def test_wmts_formats_are_scored_with_all_their_references(polyhead, arguments):
    scores = polyhead(f"{SCORE} {arguments}")
    assert scores["bleu"] == bleu(FIRST, SECOND) != bleu(FIRST).expected and "nrefs:2" in scores["signature"]


def test_markup_in_a_pipe_is_no_text_either(polyhead, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(xliff(OUTPUTS).encode())))
    assert polyhead(f"{SCORE} - --reference a.tmx")["bleu"] == bleu(FIRST)
    reading, writing = os.pipe()
    os.write(writing, tmx(PAIRS[:3]).encode())
    os.close(writing)
    assert "is not lines of text" in polyhead(f"score MODEL --source set/test.en --target /dev/fd/{reading}", 2)
    os.close(reading)


@pytest.mark.parametrize("first", ['["Ja", sagt er.]', "<ph>Name</ph> fehlt.", "Ja,\tnein.", "Source, target"])
def test_sentences_that_look_a_little_like_markup_stay_lines(tmp_path, first):
    (tmp_path / "r").write_text(lines([first, *FIRST[1:]]))
    assert evaluate(hypothesis=OUTPUTS, reference=tmp_path / "r", metrics=["bleu"]).bleu == bleu([first, *FIRST[1:]])


def test_raw_reads_any_file_as_lines(polyhead):
    assert polyhead(f"{SCORE} out --reference a.tsv --raw")["bleu"] == bleu([*map("\t".join, PAIRS)])


@pytest.mark.parametrize(
    "corpus",
    [
        "--test zh.tmx",
        "--reference zh.tmx",
        "--test c",
        "--test c --target-lang zho_simpl",
        "--test c --source-lang en",
    ],
)
def test_without_a_model_the_languages_come_from_flags_or_files(polyhead, corpus):
    outputs = Path("zh.out").read_text().splitlines()
    assert polyhead(f"{SCORE} zh.out {corpus}")["bleu"] == bleu(CHINESE, outputs=outputs, tokenize="zh")


def test_outputs_in_the_source_language_get_a_warning_and_a_flag_turns_the_corpus(polyhead):
    polyhead(f"{SCORE} set/test.en --test a.tmx")
    assert "from en into de, but the outputs read as en" in polyhead.err
    assert polyhead(f"{SCORE} set/test.en --test a.tmx --target-lang en")["bleu"] == pytest.approx(100)


def test_blank_lines_at_the_ends_are_no_refusal_but_a_blank_output_counts(polyhead):
    assert polyhead(f"{SCORE} out --reference set/test.de")["sentences"] == 6
    for outputs in ([*OUTPUTS[:5], ""], [*OUTPUTS[:5], "", "", "", ""]):
        scores = evaluate(hypothesis=outputs, reference=[[*FIRST, ""], SECOND], metrics=["bleu"])
        assert scores.bleu == bleu(FIRST, SECOND, outputs=outputs[:6])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{SCORE} out --test head.tmx", "out has 6 lines and head.tmx has 2"),
        (f"{SCORE} out --reference page.xml", "page.xml is markup with the root <page>"),
        (f"{SCORE} out.jsonl --test a.tmx", "--hypothesis-field NAME"),
        (f"{SCORE} wmt.xml --test wmt.xml", "only the references can be read"),
        (f"{SCORE} turned.xlf --test a.tmx", "have other sources, from segment 1 on"),
        (f"{SCORE} out --test a.tmx --source-lang en --target-lang fr", "--source-lang en and --target-lang fr"),
        (f"{SCORE} out --test wide.tsv", "Set --columns SOURCE,TARGET"),
        (f"{SCORE} out --test absent", "there is no file or folder absent"),
        (f"{SCORE} out --test {{paht:a.tmx}}", "Did you mean path?"),
        (f"{SCORE} out --reference set/test", "is given as --test set/test"),
        (f"{SCORE} out --test a.tmx --reference out", "leave out --source and --reference"),
        (f"{SCORE} out", "give the references"),
        ("compare out out", "give the references"),
        ("score MODEL --source out", "give either --test"),
        ("evaluate MODEL --test set/test -o set/test.de", "is an input too"),
        ("score MODEL --test a.tmx -o a.tmx", "is an input too"),
    ],
)
def test_what_cannot_be_scored_is_refused_in_the_commands_own_terms(polyhead, command, message):
    assert message in polyhead(command, 2)


def test_a_model_scores_a_corpus_as_it_does_its_lines(polyhead):
    plain = polyhead("evaluate MODEL --json --beam 1 --source set/test.en --reference set/test.de")
    for given in ("--test a.csv", "--source a.xlf --reference a.tmx"):
        assert polyhead(f"evaluate MODEL --json --beam 1 {given}") == plain
    for test in (Path("a.tmx"), {"path": Path("wide.tsv"), "columns": (1, 3)}, ["head.tmx", {"path": "tail.tmx"}]):
        assert evaluate(MODEL, test=test, beam=1) == plain
    with pytest.raises(InputError, match="give either test="):
        evaluate(MODEL, test="a.tmx", reference="out")
    plain = polyhead("score MODEL --source set/test.en --target set/test.de")
    assert len(set(plain.split())) == 6
    for given in (
        "--test wmt.xml",
        "--source a.tsv --target a.xlf",
        "--source news-src.en.sgm --target news-ref.de.sgm",
    ):
        assert polyhead(f"score MODEL {given}") == plain
    assert polyhead("score MODEL --test a.tmx --precision bf16") != plain


def test_compare_takes_a_corpus_and_the_released_names_of_its_tests(polyhead):
    scores = polyhead("compare --json --metrics bleu --test wmt.xml out set/test.de")
    assert [system["bleu"]["score"] for system in scores["systems"]] == [bleu(FIRST, SECOND), pytest.approx(100)]
    for flags in ("--test ar --reference a.tmx", "--test a.tmx --method ar"):
        assert "|ar:10000|" in polyhead(f"compare --json --metrics bleu {flags} out out.xlf")["signatures"]["bleu"]


def test_the_metric_says_how_another_tasks_corpus_is_read(tmp_path):
    records = ({"document": s, "summary": [o, t]} for (s, t), o in zip(PAIRS, SECOND, strict=True))
    (tmp_path / "dev.jsonl").write_text(lines(map(json.dumps, records)))
    for name, texts in {"dev.src": SOURCES, "dev.ref0": FIRST, "dev.ref1": SECOND}.items():
        (tmp_path / name).write_text(lines(texts))
    for metric, test in (("rouge", "dev.jsonl"), ("gleu", "dev")):
        plain = evaluate(
            hypothesis=OUTPUTS,
            source=SOURCES,
            reference=[SECOND, FIRST][:: 1 if metric == "rouge" else -1],
            metrics=[metric],
        )
        assert evaluate(hypothesis=OUTPUTS, test=tmp_path / test, metrics=[metric]) == plain


@pytest.mark.parametrize("spoil", [lambda line: line.replace(".", " ."), lambda line: line.replace("en ", "@@ en ")])
def test_tokenised_text_gets_a_warning_that_names_its_side(polyhead, tmp_path, spoil):
    (spoilt := tmp_path / "spoilt").write_text(lines(map(spoil, FIRST)))
    for command, name in (
        (f"{SCORE} {spoilt} --reference out", "the hypothesis"),
        (f"{SCORE} out --reference {spoilt}", "the reference"),
        (f"evaluate MODEL --beam 1 --metrics chrf --source {spoilt} --reference out", "the source"),
        (f"compare --metrics bleu --reference out out {spoilt}", spoilt),
    ):
        polyhead(command)
        assert f"warning: {name} looks tokenised" in polyhead.err and polyhead.err.count("looks tokenised") == 1


@pytest.mark.slow
def test_a_runs_own_sets_get_the_scores_of_its_results(toy, polyhead, folder, tmp_path):
    thai = [(source, "พรุ่งนี้ฉันจะไปหาเพื่อน" * n) for n, source in enumerate(SOURCES[:2], 1)]
    write_pairs(tmp_path / "thai", thai)
    test = f"[{folder}/wmt.xml,{{path:{folder}/wide.tsv,columns:[1,3],tag:<x>}}]"
    settings = [f"data.test={test}", f"data.valid={tmp_path}/thai", f"data.dir={tmp_path}/shards", "train.max_steps=40"]
    train_many(1, [[*toy, *settings, f"run.dir={tmp_path}/run"]])
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert "tok:char" in results["valid"]["signature"] and "nrefs:var" in results["test"]["signature"]
    for split, corpus in (("test", "wmt.xml --test wide.tsv"), ("valid", tmp_path / "thai")):
        scores = polyhead(f"evaluate {tmp_path}/run --json --metrics bleu,chrf --test {corpus} -o {tmp_path}/out")
        assert (tmp_path / "out").read_text() == (tmp_path / f"run/{split}.hyp").read_text()
        assert all(scores[key] == results[split][key] for key in ("bleu", "chrf", "signature", "sentences"))
    assert results["test"]["chrf"] > 0
