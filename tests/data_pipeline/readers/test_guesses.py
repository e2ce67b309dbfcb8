"""A guess about columns that yields junk is refused, and a file that is no corpus is passed over."""

import corpora
import pytest
from corpora import PAIRS, aligned, data_config, lines, put, read, tabbed, table

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.prepare.preparation import Preparation

JUNK = {
    "id": str,
    "key": lambda i: f"menu.{'abcdef'[i % 6]}{'ghijkl'[i // 6]}.title",
    "name": lambda i: f"SAVE_{'ABCDEF'[i % 6]}{'GHIJKL'[i // 6]}",
    "when": lambda i: f"Jan {i + 1}, 2020",
    "page": lambda i: f"https://example.org/{'abcdef'[i % 6]}/{'ghijkl'[i // 6]}",
    "mood": lambda i: ("positive", "negative", "mixed feelings")[i % 3],
    "who": lambda i: f"An{'abcdef'[i % 6]}{'ghijkl'[i // 6]}",
}


@pytest.mark.parametrize("name", JUNK)
def test_a_column_of_junk_is_no_side(tmp_path, name):
    rows = [(JUNK[name](i), target) for i, (_, target) in enumerate(PAIRS)]
    saved = {
        "header.csv": table([(name, "de"), *rows]),
        "turned.csv": table([("en", name), *((s, JUNK[name](i)) for i, (s, _) in enumerate(PAIRS))]),
        "bare.tsv": tabbed(rows),
        "a.jsonl": lines({name: first, "de": second} for first, second in rows),
    }
    for file, content in saved.items():
        with pytest.raises(InputError, match=rf"{file}.* Set data\.columns"):
            read(put(tmp_path, {file: content}))
    assert read(tmp_path / "bare.tsv", columns=[1, 2]) == rows


@pytest.mark.parametrize(
    ("header", "rows", "keys"),
    [
        (("id", "de"), [("1", "Ja."), ("2", "Nein.")], {}),
        (("id", "de"), list(enumerate(t for _, t in PAIRS)), {"source_lang": "id"}),
        (("comment", "de"), PAIRS, {}),
        (("Alternative", "German"), [(f"{t} Oder so.", t) for _, t in PAIRS], {}),
        (("title", "body"), [(s, PAIRS[i - 1][0]) for i, (s, _) in enumerate(PAIRS)], {}),
        (("source", "target"), [(("wiki", "news")[i % 2], t) for i, (_, t) in enumerate(PAIRS)], {}),
        (("text", "target"), [(s, i % 2) for i, (s, _) in enumerate(PAIRS)], {}),
    ],
    ids=["two rows", "not Indonesian", "remarks", "one language twice", "no German", "where it is from", "classes"],
)
def test_a_header_does_not_make_junk_a_side(tmp_path, header, rows, keys):
    with pytest.raises(InputError, match=r"Set data\.columns"):
        read(put(tmp_path, {"a.csv": table([header, *rows])}), **keys)


@pytest.mark.parametrize(
    "pairs",
    [
        [("dog", "Hund"), ("well-known", "bekannt"), ("and/or", "und/oder"), ("iPhone", "iPhone"), ("3D", "3D")],
        [("Go.", target) for target in ("Geh.", "Lauf!", "Los!")] + [("Hi.", "Hallo!"), ("Hi.", "Tag!")] * 2,
        [("date", "Datum"), ("file", "Datei")],
    ],
)
def test_a_glossary_is_no_junk(tmp_path, pairs):
    assert read(put(tmp_path, {"a.tsv": tabbed(pairs)})) == pairs


@pytest.mark.parametrize(
    "files",
    [
        {"a.tsv": tabbed([*PAIRS * 7, *((source, "") for source, _ in PAIRS * 8)])},
        {"a.tsv": tabbed([*PAIRS[:9], *((source, source) for source, _ in PAIRS)])},
        {"a.jsonl": lines([*({"en": s, "de": t} for s, t in PAIRS * 7), *({"x": s, "y": t} for s, t in PAIRS * 8)])},
        {"a.jsonl": lines(corpora.openai([*PAIRS[:9], *((source, "") for source, _ in PAIRS)]))},
    ],
    ids=["empty", "copies", "other keys", "no answers"],
)
def test_a_guess_that_costs_most_pairs_is_an_error(tmp_path, files):
    with pytest.raises(InputError, match=r"most of its \d+ pairs are then of no use: .* Set data\.columns"):
        Preparation(data_config(train=put(tmp_path, files), dir=tmp_path / "shards"))


def test_without_a_guess_most_pairs_may_be_empty(tmp_path):
    path = put(tmp_path, {"a.tsv": tabbed([("en", "de"), *PAIRS[:9], *((source, "") for source, _ in PAIRS)])})
    assert not Preparation(data_config(train=path, dir=tmp_path / "shards")).is_done()


@pytest.mark.parametrize("name", ["x.meta", "x.meta.txt", "x.scores.tsv", "metadata_dev.tsv", "x.tsv", "crawl.log"])
def test_what_lies_beside_a_corpus_is_passed_over(tmp_path, name):
    facts = [(f"The page of {s}", f"A site about {s}", f"Seen as {s}") for s, _ in PAIRS]
    for width in (3, 2) if "meta" in name else (3,):
        corpus = corpora.corpus(put(tmp_path, aligned(PAIRS, "x") | {name: tabbed(row[:width] for row in facts)}))
        assert list(corpus) == PAIRS
        assert [message for message in corpus.reading.told if message.startswith("passed over") and name in message]


def test_an_ambiguous_corpus_in_a_folder_is_not_passed_over(tmp_path):
    put(tmp_path, aligned(PAIRS, "x") | {"more.tsv": tabbed((s, t, f"{t} Oder so.") for s, t in PAIRS)})
    with pytest.raises(InputError, match=r"more\.tsv has text in the columns"):
        read(tmp_path)


@pytest.mark.parametrize(
    "codes", [("eng_Latn", "zho_Hant", "zho_Hans", "ajp_Arab"), ("eng", "zho_trad", "zho_simpl", "deu")]
)
def test_flores_is_read_by_its_folder_its_split_or_a_file(tmp_path, codes):
    splits = {"dev": PAIRS[:9], "devtest": PAIRS[9:]}
    files = {
        "README": "About.\n",
        "metadata_dev.tsv": tabbed([("URL", "domain", "topic"), *[("a.org", "news", "x")] * 9]),
    }
    for split, pairs in splits.items():
        columns = [s for s, _ in pairs], ["Other."] * len(pairs), [t for _, t in pairs], ["Other."] * len(pairs)
        files |= {f"{split}/{code}.{split}": "\n".join(c) + "\n" for code, c in zip(codes, columns, strict=True)}
    put(tmp_path, files)
    for target in ("zh", "zh-CN", codes[2]):
        for name in (".", "dev", f"dev/{codes[0]}.dev", f"dev/{codes[2]}.dev"):
            assert read(tmp_path / name, split="valid", target_lang=target) == PAIRS[:9], name
        assert read(tmp_path, split="test", target_lang=target) == PAIRS[9:]
    with pytest.raises(InputError, match="is one side of a corpus, and there is no file for fr"):
        read(tmp_path / "dev", target_lang="fr")


def test_markdown_around_a_table_is_no_pair(tmp_path):
    rows = [("en", "de"), *PAIRS]
    saved = {
        "a.csv": f"```csv\n{table(rows)}```\n",
        "b.csv": f"Sure, here it is:\n\n```\n{table(PAIRS)}```\n\nAsk me, if you need more.\n",
        "c.txt": "".join(f"| {source} | {target} |\n" for source, target in [rows[0], ("---", ":---"), *PAIRS]),
        "d.jsonl": f"```json\n{lines({'en': s, 'de': t} for s, t in PAIRS)}```\n",
    }
    for name, content in saved.items():
        assert read(put(tmp_path, {name: content})) == PAIRS, name
    code = [("en", "de"), ("Run\n```\nls\n```", "Starte ls"), ("Yes", "Ja")]
    assert read(put(tmp_path, {"e.csv": table(code)})) == [("Run ``` ls ```", "Starte ls"), ("Yes", "Ja")]
