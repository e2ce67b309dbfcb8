"""Translating from file to file in chunks: the same output whoever does them, and whatever stops them."""

import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import learner
import pytest
from support import execute, free_port

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.cli import main
from polyhead.launch.console.translation_job import TranslationJob
from polyhead.train.inference import lines
from polyhead.train.inference.lines import Answer, Line

TEXT = "".join(f"{line}\n" for line in [*learner.SOURCES[:20], "", "x" * 2_000_000, *learner.SOURCES[:9]])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return learner.learnt(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(lines, "_WINDOW_LINES", 4)


@pytest.mark.parametrize("seed", range(8))
def test_workers_that_fail_at_random_translate_each_line_once_and_in_order(tmp_path, seed):
    draws, answered = random.Random(seed), []
    count = draws.randrange(1, 90)

    def translate(given):
        for window in lines.windows(given, lambda line: 1):
            if draws.random() < 0.1:
                raise ZeroDivisionError
            answered.extend(line.number for line in window)
            yield from map(Answer, window)

    def worker(_):
        job = TranslationJob(tmp_path, lambda: (Line(n, "") for n in range(count)), [])
        try:
            return job.work(translate, lambda answer: answer.line.number) and list(job.results())
        except ZeroDivisionError:
            return worker(_)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(worker, range(3))) == [list(range(count))] * 3
    assert sorted(answered) == list(range(count))


@pytest.mark.parametrize("flags", [[], ["--top-k=5", "--nbest=2"]])
def test_a_stopped_command_continues_to_the_output_of_a_stream(model, tmp_path, monkeypatch, capsys, flags):
    (tmp_path / "in").write_text(TEXT)
    command = ["translate", str(model), *flags, "-i", str(tmp_path / "in")]
    assert main(command) == 2
    expected, saved, save = capsys.readouterr(), [], TranslationJob._save

    def stopping(job, number, results):
        saved.append(number)
        save(job, number, results)
        if number == 5:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(TranslationJob, "_save", stopping)
    assert main([*command, "-o", str(tmp_path / "out")]) == 75 and not (tmp_path / "out").exists()
    (chunk,) = tmp_path.glob(".out.*.chunks/2.json")
    chunk.write_text(chunk.read_text().replace("e", "a", 9))
    assert main([*command, "-o", str(tmp_path / "out")]) == 2
    assert (tmp_path / "out").read_text() == expected.out and saved == [0, 1, 2, 3, 4, 5, 2, 6, 7, 8]
    assert capsys.readouterr().err.splitlines()[-1] == expected.err.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_an_input_that_changes_meanwhile_is_refused(tmp_path):
    (path := tmp_path / "in").write_text("a\n")
    job = TranslationJob(tmp_path / "chunks", lambda: [Line(1, path.read_text())], [path])
    path.write_text("other\n")
    with pytest.raises(InputError, match="changed while it was translated"):
        job.work(lambda given: map(Answer, filter(None, given)), repr)


@pytest.mark.slow
def test_the_ranks_of_a_launcher_write_one_output(model, tmp_path):
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in learner.SOURCES[:7]) * 900)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    done = execute(*launcher, "-m", "polyhead.launch", "translate", model, "--fastest", *files)
    assert done.returncode == 0, done.stderr
    written = (tmp_path / "out").read_text().splitlines()
    assert len(set(written)) > 1 and written == written[:7] * 900 and len([*tmp_path.iterdir()]) == 2
