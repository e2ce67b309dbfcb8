"""A config fitted to a device and a vocabulary: the precision, the kernels, the model and what they cost."""

from typing import Any

import torch
from torch import Tensor, nn

from polyhead.train.config import Config
from polyhead.train.devices import training_dtype
from polyhead.train.kernels import PLAIN, selection
from polyhead.train.nn.initialisation import start_as_identity
from polyhead.train.task_config import task_of
from polyhead.train.tasks.base import Task


class Setup:
    def __init__(self, config: Config, vocab_size: int, device: torch.device, **of_data: Any) -> None:
        """`of_data` are the task's `facts` and `vocabulary`."""
        self.config, self.device = config, device
        self.dtype = training_dtype(config.precision, config.zero.stage, device)
        self.task: Task = task_of(config.task.name)(config.model, vocab_size, config.task, **of_data)
        self.cost = self.task.cost
        self.kernels, all_fast = PLAIN, False
        if config.train.kernels == "fast":
            m = config.model
            shapes = selection.Shapes(
                m.width, m.ffn_width, m.heads, *m.head_widths, vocab_size or m.width, m.dropout, m.attention_dropout
            )
            self.kernels, failed = selection.select(device, self.dtype, shapes)
            all_fast = not failed
        # The reference kernels' shapes depend on the sentences, and stages 2 and 3 act in the middle of a pass.
        self.use_graphs = (
            config.train.cuda_graphs
            and self.task.graphs
            and config.model.fixed_shapes
            and device.type == "cuda"
            and all_fast
            and config.zero.stage <= 1
            and not (config.zero.offload or config.train.activation_checkpointing)
        )

    def build(self) -> nn.Module:
        model = self.task.build(self.kernels, recompute=self.config.train.activation_checkpointing)
        if self.config.train.init == "identity":
            start_as_identity(model)
        return model

    def fresh_weights(self) -> dict[str, Tensor]:
        """Those that the engine starts from when it is given none."""
        torch.manual_seed(self.config.run.seed)
        return self.build().state_dict()

    def state_bytes(self, stage: int, ranks: int) -> tuple[float, float]:
        gpu = self.device.type == "cuda"
        return self.cost.state_bytes(
            stage, ranks, itemsize=self.dtype.itemsize, gpu=gpu, offload=self.config.zero.offload
        )

    def activation_bytes(self, tokens: int, length: float) -> float:
        gpu, recompute = self.device.type == "cuda", self.config.train.activation_checkpointing
        return self.cost.activation_bytes(tokens, length, itemsize=self.dtype.itemsize, gpu=gpu, recompute=recompute)
