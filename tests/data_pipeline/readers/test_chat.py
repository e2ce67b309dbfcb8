"""Chat and instruction records give what the user said and what was answered, in each of their usual forms."""

import json
from functools import cache

import corpora
import pytest
from corpora import PAIRS, lines, put, read, said

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.config import load_config

FORMS = {
    "openai": lambda s, t: corpora.openai([(s, t)])[0],
    "parts": lambda s, t: {
        "messages": said(("user", [{"type": "image_url"}, {"type": "text", "text": s}]), ("assistant", [{"text": t}]))
    },
    "tools": lambda s, t: {
        "messages": said(("developer", "Be brief."), ("user", s), ("assistant", None), ("tool", "7"), ("assistant", t)),
        "tools": [{"type": "function"}],
    },
    "bare lists": lambda s, t: said(("system", "Translate."), ("user", s), ("assistant", t)),
    "sharegpt": lambda s, t: {"source": "web", "Conversations": said(("Human", s), ("GPT", t), keys=("from", "value"))},
    "gemini": lambda s, t: {
        "contents": said(("user", [{"text": s}]), ("model", [{"text": t}]), keys=("role", "parts"))
    },
    "exchanges": lambda s, t: {"conversation": [{"assistant": t, "human": s}]},
    "as text": lambda s, t: {"messages": json.dumps(said(("user", s), ("assistant", t)))},
    "alpaca": lambda s, t: corpora.alpaca([(s, t)])[0],
    "alpaca without inputs": lambda s, t: {"instruction": s, "input": "", "output": t, "source": "web"},
    "dolly": lambda s, t: {"instruction": s, "context": "", "response": t, "category": "open_qa"},
    "completion": lambda s, t: {"prompt": s, "completion": f" {t}\n"},
    "completion as messages": lambda s, t: {"prompt": said(("user", s)), "completion": said(("assistant", t))},
    "preference": lambda s, t: {"prompt": s, "rejected": "Nein.", "chosen": t},
    "whole preference": lambda s, t: {"prompt": s, "chosen": said(("user", s), ("assistant", t))},
    "orca": lambda s, t: {"id": "x1", "system_prompt": "You are an assistant.", "question": s, "response": t},
    "aya": lambda s, t: {"inputs": s, "targets": t, "language": "German"},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_pairs_in_each_container(tmp_path, form):
    records = [FORMS[form](*pair) for pair in PAIRS]
    saved = {"a.jsonl": lines(records), "b.json": json.dumps(records), "c.json": json.dumps({"data": records})}
    for name, content in saved.items():
        assert read(put(tmp_path, {name: content})) == PAIRS, name
    one = f"Translate into German. {PAIRS[0][0]}" if form == "alpaca" else PAIRS[0][0]
    assert read(put(tmp_path, {"one.jsonl": lines(records[:1])})) == [(one, PAIRS[0][1])]


def test_parquet_and_tables_hold_messages_too(tmp_path):
    rows = [(i, json.dumps(record["messages"])) for i, record in enumerate(corpora.openai(PAIRS))]
    assert read(put(tmp_path, {"a.csv": corpora.table([("id", "messages"), *rows])})) == PAIRS
    assert read(put(tmp_path, {"a.parquet": corpora.parquet(corpora.openai(PAIRS))})) == PAIRS


def test_every_exchange_is_a_pair_unless_its_weight_is_zero(tmp_path):
    turns = said(("assistant", "Hi."), ("user", "A"), ("user", "B"), ("assistant", "C"), ("user", "D"), ("bot", "E"))
    turns += [*said(("user", "F")), {"role": "assistant", "content": "G", "weight": 0}, *said(("user", "H"))]
    earlier = {"instruction": "K", "output": "L", "history": [["I", "J"]]}
    path = put(tmp_path, {"a.jsonl": lines([{"messages": turns}, earlier])})
    assert read(path) == [("A B", "C"), ("D", "E"), ("I", "J"), ("K", "L")]


def test_an_instruction_that_varies_goes_before_its_input(tmp_path):
    records = [
        {"instruction": f"Into {name}:", "input": "Yes", "output": t} for name, t in (("de", "Ja"), ("fr", "Oui"))
    ]
    path = put(tmp_path, {"a.jsonl": lines(records)})
    assert read(path) == [("Into de: Yes", "Ja"), ("Into fr: Yes", "Oui")]
    assert read(path, columns=["input", "output"]) == [("Yes", "Ja"), ("Yes", "Oui")]


def test_keys_that_name_the_languages_win_over_a_conversation(tmp_path):
    records = [{**corpora.openai([("Why?", "So.")])[0], "en": s, "de": t} for s, t in PAIRS]
    assert read(put(tmp_path, {"a.jsonl": lines(records)})) == PAIRS


@pytest.mark.parametrize(
    "records",
    [
        [message for record in corpora.openai(PAIRS) for message in record["messages"]],
        [{"id": i, "thread": said(("Ann", s), ("Bob", t))} for i, (s, t) in enumerate(PAIRS)],
        [{"prompt": "Translate this.", "english": s, "output": t} for s, t in PAIRS],
    ],
    ids=["a message a line", "no roles", "one prompt"],
)
def test_records_that_only_resemble_chat_are_refused(tmp_path, records):
    with pytest.raises(InputError, match=r"Set data\.columns"):
        read(put(tmp_path, {"a.jsonl": lines(records)}))


@cache
def kind(experiment):
    return load_config([f"experiment={experiment}"]).data


@pytest.mark.parametrize("form", ["openai", "tools", "bare lists", "gemini", "dolly", "completion as messages"])
def test_the_other_kinds_of_data_read_them_too(tmp_path, form):
    path = put(tmp_path, {"a.jsonl": lines(FORMS[form](*pair) for pair in PAIRS)})
    for experiment, before in (("dialogue", "<other> "), ("summarization", ""), ("grammar_correction", "")):
        config = kind(experiment).model_copy(update={"train": str(path)})
        pairs = list(config.corpus(config.corpora("train")[0], "train"))
        assert pairs == [(before + source, target) for source, target in PAIRS], experiment
    documents = kind("gpt").model_copy(update={"train": str(path)}).documents("train")
    assert "".join(next(documents)).endswith(f"assistant: {PAIRS[0][1]}\n")


def test_a_system_that_answers_is_a_speaker(tmp_path):
    record = {"turns": said(("USER", "A taxi."), ("SYSTEM", "Where to?"), keys=("speaker", "utterance"))}
    config = kind("dialogue").model_copy(update={"train": str(put(tmp_path, {"a.jsonl": lines([record])}))})
    assert list(config.corpus(config.corpora("train")[0], "train")) == [("<other> A taxi.", "Where to?")]
