"""The real W&B client, logged in to a mock server on loopback."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ON_CPU, execute, metrics


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        self.server.requests.append(request)
        data, variables = {}, request.get("variables") or {}
        if "upsertBucket" in request.get("query", ""):
            project = {"id": "p", "name": "polyhead", "entity": {"id": "e", "name": "team"}}
            data = {"upsertBucket": {"bucket": {"id": "b", "name": variables.get("name"), "project": project}}}
        answer = json.dumps({"data": data}).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as mock:
        mock.requests, mock.status = [], 200
        threading.Thread(target=mock.serve_forever).start()
        yield mock
        mock.shutdown()


def train(toy, run, server):
    login = {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "WANDB_API_KEY": "0" * 40}
    arguments = ["-m", "polyhead.launch.train", *toy, f"run.dir={run}", "wandb.mode=auto"]
    done = execute(sys.executable, *arguments, env=ON_CPU | login, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def test_with_a_login_the_figures_go_online_under_the_runs_id(toy, tmp_path, server):
    train(toy, tmp_path, server)
    files = [request["files"] for request in server.requests if "wandb-history.jsonl" in request.get("files", {})]
    history = [json.loads(line) for sent in files for line in sent["wandb-history.jsonl"]["content"]]
    assert [row["train/loss"] for row in history] == metrics(tmp_path, "train/loss")
    run_id = json.loads((tmp_path / "run.json").read_text())["id"]
    assert any((request.get("variables") or {}).get("name") == run_id for request in server.requests)


def test_a_server_that_is_down_sends_the_run_offline(toy, tmp_path, server):
    server.status = 503
    assert "W&B cannot be reached" in train(toy, tmp_path, server).stderr
    assert list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
