"""The data order, and its division among ranks."""

from collections import Counter
from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.loader import Loader
from polyhead.data_pipeline.loading.order import Mixture, Order, mix, quotas

seeds = st.integers(0, 2**63 - 1)
lengths = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=80)


def numbered(pairs):
    """Every token of a pair is the pair's number."""
    return Examples.of(
        **{side: [[i] * pair[s] for i, pair in enumerate(pairs)] for s, side in enumerate(("source", "target"))}
    )


def numbers(examples):
    return [row[0] for row in examples["target"].tolist()]


@given(st.integers(1, 700), seeds, st.integers(0, 10**9))
def test_every_epoch_has_each_pack_once(packs, seed, epoch):
    order = Order(packs, seed)
    assert sorted(order[epoch * packs + i] for i in range(packs)) == list(range(packs))


def test_epochs_and_seeds_have_unrelated_orders():
    size = 5000
    orders = [range(size), *([Order(size, s)[e * size + i] for i in range(size)] for s, e in ((1, 0), (1, 1), (2, 0)))]
    orders.append(np.roll(orders[1], 1))  # nor does a pack foretell the next
    assert np.abs(np.corrcoef(orders) - np.eye(5)).max() < 0.05


def test_the_hash_is_splitmix64():
    """Its first output from the seed 0, as published. Stored runs resume only while this holds."""
    assert mix(0) == 0xE220A8397B1DCDAF


@given(lengths, st.integers(1, 12), st.integers(1, 9), st.integers(0, 10**12), st.integers(40, 200))
def test_ranks_divide_a_step_without_loss_or_overlap(pairs, step_packs, ranks, position, budget):
    packs = numbered(pairs).cut(60)
    order = Order(len(packs), 7)
    expected = [n for i in range(step_packs) for n in numbers(packs[order[position + i]])]
    got = []
    for rank in range(ranks):
        for part in Loader(packs, order, step_packs, budget, lambda e: e, rank, ranks).micro_batches(position):
            assert 0 < len(part["source"].tokens) <= budget and len(part["target"].tokens) <= budget
            assert [len(row) for row in part["source"].tolist()] == [pairs[n][0] for n in numbers(part)]
            got += numbers(part)
    assert got == expected


@given(lengths, st.integers(0, 20))
def test_a_loader_resumes_from_one_integer(pairs, taken):
    packs = numbered(pairs).cut(60)
    loader = Loader(packs, Order(len(packs), 3), 3, 100, numbers)
    assert list(islice(loader.steps(0), taken, taken + 3)) == list(islice(loader.steps(3 * taken), 3))


def test_ranks_are_evenly_loaded_when_packs_do_not_divide():
    packs = numbered([(10, 10)] * 2500).cut(1000)
    loads = Counter(len(Loader(packs, Order(25, 1), 25, 10**6, None, rank, 16).share(0)) for rank in range(16))
    assert set(loads) == {156, 157}


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=2, max_size=4), seeds, st.integers(0, 10**9)
)
def test_a_mixture_keeps_its_quotas_and_goes_through_each_corpus_evenly(corpora, seed, first):
    packs, shares = zip(*corpora, strict=True)
    order, epoch, starts = Mixture(packs, shares, seed), sum(shares), np.cumsum([0, *packs])
    drawn = [order[first * epoch + i] for i in range(epoch)]
    assert np.histogram(drawn, starts - 0.5)[0].tolist() == list(shares)
    counts = np.bincount([order[i] for i in range(3 * epoch)], minlength=sum(packs))
    assert all(np.ptp(of_corpus) <= 1 for of_corpus in np.split(counts, starts[1:-1]))


def test_quotas_follow_the_shares_and_starve_no_corpus():
    assert quotas([3, 1], 1000) == [750, 250]
    assert quotas([1e308, 1e308, 1e-9], 100) == [50, 50, 1]
