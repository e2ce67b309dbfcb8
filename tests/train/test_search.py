"""Beam search against exhaustive and greedy search on the full pass."""

from itertools import product

import pytest
import torch

from polyhead.data_pipeline.batch import Layout
from polyhead.data_pipeline.vocab import BOS, EOS
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.search import beam_search

WORDS = [4, 5, 6]


def make(seed, vocab=7):
    torch.manual_seed(seed)
    model = Seq2Seq(ModelConfig(encoder_layers=1, decoder_layers=2, width=16, ffn_width=16, heads=2), vocab)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model.requires_grad_(False).eval()


def log_probabilities(model, source, prefix):
    layout = Layout.of([len(source)])
    memory = model.encode(torch.tensor(source), layout)
    return model.log_probabilities(
        model.decode(torch.tensor([BOS, *prefix]), Layout.of([len(prefix) + 1]), memory, layout)
    )


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_what_exhaustive_search_does(seed, alpha):
    model, sources = make(seed), [[4, EOS], [6, 5, EOS]]

    def score(source, words):
        total = log_probabilities(model, source, words)[range(len(words) + 1), [*words, EOS]].sum().item()
        return total / ((5 + len(words) + 1) / 6) ** alpha

    for source, found in zip(sources, beam_search(model, sources, 300, alpha, extra_length=2), strict=True):
        candidates = [list(words) for n in range(1, len(source) + 2) for words in product(WORDS, repeat=n)]
        best = max(candidates, key=lambda words: score(source, words))
        assert found.tokens == best
        assert found.score == pytest.approx(score(source, best), abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_beam_of_one_is_greedy(seed):
    model, source, words = make(seed), [5, 4, 6, EOS], []
    while len(words) < len(source) + 50 - 1:
        scores = log_probabilities(model, source, words)[-1]
        if (word := max(WORDS + [EOS] * bool(words), key=lambda token: scores[token])) == EOS:
            break
        words.append(word)
    assert beam_search(model, [source], 1, 0.6)[0].tokens == words


@pytest.mark.parametrize("beam", [1, 4])
def test_batching_does_not_change_a_result(beam):
    model = make(1, vocab=12)
    sources = [[*torch.randint(4, 12, (length,)).tolist(), EOS] for length in (1, 9, 3, 14, 3, 6)]
    together = beam_search(model, sources, beam, 0.6, extra_length=5)
    alone = [beam_search(model, [source], beam, 0.6, extra_length=5)[0] for source in sources]
    assert [found.tokens for found in together] == [found.tokens for found in alone]
    assert len({len(found.tokens) for found in together}) > 1


def test_a_model_with_broken_weights_still_ends():
    model = make(0)
    model.embedding.fill_(torch.nan)
    assert beam_search(model, [[4, EOS]], 2, 0.6, extra_length=3)[0].tokens == []
