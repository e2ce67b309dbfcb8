"""The doctor's verdicts on measurements that no CPU gives, and on a mock of W&B on loopback."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import wandb

from polyhead.launch.config import load_config
from polyhead.train.doctor.check import spans
from polyhead.train.doctor.hardware import DEVICES, SPEED
from polyhead.train.doctor.network import ALL_REDUCE
from polyhead.train.doctor.software import WANDB


def complaints(check, measurements):
    findings = check.judge(dict(enumerate(measurements)), spans)
    return [(finding.status, finding.ranks) for finding in findings if finding.status != "ok"]


def speeds(device, *rounds):
    return complaints(SPEED, [{"device": device, "flops_per_second": own} for own in rounds])


def test_a_busy_machine_fails_no_rank():
    """In each round, each rank shares its core with up to five other processes."""
    draw = random.Random(0)
    for _ in range(2000):
        rounds = [[1 / draw.randint(1, 6) for _ in range(10)] for _ in range(draw.randint(2, 8))]
        assert "failed" not in dict(speeds("cpu", *rounds))
    assert speeds("cpu", [1] * 10, [0.5] * 10, [0.5] * 10, [1] * 10) == [("note", [1, 2])]


def test_a_gpu_that_is_always_behind_is_named_even_if_half_are():
    assert speeds("cuda", [100] * 10, [70] * 10, [70] * 10, [99] * 10) == [("failed", [1, 2])]
    assert speeds("cuda", [100] * 10, [90] * 10, [50] * 9 + [97], [100] * 10) == [("note", [1])]


def test_gpus_that_are_taken_or_of_another_precision_are_named():
    gpu = {"host": "a", "device": "cuda:0", "name": "H100", "torch": "2.11", "precision": "bfloat16", "threads": 1}
    gpu |= {"capability": "9.0", "cuda": "13.0", "nccl": "2.28", "free_bytes": 79e9, "bytes": 80e9}
    found = complaints(DEVICES, [gpu, gpu | {"free_bytes": 20e9}, gpu | {"precision": "float16"}])
    assert found == [("failed", [2]), ("note", [1])]


def test_a_slow_link_is_a_note():
    def rank(**rates):
        results = {"within a node": rates["within"], "between nodes": rates.get("between")}
        common = {"device": "cuda", "bytes": 1 << 28, "wrong_sums": 0}
        return [{"scope": scope, "bytes_per_second": rate, **common} for scope, rate in results.items() if rate]

    ranks = [rank(within=400e9, between=1e9), rank(within=400e9), rank(within=20e9, between=1e9), rank(within=20e9)]
    assert complaints(ALL_REDUCE, ranks) == [("note", [2, 3]), ("note", [0, 2])]


def test_ranks_are_named_in_spans():
    assert (spans([0, 1, 2, 5, 7, 8]), spans([3])) == ("ranks 0-2, 5, 7-8", "rank 3")


class Server(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"data": {"viewer": {"id": "u"}}}).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("mode", "logged_in", "answer", "status", "words"),
    [
        ("online", False, 200, "note", "nobody is logged in"),
        ("offline", True, 200, "note", "offline"),
        ("auto", True, 200, "ok", "login is good"),
        ("auto", True, 503, "note", "cannot be reached"),
        ("online", True, 503, "failed", "cannot be reached"),
        ("online", True, 401, "failed", "refuses the API key"),
    ],
)
def test_wandb_fails_only_where_online_was_asked_for(monkeypatch, tmp_path, mode, logged_in, answer, status, words):
    context = SimpleNamespace(config=load_config([f"wandb.mode={mode}"]), ranks=SimpleNamespace(is_rank_zero=True))
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.status, server.requests = answer, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DIR"):
            monkeypatch.setenv(name, str(tmp_path))
        if logged_in:
            monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        wandb.teardown()  # the client reads its environment once
        try:
            (finding,) = WANDB.judge({0: WANDB.measure(context)}, spans)
        finally:
            wandb.teardown()
            server.shutdown()
    assert finding.status == status and words in finding.message
    assert bool(server.requests) == (logged_in and mode != "offline")
    assert not [*tmp_path.iterdir()]
