"""Log a run to Weights & Biases. No other module imports `wandb`."""

import logging
import os
import shlex
import ssl
import struct
import time
import urllib.error
import urllib.request
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal

from polyhead.train.config import Config
from polyhead.train.tasks.evaluation import Evaluation

log = logging.getLogger(__name__)

_SAMPLES = 10
_PROBE_SECONDS = 20  # A proxy may take this long over one request. A firewall that drops packets costs as much, once.
_INIT_SECONDS = 90  # This is the client's default. It applies only to a server that has just answered.
# These two limits hold up training, so they are short. They grow with the time that the server took at the start.
_PING_SECONDS, _FINISH_SECONDS = 3, 10
_DOWN_SECONDS = 1800  # a server that did not answer is asked again only after this long
_UPLOAD_SECONDS, _UPLOAD_ROUNDS = 5, 720  # these give a model's upload an hour
_RESTARTS = 3  # of a client that keeps failing
_KEPT_ROWS = 1000  # This is far more than the 32 kB that the client holds back from its file.


def chosen_mode(config: Config) -> str:
    """Return `wandb.mode`, or for `auto` what WANDB_MODE asks for."""
    mode = config.wandb.mode if config.wandb.mode != "auto" else os.environ.get("WANDB_MODE", "auto")
    return "offline" if mode == "dryrun" else mode


def probe() -> tuple[Literal["no login", "unreachable", "refused", "ready"], str]:
    """Return whether W&B would take a run from this user, and its server's address.

    It starts no run, and unlike `wandb.login` it leaves the user's settings file alone. Without a login it contacts
    nothing.
    """
    import requests
    from wandb.sdk import wandb_setup
    from wandb.sdk.lib import wbauth

    server = wandb_setup.singleton().settings.base_url
    login = wbauth.authenticate_session(host=server, source="polyhead", prompt=False, update_session=False)
    if login is None:
        return "no login", server
    if not isinstance(login, wbauth.AuthApiKey):
        return "ready" if _is_reachable(server, _PROBE_SECONDS) else "unreachable", server
    query = {"query": "query Viewer { viewer { id } }"}
    try:
        answer = requests.post(f"{server}/graphql", json=query, auth=("api", login.api_key), timeout=_PROBE_SECONDS)
        if answer.status_code in (401, 403) or (answer.ok and not answer.json()["data"]["viewer"]):
            return "refused", server
        answer.raise_for_status()
    except requests.exceptions.SSLError:
        pass  # W&B's client has its own certificates
    except (OSError, KeyError, TypeError):
        return "unreachable", server
    return "ready", server


class Tracker:
    """Logs one run's metrics, samples and model to W&B.

    It never prompts and never ends a run. Without a login or a server it records offline, for a later `wandb sync`.
    It also goes on offline if the client's own process ends, as it does when Slurm signals every process of a job.
    """

    def __init__(self, config: Config, run_id: str, facts: Mapping[str, Any], job: str = "train") -> None:
        self._run: Any = None
        self._down_until, self._latency, self._restarts = 0.0, 0.0, 0
        self._rows: deque[dict[str, Any]] = deque(maxlen=_KEPT_ROWS)
        self._summary: dict[str, Any] = {}
        self._folders: dict[str, str] = {}
        if (mode := chosen_mode(config)) == "disabled":
            return
        folder = config.run.path.resolve()
        folders = {"WANDB_DATA_DIR": folder / "wandb", "WANDB_CACHE_DIR": folder / "wandb" / "cache"}
        self._folders = {name: str(path) for name, path in folders.items() if name not in os.environ}
        for name, value in (*self._folders.items(), ("WANDB_ERROR_REPORTING", "false"), ("WANDB_SILENT", "true")):
            os.environ.setdefault(name, value)
        name, suffix = config.wandb.name or folder.name, "" if job == "train" else f"-{job}"
        self._identity: dict[str, Any] = {
            "id": run_id + suffix,
            "dir": folder,
            "config": {**config.model_dump(mode="json"), **facts},
            "project": config.wandb.project,
            "entity": config.wandb.entity,
            "group": config.wandb.group or os.environ.get("WANDB_RUN_GROUP") or name,
            "job_type": job,
            "name": name + suffix,
        }
        with self._guarded():
            import wandb

            self._wandb = wandb
            if mode == "offline" or not self._connect(required=mode == "online"):
                self._start("offline")

    def log(self, row: Mapping[str, Any], evaluation: Evaluation | None = None) -> None:
        """Log a row of metrics, with a validation's samples and attention maps if W&B can take them now."""
        if self._run is None:
            return
        self._rows.append(dict(row))
        with self._guarded():
            if evaluation and evaluation.rows and self._takes_artifacts():
                with suppress(Exception):  # the metrics matter more than the table
                    table = self._wandb.Table([*evaluation.columns], evaluation.samples(_SAMPLES))
                    pages = evaluation.pages() if evaluation.pages else []
                    drawn = {f"valid/attention_{n}": self._wandb.Html(p, inject=False) for n, p in enumerate(pages, 1)}
                    self._run.log({**row, "valid/samples": table, **drawn})
                    return
            self._run.log(dict(row))

    def summarize(self, figures: Mapping[str, Any]) -> None:
        """Add final scores to the W&B run's summary."""
        if self._run is not None:
            self._summary |= figures
            with self._guarded():
                self._run.summary.update(dict(figures))

    def upload_model(self, folder: Path, scores: Mapping[str, Any]) -> None:
        """Log a model folder as an artifact, and wait for its upload while the server answers, for up to an hour."""
        if self._run is None:
            return
        if not self._answers():
            log.warning("W&B cannot be reached, so %s was not uploaded", folder)
            return
        with self._guarded():
            artifact = self._wandb.Artifact(f"model-{self._run.id}", "model", metadata=dict(scores))
            artifact.add_dir(str(folder), skip_cache=True)
            self._run.log_artifact(artifact)
            for _ in range(0 if self._run.offline else _UPLOAD_ROUNDS):
                with suppress(self._wandb.sdk.artifacts.exceptions.WaitTimeoutError):
                    artifact.wait(_UPLOAD_SECONDS)
                    break
                if not self._answers():
                    break

    def close(self, exit_code: int) -> None:
        while self._run is not None:  # A failure leaves an offline run with the rest, which must be finished too.
            with self._guarded():
                self._run.finish(exit_code)
                self._run = None
        while self._folders:  # The next run of this process has folders of its own.
            os.environ.pop(self._folders.popitem()[0], None)

    def _connect(self, *, required: bool) -> bool:
        """Start online and return True, or else warn of the reason, unless it is that nobody has asked for W&B."""
        try:
            began = time.monotonic()
            state, server = probe()
            if state == "ready":
                self._latency = time.monotonic() - began
                self._start("online")
                return True
            if state == "unreachable":
                log.warning("W&B cannot be reached at %s", server)
            elif state == "refused":
                log.warning("%s refuses the W&B login; run `wandb login --relogin`", server)
            elif required:
                log.warning("wandb.mode=online, but nobody is logged in; run `wandb login`")
        except Exception as error:  # A wrong setting or an unreadable login is not one of the client's own errors.
            log.warning("W&B did not take the run (%s)", _reason(error))
            with suppress(Exception):
                self._wandb.teardown()  # this frees the run's id for the offline start
        return False

    def _start(self, how: Literal["online", "offline"]) -> None:
        settings = self._wandb.Settings(
            console="off",
            init_timeout=_INIT_SECONDS,
            finish_timeout=_FINISH_SECONDS + 6 * self._latency,  # finishing takes several requests
            finish_timeout_raises=True,
        )
        # Offline, `resume` makes `wandb sync` append this start's history to that of the earlier ones.
        self._run = self._wandb.init(mode=how, resume="allow", settings=settings, **self._identity)
        self._file, self._online = Path(self._run.settings.sync_file), how == "online"
        if self._online:
            log.info("W&B: %s", self._run.url)
        else:
            log.info("W&B is offline; to upload, run: %s", self._sync_command())
        # W&B drops steps that go backwards, as they do after a resume, so plots follow a step of our own.
        self._run.define_metric("*", step_metric="step")

    def _sync_command(self) -> str:
        """Return the command that uploads this start. Offline it covers every start that has not been uploaded."""
        what = ["--include-online", str(self._file.parent)] if self._online else [str(self._file.parents[1])]
        return shlex.join(["wandb", "sync", *what])

    def _answers(self) -> bool:
        return self._run.offline or _is_reachable(self._run.settings.base_url, _PING_SECONDS + 2 * self._latency)

    def _takes_artifacts(self) -> bool:
        """Return whether a table can be logged now.

        The client queues metrics, but for a table it waits for the server, and waits long if the server is down.
        """
        if time.monotonic() < self._down_until:
            return False
        if self._answers():
            return True
        self._down_until = time.monotonic() + _DOWN_SECONDS
        return False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Turn any error of W&B into a warning, and go on offline with whatever the client has not written down."""
        try:
            yield
        except Exception as error:
            began, self._run = self._run is not None, None
            advice = f"; to upload what it has, run: {self._sync_command()}" if began else ""
            log.warning("W&B has stopped (%s)%s", _reason(error), advice)
            with suppress(Exception):  # without a teardown, the client fails again at exit, with a traceback
                self._wandb.teardown()
            if began and self._restarts < _RESTARTS:
                self._restarts += 1
                written = _logged_steps(self._file)
                self._rows = deque((row for row in self._rows if str(row["step"]) not in written), _KEPT_ROWS)
                # Only `finish` times out, and the client has then written everything down.
                if self._rows or not isinstance(error, TimeoutError):
                    self._go_on_offline()

    def _go_on_offline(self) -> None:
        with self._guarded():
            self._start("offline")
            for row in self._rows:
                self._run.log(dict(row))
            self._run.summary.update(self._summary)


def _logged_steps(file: Path) -> set[str]:
    """Return our steps, as text, in the client's file as far as it can be read. The client has no reader for it.

    The file is a 7-byte header and then a LevelDB log, whose records may be split between blocks of 32 kB.
    """
    steps: set[str] = set()
    with suppress(Exception):  # The file may end in the middle of a record. Logging a row twice does no harm.
        from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

        data, at, record = file.read_bytes(), 7, b""
        while True:
            at += padding if (padding := -at % 32768) < 7 else 0
            _, size, kind = struct.unpack_from("<IHB", data, at)
            record, at = record + struct.unpack_from(f"{size}s", data, at + 7)[0], at + 7 + size
            if kind in (1, 4):  # a whole record, or the last part of one
                items, record = Record.FromString(record).history.item, b""
                steps.update(item.value_json for item in items if (item.key or ".".join(item.nested_key)) == "step")
    return steps


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def _is_reachable(server: str, seconds: float) -> bool:
    """Return whether the server responds in time, and without a server error."""
    try:
        urllib.request.urlopen(server, timeout=seconds).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except (OSError, HTTPException, ValueError) as error:
        return isinstance(getattr(error, "reason", None), ssl.SSLError)  # W&B's client has its own certificates
    return True
