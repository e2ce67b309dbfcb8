"""`polyhead translate` and `polyhead score`: their files, streams and flags."""

import bz2
import gzip
import lzma
import os
import pty
import select
import subprocess
import sys

import learner
import pytest
from learner import SOURCES

from polyhead.launch.cli import main
from polyhead.launch.console import inputs
from polyhead.train import Translator

TEXT = "".join(line + "\n" for line in [SOURCES[0], "", "Ä\u2028dog\rsees\x85a cat.", SOURCES[1]])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return learner.learnt(tmp_path_factory.mktemp("model"))


@pytest.fixture
def polyhead(model, tmp_path, monkeypatch, capsys):
    """Runs a command on the model in an empty folder, and gives its status, its lines and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments, **files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main([command, str(model), *arguments])
        out, err = capsys.readouterr()
        return status, out.split("\n")[:-1], err

    return run


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode()[:-1],
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        *(compression.compress(TEXT.encode()) for compression in (gzip, bz2, lzma)),
    ],
    ids=["no last line feed", "Windows", "UTF-16", "gzip", "bzip2", "xz"],
)
def test_a_file_is_read_however_it_was_saved(polyhead, model, monkeypatch, content):
    monkeypatch.setattr(inputs, "_CHUNK", 7)  # so that lines and characters span chunks
    assert polyhead("translate", "-i", "a", a=content) == (
        0,
        Translator.load(model).translate(TEXT.split("\n")[:-1]),
        "",
    )


def test_cr_ends_lines_in_a_file_without_line_feeds(polyhead, model):
    assert polyhead("translate", "-i", "a", a="\r".join(SOURCES[:3]))[1] == Translator.load(model).translate(
        SOURCES[:3]
    )


def test_a_line_of_bad_bytes_costs_the_others_nothing(polyhead, model):
    status, lines, err = polyhead(
        "translate", "-i", "a", a=f"{SOURCES[0]}\nThe \0\0\xff dog.\n{SOURCES[1]}\n".encode("latin-1")
    )
    assert (status, len(lines), lines[::2]) == (0, 3, Translator.load(model).translate(SOURCES[:2]))
    assert err.startswith("warning: line 2 holds bytes that are not UTF-8")


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        (["-i", "a"], {"a": gzip.compress(b"\n" * 5000)[:-9]}, "a is a damaged gzip file"),
        (["-i", "a"], {"a": bytes(99)}, "a is not text"),
        (["-i", "absent"], {}, "cannot read absent"),
        (["-i", "out"], {}, "out is an input too"),
        (["-i", "a", "--prefix-file", "b"], {"a": TEXT, "b": "Der\n"}, "b has 1 lines"),
        (["-i", "a", "--prefix-file", "b"], {"a": TEXT, "b": "\n" * 9}, "b has 9 lines, and the input has 4"),
        (["-i", "a", "--glossary", "b"], {"a": TEXT, "b": "dog\ncat\n"}, "A glossary is a table"),
        (["-i", "a", "--nbest", "5", "--beam", "2"], {"a": TEXT}, "needs a beam of at least that"),
        (["-i", "a", "--device", "meta"], {"a": TEXT}, "no device meta"),
    ],
)
def test_a_refusal_leaves_the_old_output(polyhead, tmp_path, arguments, files, message):
    status, _, err = polyhead("translate", *arguments, "-o", "out", out="old\n", **files)
    assert status == 2 and message in err and len(err.splitlines()) == 1
    assert (tmp_path / "out").read_text() == "old\n" and {p.name for p in tmp_path.iterdir()} == {"out", *files}


def test_score_gives_an_nbest_lists_figures(polyhead):
    _, lines, _ = polyhead("translate", "-i", "a", "--nbest", "6", a="\n".join(SOURCES[:3]))
    numbers, texts, features, scores = zip(*(line.split(" ||| ") for line in lines), strict=True)
    assert numbers == tuple("0" * 6 + "1" * 6 + "2" * 6)
    files = {"s": "\n".join(SOURCES[int(number)] for number in numbers), "t": "\n".join(texts)}
    for flags, expected in (([], [f.removeprefix("logprob= ") for f in features]), (["--alpha", "0.6"], scores)):
        _, lines, _ = polyhead("score", "--source", "s", "--target", "t", *flags, **files)
        assert [*map(float, lines)] == pytest.approx([*map(float, expected)], abs=1e-3)
    assert polyhead("score", "--source", "s", "--target", "a") == (
        2,
        [],
        "error: s has 18 lines and a has 3, so they cannot be paired.\n",
    )


def test_flags_reach_the_search(polyhead, model):
    texts, translator = ["The dog sees the cat.", "The fox hears a mouse."], Translator.load(model)
    files = {"a": "\n".join(texts), "p": "\nJetzt\n", "g": "cat\tZiege\n"}
    for flags, options in (
        ("--prefix-file p --glossary g", {"prefixes": ["", "Jetzt"], "glossary": {"cat": "Ziege"}}),
        ("--prefix Hier --require Eule", {"prefixes": ["Hier"] * 2, "terms": [["Eule"]] * 2}),
        ("--top-k 9 --temperature 2 --seed 3", {"top_k": 9, "temperature": 2, "seed": 3}),
        ("--min-length 15 --no-repeat-ngram 1", {"min_length": 15, "no_repeat_ngram": 1}),
    ):
        lines = polyhead("translate", "-i", "a", *flags.split(), **files)[1]
        assert lines == translator.translate(texts, **options) != translator.translate(texts)


@pytest.mark.parametrize(
    "table",
    [
        'dog\tHund\n5" nail, long\tNagel\n',
        '\ufeffdog;Hund\r\n;\r\n"5"" nail, long";Nagel\r\n',
        'Terms\n\nDE-de,note,en\nHund,,dog\nNagel,iron,"5"" nail, long"\n',
        'id,sourceLang,targetLang,sourceString,targetString\n1,en,de,dog,Hund\n2,en,de,"5"" nail, long",Nagel\n',
    ],
)
def test_a_glossary_is_read_however_it_is_laid_out(tmp_path, table):
    file = tmp_path / ("terms.tsv" if "\t" in table else "terms.csv")
    file.write_bytes(table.encode())
    assert inputs.glossary(file, "en", "de") == {"dog": "Hund", '5" nail, long': "Nagel"}


@pytest.mark.slow
def test_a_terminal_is_answered_before_its_next_line(model):
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-c", "from polyhead.launch.cli import main; main()", "translate", model, "--device=cpu"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        try:
            for source, expected in zip(SOURCES[:2], Translator.load(model).translate(SOURCES[:2]), strict=True):
                os.write(keyboard, source.encode() + b"\n")
                assert select.select([process.stdout], [], [], 300)[0]
                assert process.stdout.readline().decode() == expected + "\n"
            os.write(keyboard, b"\x04")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
