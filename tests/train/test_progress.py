import io
import sys

from polyhead.train import progress
from polyhead.train.metrics import MetricsFile


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_with_the_time_left_of_a_resumed_run(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    now = [100.0]
    monkeypatch.setattr(progress.time, "perf_counter", lambda: now[0])
    bar = progress.Progress(0.5)
    bar.show({"step": 50, "train/loss": 2.5})
    now[0] += 30
    bar.advance(60, 0.6)
    bar.close()
    last = sys.stderr.getvalue().split("\r")[-1]
    assert last.startswith(" 60%|") and "step 60  02:00 left  loss 2.500" in last


def test_metrics_stay_valid_json_after_a_kill_and_a_nan(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"step": 5}\n{"step": 10}\n{"step": 15}\n{"step": 2')
    MetricsFile(path, 10).append({"step": 15, "train/loss": float("nan")})
    assert path.read_text() == '{"step": 5}\n{"step": 10}\n{"step": 15, "train/loss": null}\n'
