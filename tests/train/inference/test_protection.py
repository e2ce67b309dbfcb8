"""Whatever a model writes, a line comes back with all its spans, and well-formed."""

import re
from random import Random
from xml.etree import ElementTree

import learner
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.robustness import Protection
from polyhead.train import Translator
from polyhead.train.inference.batching import BatchDecoder
from polyhead.train.inference.lines import Answer, Line, Translation
from polyhead.train.inference.options import Options
from polyhead.train.inference.protection.protector import Protector
from polyhead.train.inference.protection.restoring import lost_numbers
from polyhead.train.search import Symbols
from polyhead.train.storage.model_folder import StoredModel

LEARNT = Protection(placeholders=True, translated_numbers=[], cased_words=[])
SPANS = ["https://example.org/a?b=1", "%s", "{name}", "😀", "Łódź", '<x id="1"/>', "<br/>", "&amp;"]
TEXT = st.lists(st.sampled_from(["the dog", "sees", "a cat.", "why?", *SPANS]), min_size=1, max_size=4).map(" ".join)
MARKUP = st.recursive(
    TEXT,
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["b", "i", "p", 'a href="x.  y"']), inner).map(
            lambda pair: f"<{pair[0]}>{pair[1]}</{pair[0].split()[0]}>"
        ),
        st.lists(inner, min_size=2, max_size=4).map(" ".join),
    ),
    max_leaves=14,
)


@pytest.fixture(scope="module")
def stored(folder):
    return StoredModel.load(folder)


def through(stored, write, text, *, learnt=True, language="de", **options):
    """Translate a line with a model that turns each input into `write(input)`."""

    def decode(lines, _):
        return [Answer(line, [Translation(write(line.text), -1.0, -1.0)]) for line in lines]

    metadata = stored.metadata.model_copy(update={"protection": LEARNT if learnt else None, "target_lang": language})
    engine = BatchDecoder([stored.model], Symbols.of(stored.vocabulary))
    protector = Protector(engine, stored.vocabulary, metadata, decode, lambda text: ([], text))
    (answer,) = protector.answer([Line(1, text)], Options.of(metadata.decode, options))
    return answer


@given(MARKUP, st.booleans())
def test_a_model_that_copies_gives_the_line_back(stored, text, learnt):
    assert through(stored, str, text, learnt=learnt).translations[0].text == text


@given(MARKUP, st.booleans(), st.integers(0, 1000))
def test_a_model_that_drops_repeats_and_shuffles_loses_no_span_and_breaks_no_markup(stored, text, learnt, seed):
    random, text = Random(seed), f"{text}<hr/>"

    def garble(source):
        parts = [*re.findall(r"[\x01-\x1b]|<[^>]*>|[^\s<\x01-\x1b]+", source), "Hund", "<", "&", "\x03", "\x10"]
        return " ".join(random.choices(parts, k=len(parts)))

    output = through(stored, garble, text, learnt=learnt).translations[0].text
    ElementTree.fromstring(f"<r>{output}</r>")
    assert sorted(re.findall("<[^>]*>", output)) == sorted(re.findall("<[^>]*>", text))
    assert all(output.count(span) >= text.count(span) for span in SPANS)


def test_items_follow_their_marks_and_sentences_keep_their_tags(stored):
    table = {
        "The\x0e dog\x0f sees \x01 at \x02.": "Um \x02 sieht der\x0e Hund\x0f \x01.",
        "A cat.": "Eine Katze.",
        "The owl.": "Die Eule.",
    }
    output = through(
        stored, table.get, "<p>The <b>dog</b> sees %s at 12:30.</p><i>A cat. The owl.</i> 😀"
    ).translations[0]
    assert (
        output.text == "<p>Um 12:30 sieht der <b>Hund</b> %s.</p><i>Eine Katze. Die Eule.</i> 😀" and output.score == -3
    )
    chinese = through(
        stored, {"A cat.": "猫。", "The owl.": "鸟。"}.get, "<b>A cat.</b> <i>The owl.</i>", language="zh"
    )
    assert chinese.translations[0].text == "<b>猫。</b><i>鸟。</i>"


def test_capitals_come_back_but_spans_keep_their_case(stored):
    write = {"The dog sees \x01.": "Der Hund grüßt \x01."}.get
    assert through(stored, write, "THE DOG SEES {name}.").translations[0].text == "DER HUND GRÜẞT {name}."


def test_a_term_takes_the_place_of_the_models_word_and_may_change_an_article(stored):
    table = {"A\x0e dog\x0f sees.": "Ein\x0e Hund\x0f sieht.", "A dog sees.": "Ein Hund sieht. Töle"}
    assert through(stored, table.get, "A dog sees.", glossary={"dog": "Töle"}).translations[0].text == "Ein Töle sieht."
    table["A dog sees."] = "Eine Töle sieht."
    assert (
        through(stored, table.get, "A dog sees.", glossary={"dog": "Töle"}).translations[0].text == "Eine Töle sieht."
    )
    found = through(stored, str, "The A380 is at www.a380.org.", glossary={"A380": "Riese"})
    assert found.translations[0].text == "The Riese is at www.a380.org."


def test_deep_nesting_and_more_spans_than_marks_come_back(stored):
    for text in ("a <b>" * 2000 + "dog" + "</b> a" * 2000, "the dog " + " or ".join(map(str, range(100, 130)))):
        assert through(stored, str, text).translations[0].text == text


@pytest.mark.parametrize(
    ("source", "output", "lost"),
    [
        ("17 dogs", "14 Hunde", ["17"]),
        ("number 4817", "Nummer 48170", ["4817"]),
        ("2 dogs", "Zwei Hunde", []),
        ("1,234.5 m", "1.234,5 m", []),
        ("on 2024-03-07", "am 7.3.2024", []),
        ("in 1868", "١٨٦٨", []),
        ("10,000", "10\xa0000", []),
    ],
)
def test_which_numbers_count_as_lost(source, output, lost):
    assert lost_numbers(source, output) == lost


def test_a_model_without_placeholders_gets_all_that_needs_no_training(folder, caplog):
    translator = Translator.load(folder)
    clean = translator.translate(learner.SOURCES)
    assert (
        translator.translate("\u200e" + text.replace(" ", "\xa0 ").replace("e", "e\xad") for text in learner.SOURCES)
        == clean
    )
    assert translator.translate(map(str.title, learner.SOURCES)) == clean
    assert translator.translate(map(str.upper, learner.SOURCES)) == [text.replace("ß", "ẞ").upper() for text in clean]
    assert translator.translate(f"{text} 🎉" for text in learner.SOURCES) == [f"{text} 🎉" for text in clean]
    nothing = ["2024", "* * *", "😀", "https://example.org/", "<br/>", "{name}: %d"]
    assert translator.translate(nothing) == nothing != translator.translate(nothing, protect=False)

    tagged = translator.translate(re.sub(r"(\w+)(\W*)$", r"<b>\1</b>\2", text) for text in learner.SOURCES)
    assert [re.sub("</?b>", "", text) for text in tagged] == clean
    caplog.clear()
    translator.translate(["The dog sees 4817 cats."])
    assert "has a number that its translation lacks: 4817" in caplog.text


def test_a_line_of_too_many_spans_is_refused(folder):
    with pytest.raises(InputError, match="over 60,000 tags"):
        Translator.load(folder).translate(["a %s " * 60_001])
