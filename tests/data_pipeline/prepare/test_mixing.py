"""Several corpora in one model, and the kinds of vocabulary."""

import io
import re

import pytest
import sentencepiece
from corpora import aligned, data_config, put
from support import snapshot

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.loading.loader import packs_in_step
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.config import load_config

LARGE = generate()["train"][:900]
SMALL = [(source, f"Le {target.split()[1]}") for source, target in generate()["train"][900:1000]]


def prepared(folder, large=None, small=None, **keys):
    put(folder, aligned(LARGE, "large") | aligned(SMALL, "small", ("en", "fr")) | aligned(generate()["valid"][:4], "v"))
    train = [
        {"path": f"{folder}/large", **(large or {})},
        {"path": f"{folder}/small", "target_lang": "fr", "tag": "<2fr>", **(small or {})},
    ]
    config = data_config(**{"train": train, "valid": folder / "v", "dir": folder / "shards", "max_ratio": None, **keys})
    Preparation(config).run()
    return Dataset.open(config)


def epoch(data):
    packs, order = data.splits["train"], data.order(5)
    return [packs[order[position]] for position in range(len(packs))]


def tagged_share(data):
    tag = data.vocabulary.pieces().index("▁<2fr>")
    firsts = [pack["source"].tokens[0] for pack in epoch(data)]
    return firsts.count(tag) / len(firsts)


def test_without_shares_corpora_are_joined_and_a_tag_is_one_piece_before_the_source(tmp_path):
    data = prepared(tmp_path)
    assert sorted(data.pairs("train")) == sorted([*LARGE, *((f"<2fr> {s}", t) for s, t in SMALL)])
    tagged, plain = data.vocabulary.encode(["<2fr> The dog", "The dog"])
    assert tagged[1:] == plain and not data.manifest.splits["train"].pools


def test_weights_are_shares_and_a_step_keeps_its_size(tmp_path):
    data = prepared(tmp_path, small={"weight": 3})
    assert tagged_share(data) == pytest.approx(0.75, abs=0.01)
    mean = sum(len(pack["target"].tokens) for pack in epoch(data)) / len(data.splits["train"])
    assert packs_in_step(data.manifest.splits["train"], 10_000) * mean == pytest.approx(10_000, rel=0.03)


def test_other_shares_need_no_new_shards(tmp_path):
    prepared(tmp_path, small={"weight": 3})
    before = snapshot(tmp_path / "shards")
    assert tagged_share(prepared(tmp_path, small={"weight": 1})) == pytest.approx(0.5, abs=0.01)
    assert tagged_share(prepared(tmp_path, temperature=1000)) == pytest.approx(0.5, abs=0.02)
    data = prepared(tmp_path, mixture=[{"weights": [1, 0]}])
    first = data.manifest.splits["train"].pools[0].packs
    assert {data.order(1, [1, 0])[position] for position in range(1000)} == set(range(first))
    assert snapshot(tmp_path / "shards") == before
    with pytest.raises(InputError, match=re.escape("weights was [1.0, 3.0] and is now None")):
        prepared(tmp_path)
    with pytest.raises(InputError, match="3 weights for 2 training corpora"):
        prepared(tmp_path, mixture=[{"weights": [1, 0, 1]}])


def test_a_reversed_corpus_needs_no_languages_to_be_recognised(tmp_path):
    put(tmp_path, {"t.tsv": "".join(f"{source}\t{target}\n" for source, target in LARGE).encode()})
    entry = {"path": f"{tmp_path}/t.tsv", "source_lang": "qaa", "target_lang": "qab", "reverse": True}
    config = data_config(train=[entry], dir=tmp_path / "shards", source_lang="qab", target_lang="qaa")
    assert list(config.opened("train")[0]) == [(target, source) for source, target in LARGE]


@pytest.mark.parametrize("given", [True, False])
def test_synthetic_pairs_are_not_held_out_and_leak_by_neither_side(tmp_path, given):
    real = list(dict(LARGE).items())
    made = [(f"Made {source}", target) for source, target in real]
    put(tmp_path, aligned(real, "real") | aligned(made, "made") | aligned(real[:9], "v"))
    train = [f"{tmp_path}/real", {"path": f"{tmp_path}/made", "synthetic": True}]
    config = data_config(train=train, valid=tmp_path / "v" if given else "auto", dir=tmp_path / "shards")
    Preparation(config).run()
    valid, train = (set(Dataset.open(config).pairs(split)) for split in ("valid", "train"))
    assert valid and valid < set(real)
    assert train & set(made) == {pair for pair in made if pair[1] not in dict(valid).values()}


def test_temperature_flattens_the_shares(tmp_path):
    data = prepared(tmp_path, temperature=2)
    large, small = (pool.packs**0.5 for pool in data.manifest.splits["train"].pools)
    assert tagged_share(data) == pytest.approx(small / (large + small), abs=0.01)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_separate_vocabularies_learn_their_own_side(tmp_path, kind):
    data = prepared(tmp_path, vocab_joint=False, vocab_kind=kind, vocab_size=5000)
    source, target = (sentencepiece.SentencePieceProcessor(model_proto=model) for model in data.vocabulary.models)
    assert source.piece_to_id("y") and not source.piece_to_id("ü") and target.piece_to_id("ü")
    assert source.get_score(300).is_integer() == (kind == "bpe")  # the rank of a merge, or else a log-probability
    assert data.manifest.vocab_size < 5000 and set(LARGE) < set(data.pairs("train"))


def test_the_vocabulary_is_learnt_from_a_bounded_sample(tmp_path):
    assert len(prepared(tmp_path, vocab_sample=5, vocab_size=5000).vocabulary) < 700
    assert len(prepared(tmp_path / "all", vocab_size=5000).vocabulary) > 1000


def test_references_stay_exact_under_a_vocabulary_that_changes_text(tmp_path):
    model, valid = io.BytesIO(), [("½  ﬁsh", "你好")]
    sentences = (text for pair in LARGE for text in pair)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, vocab_size=80, minloglevel=2
    )
    put(tmp_path, {"mine.model": model.getvalue(), **aligned(valid, "odd")})
    assert list(prepared(tmp_path, vocabulary=tmp_path / "mine.model", valid=tmp_path / "odd").pairs("valid")) == valid


def test_a_list_on_the_command_line_needs_no_quotes():
    listed = "[数据/a=1 (x), s3://b/{000..009}.tar, "
    listed += "{path:http://h:80/b.csv, weight:2, tag:<bt>, columns:[2,Text DE], header:true}]"
    first, second, third = load_config([f"data.train={listed}", "data.encoding=1252"]).data.corpora("train")
    assert (first.path, second.path, third.path) == ("数据/a=1 (x)", "s3://b/{000..009}.tar", "http://h:80/b.csv")
    assert (third.weight, third.tag, third.columns, third.header, third.encoding) == (
        2,
        "<bt>",
        ("2", "Text DE"),
        True,
        "1252",
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train=[{path:a,wieght:2}]", "in data.train: unknown key wieght. Did you mean weight?"),
        ("data.train=[{path:a,weight:0}]", "in data.train: weight=0 is impossible"),
        ("data.train=[a,{path:b,weight:2}] data.temperature=5", "both set the corpora's shares"),
        ("data.columns=en", "data.columns should be two names"),
    ],
)
def test_a_wrong_entry_is_named(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(override.split())
