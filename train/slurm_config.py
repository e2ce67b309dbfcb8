"""The `slurm` section of the config. Only `polyhead submit` reads it."""

import re
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from polyhead.data_pipeline.settings import Section, Text

# These go into `#SBATCH` lines, which end at a line break.
Word = Annotated[str, Field(pattern=r"""^[^\s'"\\#]+$""")]
Option = Annotated[str, Field(pattern=r"^--[^\r\n]+$")]


class SlurmConfig(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    nodes: PositiveInt
    gpus_per_node: NonNegativeInt
    gpu_type: Word | None
    cpus_per_task: PositiveInt | None
    memory: Word | None
    time: Word | None
    partition: Word | None
    account: Word | None
    qos: Word | None
    options: list[Option]
    modules: list[Text]
    setup: list[Text]
    container: Text | None
    container_runtime: Literal["apptainer", "pyxis"] | None
    mounts: list[Text]
    python: Text | None
    notice_seconds: Annotated[int, Field(ge=1, le=65535)]
    max_requeues: NonNegativeInt
    prepare_partition: Word | None
    prepare_parts: PositiveInt
    watch: bool

    @property
    def seconds(self) -> int | None:
        """The time limit, which Slurm writes as M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
        if self.time is None:
            return None
        days, _, rest = self.time.rpartition("-")
        parts = [int(part) for part in rest.split(":")]
        units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
        return 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.time is not None and not re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}", self.time):
            raise ValueError(f"slurm.time={self.time} is no time limit. Write minutes, H:M:S or D-H:M:S")
        if self.container_runtime and not self.container:
            raise ValueError(f"{self.container_runtime} needs an image: set slurm.container")
        return self
