"""The searches against exhaustive search and other plain references on the full pass."""

from collections import Counter
from itertools import product

import pytest
import torch

from polyhead.data_pipeline.batch import Layout
from polyhead.data_pipeline.vocab import BOS, EOS, PAD, UNK
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.search import Goal, LengthPenalty, Symbols
from polyhead.train.search.beam import beam_search, top
from polyhead.train.search.constraints import Constraints
from polyhead.train.search.ensemble import Ensemble
from polyhead.train.search.sampling import Sampler, sample

SYMBOLS = Symbols(BOS, EOS, (UNK, BOS, PAD))
WORDS = [4, 5, 6]
GNMT = LengthPenalty("gnmt", 0.6)
DIVISORS = {"gnmt": lambda length: (5 + length) / 6, "fairseq": lambda length: length}


def make(seed, vocab=7, width=16):
    torch.manual_seed(seed)
    model = Seq2Seq(ModelConfig(encoder_layers=1, decoder_layers=2, width=width, ffn_width=16, heads=2), vocab)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model.requires_grad_(False).eval()


def search(model, sources, goals, beam, nbest=1, penalty=GNMT, ngram=0):
    goals = [goals] * len(sources) if isinstance(goals, Goal) else goals
    return beam_search(model.start(sources), Constraints(SYMBOLS, goals, ngram), penalty, beam, nbest)


def log_probabilities(model, source, outputs):
    """[outputs, length + 1, vocabulary], for outputs of one length."""
    layout = Layout.of([len(source)] * len(outputs))
    memory = model.encode(torch.tensor(source * len(outputs)), layout)
    decoder_input = torch.tensor([[BOS, *output] for output in outputs])
    x = model.decode(decoder_input.flatten(), Layout.of([decoder_input.shape[1]] * len(outputs)), memory, layout)
    return model.log_probabilities(x).view(*decoder_input.shape, -1)


def exhaustive(models, source, longest, kind="gnmt", alpha=0.6):
    """Every output with its score, the best first."""
    scored = []
    for length in range(1, longest + 1):
        outputs = [list(words) for words in product(WORDS, repeat=length)]
        mean = torch.stack([log_probabilities(model, source, outputs).exp() for model in models]).mean(0)
        totals = mean.log().gather(2, torch.tensor([[*output, EOS] for output in outputs])[:, :, None]).sum((1, 2))
        scored += zip(outputs, (totals / DIVISORS[kind](length + 1) ** alpha).tolist(), strict=True)
    return sorted(scored, key=lambda pair: -pair[1])


def assert_leads(found, expected, count):
    assert [h.tokens for h in found[:count]] == [tokens for tokens, _ in expected[:count]]
    assert [h.score for h in found[:count]] == pytest.approx([score for _, score in expected[:count]], abs=1e-4)


def holds(tokens, term):
    return any(tokens[i : i + len(term)] == term for i in range(len(tokens)))


@pytest.mark.parametrize(("kind", "alpha"), [("gnmt", 0.0), ("gnmt", 0.6), ("gnmt", 3.0), ("fairseq", 1.0)])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("nbest", [1, 5])
def test_a_wide_beam_finds_what_exhaustive_search_does(seed, kind, alpha, nbest):
    model, sources = make(seed), [[4, EOS], [6, 5, EOS]]
    results = search(model, sources, [Goal(3), Goal(4)], 300, nbest, LengthPenalty(kind, alpha))
    for source, longest, found in zip(sources, (3, 4), results, strict=True):
        assert_leads(found, exhaustive([model], source, longest, kind, alpha), nbest)


@pytest.mark.parametrize(
    ("goal", "ngram", "allowed"),
    [
        (Goal(5, min_length=4), 0, lambda t: len(t) >= 4),
        (Goal(5, prefix=[6, 4]), 0, lambda t: t[:2] == [6, 4]),
        (Goal(5, min_length=3), 1, lambda t: len(set(t)) == len(t) >= 3),
        (Goal(5, min_length=4), 2, lambda t: len(set(zip(t, t[1:], strict=False))) == len(t) - 1 >= 3),
        (Goal(5, terms=[[5, 5, 6]]), 0, lambda t: holds(t, [5, 5, 6])),
        (Goal(5, prefix=[4], terms=[[6, 5], [5, 4]]), 0, lambda t: t[0] == 4 and holds(t, [6, 5]) and holds(t, [5, 4])),
    ],
    ids=["min length", "prefix", "unigrams", "bigrams", "term", "overlapping terms"],
)
def test_a_constrained_search_finds_the_best_outputs_that_meet_the_constraint(goal, ngram, allowed):
    model, source = make(2), [6, 5, EOS]
    everything = exhaustive([model], source, 5)
    expected = [pair for pair in everything if allowed(pair[0])]
    assert expected[:3] != everything[:3]
    assert_leads(search(model, [source], goal, 400, 3, ngram=ngram)[0], expected, 3)


@pytest.mark.parametrize("beam", [1, 2, 5])
def test_any_beam_writes_the_terms_when_there_is_just_room(beam):
    terms = [[9, 4, 9], [11], [7, 7]]
    for (found,) in (search(make(seed, 12), [[4, 8, EOS]], Goal(6, terms=terms), beam) for seed in range(4)):
        assert found and all(holds(h.tokens, term) for h in found for term in terms)


def test_an_ensemble_searches_the_mean_probability():
    models, source = [make(0), make(1, width=8)], [6, 5, EOS]
    (found,) = beam_search(Ensemble([m.start([source]) for m in models]), Constraints(SYMBOLS, [Goal(4)]), GNMT, 300, 5)
    assert_leads(found, exhaustive(models, source, 4), 5)


@pytest.mark.parametrize("seed", range(6))
def test_a_beam_of_one_is_greedy(seed):
    model, source, words = make(seed), [5, 4, 6, EOS], []
    while len(words) < 20:
        scores = log_probabilities(model, source, [words])[0, -1]
        if (word := max(WORDS + [EOS] * bool(words), key=lambda token: scores[token])) == EOS:
            break
        words.append(word)
    assert search(model, [source], Goal(20), 1, penalty=LengthPenalty("gnmt", 2.0))[0][0].tokens == words


@pytest.mark.parametrize("beam", [1, 4])
def test_batching_does_not_change_a_result_and_finished_sentences_leave(beam):
    model = make(1, vocab=12)
    sources = [[*torch.randint(4, 12, (length,)).tolist(), EOS] for length in (1, 9, 3, 14, 3, 6)]
    goals = [Goal(len(source) + 5, terms=[[8]] * (i == 2), prefix=[7] * (i == 4)) for i, source in enumerate(sources)]
    rows = []
    hook = model.decoder[0].register_forward_hook(lambda _, __, output: rows.append(len(output)))
    together = [found[0].tokens for found in search(model, sources, goals, beam)]
    hook.remove()
    assert together == [search(model, [s], goal, beam)[0][0].tokens for s, goal in zip(sources, goals, strict=True)]
    assert rows[-1] < max(rows) == 6 * beam


@pytest.mark.parametrize("size", [7, 1024, 1100])
def test_the_blockwise_top_is_torchs(size):
    scores = torch.randn(50, size)
    scores[0, -1], scores[1, :4] = 9, torch.tensor([6.0, 9, 7, 8])
    torch.testing.assert_close(top(scores, 4), tuple(scores.topk(4)))


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(), [0.15, 0.5, 0, 0.05, 0.3]),
        (Sampler(temperature=0.5), [0.15**2, 0.5**2, 0, 0.05**2, 0.3**2]),
        (Sampler(top_k=3), [0.15, 0.5, 0, 0, 0.3]),
        (Sampler(top_p=0.6), [0, 0.5, 0, 0, 0.3]),
        (Sampler(top_k=9, top_p=0.1), [0, 1, 0, 0, 0]),
    ],
)
def test_a_sampler_draws_from_the_stated_distribution(sampler, weights):
    scores = torch.tensor([0.15, 0.5, 0, 0.05, 0.3]).log().expand(1000, -1)
    shares = sampler.draw(scores, torch.arange(1000, dtype=torch.float64) / 1000).bincount(minlength=5) / 1000
    assert shares.tolist() == pytest.approx([weight / sum(weights) for weight in weights], abs=0.002)


def test_samples_follow_the_model_and_carry_its_scores():
    model, source, count = make(0), [6, 5, EOS], 2000
    rules = Constraints(SYMBOLS, [Goal(3)] * count)
    drawn = [h for (h,) in sample(model.start([source] * count), rules, GNMT, Sampler(), [[i] for i in range(count)])]
    scores = {tuple(tokens): score for tokens, score in exhaustive([model], source, 3)}
    assert [h.score for h in drawn] == pytest.approx([scores[tuple(h.tokens)] for h in drawn], abs=1e-4)
    firsts, expected = (
        Counter(h.tokens[0] for h in drawn),
        log_probabilities(model, source, [[]])[0, 0, WORDS].softmax(0),
    )
    assert [firsts[word] / count for word in WORDS] == pytest.approx(expected.tolist(), abs=0.04)


def test_a_model_with_broken_weights_still_ends():
    model = make(0)
    model.embedding.fill_(torch.nan)
    assert search(model, [[4, EOS]], Goal(5), 2) == search(model, [[4, EOS]], Goal(5, terms=[[5]]), 2) == [[]]
    assert sample(model.start([[4, EOS]]), Constraints(SYMBOLS, [Goal(5)]), GNMT, Sampler(), [[1]]) == [[]]
