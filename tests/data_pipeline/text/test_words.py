import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polyhead.data_pipeline.text.words import words
from polyhead.data_pipeline.transforms import noise
from polyhead.train.scoring import words as scoring


@pytest.mark.parametrize(
    "expected",
    [
        ["पानी", " ", "पान", "।"],
        ["தமிழ்", " ", "كَتَبَ", " ", "שָׁלוֹם", " ", "e\u0301te\u0301"],
        ["می\u200cخواهم", " ", "ශ්\u200dරී", " ", "co\xadop", "\u200e"],
        ["น้ำ", "ดื่", "ม", "ស្រុ", "ក", "北", "京", "abc", "の", "\u3000", "ན", "་", "བོད"],
        ["it", "'", "s", " ", "a_1", " ", "❤️", "👍🏽"],
    ],
)
def test_a_word_keeps_its_marks_and_joiners(expected):
    assert words("".join(expected)) == [word for word in expected if word.strip()]


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_the_words_hold_everything_but_the_spaces(text):
    assert "".join(words(text)) == "".join(text.split())


def test_scores_count_a_character_and_its_marks_as_one_word():
    assert scoring.words("ดื่ม, पानी! می\u200cرود A_b") == ["ดื่", "ม", "पानी", "می\u200cرود", "a", "b"]


@pytest.mark.parametrize("word", ["किताबें", unicodedata.normalize("NFD", "préféré")])
def test_noise_misspells_words_with_marks_as_often_as_others(word):
    def misspelt(word):
        noised = [noise.corrupt(word, 0.5, seed) for seed in range(600)]
        return sum(word not in text.lower() for text in noised)

    assert misspelt(word) == pytest.approx(misspelt("книгами"), rel=0.25)


def test_a_clitic_is_split_from_a_word_that_ends_in_a_mark():
    assert noise.split_punctuation("the cafe\u0301's door") == "the cafe\u0301 's door"
