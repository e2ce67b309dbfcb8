"""The contract of every variant, and what is particular to each."""

import re
from functools import cache

import learner
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jobs import train, train_many
from mock_gpu import MockGpu
from papers import Paper
from support import ROOT, metrics
from torch.utils.flop_counter import FlopCounterMode

from polyhead.data_pipeline.batch import Layout
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.vocab import BOS
from polyhead.launch.cli import main
from polyhead.launch.config import groups, load_config
from polyhead.train import Translator
from polyhead.train.engine import cuda_graphs
from polyhead.train.kernels import PLAIN, PORTABLE
from polyhead.train.models.cost import Cost
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.cache import Cache
from polyhead.train.storage.model_folder import StoredModel
from polyhead.train.tasks.translation import TranslationTask
from polyhead.train.variants.relative_positions import RelativeScoring

VOCAB = 30
HALTING = "model.variants.universal.halting=true model.variants.universal.ponder_cost=0.1"
# These also train. The settings are such that windows, clips and tables end within a sentence.
TRAINED = {
    "average_attention": "variant=average_attention",
    "weighted": "variant=weighted",
    "halting": f"variant=universal {HALTING} model.decoder_layers=3",
    "windowed": "variant=windowed model.window=2",
    "additive": "variant=additive",
    "learned_positions": "variant=learned_positions model.max_positions=6",
    "relative_positions": "variant=relative_positions model.variants.relative_positions.clip=2",
    "modern": "variant=modern",
    "pruned": "variant=unscaled +model.variants.pruned={decoder:[0,1],cross:[2,0]} model.norm=pre",
}
CASES = {
    **{name: f"variant={name}" for name in groups()["variant"]},  # so that a new one cannot be left out
    **TRAINED,
    "bare_average": "variant=average_attention model.variants.average_attention.ffn=false",
    "one_group": "variant=[grouped_query,additive,windowed] model.variants.grouped_query.groups=1 model.window=1",
    "windowed_modern": "variant=[windowed,modern] model.window=3 model.norm=pre",
    "windowed_relative": "variant=[windowed,relative_positions,unscaled] model.window=3",
    "all_blocks": f"variant=[universal,weighted,average_attention,swiglu] {HALTING} model.norm=pre",
}
every_case = pytest.mark.parametrize("case", CASES)
SIZES = "model.encoder_layers=2 model.decoder_layers=2 model.width=16 model.ffn_width=24 model.heads=4 model.dropout=0"


@cache
def configured(overrides):
    return load_config(f"experiment=plain {SIZES} model.value_width=3 {overrides}".split()).model


def make(case, kernels=PORTABLE):
    torch.manual_seed(0)
    model = Seq2Seq(configured(CASES[case]), VOCAB, kernels)
    for parameter in model.parameters():  # so that no bias is zero, no gain is one, and no two branches are alike
        parameter.data += (0.3 if parameter.ndim == 1 else 0.02) * torch.randn_like(parameter)
    return model.double()


def sentences(*lengths):
    return [torch.randint(4, VOCAB, (length,)).tolist() for length in lengths]


def collate(model, sources, targets):
    return TranslationTask(model.config, VOCAB).collate(Examples.of(source=sources, target=targets))


def outputs(model, sources, targets):
    """Of each sentence."""
    (source, rows), (target, cols) = map(model._pack, (sources, targets))
    return model.decode(target, cols, model.encode(source, rows), rows).split([len(t) for t in targets])


@every_case
def test_loss_and_gradients_are_those_of_the_papers_equations(case):
    model = make(case)
    sources, targets = sentences(7, 1, 3), sentences(2, 7, 1)
    batch, paper = collate(model, sources, targets), Paper(model.config, dict(model.named_parameters()))
    rows = torch.cat([*map(paper, sources, batch.tensors["decoder_input"].split([2, 7, 1]))])
    expected = F.cross_entropy(rows @ model.embedding.T, batch.tensors["labels"], reduction="sum", label_smoothing=0.1)
    results = (model(batch, 0.1)[0], expected + 0.1 * paper.pondered)
    gradients = (torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True) for loss in results)
    torch.testing.assert_close(*zip(results, gradients, strict=True), atol=1e-8, rtol=1e-8)


@every_case
def test_no_position_sees_the_future_or_another_sentence(case):
    model = make(case).eval()
    sources, targets = sentences(9, 20, 5), sentences(21, 12, 8)
    before = outputs(model, sources, targets)[1]
    (a, b), (c, d, ending) = sentences(9, 5), sentences(21, 8, 5)
    after = outputs(model, [a, sources[1], b], [c, targets[1][:7] + ending, d])[1]
    assert torch.equal(after[:7], before[:7]) and not torch.allclose(after[7:], before[7:])
    torch.testing.assert_close(outputs(model, sources[1:2], targets[1:2])[0], before, atol=1e-10, rtol=0)


@every_case
@torch.inference_mode()
def test_cached_decoding_is_the_full_pass_while_beams_fork_and_sentences_leave(case):
    model, sources = make(case).eval(), sentences(7, 2, 11)
    decoding, rows = model.start(sources), [(sentence, [1]) for sentence in range(3)]
    choices = {0: ([0, 0, 1, 1, 2, 2], None), 4: ([1, 0, 3, 3, 4, 5], None), 7: ([1, 1, 5, 4], [0, 2])}
    for step in range(13):
        last = decoding.step(torch.tensor([tokens[-1] for _, tokens in rows]))
        full = [sources[sentence] for sentence, _ in rows], [tokens for _, tokens in rows]
        if step in choices:
            decoding.select(*(each and torch.tensor(each) for each in choices[step]))
            rows = [rows[i] for i in choices[step][0]]
        rows = [(sentence, tokens + sentences(1)[0]) for sentence, tokens in rows]
    expected = model.log_probabilities(torch.stack([x[-1] for x in outputs(model, *full)]))
    torch.testing.assert_close(last, expected, atol=1e-10, rtol=0)


@every_case
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.2), (torch.float16, 0.025)], ids=["bf16", "fp16"])
@torch.inference_mode()
def test_cached_decoding_in_16_bits_follows_fp32_and_never_waits_for_a_gpu(case, dtype, tolerance):
    model, sources, target = make(case).float().eval(), sentences(7, 2), sentences(9)[0]
    expected = model.forced(sources, [target] * 2).view(2, -1).T
    decoding, steps = model.to(dtype).start(sources), []
    for token in [BOS, *target[:-2]]:
        steps.append(decoding.step(torch.tensor([token] * 2)))
    assert steps[0].dtype == torch.float32
    found = torch.stack([scores[:, token] for scores, token in zip(steps, target, strict=False)])
    torch.testing.assert_close(found, expected[:-1], atol=tolerance, rtol=0)
    if dtype == torch.float16:
        with MockGpu(model) as gpu:
            decoding = model.start(sources)
            gpu.waits.clear()
            for _ in range(2):
                decoding.step(torch.tensor([BOS] * 2))
                decoding.select(torch.tensor([0, 1]), torch.tensor([0, 1]))
        assert not gpu.waits.total()


def test_relative_positions_lose_no_weight_of_far_keys_in_bf16():
    scoring, keys = RelativeScoring(2, 4, 4).bfloat16(), 2048
    weights, values = torch.full((1, 1, 1, keys), 1 / keys).bfloat16(), torch.zeros(1, 1, keys, 4).bfloat16()
    mixed = scoring.mix(weights, values, torch.full((1, keys), -9))
    assert torch.equal(mixed[0, 0, 0], scoring.value_table[0])


@every_case
def test_it_trains_in_bf16_and_its_attention_is_drawn(case):
    model = make(case)
    batch = collate(model, sentences(9, 3), sentences(4, 8))
    for layers in model.attention(*sentences(6, 5)).values():
        assert all(torch.allclose(weights.sum(2), weights.new_ones(())) for weights in layers)
    exact, rounded = model(batch, 0.1)[0], model.bfloat16()(batch, 0.1)[0]
    assert rounded.item() == pytest.approx(exact.item(), rel=0.05)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(rounded, [*model.parameters()]))


@pytest.mark.parametrize("case", ["weighted", "universal", "learned_positions", "modern", "pruned"])
def test_filling_a_batch_changes_nothing_where_graphs_are_allowed(case):
    model = make(case, PLAIN)
    assert model.config.fixed_shapes
    batch = collate(model, sentences(7, 12), sentences(3, 9))
    filled = cuda_graphs.fill(batch)
    for layout in filled.layouts.values():  # only the GPU's attention takes empty sequences
        object.__setattr__(layout, "offsets", layout.offsets[:19])
    torch.testing.assert_close(model(filled, 0.1), model(batch, 0.1))
    assert not any(layout.plans for layout in filled.layouts.values())  # nothing was derived from the lengths


@pytest.mark.parametrize("case", ["average_attention", "halting", "windowed", "additive", "relative_positions"])
def test_graphs_are_not_allowed_where_the_lengths_or_the_filling_matter(case):
    assert not configured(CASES[case]).fixed_shapes


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    shared = [*toy, "model.dropout=0", "train.max_steps=4", "train.batch_tokens=200", "decode.beam=1"]
    cases = {name: [*shared, *overrides.split()] for name, overrides in TRAINED.items()}
    train_many(1, [[*case, f"run.dir={folder / name}-one", "zero.stage=0"] for name, case in cases.items()])
    two = [
        [*case, f"run.dir={folder / name}", "train.micro_batch_tokens=55", *part]
        + ["train.activation_checkpointing=true"] * (name in ("halting", "relative_positions"))
        for name, case in cases.items()
        for part in (["zero.stage=3", "@stop=2"], ["zero.stage=2"])
    ]
    train_many(2, two)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("case", TRAINED)
def test_two_ranks_on_stage_3_resumed_on_stage_2_take_the_steps_of_one(runs, case):
    assert metrics(runs / case, "step") == [1, 2, 3, 4] and "step 2" in (runs / case / "failure.txt").read_text()
    for key in ("train/loss", "train/grad_norm", "valid/loss"):
        assert metrics(runs / case, key) == pytest.approx(metrics(runs / f"{case}-one", key), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", TRAINED)
def test_its_checkpoint_loads_and_scores_as_in_training(runs, case):
    saved, other = (Translator.load(path) for path in (runs / case / "checkpoints" / "step-4", runs / f"{case}-one"))
    pairs = learner.SOURCES[:3], learner.REFERENCES[:3]
    assert saved.score(*pairs) == pytest.approx(other.score(*pairs), rel=1e-3)
    config = StoredModel.load(runs / case).metadata.model
    assert config.variants and config.variants == configured(TRAINED[case]).variants


@pytest.mark.slow
def test_the_branches_weights_move_under_zero_and_stay_on_the_simplex(runs):
    block = StoredModel.load(runs / "weighted").model.decoder[1]
    for weights in (block.alpha_logits.softmax(0), block.cross_attention.output.kappa_logits.softmax(0)):
        assert weights.min() >= 0 and weights.sum() == pytest.approx(1) and weights[0] != weights[1]


def stored_bytes(module, *arguments):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, id):
        module(*arguments)
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in kept}
    weights = {parameter.untyped_storage().data_ptr() for parameter in module.parameters()}
    return sum(size for at, size in sizes.items() if at not in weights)


def forward_flops(module, *arguments):
    fused = {torch.ops.aten._addmm_activation: lambda _, a, b, **__: 2 * a[0] * a[1] * b[1]}
    with FlopCounterMode(display=False, custom_mapping=fused) as counter, torch.no_grad():
        module(*arguments)
    return counter.get_total_flops()


@pytest.mark.parametrize("case", TRAINED)
def test_the_cost_is_what_torch_counts(case):
    model = Seq2Seq(configured(f"{CASES[case]} model.width=128 model.ffn_width=256 model.value_width=null"), VOCAB)
    cost, (short, long) = Cost(model.config, VOCAB), (collate(model, sentences(n), sentences(n)) for n in (2, 40))
    assert cost.parameters == sum(parameter.numel() for parameter in model.parameters())
    assert short.flops == pytest.approx(3 * forward_flops(model, short, 0.1), rel=0.01)
    planned = cost.activation_bytes(40, 40, itemsize=4, gpu=False, recompute=False)
    assert 0.9 < planned / stored_bytes(model, long, 0.1) < 1.35


def test_a_windows_work_and_memory_are_linear_in_the_length():
    model = make("windowed")
    inputs = [(torch.randn(length, 16, dtype=torch.float64), Layout.of([length])) for length in (256, 2048)]
    costs = [[measure(model.encoder, *given) for measure in (forward_flops, stored_bytes)] for given in inputs]
    assert all(7 < long / short <= 8 for short, long in zip(*costs, strict=True))
    meetings = sum(abs(i - j) <= 2 for i in range(9) for j in range(9)), sum(min(i, 2) + 1 for i in range(9))
    saved = 6 * 2 * 4 * (4 + 3) * (9 * 9 + 9 * 10 / 2 - sum(meetings))
    flops = [Cost(make(case).config, VOCAB).flops(np.array([9]), np.array([9])) for case in ("none", "windowed")]
    assert flops[0] - flops[1] == saved


@pytest.mark.parametrize(("case", "numbers"), [("average_attention", 16), ("windowed", 6 * 4 * (4 + 3))])
@torch.inference_mode()
def test_the_decoding_state_does_not_grow(case, numbers):
    model, cache = make(case).eval(), Cache()
    encoded = model._read(sentences(5))
    for _ in range(40):
        model.decode(torch.tensor([5]), cache, *encoded)
    assert sum(tensor.numel() for tensor in cache.state(0, "self").by_hypothesis.values()) == numbers


def test_input_beyond_the_learned_table_is_translated_and_warned_of(tmp_path, capsys):
    model = learner.untrained(tmp_path / "model", positions="learned", max_positions=64)
    (tmp_path / "in").write_text(f"A dog.\n{'dog ' * 5000}\nA cat.\n")
    assert main(["translate", str(model), "-i", str(tmp_path / "in"), "--beam=1", "--max-length=3"]) == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 3 and re.search(r"line 2 has 5,000 tokens", err)
    trained = StoredModel.load(model).model
    for _ in range(2):
        assert trained.forced([[5] * 70], [[6, 2]]).isfinite().all()
    assert capsys.readouterr().err.count("model.max_positions=64") == 1


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("variant=[additive,modern]", "no dot products, and rotary"),
        ("variant=[additive,relative_positions]", "no dot products, and relative_positions"),
        ("variant=[modern,learned_positions]", "rotary brings its own positions"),
        ("variant=[learned_positions,universal]", "universal brings its own positions"),
        ("variant=[rotary,relative_positions]", "the same distances"),
        ("variant=[average_attention,rotary]", "no queries and keys to carry positions"),
        ("variant=weighted +model.variants.pruned={}", "its branches are the heads of attention, which pruned"),
        ("variant=grouped_query model.variants.grouped_query.groups=3", "cannot form 3 equal groups"),
        ("variant=rotary model.key_width=5", "pairs of columns"),
        ("variant=windowed model.window=null", "model.window is null"),
        ("model.window=4", "has no effect without variant=windowed"),
        ("variant=universal +model.variants.universal.halt=true", "unknown key model.variants.universal.halt. It has"),
        ("variant=rotary model.variants.rotary.base=0", "model.variants.rotary.base=0 is impossible"),
        ("+model.variants.novel={}", "there is no variant novel"),
        ("variant=[windowed,moden]", "unknown variant moden. Did you mean modern?"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(overrides, reason):
    with pytest.raises(InputError, match=re.escape(reason)):
        load_config(overrides.split())


def test_the_order_of_variants_changes_nothing():
    assert configured("variant=[modern,windowed]") == configured("variant=[windowed,modern]")


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["ctranslate2", "huggingface"])
def test_an_export_refuses_a_variant_by_name(runs, tmp_path, capsys, format_name):
    for name in ("windowed", "pruned"):
        assert main(["export", str(runs / name), "--format", format_name, "-o", str(tmp_path / "out")]) == 2
        assert f"variant {name}" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"positions": "learned", "max_positions": 5, "norm_epsilon": 0.1},
        {"positions": "none", "variants": {"rotary": {}}, "norm": "pre"},
        {"positions": "none", "variants": {"rotary": {"base": 7}}, "norm": "post"},
    ],
)
def test_ctranslate2_takes_learned_and_rotary_positions(tmp_path, settings):
    ctranslate2 = pytest.importorskip("ctranslate2")
    model = learner.untrained(tmp_path / "model", **settings)
    assert main(["export", str(model), "--format", "ctranslate2", "-o", str(tmp_path / "out")]) == 0
    (source, target), pieces = sentences(8, 7), learner.vocabulary().pieces()
    (theirs,) = ctranslate2.Translator(str(tmp_path / "out")).score_batch(
        *([[pieces[i] for i in s]] for s in (source, target))
    )
    ours = StoredModel.load(model).model.forced([[*source, 2]], [[*target, 2]])
    assert theirs.log_probs == pytest.approx(ours.tolist(), abs=1e-3)


@pytest.mark.parametrize("settings", [{"positions": "none"}, {"variants": {"rotary": {}}}])
def test_ctranslate2_refuses_a_model_with_no_positions_or_with_two_kinds(tmp_path, capsys, settings):
    model = learner.untrained(tmp_path / "model", **settings)
    assert main(["export", str(model), "--format", "ctranslate2", "-o", str(tmp_path / "out")]) == 2
    assert "cannot be exported to CTranslate2" in capsys.readouterr().err


@pytest.mark.slow
def test_the_variant_in_the_docs_trains_from_another_package(toy, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "variants.md").read_text()
    code, entry = (re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "toml"))
    (tmp_path / "talking.py").write_text(code)
    (info := tmp_path / "talking-1.dist-info").mkdir()  # what pip would install
    (info / "METADATA").write_text("Name: talking\nVersion: 1\n")
    points = entry.replace("project.entry-points.", "").replace('"', "") + "broken = nowhere:Nothing\n"
    (info / "entry_points.txt").write_text(points)
    with monkeypatch.context() as installed:
        installed.syspath_prepend(tmp_path)
        with pytest.raises(InputError, match="the variant broken cannot be loaded from nowhere:Nothing"):
            load_config(["variant=broken"])
        with pytest.raises(InputError, match="relative_positions and talking_heads do not combine: both replace the"):
            load_config(["variant=[talking_heads,relative_positions]"])
        chosen = ["variant=[talking_heads,modern]", "model.variants.talking_heads.after_softmax=true", "zero.stage=3"]
        done = train(1, *toy, *chosen, f"run.dir={tmp_path / 'run'}")
        assert done.statuses == [0], done.stderr
        scoring = StoredModel.load(tmp_path / "run").model.encoder[0].self_attention.scoring
        assert type(scoring).__module__ == "talking" and not torch.equal(
            scoring.after.flatten(), torch.eye(2).flatten()
        )
    with pytest.raises(InputError, match="there is no variant talking_heads. If it comes from another package"):
        Translator.load(tmp_path / "run")
