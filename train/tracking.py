"""Weights & Biases. No other module imports it."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from polyhead.train.config import Config

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5  # the client retries, so a server that is down costs about three times this


class Tracker:
    """It never prompts and never ends a run: without a login or a server it records offline, for `wandb sync`."""

    def __init__(self, config: Config, run_id: str, facts: Mapping[str, Any]) -> None:
        self._run: Any = None
        mode = config.wandb.mode if config.wandb.mode != "auto" else os.environ.get("WANDB_MODE", "auto")
        if mode == "disabled":
            return
        folder = config.run.path.resolve()
        for name, value in (
            ("WANDB_DATA_DIR", str(folder / "wandb")),
            ("WANDB_CACHE_DIR", str(folder / "wandb" / "cache")),
            ("WANDB_ERROR_REPORTING", "false"),
            ("WANDB_SILENT", "true"),
        ):
            os.environ.setdefault(name, value)
        import wandb

        self._table = wandb.Table

        def start(how: Literal["online", "offline"]) -> Any:
            return wandb.init(
                mode=how,
                id=run_id,
                resume="allow" if how == "online" else None,
                dir=folder,
                config={**config.model_dump(mode="json"), **facts},
                settings=wandb.Settings(console="off", init_timeout=_CONNECT_SECONDS if how == "online" else 90),
                project=config.wandb.project,
                entity=config.wandb.entity,
                group=config.wandb.group,
                name=config.wandb.name or folder.name,
            )

        if mode != "offline":
            try:
                if wandb.login(prompt=False, verify=False):
                    self._run = start("online")
                    log.info("W&B: %s", self._run.url)
                elif mode == "online":
                    log.warning("wandb.mode=online, but nobody is logged in; run `wandb login`")
            except wandb.Error as error:
                log.warning("W&B cannot be reached (%s)", str(error).splitlines()[0])
        if self._run is None:
            self._run = start("offline")
            log.info("W&B is offline; to upload, run: wandb sync %s", Path(self._run.dir).parent)
        # W&B drops steps that go backwards, as they do after a resume, so plots follow a step of our own.
        self._run.define_metric("*", step_metric="step")

    def log(self, row: Mapping[str, Any], samples: Sequence[Sequence[str]] = ()) -> None:
        if self._run is not None:
            columns: list[Any] = ["source", "reference", "translation"]
            table = {"valid/samples": self._table(columns, [list(sample) for sample in samples])} if samples else {}
            self._run.log({**row, **table})

    def summarize(self, figures: Mapping[str, Any]) -> None:
        if self._run is not None:
            self._run.summary.update(dict(figures))

    def close(self, exit_code: int) -> None:
        if self._run is not None:
            self._run.finish(exit_code)
