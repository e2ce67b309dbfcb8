"""The model against torch's own Transformer layers and the paper's formulas."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.flop_counter import FlopCounterMode

from polyhead.data_pipeline.batch import Layout
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.vocab import BOS
from polyhead.launch.config import load_config
from polyhead.train.engine import cuda_graphs
from polyhead.train.kernels import PLAIN, PORTABLE
from polyhead.train.models.cost import Cost
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.monitoring import metrics
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.positions import sinusoids
from polyhead.train.tasks.translation import TranslationTask
from polyhead.train.trainer.setup import Setup

VOCAB, WIDTH = 50, 32


def make(kernels=PORTABLE, **changes):
    torch.manual_seed(0)
    sizes = {"encoder_layers": 2, "decoder_layers": 2, "width": WIDTH, "ffn_width": 48, "heads": 4}
    model = Seq2Seq(ModelConfig(**sizes | changes), VOCAB, kernels)
    for parameter in model.parameters():  # so that no bias is zero and no gain is one
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def rows(*lengths):
    return [torch.randint(4, VOCAB, (length,)) for length in lengths]


def collate(model, sources, targets):
    examples = Examples.of(source=[row.tolist() for row in sources], target=[row.tolist() for row in targets])
    return TranslationTask(model.config, VOCAB).collate(examples)


def paper_positions(length, width):
    wave = [math.sin, math.cos]
    return torch.tensor([[wave[i % 2](p / 10000 ** (i // 2 * 2 / width)) for i in range(width)] for p in range(length)])


def torch_names(model):
    """Our parameters under the names that `nn.Transformer` gives them, as functions of ours."""
    named = {}
    for stack in ("encoder", "decoder"):
        for depth, block in enumerate(getattr(model, stack)):
            own, ffn = block.self_attention, block.feed_forward
            layer = {"linear1.weight": ffn.w1, "linear1.bias": ffn.b1, "linear2.weight": ffn.w2, "linear2.bias": ffn.b2}
            norms = [block.self_attention_norm, block.feed_forward_norm]
            if stack == "decoder":
                norms.insert(1, block.cross_attention_norm)
            for kind in ("weight", "bias"):
                layer[f"self_attn.in_proj_{kind}"] = getattr(own.query_key_value, kind)
                layer[f"self_attn.out_proj.{kind}"] = getattr(own.output, kind)
                layer |= {f"norm{i}.{kind}": getattr(norm, kind) for i, norm in enumerate(norms, 1)}
                if stack == "decoder":
                    cross = block.cross_attention
                    parts = [getattr(cross.query, kind), getattr(cross.key_value, kind)]
                    layer[f"multihead_attn.in_proj_{kind}"] = torch.cat(parts)
                    layer[f"multihead_attn.out_proj.{kind}"] = getattr(cross.output, kind)
            named |= {f"{stack}.layers.{depth}.{name}": value for name, value in layer.items()}
        named |= {f"{stack}.norm.{name}": p for name, p in getattr(model, f"{stack}_norm").named_parameters()}
    return named


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("kernels", [PLAIN, PORTABLE], ids=["plain", "portable"])
@pytest.mark.parametrize("norm", ["post", "pre"])
def test_outputs_and_gradients_are_those_of_torchs_transformer(norm, kernels):
    model = make(kernels, norm=norm)
    sources, targets = rows(7, 1, 12, 4), rows(3, 9, 12, 1)
    reference = nn.Transformer(WIDTH, 4, 2, 2, 48, 0.0, batch_first=True, norm_first=norm == "pre")
    if norm == "post":
        reference.encoder.norm = reference.decoder.norm = None

    source, labels = pad_sequence(sources, True), pad_sequence(targets, True)
    decoder_input = F.pad(labels[:, :-1], (1, 0), value=BOS)
    embedded = [model.embedding[ids] * math.sqrt(WIDTH) + paper_positions(12, WIDTH) for ids in (source, decoder_input)]
    masks = {"src_key_padding_mask": source == 0, "memory_key_padding_mask": source == 0}
    masks["tgt_mask"] = torch.ones(12, 12, dtype=torch.bool).triu(1)
    expected = torch.func.functional_call(reference, torch_names(model), tuple(embedded), masks, strict=True)[
        labels > 0
    ]
    expected_loss = F.cross_entropy(expected @ model.embedding.T, labels[labels > 0], label_smoothing=0.1)

    batch = collate(model, sources, targets)
    memory = model.encode(batch.tensors["source"], batch.layouts["source"])
    outputs = model.decode(
        batch.tensors["decoder_input"], batch.layouts["decoder_input"], memory, batch.layouts["source"]
    )
    loss = model(batch, 0.1)[0] / batch.count
    parameters = list(model.parameters())
    torch.testing.assert_close(
        (outputs, loss, torch.autograd.grad(loss, parameters)),
        (expected, expected_loss, torch.autograd.grad(expected_loss, parameters)),
        atol=1e-5,
        rtol=0,
    )


@pytest.mark.parametrize(("name", "d", "f", "millions"), [("base", 512, 2048, 63.1), ("big", 1024, 4096, 214.2)])
def test_parameter_counts_follow_the_formula(name, d, f, millions):
    attention, ffn, norm = 4 * (d * d + d), 2 * d * f + f + d, 2 * d
    expected = 37000 * d + 6 * (attention + ffn + 2 * norm) + 6 * (2 * attention + ffn + 3 * norm)
    config = load_config(["experiment=plain", f"model={name}"]).model
    with torch.device("meta"):
        assert sum(p.numel() for p in Seq2Seq(config, 37000).parameters()) == expected
    assert Cost(config, 37000).parameters == expected and round(expected / 1e6, 1) == millions


@pytest.mark.parametrize(
    "changes",
    [{}, {"norm": "pre", "heads": 3, "key_width": 5, "value_width": 7}, {"activation": "swish", "output_bias": True}],
)
def test_cached_decoding_is_the_full_pass(changes):
    model = make(**changes).double().eval()
    sources, targets = rows(7, 2, 11), torch.stack(rows(6, 6, 6))
    layout = Layout.of([7, 2, 11])
    memory = model.encode(torch.cat(sources), layout)
    full = model.decode(targets.flatten(), Layout.of([6, 6, 6]), memory, layout).view(3, 6, -1)
    cache = Cache()
    stepwise = torch.stack([model.decode(column, cache, memory, layout) for column in targets.T], 1)
    torch.testing.assert_close(stepwise, full, atol=1e-12, rtol=0)
    assert sum(p.numel() for p in model.parameters()) == Cost(model.config, VOCAB).parameters


def test_flops_are_those_that_torch_counts():
    model, n = make(key_width=6, value_width=10), 9
    batch = collate(model, rows(5, 5), rows(n, n))
    addmm = lambda _, a, b, **__: 2 * a[0] * a[1] * b[1]  # noqa: E731
    fused = {torch.ops.aten.addmm_: addmm, torch.ops.aten._addmm_activation: addmm}
    with FlopCounterMode(display=False, custom_mapping=fused) as counter:
        model(batch, 0.1)[0].backward()
    masked = 6 * 4 * (6 + 10) * 2 * 2 * n * (n - 1) / 2  # torch also counts the future that the mask hides
    assert batch.flops == counter.get_total_flops() - masked


def test_the_logged_mfu_of_transformer_base_is_that_of_a_count_by_hand(monkeypatch):
    d, ffn, vocab, layers, sources, targets = 512, 2048, 37_000, 6, 30, 20
    encoder = sources * (4 * d * d + 2 * d * ffn) + 2 * d * sources**2
    self_attention = targets * 4 * d * d + 2 * d * targets * (targets + 1) / 2
    cross_attention = (targets + sources) * 2 * d * d + 2 * d * targets * sources
    decoder = self_attention + cross_attention + targets * 2 * d * ffn
    # A multiply-add is two FLOPs, and the backward pass takes twice the forward pass's.
    by_hand = 100 * 6 * (layers * (encoder + decoder) + targets * d * vocab)

    shape = ModelConfig(encoder_layers=layers, decoder_layers=layers, width=d, ffn_width=ffn, heads=8)
    batch = TranslationTask(shape, vocab).synthetic(100, sources, targets)
    monkeypatch.setattr(metrics, "time", SimpleNamespace(perf_counter=iter([0.0, 4.0, 4.0]).__next__))
    speed = metrics.Speedometer(peak_flops=1e12)
    speed.add(batch.count, batch.flops, 0.0)
    assert speed.read()["perf/mfu"] == pytest.approx(by_hand / 4 / 1e12)


def test_neighbouring_positions_stay_distinct_in_bf16():
    table = sinusoids(5000, torch.zeros(WIDTH, dtype=torch.bfloat16))[:5000].float()
    assert (table - paper_positions(5000, WIDTH)).abs().max() < 2**-8
    assert (table[256] - table[257]).abs().max() > 0.5


@pytest.mark.parametrize("key", ["dropout", "attention_dropout", "activation_dropout"])
def test_each_dropout_acts_in_training_only(key):
    model, plain = make(**{key: 0.3}), make()
    batch = collate(model, rows(5, 8), rows(6, 4))
    assert model(batch, 0.1)[0] != plain(batch, 0.1)[0]
    assert model.eval()(batch, 0.1)[0] == plain(batch, 0.1)[0]


def test_filling_a_batch_to_a_fixed_shape_adds_no_loss():
    model = make(PLAIN)
    batch = collate(model, rows(7, 30, 12), rows(3, 25, 12))
    filled = cuda_graphs.fill(batch)
    assert [len(tensor) for tensor in filled.tensors.values()] == [256] * 3
    assert all(layout.lengths.sum() == 256 and len(layout.lengths) == 32 for layout in filled.layouts.values())
    for layout in filled.layouts.values():  # only the GPU's attention takes empty sequences
        object.__setattr__(layout, "offsets", layout.offsets[:20])
    results = [(loss := model(b, 0.1)[0], *torch.autograd.grad(loss, model.parameters())) for b in (batch, filled)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)
    assert all(0 <= cuda_graphs.rounded(n) - n < max(256, n / 32) for n in np.arange(1, 200_000, 37).tolist())


@pytest.mark.parametrize("variant", ["none", "modern", "weighted"])
def test_layers_that_start_as_the_identity_pass_their_input_on(variant):
    config = load_config(["model.norm=pre", "model.dropout=0", "train.init=identity", f"variant={variant}"])
    model, layout = Setup(config, VOCAB, torch.device("cpu")).build(), Layout.of([3, 4])
    x = torch.randn(7, config.model.width)
    torch.testing.assert_close(model.encoder(x, layout), x)
    torch.testing.assert_close(model.decoder(x, layout, x, layout), x)
