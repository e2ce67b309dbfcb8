"""Language tags are matched by their script and region, in units, columns and the names of files."""

import corpora
import pytest
from corpora import PAIRS, aligned, put, read, table

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.text.languages import primary, script


@pytest.mark.parametrize(
    ("code", "language", "written"),
    [
        ("zho_simpl", "zh", "Hans"),
        ("cmn_Hant", "zh", "Hant"),
        ("ZH_tw", "zh", "Hant"),
        ("eng_Latn", "en", "Latn"),
        ("sr_RS.UTF-8@latin", "sr", "Latn"),
        ("sr", "sr", "Cyrl"),
        ("ca-valencia", "ca", "Latn"),
        ("bod", "bo", "Tibt"),
        ("iw", "he", "Hebr"),
        ("nob_Latn", "no", "Latn"),
        ("bzd", "bzd", None),
        ("en_notes", "en-notes", None),
    ],
)
def test_a_tag_has_a_language_and_a_script(code, language, written):
    assert (primary(code), script(code)) == (language, written)


def marked(code):
    return [(source, f"{target} ({code})") for source, target in PAIRS]


def in_every_form(codes):
    """The same varieties in one unit, in units or files of their own, in columns, in rows, and in aligned files."""
    units = [(pairs[0][0], *(target for _, target in pairs)) for pairs in zip(*map(marked, codes), strict=True)]
    apart = "".join(corpora.tmx(marked(code), ("en", code)).split("<body>")[1].split("</body>")[0] for code in codes)
    rows = [("en", code, *pair) for code in codes for pair in marked(code)]
    return {
        "unit": {"a.tmx": corpora.tmx(units, ("en", *codes))},
        "units": {"a.tmx": f"<tmx><body>{apart}</body></tmx>"},
        "columns": {"a.csv": table([("en", *codes), *units])},
        "rows": {"a.csv": table([("sourceLang", "targetLang", "source", "target"), *rows])},
        "aligned": {name: text for code in codes for name, text in aligned(marked(code), "a", ("en", code)).items()},
        "xliff": {f"{code}.xlf": corpora.xliff_1(marked(code), ("en", code)) for code in codes},
        "po": {f"{code}.po": corpora.po(marked(code), code) for code in codes},
    }


@pytest.mark.parametrize(
    ("wanted", "worse", "best"),
    [
        ("zh-Hans", "zh-TW", "zh-CN"),
        ("zh-Hant", "zh-CN", "zh-HK"),
        ("zh", "zh_TW", "zh_CN"),
        ("zh-TW", "zho_simpl", "zho_trad"),
        ("sr-Latn", "sr", "sr@latin"),
        ("pt-BR", "pt-PT", "pt_BR"),
        ("es-MX", "es-ES", "es-419"),
        ("ca", "fr", "ca-valencia"),
    ],
)
def test_the_closest_variety_is_read_even_if_another_comes_first(tmp_path, wanted, worse, best):
    for form, files in in_every_form([worse, best]).items():
        assert list(filter(all, read(put(tmp_path / form, files), target_lang=wanted))) == marked(best), form


def test_a_language_and_its_variant_may_be_the_two_sides(tmp_path):
    for files in (
        aligned(PAIRS, langs=("ca", "ca-valencia")),
        {"a.tmx": corpora.tmx(PAIRS, ("ca-ES", "ca-ES-valencia"))},
    ):
        assert read(put(tmp_path / str(len(files)), files), source_lang="ca", target_lang="ca-valencia") == PAIRS


def test_another_script_is_refused_and_another_region_is_read_with_a_warning(tmp_path):
    for form, files in in_every_form(["zh-TW"]).items():
        with pytest.raises(InputError, match="data.target_lang=zh-Hans"):
            read(put(tmp_path / form, files), target_lang="zh-Hans")
        corpus = corpora.corpus(put(tmp_path / form, files), target_lang="zh-HK")
        assert list(corpus) == marked("zh-TW"), form
        assert any("zh-TW is read for data.target_lang=zh-HK" in message for message in corpus.reading.told), form


def test_a_column_may_name_its_script_or_region_in_words(tmp_path):
    header = ("English", "Chinese (Traditional)", "Simplified Chinese", "Portuguese (Portugal)", "Portuguese (Brazil)")
    path = put(tmp_path, {"a.csv": table([header, *((source, *"TSPB") for source, _ in PAIRS)])})
    wanted = ("zh-TW", "zh-Hans", "pt-PT", "pt-BR")
    assert [read(path, target_lang=code)[0][1] for code in wanted] == list("TSPB")
