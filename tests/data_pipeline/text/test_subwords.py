"""Each vocabulary is learnt by the library that defines its kind, which also decodes the runs."""

import io
import unicodedata
from itertools import accumulate

import pytest
import sentencepiece
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, CharBPETokenizer

from polyhead.data_pipeline.text.sentences import cut

KNOWN = ["the small dogs and these old cats run in a garden", "Ġgantija पानी किताब ดื่มน้ำ 你好 ▁ ##"] * 5
LEARNERS = {
    "bytes": ByteLevelBPETokenizer,
    "wordpiece": lambda: BertWordPieceTokenizer(lowercase=False, strip_accents=False),
    "suffix": CharBPETokenizer,
}


@pytest.fixture(scope="module", params=["sentencepiece", *LEARNERS])
def vocabulary(request):
    """Return the pieces, and functions that encode and decode."""
    if request.param == "sentencepiece":
        model = io.BytesIO()
        options = {"vocab_size": 310, "byte_fallback": True, "model_type": "bpe", "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(KNOWN), model_writer=model, **options)
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        return processor.id_to_piece(list(range(len(processor)))), processor.encode, processor.decode
    tokenizer = LEARNERS[request.param]()
    tokenizer.train_from_iterator(KNOWN, 300 if request.param == "bytes" else 80, show_progress=False)
    pieces = [tokenizer.id_to_token(number) for number in range(tokenizer.get_vocab_size())]
    return pieces, lambda text: tokenizer.encode(text, add_special_tokens=False).ids, tokenizer.decode


@pytest.mark.parametrize("most", [12, 17, 50])
def test_runs_end_between_words_in_every_kind_of_vocabulary(vocabulary, most):
    pieces, encode, decode = vocabulary
    text = "the llamas and all these dragons darted in gardens " * 7
    tokens = encode(text.strip())
    runs = cut(tokens, most, pieces)
    assert len(tokens) > 1.5 * len(text.split()) and sum(runs, []) == tokens and max(map(len, runs)) <= most
    assert [word for run in runs for word in decode(run).split()] == text.split()


@pytest.mark.parametrize("unit", ["पानीकिताब", "ดื่มน้ำ", "你好𠮷", "e\u0301"])
def test_a_long_word_is_cut_between_whole_characters_with_their_marks(vocabulary, unit):
    pieces, encode, decode = vocabulary
    tokens = encode(unit * 10)
    for most in range(10, 22):
        runs = cut(tokens, most, pieces)
        assert sum(runs, []) == tokens and max(map(len, runs)) <= most
        for text in (decode(run).removeprefix("##") for run in runs):
            assert "\ufffd" not in text and not (text and unicodedata.category(text[0]).startswith("M"))


def test_text_without_spaces_is_cut_after_its_commas():
    runs = cut([0, 0, 0, 0, 0, 0, 1] * 4, 10, ["好", "，", "▁"])
    assert list(accumulate(map(len, runs))) == [7, 14, 21, 28]


def test_the_limit_holds_even_inside_a_character():
    assert cut([0, 1, 2], 1, ["<0xE4>", "<0xBD>", "<0xA0>"]) == [[0], [1], [2]]
