"""The `optim` section of the config, and the learning rate that it gives each step."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from polyhead.data_pipeline.settings import Section
from polyhead.train.nn.config import Rate


class OptimConfig(Section):
    kind: Literal["adam", "muon"]
    lr: PositiveFloat | None
    warmup_steps: NonNegativeInt
    schedule: Literal["inverse_sqrt", "linear"]
    decay_fraction: Annotated[float, Field(gt=0, le=1)]
    betas: tuple[Rate, Rate]
    momentum: Rate = 0.95
    eps: PositiveFloat
    weight_decay: NonNegativeFloat
    embedding_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat

    def rate(self, step: int, spent: float, width: int) -> float:
        """The rate of a step, counted from 1, before which the share `spent` of the budget was used."""
        warmup = max(1, self.warmup_steps)
        peak = (width * warmup) ** -0.5 if self.lr is None else self.lr
        decay = (warmup / step) ** 0.5 if self.schedule == "inverse_sqrt" else (1 - spent) / self.decay_fraction
        return peak * max(0.0, min(1.0, step / warmup, decay))

    @model_validator(mode="after")
    def _has_a_peak(self) -> Self:
        if self.lr is None and self.warmup_steps == 0:
            raise ValueError("optim.lr=null derives the peak rate from optim.warmup_steps, which is 0. Set optim.lr")
        return self
