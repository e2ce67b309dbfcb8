"""The generated corpus, and text that is given back through the vocabulary."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.vocab import EOS, UNK, Vocabulary

characters = st.characters(codec="utf-8", exclude_characters="\n\0\ufeff") | st.sampled_from("\r\u2028\x85\t ▁")


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.learn([text for pair in generate()["valid"] for text in pair], 400)


@given(text=st.text(characters))
@example(text="你好，世界？ ½ 😀")
@example(text="▁a ▁▁ b\U000f0000▁")
@example(text="<unk> <s> </s> <0x41> ﬁ  \u00a0Å\u030a \ufffd")
def test_the_vocabulary_loses_no_character(vocabulary, text):
    (ids,) = vocabulary.encode([text])
    assert vocabulary.decode(ids) == text
    assert UNK not in ids and ids.index(EOS) == len(ids) - 1


def test_a_vocabulary_too_small_for_the_alphabet_is_refused():
    with pytest.raises(InputError, match=r"data.vocab_size=100 is too small.* take 260 pieces"):
        Vocabulary.learn(["abc"], 100)


def test_no_generated_sentence_is_in_two_splits():
    for side in (0, 1):
        train, valid, test = ({pair[side] for pair in generate()[name]} for name in ("train", "valid", "test"))
        assert len(test) == 200 and not train & (valid | test) and not valid & test
