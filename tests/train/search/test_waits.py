"""How often each search makes the host wait for a GPU, counted on a mock of one."""

import numpy as np
import pytest
import torch
from mock_gpu import GPU, MockGpu

from polyhead.data_pipeline.vocab import BOS, EOS, PAD, UNK
from polyhead.train.models.gpt import GPT, CachedReader
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.search import Goal, LengthPenalty, Symbols
from polyhead.train.search.beam import beam_search
from polyhead.train.search.constraints import Constraints
from polyhead.train.search.ensemble import Ensemble
from polyhead.train.search.sampling import Sampler, sample
from polyhead.train.search.transfers import upload
from polyhead.train.search.transformers_beam import TransformersBeam

SOURCES = [[4, 7, EOS], [9, EOS], [5, 6, 8, 4, EOS], [8, 8, EOS]]
GOALS = [Goal(2), Goal(9, min_length=5), Goal(13, min_length=13, prefix=[6, 5]), Goal(12)]
WITH_TERMS = [Goal(6, terms=[[5, 6]]), Goal(7), Goal(9, terms=[[7], [4, 4]]), Goal(5, terms=[[9]])]
PENALTY, SEEDS = LengthPenalty("gnmt", 0.6), [[seed] for seed in range(4)]

# Each has its goals, the n-grams that it blocks, the search, and its steps for each wait.
SEARCHES = {
    "beam": (GOALS, 0, lambda *given: beam_search(*given, 3, 2), 1),
    "beam without repeats": (GOALS, 2, lambda *given: beam_search(*given, 3), 1),
    "terms": (WITH_TERMS, 0, lambda *given: beam_search(*given, 6), 1),
    "transformers": (GOALS, 3, lambda *given: TransformersBeam(False, True)(*given, 3, 1), 1),
    "greedy": (GOALS, 0, lambda *given: beam_search(*given, 1), 4),
    "greedy without repeats": (GOALS, 2, lambda *given: beam_search(*given, 1), 1),
    "sampling": (GOALS, 0, lambda *given: sample(*given, Sampler(), SEEDS), 4),
    "nucleus": (GOALS, 0, lambda *given: sample(*given, Sampler(0.8, 5, 0.9), SEEDS), 4),
}


def make(kind, encoder_layers):
    torch.manual_seed(0)
    shape = ModelConfig(encoder_layers=encoder_layers, decoder_layers=1, width=16, ffn_width=16, heads=2)
    return kind(shape, 10).requires_grad_(False).eval()


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_waits_once_in_so_many_steps_and_finds_what_it_does_on_a_cpu(name):
    (goals, ngram, search, steps_for_a_wait), model, steps = SEARCHES[name], make(Seq2Seq, 1), []

    def run(decoder):
        found = search(Ensemble([decoder]), Constraints(Symbols(BOS, EOS, (UNK, BOS, PAD)), goals, ngram), PENALTY)
        return [[(h.tokens, h.score) for h in some] for some in found]

    expected = run(model.start(SOURCES))
    model.decoder.register_forward_hook(lambda *_: steps.append(1))
    with MockGpu(model) as gpu:
        decoder = model.start(SOURCES)
        gpu.waits.clear()  # The encoder copies its plans once for each batch.
        found = run(decoder)
    assert all(found) and found == [
        [(tokens, pytest.approx(score, abs=1e-5)) for tokens, score in some] for some in expected
    ]
    assert len(steps) > 6 and gpu.waits.total() == gpu.waits["read"] == -(-len(steps) // steps_for_a_wait)


def test_a_language_model_takes_a_token_without_a_wait():
    with MockGpu(model := make(GPT, 0)) as gpu:
        reader = CachedReader(model, 16)
        reader.read([4, 5, 6])
        gpu.waits.clear()
        assert reader.read([7]).is_cuda and not gpu.waits.total()


@pytest.mark.parametrize(
    ("action", "waits"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: bool(x.any()), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu().numpy(), 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[[0, 1], np.array([1, 2])], 2),
        (lambda x: x.__setitem__(x[:, 0].argmax()[None], 0.0), 1),
        (lambda x: torch.tensor([1], device=x.device), 1),
        (lambda x: torch.ones(1).to(GPU, non_blocking=True), 1),
        (lambda x: x.index_select(0, upload([1], x.device))[:, 1:].softmax(1), 0),
    ],
)
def test_the_mock_counts_each_cause_of_a_wait(action, waits):
    with MockGpu(layer := torch.nn.Linear(3, 3)) as gpu:
        action(layer.weight.detach())
    assert gpu.waits.total() == waits
