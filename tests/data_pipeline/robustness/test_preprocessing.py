"""Normalising, truecasing and masking a text."""

import unicodedata
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.robustness.normalisation import form_of, normalise
from polyhead.data_pipeline.robustness.placeholders import Items, assign_marks, has_marks, mask, mask_pair, with_marks
from polyhead.data_pipeline.robustness.spans import Spans
from polyhead.data_pipeline.robustness.truecasing import Truecaser, in_capitals
from polyhead.data_pipeline.vocab import Vocabulary


@cache
def vocabulary():
    return Vocabulary.learn([text for pair in generate()["train"][:2000] for text in pair], 1000)


@pytest.mark.parametrize(
    "odd",
    [
        "Der  Bär\xa0läuft.",
        "\u200eDer Bä\xadr l\u200bäuft.\ufeff",
        "Der\tBär\u2009läuft.\u202c",
        unicodedata.normalize("NFD", "Der Bär läuft."),
        "Der Ba\u200d\u0308r\u3000läu\u200cft\ufe0f.\x07",
    ],
)
def test_what_cannot_be_seen_makes_no_difference(odd):
    assert normalise(odd) == "Der Bär läuft."


@pytest.mark.parametrize(
    "text", ["می\u200cخواهم", "र्\u200dय", "ශ්\u200dරී", "👩\u200d🚀 ❤\ufe0f 1\ufe0f\u20e3", "🏴\U000e0067\U000e007f"]
)
def test_joiners_that_carry_meaning_stay(text):
    assert normalise(text) == text


def test_a_model_of_decomposed_text_gets_decomposed_text():
    assert (form_of(["▁bär", "é"]), form_of(["▁ba\u0308r", "e\u0301", "ñ"]), form_of(["a"])) == ("NFC", "NFD", "NFC")


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("change", [str.upper, str.title])
def test_truecasing_restores_sentences_and_leaves_clean_ones_alone(side, change):
    language, clean = ("en", "de")[side], [pair[side] for pair in generate()["valid"] if "ß" not in pair[side]]
    usual = Truecaser(vocabulary(), language).mistakes([pair[side] for pair in generate()["train"][:2000]])
    truecase = Truecaser(vocabulary(), language, usual)
    assert [truecase(change(text)) for text in clean] == [(text, change is str.upper) for text in clean]
    assert [truecase(text) for text in clean] == [(text, False) for text in clean]


def test_a_model_that_knows_only_capitals_keeps_them():
    texts = [source.upper() for source, _ in generate()["train"][:500]]
    assert Truecaser(Vocabulary.learn(texts, 500), "en")(texts[0]) == (texts[0], False)


def test_capitals_follow_the_language():
    assert (in_capitals("Straße", "de"), in_capitals("iyi ılık", "tr"), in_capitals("iyi", "en")) == (
        "STRAẞE",
        "İYİ ILIK",
        "IYI",
    )


@pytest.mark.parametrize(
    "span",
    [
        *("4817", "1,234.50", "12:30", "2024-12-27", "10 000", "+49 30 1234567", "A380", "3D", "max_size", "$5", "50%"),
        *("https://example.org/a_(b)?c=1&d=2", "www.example.org", "example.com/a", "a.b+c@example.co.uk", "notes.txt"),
        *(
            "/usr/bin/env",
            "C:\\Users\\me",
            "@somebody",
            "#topic",
            "😀",
            "👩\u200d🚀🇩🇪",
            "&amp;",
            "€",
            "<br/>",
            "<b>7</b>",
        ),
        *(
            "%s",
            "%1$d",
            "%(name)s",
            "%.2f",
            "%1",
            "%PRODUCTNAME",
            "{name}",
            "{0}",
            "{}",
            "{{ a.b }}",
            "${HOME}",
            "$HOME",
        ),
        *("Łódź", "北京", "Владимир Путин", "مرحبا", "\U000f0001"),
    ],
)
def test_a_span_is_masked_whole_and_without_the_punctuation_after_it(span):
    for after in (".", ", a cat", " and a cat"):
        masked = mask(f"The dog sees {span}{after}", Spans.of(vocabulary(), []), items := Items())
        assert masked == f"The dog sees \U000f0000{after}" and items.unmasked("\U000f0000") == span


@pytest.mark.parametrize(
    "text", ["Übel, don't!", "a well-known (old) dog; and/or", "Quiz: why?", "2 dogs", "e.g. this"]
)
def test_ordinary_text_has_no_span(text):
    assert mask(text, Spans.of(vocabulary(), ["2"]), Items()) == text


def test_a_script_that_the_vocabulary_knows_in_part_is_no_span():
    spans = Spans(["▁京都", "の", "a"], [])
    assert [found[0] for found in spans.find("鬱蒼たる森のαと1868年")] == ["α", "1868"]


@given(
    st.lists(
        st.sampled_from(["<b>", "</b>", "<i>", "</i>", "<p>", "<br>", "dog", " ", "7", "%s", "😀", "<", "\U000f0000"])
    )
)
def test_masking_loses_nothing(parts):
    text, items = "".join(parts), Items()
    assert items.unmasked(mask(text, Spans.of(vocabulary(), []), items)) == text


def test_a_pair_gets_marks_for_what_both_sides_have():
    items = Items()
    source, target = mask_pair(
        "<b>Open</b> %s or <i>{x}ed file</i> 1,000 times at 5.",
        "Um 17 <b>öffne</b> 1.000 Mal %s.",
        Spans(None, []),
        items,
    )
    marks = assign_marks(source, items)
    assert with_marks(source, marks, items) == "\x0e Open\x0f \x01 or {x}ed file \x02 times at 5."
    assert with_marks(target, marks, items) == "Um 17\x0e öffne\x0f \x02 Mal \x01."


def test_a_tags_marks_leave_the_words_tokens_as_they_are():
    masked = mask("The <b>dog</b> sees <i>a cat</i>.", Spans(), items := Items())
    marked, plain = vocabulary().tokenize(
        [with_marks(masked, assign_marks(masked, items), items), "The dog sees a cat."]
    )
    assert has_marks(vocabulary()) and [token for token in marked if token >= 260] == plain
