"""The lexicon, and the training pairs that augmentation makes with it."""

import re
from collections import Counter
from functools import cache
from random import Random

import numpy as np
import pytest
from rapidfuzz.distance import OSA

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.augmented import Augmentation
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.robustness import augmentation
from polyhead.data_pipeline.robustness.augmentation import Augmenter, with_typo
from polyhead.data_pipeline.robustness.lexicon import Lexicon
from polyhead.data_pipeline.robustness.placeholders import MARK
from polyhead.data_pipeline.vocab import Vocabulary

PAIRS = generate()["train"][:2000]


@cache
def vocabulary():
    return Vocabulary.learn([text for pair in PAIRS for text in pair], 1000, tags=["<2de>"])


@cache
def augmenter(strength=1.0, longest=100):
    return Augmenter(vocabulary(), "en", PAIRS, strength, longest)


def packs(count):
    parts = (list(zip(*PAIRS[10 * n : 10 * n + 10], strict=True)) for n in range(count))
    return [Examples.of(source=vocabulary().encode(s), target=vocabulary().encode(t, "target")) for s, t in parts]


def linked(lexicon, source, target):
    aligned = lexicon.align(source, target)
    return {source[slice(*s)]: target[slice(*t)] for s, t in map(aligned.characters, aligned.links)}


def test_words_are_linked_across_another_order_and_a_repeated_one_is_not():
    found = linked(
        Lexicon(PAIRS),
        "The dog sees a cat because a fox can find a cat.",
        "Der Hund sieht eine Katze, weil ein Fuchs eine Katze finden kann.",
    )
    assert (
        found.items() >= {"dog": "Hund", "fox": "Fuchs", "can": "kann", "find": "finden"}.items() and "cat" not in found
    )


def test_the_words_of_a_script_without_spaces_are_its_subwords():
    words = {"dog": "小狗", "cat": "猫", "sees": "看见", "hears": "听见", "fox": "狐狸"}
    sentences = [Random(n).sample(sorted(words), 3) for n in range(100)]
    lexicon = Lexicon([(" ".join(own), "".join(map(words.get, own))) for own in sentences], words.values())
    assert linked(lexicon, "fox sees cat", "猫看见狐狸") == {"fox": "狐狸", "sees": "看见", "cat": "猫"}


def test_both_sides_have_the_same_marks_and_tags_surround_translations():
    draw, wrapped, kinds = Random(0).random, Counter(), Counter()
    for source, target in PAIRS:
        (new_source, new_target), *fragments = augmenter().pairs(f"<2de> {source}", target, draw)
        assert sorted(MARK.findall(new_source)) == sorted(MARK.findall(new_target)) and new_source.startswith("<2de> ")
        assert all(own.startswith("<2de> ") and other.lower() in target.lower() for own, other in fragments)
        for mark in re.findall("([\x0e-\x1b]) dog[\x0e-\x1b]", new_source):
            wrapped[re.search(f"{mark}[^ ]* (\\w+)", new_target)[1]] += ord(mark) % 2 == 0
        kinds.update(fragments=len(fragments), no_stop="." in source and "." not in new_source + new_target)
    assert {word for word, count in wrapped.items() if count} == {"Hund"}
    assert kinds["fragments"] / len(PAIRS) == pytest.approx(augmentation.FRAGMENTS, abs=0.025)
    assert kinds["no_stop"] / sum("." in source for source, _ in PAIRS) == pytest.approx(
        augmentation.NO_STOP, abs=0.025
    )


def test_a_typo_is_one_edit():
    draw = Random(0).random
    distances = Counter(OSA.distance(source, with_typo(source, draw)) for source, _ in PAIRS)
    assert set(distances) <= {0, 1} and distances[1] > 0.9 * len(PAIRS)
    assert with_typo("猫が好きです。", draw) == "猫が好きです。"


def test_numbers_that_the_corpus_translates_are_left_to_the_model():
    sample = [("3 dogs", "drei Hunde"), ("12 dogs", "12 Hunde")] * 30 + [("7", "sieben")]
    made = Augmenter(vocabulary(), "en", sample, 0.0, 100)
    assert made.protection.translated_numbers == ["3"]
    assert made.pairs("3 dogs, 12 cats", "3 Hunde, 12 Katzen", Random(0).random)[0][0][:8] == "3 dogs, "
    assert "12" not in str(made.pairs("3 dogs, 12 cats", "3 Hunde, 12 Katzen", Random(0).random))


def test_no_pair_grows_past_the_longest_of_the_corpus():
    longest = max(int(pack.sizes.max()) for pack in packs(50))
    assert max(augmenter(2.0, longest)(pack, 1).sizes.max() for pack in packs(50)) <= longest
    assert max(augmenter(2.0)(pack, 1).sizes.max() for pack in packs(50)) > longest


def test_workers_give_the_same_packs_and_their_end_costs_nothing(caplog):
    def tokens(rewrite, start=0):
        return [pack["source"].tokens for pack in rewrite(packs(20)[start:], range(start, 20))]

    expected, spread = tokens(Augmentation(augmenter(), 7)), Augmentation(augmenter(), 7, workers=2)
    np.testing.assert_equal(tokens(spread, 5), expected[5:])
    assert not caplog.text
    spread.workers[0].kill()
    np.testing.assert_equal(tokens(spread), expected)
    assert not any(map(np.array_equal, tokens(Augmentation(augmenter(), 8)), expected))
