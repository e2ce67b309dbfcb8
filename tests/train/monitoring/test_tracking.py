"""The real W&B client, logged in to a mock server on loopback."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from jobs import started, train
from support import ON_CPU, execute, metrics, wandb_history, wandb_records

pytestmark = pytest.mark.slow


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        self.server.requests.append(request)
        query = request.get("query", "")
        answer = {"data": {"viewer": {"id": "u", "entity": "team", "username": "u"}, "project": None}}
        project = {"id": "p", "name": "polyhead", "entity": {"id": "e", "name": "team"}}
        if "RunResumeStatus" in query and request["variables"]["name"] in self.server.runs:
            history = uploaded(self.server)
            counts = {"historyLineCount": len(history), "logLineCount": 0, "eventsLineCount": 0}
            tails = {"historyTail": json.dumps([*map(json.dumps, history[-1:])]), "eventsTail": "[]"}
            texts = {"summaryMetrics": "{}", "config": "{}", "wandbConfig": '{"t": {"1": [1]}}'}
            answer = {"data": {"model": project | {"bucket": {"id": "b", "tags": []} | counts | tails | texts}}}
        elif "upsertBucket" in query:
            self.server.runs.add(request["variables"].get("name"))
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
        mock.requests, mock.runs, mock.fails = [], set(), lambda method: False
        mock.login = {**ON_CPU, "WANDB_BASE_URL": f"http://127.0.0.1:{mock.server_port}", "WANDB_API_KEY": "0" * 40}
        mock.login["WANDB_ERROR_REPORTING"] = "false"
        threading.Thread(target=mock.serve_forever).start()
        yield mock
        mock.shutdown()


def uploaded(server):
    """Return the history as W&B keeps it, where a chunk overwrites the lines from its offset on."""
    lines = {}
    for request in list(server.requests):
        if chunk := request.get("files", {}).get("wandb-history.jsonl"):
            lines |= dict(enumerate(chunk["content"], chunk["offset"]))
    return [json.loads(lines[number]) for number in sorted(lines)]


def steps_anywhere(run, server):
    on_disk = [row for file in run.glob("wandb/*run-*-*/*.wandb") for row in wandb_history(file)]
    return {row["step"] for row in [*uploaded(server), *on_disk]}


def online(toy, run, server, *more, status=0):
    done = train(1, *toy, f"run.dir={run}", "wandb.mode=auto", *more, env=server.login)
    assert done.statuses == [status], done.stderr
    return done


def test_every_start_logs_to_one_run_and_a_watcher_to_its_group(toy, tmp_path, server):
    online(toy, tmp_path, server, "@stop=3", status=75)
    online(toy, tmp_path, server)
    history = uploaded(server)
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
    assert steps_anywhere(tmp_path, server) == set(range(1, 7))


def test_a_signal_to_every_process_of_the_job_loses_no_history(toy, tmp_path, server):
    online(toy, tmp_path, server, "@signal=4", "@kill_children=4", status=75)
    assert steps_anywhere(tmp_path, server) == {1, 2, 3, 4}


def test_offline_starts_are_uploaded_one_after_the_other(toy, tmp_path, server):
    for more, status in ((["@stop=3"], 75), ([], 0)):
        assert train(1, *toy, f"run.dir={tmp_path}", "wandb.mode=offline", *more).statuses == [status]
    for start in sorted(tmp_path.glob("wandb/offline-run-*")):
        done = execute(sys.executable, "-m", "wandb", "sync", start, env=server.login, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert [row["_step"] for row in uploaded(server)] == list(range(6))
    assert [row["train/loss"] for row in uploaded(server)] == metrics(tmp_path, "train/loss")


def test_the_final_model_becomes_an_artifact(toy, tmp_path):
    assert train(1, *toy, f"run.dir={tmp_path}", "wandb.mode=offline", "wandb.artifact=true").statuses == [0]
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    (model,) = [record.artifact for record in wandb_records(file) if record.artifact.type == "model"]
    sizes = {path.name: path.stat().st_size for path in (tmp_path / "model").iterdir()}
    assert {entry.path: entry.size for entry in model.manifest.contents} == sizes
