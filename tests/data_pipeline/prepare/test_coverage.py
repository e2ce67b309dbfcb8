"""A given vocabulary that cannot spell the text gets a warning with the share of unknowns, or is refused."""

import io
from functools import cache

import pytest
import sentencepiece
from corpora import PAIRS, aligned, data_config, put

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.shards.manifest import Manifest
from polyhead.launch.config import load_config

KNOWN = PAIRS[:30]


@cache
def latin():
    texts, model = [text for pair in KNOWN for text in pair], io.BytesIO()
    options = {"vocab_size": 80, "character_coverage": 1.0, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    return model.getvalue()


def prepare(folder, pairs):
    vocabulary, train = put(folder, {"latin.model": latin()}), put(folder / "in", aligned(pairs))
    Preparation(data_config(train=train, vocabulary=vocabulary, dir=folder / "shards")).run()
    return [warning for warning in Manifest.load(folder / "shards").warnings if "unknown" in warning]


def test_known_text_gets_no_warning(tmp_path):
    assert prepare(tmp_path, KNOWN) == []


def test_the_warning_has_the_share_of_unknown_characters(tmp_path):
    pairs = [(source, f"{target} 北京") for source, target in KNOWN]
    share = 2 * len(pairs) / sum(len(target.replace(" ", "")) for _, target in pairs)
    (warning,) = prepare(tmp_path, pairs)
    assert warning.startswith(f"{share:.1%} of the characters in the target side")


@pytest.mark.parametrize("text", ["कुत्ता दौड़ता है", "我们今天必须完成这个"])
def test_another_script_is_refused_and_nothing_is_written(tmp_path, text):
    with pytest.raises(InputError, match=r"100\.0% of the characters in the target side .* data\.vocabulary"):
        prepare(tmp_path, [(source, text * (1 + i % 3)) for i, (source, _) in enumerate(KNOWN)])
    assert not (tmp_path / "shards").exists()


def test_a_language_models_text_is_checked_too(tmp_path):
    put(tmp_path, {"latin.model": latin(), "a.txt": "कुत्ता दौड़ता है\n" * 200})
    keys = [f"data.train={tmp_path}/a.txt", f"data.vocabulary={tmp_path}/latin.model", f"data.dir={tmp_path}/shards"]
    with pytest.raises(InputError, match="of the characters in data.train are unknown"):
        Preparation(load_config(["experiment=gpt", *keys]).data).run()
