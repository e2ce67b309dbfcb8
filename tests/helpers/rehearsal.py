"""The cases of the rehearsal of the GPU's path, and the work of each of its two ranks."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import torch
from fake_gpu import Graph, fake_graphs, interpreted_kernels
from safetensors.torch import save_file

SMALL = ["model.width=16", "model.ffn_width=24", "model.heads=1", "model.decoder_layers=1", "model.output_bias=true"]
# With a tiny epsilon, Adam would turn the rounding in a gradient of nearly zero into a whole step.
EXACT = [*SMALL, "model.dropout=0", "optim.eps=1e-4", "optim.clip_norm=1", "train.batch_tokens=64", "train.max_steps=2"]
AUTO = ["experiment=auto", "train.subword_dropout=0", "train.init=xavier"]
# The interpreter takes seconds for a pass, so each recipe covers several settings.
RECIPES = {
    "adam": ["train.micro_batch_tokens=45"],
    "auto-bf16": [*AUTO, "precision=bf16"],
    "muon-fp16": ["optim.kind=muon", "precision=fp16"],
}
GRAPHS = ["zero.overlap=false"]
# Each case has its overrides, and the stand-ins and faults that it runs with.
CASES = {
    **{f"plain-{name}": ([*own, "train.kernels=plain", "zero.stage=2"], []) for name, own in RECIPES.items()},
    **{f"graphed-{name}": ([*own, *GRAPHS], ["graphs", "triton", "no check"]) for name, own in RECIPES.items()},
    "baked": (GRAPHS, ["graphs", "padded attention"]),
    "uncaptured": (GRAPHS, ["failing graphs"]),
    "overlapped": ([], []),
    "sequential": (["zero.overlap=false"], []),
    "nccl": ([], ["nccl's collectives"]),
    "early": ([], ["reads a weight early"]),
    "misreduced": ([], ["wrong reduce-scatter"]),
    "graphs win": ([], ["graphs", "graphs are faster"]),
    "overlap wins": ([], ["graphs"]),
    "resumed": ([], ["graphs", "graphs are faster", "resumes the case before"]),
}


def rehearse(setting):
    """Take each case's steps with a real `Trainer`, and have rank 0 write what came of them."""
    from polyhead.train.distributed.ranks import Ranks

    folder, configs = setting
    ranks, kernels = Ranks(), interpreted_kernels()
    import deepspeed

    from polyhead.data_pipeline.loading.dataset import Dataset
    from polyhead.train.engine import buckets
    from polyhead.train.engine.engine import Engine
    from polyhead.train.kernels import PORTABLE
    from polyhead.train.models.seq2seq import Seq2Seq
    from polyhead.train.storage.checkpoint import TrainerState
    from polyhead.train.trainer.setup import Setup
    from polyhead.train.trainer.trainer import Trainer

    type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True
    set_up, encode, warm_up, seconds = Setup.__init__, Seq2Seq.encode, Engine.warm_up, Engine._seconds
    all_to_all, saved = torch.distributed.all_to_all_single, None
    for name, config in configs.items():
        given, warnings = CASES[name][1], []

        def on_gpu(setup, *arguments, given=given, **keywords):
            set_up(setup, *arguments, **keywords)
            setup.use_graphs = any("graphs" in each for each in given)
            setup.kernels = kernels if "triton" in given else PORTABLE if "padded attention" in given else setup.kernels

        def reading_early(model, *arguments):
            return encode(model, *arguments) + 0 * next(model.decoder.parameters()).sum()

        def resuming(engine, *arguments, saved=saved):
            engine.load_optimizer_state(*saved)
            warm_up(engine, *arguments)

        def timed(engine, batches, graphs, given=given):
            assert seconds(engine, batches, graphs=graphs) > 0
            return float(graphs != ("graphs are faster" in given))

        stand_ins = {
            "graphs": fake_graphs(),
            "failing graphs": fake_graphs(fail=True),
            "nccl's collectives": patch.object(buckets.dist, "get_backend", lambda *_: "nccl"),
            "reads a weight early": patch.object(Seq2Seq, "encode", reading_early),
            "wrong reduce-scatter": patch.object(
                buckets.dist, "all_to_all_single", lambda out, flat, **more: all_to_all(out, flat.flip(0), **more)
            ),
            "no check": patch.object(Engine, "_check_buckets"),
            "resumes the case before": patch.object(Engine, "warm_up", resuming),
        }
        with ExitStack() as patches:
            entered = {each: patches.enter_context(stand_ins[each]) for each in given if each in stand_ins}
            patches.enter_context(patch.object(Setup, "__init__", on_gpu))
            patches.enter_context(patch.object(Engine, "_seconds", timed))
            patches.enter_context(patch("polyhead.train.trainer.trainer.choose_attention"))  # Triton would lose.
            patches.enter_context(patch("polyhead.train.engine.engine._TIMED_STEPS", 1))
            log = logging.getLogger("polyhead.train.engine.engine")
            patches.enter_context(
                patch.object(log, "warning", lambda text, *values, w=warnings: w.append(text % values))
            )
            trainer = Trainer(config, Dataset.open(config.data), TrainerState(), ranks)
            engine, batches, at_start = trainer.engine, trainer.batches(), Graph.captured
            first, losses, norms = engine.weights(), [], []
            for _ in range(config.train.max_steps):
                work = trainer.next_step(batches)
                idle = (
                    [trainer._empty_batch] if name.endswith("adam") and not losses else []
                )  # as when another rank has more
                loss = engine.step([*work.batches, *idle], work.tokens, 1e-2)
                losses.append(float(ranks.all_gather([float(loss)]).sum()) / work.tokens)
                norms.append(float(engine.guard.norm))
            last, (moments, counters) = engine.weights(), engine.optimizer_state()
            saved = ranks.on_rank_zero(lambda state=(moments, counters): state)
        if ranks.is_rank_zero:
            cuda = entered.get("failing graphs")
            restored = cuda and cuda.set_stream.called and cuda.default_generators[None].graphsafe_set_state.called
            found = {"losses": losses, "norms": norms, "method": engine.method, "warnings": warnings}
            found |= {"late_captures": Graph.captured - at_start, "restored": restored}
            Path(folder, f"{name}.json").write_text(json.dumps(found))
            save_file({key: last[key] - first[key] for key in last}, Path(folder, f"{name}.safetensors"))
    ranks.close()
