"""The root of the config. Defaults live in `conf/`; this imports no torch, so a typo is reported at once."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from polyhead.data_pipeline.settings import PAIRS, Data, Section, Text, kind_of
from polyhead.train.nn.config import ModelConfig, Rate
from polyhead.train.schedule import OptimConfig
from polyhead.train.slurm_config import SlurmConfig
from polyhead.train.task_config import TaskConfig, config_of


class RunConfig(Section):
    dir: Text
    seed: Annotated[int, Field(ge=0, lt=1 << 63)]
    hang_seconds: Annotated[float, Field(ge=5)] | None

    @property
    def path(self) -> Path:
        return Path(self.dir).expanduser()


class TrainConfig(Section):
    batch_tokens: PositiveInt
    micro_batch_tokens: PositiveInt | Literal["auto"]
    max_steps: PositiveInt | None
    max_minutes: PositiveFloat | None
    init: Literal["xavier", "identity"] = "xavier"
    init_from: Text | None
    label_smoothing: Rate
    subword_dropout: Rate = 0.0
    kernels: Literal["fast", "plain"]
    cuda_graphs: bool
    activation_checkpointing: bool
    profile_steps: NonNegativeInt

    def spent(self, steps: int, seconds: float) -> float:
        """The share of the budget that is used, by whichever limit is further along."""
        return max(
            steps / self.max_steps if self.max_steps else 0.0,
            seconds / (60 * self.max_minutes) if self.max_minutes else 0.0,
        )


class ZeroConfig(Section):
    stage: Literal[0, 1, 2, 3]
    offload: bool


class DecodeConfig(Section):
    beam: PositiveInt
    alpha: Annotated[float, Field(ge=0, le=10)]
    # Stored with every model, so a new key needs a default.
    penalty: Literal["gnmt", "fairseq"] = "gnmt"
    split_sentences: bool = True
    max_source_length: Annotated[int, Field(ge=8)] = 256
    min_length: NonNegativeInt = 1
    max_length: PositiveInt | None = None
    no_repeat_ngram: NonNegativeInt = 0

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        if self.max_length and self.min_length > self.max_length:
            raise ValueError(f"the min length, {self.min_length}, is above the max length, {self.max_length}")
        return self


class LogConfig(Section):
    every_steps: NonNegativeInt


class EvalConfig(Section):
    every_steps: NonNegativeInt
    beam: PositiveInt
    metric: Text
    patience: PositiveInt | None


class CheckpointConfig(Section):
    every_steps: NonNegativeInt
    every_minutes: NonNegativeFloat
    keep_last: PositiveInt
    final: Literal["auto", "last", "best", "average"]


class WandbConfig(Section):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")]
    entity: Text | None
    name: Text | None
    group: Text | None
    artifact: bool


class Config(Section):
    run: RunConfig
    task: SerializeAsAny[TaskConfig]
    data: SerializeAsAny[Data]
    model: ModelConfig
    optim: OptimConfig
    train: TrainConfig
    zero: ZeroConfig
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    decode: DecodeConfig
    log: LogConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig
    wandb: WandbConfig
    slurm: SlurmConfig
    chosen: dict[str, str | None] = {}  # the keys that were `auto`, and why each has its value; None until it has one

    @property
    def is_open(self) -> bool:
        return None in self.chosen.values()

    @field_validator("task", mode="before")
    @classmethod
    def _of_its_task(cls, section: Any) -> Any:
        return config_of(str(section.get("name"))).model_validate(section) if isinstance(section, dict) else section

    @field_validator("data", mode="before")
    @classmethod
    def _of_its_kind(cls, section: Any) -> Any:
        return kind_of(str(section.get("kind"))).model_validate(section) if isinstance(section, dict) else section

    @model_validator(mode="after")
    def _suits_the_task(self) -> Self:
        task = self.task
        if self.data.kind not in task.data_kinds:
            kinds = " or ".join(task.data_kinds)
            raise ValueError(f"the task {task.name} takes {kinds}, not {self.data.kind}. Choose it with experiment=")
        if self.eval.metric not in (metrics := dict.fromkeys([*task.metrics, "loss"])):
            raise ValueError(f"eval.metric={self.eval.metric} is impossible: {task.name} has {', '.join(metrics)}")
        task.check(self)
        return self

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.train.max_steps is None and self.train.max_minutes is None:
            raise ValueError("train.max_steps and train.max_minutes are both null, so the run would never end")
        if self.train.batch_tokens < self.data.pack_tokens:
            raise ValueError(
                f"train.batch_tokens={self.train.batch_tokens} is less than one pack, "
                f"data.pack_tokens={self.data.pack_tokens}. Raise the first or lower the second"
            )
        if self.train.subword_dropout and self.data.kind != PAIRS:
            raise ValueError(f"train.subword_dropout is for sentence pairs, and this data is {self.data.kind}")
        if self.eval.patience and not self.eval.every_steps:
            raise ValueError("eval.patience counts validations, and eval.every_steps=0 has none before the end")
        if self.zero.stage == 0 and self.precision == "fp16":
            raise ValueError("precision=fp16 needs zero.stage 1 or more: at stage 0 DeepSpeed does not scale the loss")
        if self.zero.stage == 0 and self.zero.offload:
            raise ValueError("zero.offload=true needs zero.stage 1 or more")
        return self


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Sections as dotted keys."""
    flat = {}
    for key, value in tree.items():
        flat.update(flatten(value, f"{key}.") if isinstance(value, dict) and not prefix else {prefix + key: value})
    return flat
