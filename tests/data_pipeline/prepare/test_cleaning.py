"""What cleaning drops, counts and shows, and what the warnings notice."""

import json
import random

import pytest
from corpora import aligned, corpus, data_config, put, tabbed

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.prepare.survey import alignment_warning
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.cli import main

PAIRS, VALID, TEST = generate()["train"][:1000], generate()["valid"][:4], generate()["test"][:4]
FAULTS = {
    "empty": ("", "Leer."),
    "in validation or test": (TEST[0][0], "Eine andere Übersetzung davon."),
    "untranslated": ("Click here to log in.", "Click here to log in."),
    "length ratio": ("Yes.", PAIRS[0][1] + PAIRS[1][1] + PAIRS[2][1]),
    "duplicate": PAIRS[7],
    "too long": ("dog " * 300 + ".", "Hund " * 300 + "."),
}


def prepared(folder, pairs, **keys):
    put(
        folder,
        aligned(pairs, "train", ("en", keys.get("target_lang", "de"))) | aligned(VALID, "v") | aligned(TEST, "t"),
    )
    config = data_config(**{"train": folder / "train", "dir": folder / "shards", **keys})
    Preparation(config).run()
    return Dataset.open(config)


def test_each_rule_is_counted_and_shown_with_its_example(tmp_path, capsys):
    data = prepared(tmp_path, [*PAIRS[:60], *FAULTS.values()], valid=tmp_path / "v", test=tmp_path / "t")
    assert sorted(data.pairs("train")) == sorted(PAIRS[:60])
    assert data.manifest.dropped == dict.fromkeys(FAULTS, 1)
    assert data.manifest.examples == {rule: [(s[:200], t[:200])] for rule, (s, t) in FAULTS.items()}

    assert main(["inspect", str(data.folder)]) == 0
    shown = capsys.readouterr().out
    lengths = sorted(map(len, data.vocabulary.encode([source for source, _ in PAIRS[:60]])))
    assert "66 pairs from" in shown and "'Click here to log in.'" in shown and "pack fill" in shown
    assert (
        f"mean {sum(lengths) / 60:.1f}, median {lengths[29]}, 95% up to {lengths[56]}, longest {lengths[-1]}" in shown
    )


def test_without_cleaning_a_leak_is_kept_and_reported(tmp_path):
    data = prepared(tmp_path, [*PAIRS[:60], *FAULTS.values()], valid=tmp_path / "v", test=tmp_path / "t", clean=False)
    assert sorted(data.pairs("train")) == sorted([*PAIRS[:60], *list(FAULTS.values())[1:]])
    assert data.manifest.warnings[0].startswith("1 training pairs have their source in the validation or test set")


def test_holding_out_loses_no_pair(tmp_path):
    pairs = [(source, f"{target} {n % 2}") for source, target in PAIRS[:100] for n in range(3)]
    data = prepared(tmp_path, pairs, clean=False)
    assert sorted([*data.pairs("train"), *data.pairs("valid")]) == sorted(pairs)


@pytest.mark.parametrize(
    ("lang", "first", "characters"), [("zh", 0x4E00, 0.2), ("ja", 0x3041, 0.4), ("hi", 0x915, 1.2)]
)
def test_the_length_ratio_is_fair_to_other_scripts(tmp_path, lang, first, characters):
    rng = random.Random(0)

    def text(source):
        return "".join(
            chr(first + rng.randrange(30)) for _ in range(int(len(source) * characters * rng.uniform(0.6, 1.6)))
        )

    pairs = [*((source, text(source)) for source, _ in PAIRS[:200]), (PAIRS[200][0], text(PAIRS[200][0] * 12))]
    data = prepared(
        tmp_path, pairs, target_lang=lang, valid={"source": f"{tmp_path}/v.en", "target": f"{tmp_path}/v.de"}
    )
    assert data.manifest.dropped == {"length ratio": 1}


def test_within_one_language_a_copy_is_no_fault(tmp_path, capsys):
    path = put(tmp_path, {"a.jsonl": "\n".join(json.dumps({"input": s, "output": s}) for s, _ in PAIRS[:40])})
    with pytest.raises(InputError, match="no pair of data.train is left: .* untranslated. data.clean=false"):
        Preparation(data_config(train=path, dir=tmp_path / "shards", columns=["input", "output"])).run()
    assert main(["prepare", f"data.train={path}", "data.target_lang=en", f"data.dir={tmp_path / 'shards'}"]) == 0
    assert "train       38 pairs" in capsys.readouterr().out


def suspicions(folder, pairs):
    mine = corpus(put(folder, aligned(pairs)))
    return [message for block in mine.blocks() if (message := alignment_warning(block, mine.languages))]


def shifted(pairs, start, lag):
    sources, targets = map(list, zip(*pairs, strict=True))
    return list(zip(sources, targets[:start] + targets[start + lag :], strict=False))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (shifted(PAIRS, 0, 1), "shifted from about pair 1 on. Each source fits the target 1 line above"),
        (shifted(PAIRS, 600, 7), "shifted from about pair 601 on. Each source fits the target 7 lines above"),
        (shifted(PAIRS[:40], 0, 1), "shifted"),
        (shifted(PAIRS, 0, 300), "unrelated"),
        ([(target, source) for source, target in PAIRS[:20]], "swapped. The source reads as de"),
    ],
    ids=["shifted", "later", "few", "far", "swapped"],
)
def test_sides_that_do_not_belong_together_are_noticed(tmp_path, pairs, message):
    (found,) = suspicions(tmp_path, pairs)
    assert message in found and "a.en and" in found


def test_a_sound_corpus_raises_no_suspicion_even_when_sorted(tmp_path):
    everything = generate()["train"]
    for pairs in (everything, sorted(everything), sorted(everything, key=lambda pair: len(pair[0])), PAIRS[:3]):
        assert not suspicions(tmp_path, pairs)


def test_a_warning_is_printed_and_kept_for_inspect(tmp_path, capsys):
    path = put(tmp_path, {"a.tsv": tabbed(shifted(PAIRS[:300], 0, 1))})
    assert main(["prepare", f"data.train={path}", f"data.dir={tmp_path / 'shards'}"]) == 0
    assert capsys.readouterr().err.count("warning: ") == 1
    assert main(["inspect", str(tmp_path / "shards")]) == 0
    assert "look shifted" in capsys.readouterr().out


def test_sides_that_differ_only_in_case_are_a_translation(tmp_path):
    nouns = [("genre", "Genre"), ("Hotel", "HOTEL"), ("café", "Café")]
    data = prepared(tmp_path, [*PAIRS[:60], *nouns], valid=tmp_path / "v")
    assert set(nouns) <= set(data.pairs("train")) and data.manifest.dropped == {}
