"""`data.directions` finds each direction's pairs in any corpus, marks them, and keeps the sets apart."""

import pytest
from corpora import aligned, data_config, po, put, tabbed, tmx
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.directions import parse
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.directions import fair_sample
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.config import load_config

LANGUAGES = ("en", "de", "fr")
ROWS = [(en, de, f"Voilà {en.upper()}") for en, de in generate()["train"][:124]]
ROWS = [row for row in ROWS if all(sum(row[side] == other[side] for other in ROWS) == 1 for side in range(3))]
TRAIN, VALID = ROWS[4:], ROWS[:4]
DIRECTIONS = ["en-de", "en-fr", "de-en"]


def sides(rows, *languages):
    return [tuple(row[LANGUAGES.index(language)] for language in languages) for row in rows]


def prepared(folder, files, train, **keys):
    put(folder, files | aligned(VALID, "valid", LANGUAGES))
    defaults = {"directions": DIRECTIONS, "valid": folder / "valid", "dir": folder / "shards", "max_ratio": None}
    config = data_config(**defaults | {"train": train, **keys})
    Preparation(config).run()
    return Dataset.open(config)


def expected(rows, directions=DIRECTIONS):
    return sorted((f"<2{b}> {s}", t) for a, b in map(parse, directions) for s, t in sides(rows, a, b))


LAYOUTS = {
    "aligned": (aligned(TRAIN, "c", LANGUAGES), "c"),
    "tmx": ({"c.tmx": tmx(TRAIN, LANGUAGES)}, "c.tmx"),
    "table": ({"c.tsv": tabbed([("French", "en", "text_de"), *sides(TRAIN, "fr", "en", "de")])}, "c.tsv"),
    "folder": (
        aligned(sides(TRAIN, "de", "en"), "c/x.de-en", ("de", "en"))
        | aligned(sides(TRAIN, "en", "fr"), "c/x.en-fr", ("en", "fr")),
        "c",
    ),
    "subfolders": (
        aligned(sides(TRAIN, "en", "de"), "c/a/x") | aligned(sides(TRAIN, "en", "fr"), "c/b/x", ("en", "fr")),
        "c",
    ),
    "named tables": ({f"c/{a}-{b}.tsv": tabbed(sides(TRAIN, a, b)) for a, b in (("de", "en"), ("en", "fr"))}, "c"),
    "catalogues": ({f"c/{code}.po": po(sides(TRAIN, "en", code), code) for code in ("de", "fr")}, "c"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_direction_gets_its_pairs_and_its_tag(layout, tmp_path):
    files, name = LAYOUTS[layout]
    data = prepared(tmp_path, files, tmp_path / name)
    assert sorted(data.pairs("train")) == expected(TRAIN)
    assert [(one.name, pairs) for one, pairs in data.manifest.splits["valid"].directions] == [
        (d, 4) for d in DIRECTIONS
    ]
    assert len(data.vocabulary.tokenize(["<2fr>"])[0]) == 1
    assert not any("passed over" in warning for warning in data.manifest.warnings)


def test_a_corpus_that_states_its_languages_is_also_read_backwards(tmp_path):
    files = {"a.tsv": tabbed(sides(TRAIN, "de", "en"))} | aligned(sides(TRAIN, "fr", "en"), "b", ("x", "y"))
    train = [
        {"path": f"{tmp_path}/a.tsv", "source_lang": "de-AT", "target_lang": "en"},
        {"source": f"{tmp_path}/b.x", "target": f"{tmp_path}/b.y", "source_lang": "fr", "target_lang": "en"},
    ]
    assert sorted(prepared(tmp_path, files, train).pairs("train")) == expected(TRAIN)


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        ({"a.tsv": tabbed(sides(TRAIN, "en", "de"))}, ["a.tsv"], "does not name its two languages"),
        (aligned(sides(TRAIN, "en", "de"), "a", ("src", "tgt")), ["a"], "does not name its two languages"),
        (aligned(sides(TRAIN, "en", "de"), "a"), ["a"], "no corpus of data.train holds both en and fr"),
        (aligned(TRAIN, "a", LANGUAGES), ["a", "typo"], "holds none of data.directions: there is no file .*typo"),
        (aligned(TRAIN, "a", LANGUAGES) | {"b.tmx": tmx(TRAIN, LANGUAGES)[:-40]}, ["a", "b.tmx"], "b.tmx"),
    ],
)
def test_a_corpus_of_unknown_or_missing_languages_is_refused(files, names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, files, [f"{tmp_path}/{name}" for name in names])


def test_no_sentence_of_the_validation_set_is_trained_on_in_any_direction(tmp_path):
    put(tmp_path, aligned(sides(VALID, "en", "de"), "narrow"))
    directions = ["en-de", "fr-de", "de-fr", "fr-en"]
    data = prepared(
        tmp_path, aligned(ROWS, "c", LANGUAGES), tmp_path / "c", valid=tmp_path / "narrow", directions=directions
    )
    assert sorted(data.pairs("train")) == expected(TRAIN, directions)
    assert "data.valid has no pairs of fr-de, de-fr, fr-en" in data.manifest.warnings[0]


def test_each_direction_holds_out_pairs_that_no_other_trains_on(tmp_path):
    data = prepared(tmp_path, aligned(TRAIN, "c", LANGUAGES), tmp_path / "c", valid=None)
    held = {text for pair in data.pairs("valid") for text in pair}
    assert [(one.name, pairs) for one, pairs in data.manifest.splits["valid"].directions] == [
        (d, len(TRAIN) // 20) for d in DIRECTIONS
    ]
    assert sorted(data.pairs("train")) == [(s, t) for s, t in expected(TRAIN) if not {s[6:], t} & held]


def test_a_small_direction_is_sampled_by_the_temperature_however_many_corpora_the_others_have(tmp_path):
    files = aligned(sides(TRAIN[:60], "en", "de"), "a") | aligned(sides(TRAIN[60:], "en", "de"), "b")
    files |= aligned(sides(TRAIN[:15], "en", "fr"), "c", ("en", "fr"))
    keys = {"directions": ["en-de", "en-fr"], "temperature": "auto", "pack_tokens": 20}
    large, small = (
        prepared(tmp_path, files, [f"{tmp_path}/{name}" for name in "abc"], **keys).manifest.splits["train"].pools
    )
    assert large.quota / small.quota == pytest.approx((large.packs / small.packs) ** (1 / 3), rel=0.1)


def test_tags_typed_by_hand_make_directions_too(tmp_path):
    train = [{"path": f"{tmp_path}/c", "tag": "<2de>"}, {"path": f"{tmp_path}/c", "target_lang": "fr", "tag": "<2fr>"}]
    data = prepared(tmp_path, aligned(ROWS, "c", LANGUAGES), train, directions=None)
    assert sorted(data.pairs("train")) == expected(TRAIN, ["en-de", "en-fr"])
    assert [(one.name, one.tag) for one in data.manifest.directions.listed] == [("en-de", "<2de>"), ("en-fr", "<2fr>")]
    assert data.languages == ("en", "mul")


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6))
def test_the_vocabularys_sample_evens_out_the_languages_and_stays_bounded(sizes):
    by_language = {str(n): [b"%d %03d" % (n, line) for line in range(size)] * 2 for n, size in enumerate(sizes)}
    sample = fair_sample(by_language)
    counts = [sum(text.startswith(b"%d " % n) for text in sample) for n in range(len(sizes))]
    scale = max(counts) / max(sizes) ** 0.2
    assert counts == pytest.approx([scale * size**0.2 for size in sizes], abs=1.5)
    assert len(sample) <= 2 * sum(sizes) + len(sizes)


def test_directions_are_split_at_the_second_language():
    names = ["en-de", "zh-Hans-en", "en-pt_BR", "eng_Latn-deu_Latn", "en-pt-BR", "no-en"]
    assert [parse(name)[1] for name in names] == ["de", "en", "pt_BR", "deu_Latn", "pt-BR", "en"]
    for wrong in ("[en]", "[en-pt-br]", "[en-en]", "[en-de,en-de]", "[]"):
        with pytest.raises(InputError, match="direction"):
            load_config(["experiment=plain", f"data.directions={wrong}"])
