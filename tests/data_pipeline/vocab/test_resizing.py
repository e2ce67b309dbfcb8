"""A vocabulary that was trimmed splits its text as before, and one that was extended spells what it could not."""

import published
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from published import PAIRS
from texts import vocabulary as learnt

from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.resizing import Change, resized
from polyhead.train.exchange import from_huggingface
from polyhead.train.exchange.hub import Repository


@pytest.fixture(scope="module", params=["learnt", "nllb", "m2m", "t5", "marian"])
def vocabulary(request, tmp_path_factory):
    if request.param == "learnt":
        return learnt()
    folder = published.save(request.param, tmp_path_factory.mktemp("resizing") / "model")
    return from_huggingface.read(Repository(str(folder))).vocabulary


def spelt(vocabulary, texts):
    pieces = vocabulary.pieces()
    return [[pieces[number] for number in row] for row in vocabulary.encode(texts)]


@settings(max_examples=8, suppress_health_check=[HealthCheck.differing_executors])
@given(st.lists(st.sampled_from([source for source, _ in PAIRS]), min_size=1, max_size=3))
def test_trimming_keeps_the_split_of_its_text_and_spells_other_words_in_smaller_pieces(vocabulary, texts):
    letters = {piece for piece in vocabulary.pieces() if len(piece) == 1}
    trimmed = resized(vocabulary, Change(kept={piece for row in spelt(vocabulary, texts) for piece in row} | letters))
    assert spelt(trimmed, texts) == spelt(vocabulary, texts) and len(trimmed) < len(vocabulary)
    others = [source for source, _ in PAIRS[:20]]
    assert [*map(trimmed.decode, trimmed.encode(others))] == others


def test_a_new_tag_is_one_subword_and_a_new_character_survives(vocabulary, tmp_path):
    grown = resized(vocabulary, Change(characters=["ë"], tags=["<bt>"]))
    grown.save(tmp_path)
    grown, text = Vocabulary.load(tmp_path), PAIRS[0][0]
    tagged, plain = spelt(grown, [f"<bt> {text}", text])
    assert tagged[:] == [*plain[: len(grown.lead)], tagged[len(grown.lead)], *plain[len(grown.lead) :]]
    assert plain == spelt(vocabulary, [text])[0]
    assert grown.decode(grown.encode(["Thë dog"], "target")[0]) == "Thë dog"
