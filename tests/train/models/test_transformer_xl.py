"""Transformer-XL against the equations of Dai et al., 2019, section 3.3, written out for one query at a time."""

import math
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from contract.transformer_xl import overrides
from hypothesis import given
from hypothesis import strategies as st
from jobs import train_many
from safetensors.torch import load_file
from support import metrics

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.order import Streams
from polyhead.train.kernels import PLAIN
from polyhead.train.nn.config import ModelConfig
from polyhead.train.tasks.transformer_xl import TASK
from polyhead.train.tasks.transformer_xl_config import Config

VOCAB, WIDTH, HEADS, SEGMENT = 23, 8, 2, 4
TEXT = torch.randint(VOCAB, (2, 16), generator=torch.Generator().manual_seed(0))


def made(memory, norm="post", recompute=False):
    torch.manual_seed(0)
    sizes = {"encoder_layers": 0, "decoder_layers": 2, "width": WIDTH, "ffn_width": 11, "heads": HEADS}
    shape = ModelConfig(**sizes, key_width=3, value_width=5, norm=norm, positions="none")
    task = TASK(shape, VOCAB, Config(name="transformer_xl", memory=memory), {"context": SEGMENT})
    model = task.build(PLAIN, recompute=recompute).double()
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return task, model


def the_papers(model, tokens, memory):
    """The logits after each token of one text. Pre-norm, which the paper lacks, moves the norms as usual."""
    w, pre = dict(model.named_parameters()), model.config.norm == "pre"
    u, v = w["score_biases"]

    def norm(x, name):
        return F.layer_norm(x, [WIDTH], w[f"{name}.weight"], w[f"{name}.bias"])

    def sinusoid(distance):
        angles = [distance / 10000 ** (2 * i / WIDTH) for i in range(WIDTH // 2)]
        return torch.tensor([f(angle) for angle in angles for f in (math.sin, math.cos)], dtype=torch.float64)

    past, outputs = [torch.zeros(0, WIDTH), torch.zeros(0, WIDTH)], []
    for segment in tokens.split(SEGMENT):
        h = w["embedding"][segment] * WIDTH**0.5
        for n in range(2):
            a, f = f"layers.{n}.self_attention", f"layers.{n}.feed_forward"
            extended, m = torch.cat([past[n].detach(), h]), len(past[n])
            past[n] = extended[max(0, len(extended) - memory) :]
            extended = norm(extended, f"{a}_norm") if pre else extended
            W_q, W_kR = (w[f"{a}.{name}.weight"].view(HEADS, 3, WIDTH) for name in ("query", "relative"))
            W_kE, W_v = (part.view(HEADS, -1, WIDTH) for part in w[f"{a}.key_value.weight"].split([6, 10]))
            rows = []
            for i in range(m, len(extended)):
                for head in range(HEADS):
                    q, scores = W_q[head] @ extended[i], []
                    for j in range(i + 1):
                        k, r = W_kE[head] @ extended[j], W_kR[head] @ sinusoid(i - j)
                        scores.append(q @ k + q @ r + u[head] @ k + v[head] @ r)
                    rows.append((torch.stack(scores) / 3**0.5).softmax(0) @ extended[: i + 1] @ W_v[head].T)
            o = h + F.linear(torch.cat(rows).view(len(h), -1), w[f"{a}.output.weight"], w[f"{a}.output.bias"])
            o = o if pre else norm(o, f"{a}_norm")
            inner = F.linear(norm(o, f"{f}_norm") if pre else o, w[f"{f}.w1"], w[f"{f}.b1"]).relu()
            h = o + F.linear(inner, w[f"{f}.w2"], w[f"{f}.b2"])
            h = h if pre else norm(h, f"{f}_norm")
        outputs.append((norm(h, "norm") if pre else h) @ w["embedding"].T)
    return torch.cat(outputs)


def loss_of(model, text, memory):
    return F.cross_entropy(the_papers(model, text[:-1], memory), text[1:], reduction="sum")


def windows(*texts, **more):
    return Examples.of(before=[t[:1].tolist() for t in texts], tokens=[t[1:].tolist() for t in texts], **more)


@pytest.mark.parametrize(("memory", "norm", "recompute"), [(6, "post", False), (3, "pre", True), (0, "post", False)])
def test_training_has_the_papers_loss_and_gradients(memory, norm, recompute):
    """Of two streams. The first ends in a short window, and the second starts a new text after its first."""
    task, model = made(memory, norm, recompute)
    total = 0
    for start in range(0, 16, SEGMENT):
        second = TEXT[1, :5] if start == 0 else TEXT[1, start - 2 : start + 3]
        step = windows(TEXT[0, start : start + 5], second, stream=[[0], [1]], starts=[[0], [start == SEGMENT]])
        loss = model(task.collate(step), 0.0)[0]
        loss.backward()
        total += loss.item()
    expected = sum(loss_of(model, text, memory) for text in (TEXT[0], TEXT[1, :5], TEXT[1, 2:15]))
    assert total == pytest.approx(expected.item(), rel=1e-10)
    gradients = torch.autograd.grad(expected, list(model.parameters()))
    torch.testing.assert_close([parameter.grad for parameter in model.parameters()], list(gradients))
    assert not any(memory.requires_grad for memory in task.carried().values())


@pytest.mark.parametrize("memory", [0, 9])
def test_scoring_and_generating_have_the_papers_logits_with_any_memory(memory):
    task, model = made(4)
    task, text = task.with_memory(memory), TEXT[0]
    parts = windows(*(text[start : start + 5] for start in range(0, 16, SEGMENT)))
    with torch.no_grad():
        assert task.losses(model.eval(), parts, 0.0)[1] == pytest.approx(loss_of(model, text, memory).item())
        read, expected = task.reader(model), the_papers(model, text, memory)
        for start, stop in ((0, 6), (6, 7), (7, 8), (8, 9), (9, 16)):
            torch.testing.assert_close(read(text[start:stop].tolist()), expected[stop - 1])
    assert not model.memories.tensors()


def test_a_pass_that_overflows_leaves_a_finite_memory():
    task, model = made(4)
    model.embedding.data[TEXT[0, 0]] = torch.inf
    assert model(task.collate(windows(TEXT[0, :5], stream=[[0]], starts=[[0]])), 0.0)[0].isnan()
    assert task.carried()["memory.0"].isfinite().all()


@given(st.integers(1, 60), st.integers(1, 9), st.integers(0, 10**9))
def test_each_stream_reads_on_and_all_cover_the_text(packs, streams, step):
    order = Streams(packs, streams)
    read = np.array([order[step * streams + at] for at in range(packs * streams)]).reshape(packs, streams)
    assert ((read[:-1] + 1) % packs == read[1:]).all()
    epoch = Counter(read[: -(-packs // streams)].ravel().tolist())
    assert len(epoch) == packs and (packs % streams or set(epoch.values()) == {1})


@pytest.mark.slow
def test_the_memory_is_in_the_checkpoint_and_serves_another_number_of_ranks(tmp_path):
    sizes = ["model.width=16", "model.ffn_width=23", "model.heads=2", "model.dropout=0", "optim=adam"]
    common = [*overrides(tmp_path), *sizes, f"data.dir={tmp_path / 'shards'}", "train.max_steps=4"]
    common += ["log.every_steps=1", "wandb.mode=disabled"]
    moved, forgot, whole = ([*common, f"run.dir={tmp_path / name}"] for name in ("moved", "forgot", "whole"))
    train_many(2, [[*moved, "@stop=2", "zero.stage=3", "train.activation_checkpointing=true"]])
    memory = load_file(tmp_path / "moved/checkpoints/step-2/carried.safetensors")
    assert {name: value.shape for name, value in memory.items()} == {f"memory.{n}": (2, 24, 16) for n in range(5)}
    state = shutil.copytree(tmp_path / "moved", tmp_path / "forgot") / "checkpoints/step-2"
    (state / "carried.safetensors").unlink()
    train_many(1, [moved, whole, forgot])
    assert metrics(tmp_path / "moved", "train/loss") == pytest.approx(metrics(tmp_path / "whole", "train/loss"), 1e-5)
    assert "carried.safetensors is missing or damaged" in (tmp_path / "forgot/failure.txt").read_text()
