import io
import os
import select
import sys

from polyhead.train.monitoring import reporter
from polyhead.train.monitoring.metrics import MetricsFile


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_with_the_time_left_of_a_resumed_run(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    now = [100.0]
    monkeypatch.setattr(reporter.time, "perf_counter", lambda: now[0])
    bar = reporter.Progress(0.5)
    bar.show({"step": 50, "train/loss": 2.5})
    now[0] += 30
    bar.advance(60, 0.6)
    bar.close()
    last = sys.stderr.getvalue().split("\r")[-1]
    assert last.startswith(" 60%|") and "step 60  02:00 left  loss 2.500" in last


def test_a_terminal_of_size_zero_gets_a_bar(monkeypatch):
    screen, terminal = os.openpty()
    assert os.get_terminal_size(terminal) == (0, 0)
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        bar = reporter.Progress(0.0)
        bar.advance(60, 0.6)
        bar.close()
        text = b""
        while select.select([shown], [], [], 0.2)[0]:
            text += shown.read(4096)
    assert b" 60%|" in text and b"step 60" in text


def test_metrics_stay_valid_json_after_a_kill_and_a_nan(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"step": 5}\n{"step": 10}\n{"step": 15}\n{"step": 2')
    MetricsFile(path, 10).append({"step": 15, "train/loss": float("nan")})
    assert path.read_text() == '{"step": 5}\n{"step": 10}\n{"step": 15, "train/loss": null}\n'
