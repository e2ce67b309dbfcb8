"""Every format gives the pairs that were written, however it was saved, packed or named."""

import csv
import json
import tempfile
from pathlib import Path

import corpora
import pytest
from corpora import FORMATS, PAIRS, WRAPPERS, aligned, lines, put, read, tabbed, table, tarred, workbook, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import decoding
from polyhead.data_pipeline.readers.text import read_lines

TURNED = [(target, source) for source, target in PAIRS]
CHINESE = [
    ("I don't know where he lives.", "我不知道他住在哪里。"),
    ("We have to finish this today.", "我们今天必须完成这个。"),
] * 8
RUSSIAN = [("I don't know where he lives.", "Я не знаю, где он живёт."), ("It is raining.", "На улице идёт дождь.")] * 8

awkward = st.sampled_from([*"\r\u2028\x85\t \"',;|<>&\\#=", '""', "&amp;", "]]>", "</seg>", "😀", "你"])
texts = st.lists(st.characters(categories=["L", "M", "N", "P", "S", "Zs"]) | awkward, max_size=12).map("".join)


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=15)
@given(st.lists(st.tuples(texts, texts), min_size=2, max_size=6))
def test_any_text_comes_back(name, drawn):
    barred = {"tsv": "\t", "xlsx": "\r"}.get(name, "\0")  # what the format, or its writer, cannot hold
    pairs = [PAIRS[-2], *(tuple(f"{text}.".replace(barred, "").strip() for text in pair) for pair in drawn)]
    with tempfile.TemporaryDirectory() as folder:
        assert read(put(Path(folder), FORMATS[name](pairs))) == pairs


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_read_in_each_wrapper(tmp_path, name):
    files = FORMATS[name](PAIRS)
    for kind, wrap in WRAPPERS.items():
        assert read(put(tmp_path / kind, wrap(files))) == PAIRS, kind


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in ("xlsx", "parquet", "webdataset", "mo")])
def test_each_text_format_is_read_as_windows_saves_it(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decoding, "_CHUNK", 257)  # so that characters and lines straddle the pieces
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"):
        files = {
            n: t.replace("\r\n", "\n").replace("\n", "\r\n").encode(encoding) for n, t in FORMATS[name](PAIRS).items()
        }
        assert read(put(tmp_path / encoding, files)) == PAIRS, encoding


@pytest.mark.parametrize(
    ("pairs", "lang", "encoding"),
    [
        (CHINESE, "zh", "gbk"),
        (CHINESE, "zh", "utf-16-le"),
        (
            [("We must finish this today.", "我們今天必須完成這個。"), ("Where does he live?", "他住在哪裡？")] * 8,
            "zh",
            "big5",
        ),
        (RUSSIAN, "ru", "cp1251"),
        ([("A yellow horse.", "Příliš žluťoučký kůň.")] * 3, "cs", "cp1250"),
        ([("I don't know where he lives.", "彼がどこに住んでいるか知りません。")] * 8, "ja", "cp932"),
    ],
)
def test_a_legacy_encoding_is_detected(tmp_path, pairs, lang, encoding):
    files = {name: text.encode(encoding) for name, text in aligned(pairs, langs=("en", lang)).items()}
    assert read(put(tmp_path, files), target_lang=lang) == pairs


def test_an_encoding_may_be_named_or_declared(tmp_path):
    path = put(tmp_path, {"a.tsv": tabbed(PAIRS[:30]).encode("mac_roman")})
    assert read(path) == read(path, encoding="mac_roman") == PAIRS[:30]
    with pytest.raises(InputError, match=r"a\.tsv, line \d+: .* data\.encoding"):
        read(path, encoding="utf-8")
    declared = corpora.tmx(RUSSIAN, ("en", "ru")).replace('"1.0"', '"1.0" encoding="KOI8-R"')
    assert read(put(tmp_path, {"a.tmx": declared.encode("koi8_r")}), target_lang="ru") == RUSSIAN


def numbered(pairs, *more):
    return [(str(number), *pair, *more) for number, pair in enumerate(pairs)]


TABLES = {
    "no header": PAIRS,
    "no header, turned": TURNED,
    "turned": [("DE", "EN"), *TURNED],
    "regions": [("de_DE", "en-GB"), *TURNED],
    "names": [("Deutsch", "English (US)"), *TURNED],
    "three-letter codes": [("deu", "eng"), *TURNED],
    "one language named": [("Spalte X", "English"), *TURNED],
    "roles in one word": [("TARGETSTRING", "sourcelang", "sourcestring"), *((t, "en", s) for s, t in PAIRS)],
    "a few labels, no header": [(*pair, ("checked", "in doubt")[i % 2]) for i, pair in enumerate(PAIRS)],
    "roles": [("Target Text", "sourceString"), *TURNED],
    "languages before roles": [("source_de", "target_en"), *TURNED],
    "a title": [("Our memory", ""), ("Exported:", "today"), (), ("en", "de"), *PAIRS],
    "a title and no header": [("Our memory", ""), ("", ""), *PAIRS],
    "empty rows": [(), ("en", "de"), *PAIRS[:4], (), ("", ""), (" ", ""), *PAIRS[4:], (), ()],
    "extra columns": [("No.", "en", "de", "fr", "Remarks"), *numbered(PAIRS, "Bonjour", "checked")],
    "ids and labels, no header": numbered(PAIRS, "checked"),
    "unknown names beside ids": [("nr", "left", "right"), *numbered(PAIRS)],
    "attributions": [(*pair, f"CC-BY 2.0 Attribution: example.org #{i}") for i, pair in enumerate(PAIRS)],
    "a trailing separator": [(*row, "") for row in [("en", "de"), *PAIRS]],
    "joined files": [("en", "de"), *PAIRS[:9], ("en", "de"), *PAIRS[9:]],
    "languages by row": [
        ("sourceLang", "targetLang", "source", "target"),
        *(("de_DE", "en", *pair) for pair in TURNED[:9]),
        ("en", "fr", "Hello", "Bonjour"),
        *(("en", "de", *pair) for pair in PAIRS[9:]),
    ],
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_is_read_in_any_layout(tmp_path, form):
    rows = TABLES[form]
    saved = {
        "plain.tsv": tabbed(rows),
        "plain.txt": tabbed(rows),
        "quoted.tsv": table(rows, delimiter="\t"),
        "commas.csv": table(rows),
        "all-quoted.CSV": table(rows, quoting=csv.QUOTE_ALL),
        "semicolons.csv": table(rows, delimiter=";"),
        "stated.csv": "sep=;\r\n" + table(rows, delimiter=";"),
        "old-mac.csv": table(rows, lineterminator="\r"),
        "book.xlsx": workbook(Notes=[("Author", "Somebody"), ("Made", "in spring")], Pairs=rows),
    }
    for name, content in saved.items():
        assert read(put(tmp_path, {name: content})) == PAIRS, name


def test_a_quote_at_the_start_of_a_tsv_line_is_text(tmp_path):
    pairs = [('"Go', "Geh"), ("on", 'weiter"'), ('"Yes."', '"Ja."'), ("No.", "Nein.")]
    assert read(put(tmp_path, {"a.tsv": tabbed(pairs)})) == pairs


def test_a_line_break_in_a_cell_becomes_a_space_and_numbers_stay_text(tmp_path):
    rows = [("en", "de"), ("Two\r\nlines", "Zwei \n Zeilen"), (1984, 2.5), ("=1+1", "007")]
    for files in ({"a.csv": table(rows)}, {"a.tsv": table(rows, delimiter="\t")}, {"a.xlsx": workbook(A=rows)}):
        assert read(put(tmp_path, files)) == [("Two lines", "Zwei Zeilen"), ("1984", "2.5"), ("=1+1", "007")]


def test_an_ambiguous_table_names_the_key_that_settles_it(tmp_path):
    three = put(tmp_path, {"a.tsv": tabbed((s, t, f"{t} Oder so.") for s, t in PAIRS)})
    with pytest.raises(InputError, match=r"text in the columns 1, 2, 3\. Set data\.columns"):
        read(three)
    assert read(three, columns=[1, 2]) == PAIRS

    regions = put(tmp_path, {"b.csv": table([("en", "de-AT", "de-CH"), *((s, "Nein", t) for s, t in PAIRS)])})
    with pytest.raises(InputError, match="de-AT, de-CH fit the same side. Set data.columns"):
        read(regions)
    assert read(regions, target_lang="de-ch") == read(regions, columns=["EN", "de-CH"]) == PAIRS
    assert read(regions, columns=[1, 3]) == PAIRS

    with pytest.raises(InputError, match="columns en, fr, which are not those of .*data.target_lang=de"):
        read(put(tmp_path, {"c.csv": table([("en", "fr"), *PAIRS])}))
    unquoted = put(tmp_path, {"d.csv": 'en;de\n"Hi," he said.;Hallo\n'})
    with pytest.raises(InputError, match="d.csv, line 2: .*data.quoted=false"):
        read(unquoted)
    assert read(unquoted, quoted=False) == [('"Hi," he said.', "Hallo")]
    with pytest.raises(InputError, match="e.csv, row 3 has 3 cells where others have 2"):
        read(put(tmp_path, {"e.csv": "en,de\nNo,Nein\nYes, please,Ja bitte\n"}))
    assert read(put(tmp_path, {"f.csv": table([("left", "right"), *PAIRS])}), header=True) == PAIRS


RECORDS = [{"en": s, "de": t} for s, t in PAIRS]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"version": 1, "data": RECORDS, "more": {"a": 1}}),
        json.dumps({"en": [s for s, _ in PAIRS], "de": [t for _, t in PAIRS]}),
        json.dumps({lang: {str(i): record[lang] for i, record in enumerate(RECORDS)} for lang in ("de", "en")}),
        json.dumps(PAIRS),
        lines(PAIRS),
        "\n\n".join(json.dumps(record, indent=2) for record in RECORDS),
        lines([*RECORDS[:5], *({"DE": t, "EN": s, "n": [1]} for s, t in PAIRS[5:])]),
        lines({"pair": {"en-US": s.split(), "de-DE": t.split()}} for s, t in PAIRS),
    ],
    ids=["wrapped", "columns", "pandas", "rows", "lines of rows", "indented", "keys vary", "lists"],
)
def test_json_is_read_in_any_shape(tmp_path, content):
    assert read(put(tmp_path, {"a.json": content})) == read(put(tmp_path, {"no-ending": content})) == PAIRS


def test_a_sample_of_a_webdataset_may_be_json(tmp_path):
    for part in (0, 1):
        shard = corpora.samples(PAIRS[16 * part : 16 * part + 16], lambda s, t: {"json": {"en": s, "de": t}})
        put(tmp_path, {f"shard-00{part}.tar": shard})
    assert read(tmp_path / "shard-{000..001}.tar") == PAIRS


def test_tmx_loses_its_inline_tags_and_its_other_languages(tmp_path):
    unit = (
        '<tu><tuv xml:lang="fr"><seg>Non</seg></tuv>'
        '<tuv xml:lang="zh-HK"><note>x</note><seg>按<ph>&lt;br/&gt;</ph><hi>這裡</hi></seg></tuv>'
        '<tuv lang="EN-us"><seg>Press <bpt i="1">&lt;b&gt;</bpt>here<ept i="1">&lt;/b&gt;</ept>'
        "&nbsp;now</seg></tuv></tu>"
        '<tu><tuv xml:lang="en"><seg><![CDATA[a < b]]></seg></tuv></tu>'
    )
    path = put(tmp_path, {"a.xml": corpora.tmx([]).replace("<body>", "<body>" + unit)})
    assert read(path, target_lang="zh") == [("Press here\xa0now", "按 這裡"), ("a < b", "")]
    with pytest.raises(InputError, match="data.target_lang=de. It has fr, zh-HK, EN-us"):
        read(path)


def test_two_regions_of_one_language_may_be_the_two_sides(tmp_path):
    path = put(tmp_path, {"a.tmx": corpora.tmx([("這裡", "这里")], ("zh-TW", "zh-CN"))})
    assert read(path, source_lang="zh-cn", target_lang="zh_TW") == [("这里", "這裡")]


def test_xliff_gives_segments_without_tags_and_skips_what_is_not_to_be_translated(tmp_path):
    first = """<group translate="no"><trans-unit><source>A</source><target>A</target></trans-unit></group>
        <trans-unit><source>One. Two.</source>
          <seg-source><mrk mtype="seg" mid="1">One<x/>.</mrk> <mrk mtype="seg" mid="2"><g>Two</g>.</mrk></seg-source>
          <target><mrk mtype="seg" mid="2">Zwei<ph>%s</ph>.</mrk> <mrk mtype="seg" mid="1">Eins.</mrk></target>
          <alt-trans><target>Anders</target></alt-trans></trans-unit>"""
    second = """<unit translate="no"><segment><source>A</source><target>A</target></segment></unit>
        <unit><segment><source><pc>One</pc><ph/>.</source><target>Eins<cp hex="002E"/></target></segment>
        <ignorable><source> </source></ignorable>
        <segment><source>Two.</source><target>Zwei.</target></segment></unit>"""
    for content in (
        corpora.xliff_1([]).replace("<body>", "<body>" + first),
        corpora.xliff_2([]).replace("<file>", "<file>" + second),
    ):
        path = put(tmp_path, {"a.xlf": content})
        assert read(path) == [("One.", "Eins."), ("Two.", "Zwei.")]
        assert read(path, source_lang="de", target_lang="en") == [("Eins.", "One."), ("Zwei.", "Two.")]


def test_sgm_keeps_bare_marks_and_pairs_documents_by_their_ids(tmp_path):
    def document(name, system, text):
        return f'<DOC sysid="{system}" docid="{name}">\n<p>\n<seg id=1> {text} </seg>\n</p>\n</DOC>\n'

    source = document("a", "", "R&D, 1 < 2 &copy") + document("b", "", "Two &amp; more")
    target = document("b", "A", "Zwei") + document("a", "A", "F&E") + document("a", "B", "Anders")
    put(tmp_path, {"t-src.en.sgm": f"<srcset>{source}</srcset>", "t-ref.de.sgm": f"<refset>{target}</refset>"})
    put(tmp_path, {"t-src.de.sgm": "<srcset></srcset>"})
    for name in ("t", "t-src.en.sgm", "t-ref.de.sgm"):
        assert read(tmp_path / name) == [("R&D, 1 < 2 &copy", "F&E"), ("Two & more", "Zwei")]


def test_wmt_xml_is_read_as_sacrebleu_reads_it(tmp_path):
    from sacrebleu.dataset.wmt_xml import WMTXMLDataset

    suite = '<doc id="s" testsuite="x"><src lang="en"><seg id="1">No</seg></src></doc></collection>'
    content = corpora.wmt_xml([*PAIRS, ("Unanswered", "")]).replace("</collection>", suite)
    path = put(tmp_path, {"a.xml": content.replace('id="a"', 'id="a" origlang="en"')})
    expected = WMTXMLDataset._unwrap_wmt21_or_later(str(path))
    assert read(path) == list(zip(expected["src"], expected["ref:A"], strict=True)) == PAIRS


@pytest.mark.parametrize(
    ("source", "target", "names"),
    [
        ("a.en", "a.de.gz", ["a", "a.en", "a.de.gz", "*.en", "a.*", "."]),
        ("v7.de-en.EN", "v7.de-en.DE", ["v7.de-en"]),
        ("a.en-US.txt", "a.de_DE.txt", ["a", "a.en-US.txt"]),
        ("a_en.txt", "a_de.txt", ["a", "."]),
        ("a.src", "a.tgt", ["a"]),
        ("en/a.txt", "de/a.txt", ["."]),
        ("数据/lr=0.1, v2 [x]/a.en", "数据/lr=0.1, v2 [x]/a.de", ["数据/lr=0.1, v2 [x]/a", "**/*.en"]),
    ],
)
def test_aligned_files_find_each_other(tmp_path, source, target, names):
    put(tmp_path, dict(zip((source, target), aligned(PAIRS).values(), strict=True)))
    for name in names:
        assert read(tmp_path / name) == PAIRS, name


def test_each_side_may_have_an_archive_of_its_own_or_be_named_in_one(tmp_path):
    put(tmp_path, {f"{name}.zip": zipped({"text": text}) for name, text in aligned(PAIRS).items()})
    assert read(tmp_path / "a") == read({"source": f"{tmp_path}/a.en.zip", "target": f"{tmp_path}/a.de.zip"}) == PAIRS
    both = put(tmp_path, {"b.tgz": tarred(aligned(TURNED, "x/other") | aligned(PAIRS, "x/mine"), "w:gz")})
    assert read(both / "x/mine") == PAIRS
    with pytest.raises(InputError, match="b.tgz holds no x/none. It has x/other.en"):
        read(both / "x/none")


def test_a_folder_gives_all_its_corpora_but_not_another_splits(tmp_path):
    files = aligned(PAIRS[:9], "a/train") | aligned(PAIRS[:3], "a/val") | aligned(PAIRS, "a/europarl", ("en", "fr"))
    put(tmp_path, files | {"b/more.tsv": tabbed(PAIRS[9:]), "dataset_info.json": '{"name": "x", "home": "y"}'})
    mine = corpora.corpus(tmp_path)
    assert list(mine) == PAIRS and any("europarl.en" in message for message in mine.reading.told)
    assert list(corpora.corpus(tmp_path / "a", "valid")) == PAIRS[:3]
    (tmp_path / "a/train.de").unlink()
    with pytest.raises(InputError, match=r"train\.en is one side of a corpus, and there is no file .*train\.de"):
        read(tmp_path)


def test_five_pairs_stay_five_whatever_else_might_end_a_line(tmp_path):
    pairs = [("a\rb", "c"), ("d", "e\u2028f"), ("g\x85h", "i"), ("j\x0ck", "l"), ("m\0n", "o")]
    assert read(put(tmp_path, aligned(pairs, langs=("en", "no"))), target_lang="no") == pairs
    assert list(read_lines(tmp_path / "a.en")) == [source for source, _ in pairs]


def test_blank_lines_at_the_end_of_one_side_shift_nothing(tmp_path):
    files = aligned(PAIRS)
    assert read(put(tmp_path, files | {"a.de": files["a.de"] + "\r\n \n"})) == PAIRS


def test_wmts_formats_give_all_their_references(tmp_path):
    second = '<ref lang="de" translator="B"><p><seg id="1">Anders.</seg></p></ref></doc>'
    files = corpora.sgm(PAIRS[:2])
    other = '</doc><doc docid="d" sysid="B"><seg id="1">Anders.</seg></doc>'
    files["a-ref.de.sgm"] = files["a-ref.de.sgm"].replace("</doc>", other)
    expected = [(PAIRS[0][0], [PAIRS[0][1], "Anders."]), (PAIRS[1][0], [PAIRS[1][1]])]
    for number, saved in enumerate([{"a.xml": corpora.wmt_xml(PAIRS[:2]).replace("</doc>", second)}, files]):
        assert list(corpora.corpus(put(tmp_path / str(number), saved)).with_references()) == expected
