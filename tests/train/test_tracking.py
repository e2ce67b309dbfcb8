"""The real W&B client, logged in to a mock server on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from jobs import started, train
from support import ON_CPU, metrics, wandb_history, wandb_records


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        self.server.requests.append(request)
        query = request.get("query", "")
        answer = {"data": {"viewer": {"id": "u", "entity": "team", "username": "u"}, "project": None}}
        if "upsertBucket" in query:
            project = {"id": "p", "name": "polyhead", "entity": {"id": "e", "name": "team"}}
            bucket = {"id": "b", "name": request["variables"].get("name"), "project": project}
            answer = {"data": {"upsertBucket": {"bucket": bucket}}}
        elif query.lstrip().startswith("mutation"):
            answer = {"errors": [{"message": "the mock stores no files"}]}
        self.answer(json.dumps(answer).encode())

    def do_GET(self):
        self.answer(b"")

    def answer(self, body):
        self.send_response(503 if self.server.fails(self.command) else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as mock:
        mock.requests, mock.fails = [], lambda method: False
        mock.login = {**ON_CPU, "WANDB_BASE_URL": f"http://127.0.0.1:{mock.server_port}", "WANDB_API_KEY": "0" * 40}
        threading.Thread(target=mock.serve_forever).start()
        yield mock
        mock.shutdown()


def online(toy, run, server, *more, status=0):
    done = train(1, *toy, f"run.dir={run}", "wandb.mode=auto", *more, env=server.login)
    assert done.statuses == [status], done.stderr
    return done


def test_every_start_logs_to_one_run_and_a_watcher_to_its_group(toy, tmp_path, server):
    online(toy, tmp_path, server, "@stop=3", status=75)
    online(toy, tmp_path, server)
    files = [request["files"] for request in server.requests if "wandb-history.jsonl" in request.get("files", {})]
    history = [json.loads(line) for sent in files for line in sent["wandb-history.jsonl"]["content"]]
    assert [row["train/loss"] for row in history] == metrics(tmp_path, "train/loss")
    assert history[-1]["valid/samples"]["nrows"] == 7

    with started([["watch", str(tmp_path)]], server.login) as watcher:
        assert watcher.finish().statuses == [0]
    upserts = [request["variables"] for request in server.requests if "upsertBucket" in request.get("query", "")]
    run_id = json.loads((tmp_path / "run.json").read_text())["id"]
    groups = {(upsert["name"], upsert["groupName"]) for upsert in upserts if upsert.get("groupName")}
    assert groups == {(run_id, tmp_path.name), (f"{run_id}-watch", tmp_path.name)}


@pytest.mark.parametrize("down", ["at the start", "in part", "later"])
def test_a_server_that_is_down_costs_no_history(toy, tmp_path, server, down):
    server.fails = {
        "at the start": lambda method: True,
        "in part": lambda method: method == "POST",
        "later": lambda method: (tmp_path / "checkpoints").exists(),
    }[down]
    done = online(toy, tmp_path, server, "checkpoint.every_steps=2", f"wandb.artifact={down == 'later'}")
    assert "wandb sync" in done.stderr and ("W&B is offline" in done.stderr) == (down != "later")
    file = max(tmp_path.glob("wandb/*run-*-*/*.wandb"), key=lambda path: path.stat().st_size)
    assert [row["train/loss"] for row in wandb_history(file)] == metrics(tmp_path, "train/loss")


def test_the_end_of_the_clients_process_does_not_end_the_run(toy, tmp_path, server):
    assert "W&B has stopped" in online(toy, tmp_path, server, "@kill_children=2").stderr


def test_the_final_model_becomes_an_artifact(toy, tmp_path):
    assert train(1, *toy, f"run.dir={tmp_path}", "wandb.mode=offline", "wandb.artifact=true").statuses == [0]
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    (model,) = [record.artifact for record in wandb_records(file) if record.artifact.type == "model"]
    sizes = {path.name: path.stat().st_size for path in (tmp_path / "model").iterdir()}
    assert {entry.path: entry.size for entry in model.manifest.contents} == sizes
