"""Summaries, dialogues and corrections, from files to the pairs in their shards."""

import json

import hf_tokenizers
import pytest
from hypothesis import given
from hypothesis import strategies as st
from texts import jsonl, sentences, vocabulary

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.transforms import noise, turns
from polyhead.data_pipeline.transforms.turns import Turn
from polyhead.launch.config import load_config
from polyhead.train.exchange.hub import Repository


def prepared(folder, experiment, *overrides):
    vocabulary().save(folder)
    places = [f"data.vocabulary={folder}", f"data.dir={folder / 'shards'}"]
    config = load_config([f"experiment={experiment}", *places, *overrides]).data
    Preparation(config).run()
    return Dataset.open(config)


def test_long_summaries_and_documents_are_cut_and_counted_and_references_kept(tmp_path):
    said = sentences(12)
    records = [{"body": said[at : at + 3], "gist": [said[at], "Other\twords."]} for at in range(0, 12, 3)]
    train, valid = jsonl(tmp_path / "a.jsonl", [*records[1:], {"body": "A dog.", "gist": "Dog"}]), tmp_path / "b.jsonl"
    limits = ["data.max_source_length=9", "data.max_target_length=8", "data.columns=[body,gist]"]
    data = prepared(
        tmp_path, "summarization", f"data.train={train}", f"data.valid={jsonl(valid, records[:1])}", *limits
    )

    def start(text, most):
        return vocabulary().decode(vocabulary().tokenize([text])[0][:most])

    expected = {(start(" ".join(r["body"]), 9), start(r["gist"][0], 8)) for r in records[1:]}
    assert set(data.pairs("train")) == expected | {("A dog.", "Dog")}
    assert list(data.pairs("valid")) == [(" ".join(said[:3]), f"{said[0]}\tOther words.")]
    assert "in data.train, 3 sources were cut to data.max_source_length=9 tokens." in data.manifest.warnings


@pytest.mark.parametrize(
    ("experiment", "setting", "message"),
    [
        ("summarization", "data.columns=[article,gist]", "a.jsonl has no field gist. It has article, topic"),
        ("summarization", "data.columns=null", "has no field target or summary"),
        ("dialogue", "data.field=turns", "has no field turns. It has article, topic. Name what to read in data.field"),
        ("dialogue", "data.columns=[article,topic]", "a dialogue is one. Name it in data.field"),
        ("dialogue", "data.field=topic", "none has two turns"),
        ("grammar_correction", "data.columns=[article,fixed]", "has no field fixed"),
        ("grammar_correction", "data.field=null", "has no field text"),
    ],
)
def test_a_missing_field_is_named(tmp_path, experiment, setting, message):
    path = jsonl(tmp_path / "a.jsonl", [{"article": text, "topic": "pets"} for text in sentences(3)])
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, experiment, f"data.train={path}", setting)
    assert not (tmp_path / "shards").exists()


@pytest.mark.parametrize(
    "written",
    [
        "#Person1#: Hi.\r\n#Person2#: At 3:30,\nor later?\n\n#Person2#: Well?\n#Person1#: Note: yes",
        ["Hi.", "At 3:30, or later?\tWell?", "Note: yes"],
        "Hi. __eou__ At 3:30, or later? Well? __eou__ Note: yes __eou__",
        [{"role": r, "content": c} for r, c in [("u", "Hi."), ("a", "At 3:30, or later? Well?"), ("u", "Note: yes")]],
    ],
)
def test_each_way_to_write_a_dialogue_gives_its_turns(written):
    first, second, third = found = turns.turns_of(written, "a")
    assert [turn.text for turn in found] == ["Hi.", "At 3:30, or later? Well?", "Note: yes"]
    assert first.speaker == third.speaker != second.speaker


def test_each_turn_is_a_reply_whose_context_is_marked_from_its_speakers_side(tmp_path):
    (tmp_path / "a.txt").write_text("Ann: A dog.\nBo: <self> A cat.\nCy: A fox.\nAnn: An owl.\n\nOne.\nTwo.\n")
    (tmp_path / "b.txt").write_text("Hi.\nHo.\n")
    files = [f"data.train={tmp_path / 'a.txt'}", f"data.valid={tmp_path / 'b.txt'}"]
    assert set(prepared(tmp_path, "dialogue", *files).pairs("train")) == {
        ("<other> A dog.", "<self> A cat."),
        ("<other> A dog.\t<other> <self> A cat.", "A fox."),
        ("<self> A dog.\t<other> <self> A cat.\t<other> A fox.", "An owl."),
        ("<other> One.", "Two."),
    }


@pytest.fixture(scope="module", params=["sentencepiece", "imported"])
def words(request, tmp_path_factory):
    if request.param == "sentencepiece":
        return vocabulary()
    (tokenizer := hf_tokenizers.bart()).save_pretrained(folder := tmp_path_factory.mktemp("bart"))
    return Repository(str(folder)).vocabulary(len(tokenizer))


@given(
    st.lists(st.sampled_from(["Hi.", "<s> <pad> <self>", *sentences(3)]), min_size=1, max_size=8), st.integers(8, 70)
)
def test_the_oldest_turns_are_cut_first(words, texts, most):
    history = [Turn("ab"[number % 2], text) for number, text in enumerate(texts)]
    (tokens,), (shortened,) = turns.latest(words, [turns.context(history, "a")], most)
    each = [[turns.mark_ids(words)[turn.speaker == "a"], *words.tokenize([turn.text])[0]] for turn in history]
    tails = [sum(each[start:], []) for start in range(len(each))]
    assert tokens == next((tail for tail in tails if len(tail) <= most), [each[-1][0], *each[-1][1 - most :]])
    assert shortened == (tokens != tails[0])
    assert sum(token in turns.mark_ids(words) for token in tails[0]) == len(texts)


def test_a_held_out_dialogue_or_sentence_has_no_pair_in_training(tmp_path):
    said = sentences(120)
    path = jsonl(tmp_path / "a.jsonl", [{"text": said[at : at + 4]} for at in range(0, 120, 4)])
    for experiment in ("dialogue", "grammar_correction"):
        (folder := tmp_path / experiment).mkdir()
        data = prepared(folder, experiment, f"data.train={path}", *["data.noise=0.4"] * (experiment != "dialogue"))
        held, seen = ({target for _, target in data.pairs(split)} for split in ("valid", "train"))
        contexts = " ".join(source for source, _ in data.pairs("train")) * (experiment == "dialogue")
        assert held and not held & seen and not any(reply in contexts for reply in held)
        assert len(held | seen) == (90 if experiment == "dialogue" else 120)


def test_noise_depends_on_its_seed_alone_and_follows_its_rate():
    clean = sentences(300)
    noised = [noise.corrupt(text, 0.1, 1) for text in clean]
    assert noised == [noise.corrupt(text, 0.1, 1) for text in clean[::-1]][::-1]
    assert noised != [noise.corrupt(text, 0.1, 2) for text in clean] != [noise.corrupt(t, 0.1, 2, 1) for t in clean]
    assert [noise.corrupt(text, 0, 1) for text in clean] == clean
    lost = sum(len(set(a.split()) - set(b.split())) for a, b in zip(clean, noised, strict=True))
    assert 0.06 < lost / sum(len(text.split()) for text in clean) < 0.12


@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip), st.integers(0, 9))
def test_noise_takes_any_text(text, seed):
    assert noise.corrupt(text, 0.5, seed).strip()


def test_punctuation_is_split_as_in_learner_corpora():
    written = 'Mr. Lee can’t pay $1,000.50 (at 3:30), he said. It\'s "over."'
    assert (
        noise.split_punctuation(written) == "Mr. Lee ca n't pay $ 1,000.50 ( at 3:30 ) , he said . It 's \" over . \""
    )


def test_real_corrections_come_with_all_their_references_and_get_no_noise(tmp_path):
    for suffix, text in {
        "src": "He go .\nIts ok\n",
        "ref0": "He goes .\nIt 's ok\n",
        "ref1": "He went .\nOK\n",
    }.items():
        (tmp_path / f"dev.{suffix}").write_text(text)
    (tmp_path / "b.json").write_text(json.dumps([{"sentence": "A dogs", "corrections": ["A dog", "Dogs"]}] * 2))
    (tmp_path / "clean.txt").write_text("\n".join(sentences(5)))
    files = [f"data.{split}={tmp_path / name}" for split, name in [("train", "clean.txt"), ("valid", "dev")]]
    data = prepared(tmp_path, "grammar_correction", *files, f"data.test={tmp_path / 'b.json'}")
    assert list(data.pairs("valid")) == [("He go .", "He goes .\tHe went ."), ("Its ok", "It 's ok\tOK")]
    assert list(data.pairs("test")) == [("A dogs", "A dog\tDogs")] * 2
    assert set(data.pairs("train")) == {(noise.corrupt(t, 0.12, 1, copy), t) for t in sentences(5) for copy in range(4)}

    (tmp_path / "dev.ref1").write_text("He went .\n")
    with pytest.raises(InputError, match="dev.src has 2 lines and .*dev.ref1 has 1"):
        prepared(tmp_path, "grammar_correction", *files)
