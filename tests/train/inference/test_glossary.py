"""Which terms of a glossary a text holds."""

import unicodedata

import pytest

from polyhead.train.inference.glossary import Glossary


def test_a_glossary_matches_whole_words_and_the_longest_term():
    glossary = Glossary({"flu": "Grippe", "1918 flu": "Grippe von 1918", "COVID-19": "Corona", "流感": "flu", " ": "x"})
    found = glossary.required("The 1918 Flu, fluid, covid-19 and flu: 有流感吗 1918")
    assert found == ["Grippe von 1918", "Corona", "Grippe", "flu"]
    assert Glossary({"a": "1", "a b c": "3", "a b": "2"}).required("a b c a b a") == ["3", "2", "1"]


@pytest.mark.parametrize(
    ("term", "other"),
    [
        ("पान", "पानी"),
        ("नी", "पानी"),
        ("কল", "কলা"),
        ("கல", "கல்வி"),
        ("كتب", "كتبُهم"),
        ("שלו", "שלוֹם"),
        ("می", "می\u200cروم"),
        ("มาก", "มากิน"),
        ("น", "นำ"),
        ("cafe", "cafe\u0301"),
        ("か", "か\u3099"),
        ("stanbul", "İstanbul"),
    ],
)
def test_a_combining_mark_does_not_end_a_word(term, other):
    glossary = Glossary({term: "found"})
    assert glossary.required(f"x {other} y") == [] and glossary.required(f"{other}, {term}.") == ["found"]


@pytest.mark.parametrize("term", ["Café", "Việt Nam", "한국", "ज़मीन"])
def test_composed_and_decomposed_spellings_match(term):
    composed, decomposed = (unicodedata.normalize(form, term) for form in ("NFC", "NFD"))
    assert (
        Glossary({composed: "a"}).required(decomposed.upper())
        == Glossary({decomposed: "a"}).required(composed)
        == ["a"]
    )
