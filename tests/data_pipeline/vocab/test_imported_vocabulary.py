"""An imported vocabulary gives the ids of `transformers`."""

import hf_tokenizers
import pytest
import tokenizers

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.tokenizer_json import TokenizerJson
from polyhead.train.exchange.hub import Repository

TEXTS = ["The dog sees a cat.", "", "Two  spaces, ½ 😀"]


@pytest.mark.parametrize("kind", ["gpt2", "bart", "bert"])
def test_the_ids_are_the_models_own_and_text_never_gives_a_special_one(tmp_path, kind):
    theirs = getattr(hf_tokenizers, kind)()
    theirs.save_pretrained(tmp_path / "hf")
    imported = Repository(str(tmp_path / "hf")).vocabulary(len(theirs) + 3)
    imported.save(tmp_path)
    ours = Vocabulary.find(tmp_path)
    assert ours.digest == imported.digest and len(ours) == len(set(ours.pieces())) == len(theirs) + 3
    assert ours.tokenize(TEXTS) == theirs(TEXTS, add_special_tokens=False).input_ids
    assert ours.encode(TEXTS) == [ids + [theirs.eos_token_id] * (kind == "gpt2") for ids in theirs(TEXTS).input_ids]
    assert ours.specials.mask == theirs.mask_token_id and ours.specials.ids == sorted(theirs.all_special_ids)
    assert ours.decode(ours.encode(TEXTS)[0]) == (TEXTS[0].lower() if kind == "bert" else TEXTS[0])

    (ids,) = ours.tokenize([spelt := " ".join(theirs.all_special_tokens)])
    assert not set(ids) & set(theirs.all_special_ids)
    assert ours.decode(ids).replace(" ", "").lower() == spelt.replace(" ", "").lower()

    with pytest.raises(InputError, match="only 20 embeddings"):
        Repository(str(tmp_path / "hf")).vocabulary(20)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(InputError, match="tokenizer.json .* damaged"):
        Vocabulary.load(tmp_path)


def test_a_special_token_that_is_also_an_ordinary_piece_is_spelt_out():
    pieces = ["<unk>", "</s>", *"</s>a"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    tokenizer.add_special_tokens(pieces[:2])
    vocabulary = Vocabulary(TokenizerJson(tokenizer.to_str(), len(pieces), {"eos_token": "</s>", "unk_token": "<unk>"}))
    assert vocabulary.encode(["a</s>"]) == [[6, 2, 3, 4, 5, 1]]
