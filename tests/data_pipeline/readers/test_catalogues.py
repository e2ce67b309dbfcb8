"""gettext's catalogues, and the states and inline tags of XLIFF and TMX, give finished translations as plain text."""

import io

import corpora
import pytest
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from corpora import PAIRS, data_config, put, read

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.shards.manifest import Manifest

ENTRIES = r"""
#. A remark
#: main.c:1
msgctxt "verb"
msgid "Open"
msgstr "Öffnen"

#no space
msgctxt "adjective"
msgid "Open"
msgstr "Offen"

#, c-format, fuzzy
#| msgid "Shut"
msgid "Close %s"
msgstr "Zu %s"

msgid "Later"
msgstr ""

#, fuzzy
#~ msgid "Gone"
#~ msgstr "Fort"

msgid ""
"Say \"yes\"\n"
"or no"
msgstr "Sag „ja“\noder nein"

msgid "translator-credits"
msgstr "A name"

msgid "One file"
msgid_plural "%d files"
msgstr[0] "Eine Datei"
msgstr[1] "%d Dateien"
# The end
"""
VALID = {"valid.tsv": "en\tde\nYes\tJa\n"}
FINISHED = [("Open", "Öffnen"), ("Open", "Offen"), ('Say "yes" or no', "Sag „ja“ oder nein")]
FINISHED += [("One file", "Eine Datei"), ("%d files", "%d Dateien")]


def test_a_catalogue_gives_its_contexts_and_plurals_and_counts_what_is_unfinished(tmp_path):
    corpus = corpora.corpus(put(tmp_path, {"a.po": corpora.po([]) + ENTRIES}))
    assert list(corpus) == FINISHED and corpus.left_out == {"fuzzy": 1, "not yet translated": 1}
    write_mo(compiled := io.BytesIO(), read_po(io.StringIO(corpora.po([]) + ENTRIES)))
    assert sorted(read(put(tmp_path, {"a.gmo": compiled.getvalue()}))) == sorted(FINISHED)
    assert read(put(tmp_path, {"no-ending": corpora.po([]) + ENTRIES})) == FINISHED


@pytest.mark.parametrize(
    ("rule", "sources"),
    [
        ("nplurals=1; plural=0;", [("one", "0"), ("many", "0")]),
        ("nplurals=3; plural=(n==1 ? 0 : n<5 ? 1 : 2);", [("one", "0"), ("many", "1"), ("many", "2")]),
        ("nplurals=3; plural=(n==0 ? 0 : n==1 ? 1 : 2);", [("many", "0"), ("one", "1"), ("many", "2")]),
    ],
)
def test_the_singular_goes_with_the_form_for_one(tmp_path, rule, sources):
    forms = "".join(f'msgstr[{i}] "{i}"\n' for i in range(int(rule[9])))
    content = corpora.po([], more=f"Plural-Forms: {rule}\n") + f'msgid "one"\nmsgid_plural "many"\n{forms}'
    assert read(put(tmp_path, {"a.po": content})) == sources


def test_a_catalogue_is_read_in_the_encoding_and_the_byte_order_that_it_declares(tmp_path):
    pairs = [("Yes", "Да"), ("No", "Нет")]
    text = corpora.po(pairs, "ru", "KOI8-R")
    compiled = corpora.mo(pairs, ">", "Language: ru\nPO-Revision-Date: 2003-03-19 CEST\n", "koi8-r")
    for name, content in {"a.po": text.encode("koi8-r"), "saved-again.po": text.encode(), "a.mo": compiled}.items():
        assert read(put(tmp_path, {name: content}), target_lang="ru") == pairs, name


def test_a_catalogues_language_is_in_its_folder_its_header_or_its_name(tmp_path):
    other, turned = [(source, "Non.") for source, _ in PAIRS], [pair[::-1] for pair in PAIRS]
    installed = {f"{code}/LC_MESSAGES/a.mo": corpora.mo(p, header="") for code, p in (("de", PAIRS), ("fr", other))}
    named = {"de.po": corpora.po(PAIRS, ""), "fr.po": corpora.po(other, ""), "a.pot": corpora.po([("A", "")], "")}
    named["en_GB.po"] = corpora.po([("Color", "Colour")], "en_GB")
    regions = {"de.po": corpora.po(PAIRS), "de_CH.po": corpora.po(other, "de")}
    for number, files in enumerate([installed, named, regions, {"a.po": corpora.po(PAIRS, "")}]):
        path = put(tmp_path / str(number), files)
        assert read(path) == PAIRS and read(path, source_lang="de", target_lang="en") == turned, files.keys()
    with pytest.raises(InputError, match="msgids that read as en, which does not fit data.source_lang=fr"):
        read(tmp_path / "1/de.po", source_lang="fr")


BROKEN = {
    r"a\.po, line 7: the PO file is cut": {"a.po": corpora.po(PAIRS[:1])[:-9]},
    r"a\.po is cut: its last entry has no msgstr": {"a.po": corpora.po([]) + 'msgid "A"\n'},
    r"a\.po, line 5: the PO file is malformed": {"a.po": corpora.po([]) + 'msgstr "A"\n'},
    r"a\.po has no finished translation: 1 not yet translated": {"a.po": corpora.po([("A", "")])},
    r"a\.po has keys such as 'menu.open'": {"a.po": corpora.po([("menu.open", "Öffnen"), ("SAVE_AS", "Sichern")])},
    r"a\.po has pairs of .*'fr', and none of": {"a.po": corpora.po(PAIRS, "fr")},
    r"a\.po has msgids that read as en": {"a.po": corpora.po(PAIRS, "en_ZA")},
    r"a\.mo is a cut or damaged MO file": {"a.mo": corpora.mo(PAIRS)[:-5]},
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_catalogue_without_sound_pairs_is_refused(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read(put(tmp_path, BROKEN[message]))


@pytest.mark.parametrize("name", ["po", "mo"])
def test_a_catalogue_has_a_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "CATALOGUE", 1000)
    with pytest.raises(InputError, match="the catalogue is over the limit of 1,000 bytes"):
        read(put(tmp_path, corpora.FORMATS[name](PAIRS)))


@pytest.mark.parametrize(
    ("name", "tag", "gap"),
    [
        ("xliff 1.2", '<x ctype="lb"/>', " "),
        ("xliff 1.2", ' <x ctype="x-html-br"/> ', " "),
        ("xliff 1.2", '<x equiv-text="&#10;"/>', " "),
        ("xliff 1.2", "<ph>&lt;BR /&gt;</ph>", " "),
        ("xliff 1.2", "<ept>&lt;/li&gt;</ept><bpt>&lt;li&gt;</bpt>", " "),
        ("xliff 1.2", '<x ctype="image"/>', ""),
        ("xliff 2", '<ph type="fmt" subType="xlf:lb"/>', " "),
        ("xliff 2", '<ph dataRef="d1"/>', " "),
        ("xliff 2", '<ph dataRef="d2"/>', ""),
        ("tmx", '<ph type="lb"/>', " "),
        ("tmx", r"<ph>\line</ph>", " "),
        ("tmx", r"<ph>\n</ph>", " "),
        ("tmx", "<ut>&lt;w:tab/&gt;</ut>", " "),
        ("tmx", "<bpt>&lt;b&gt;</bpt>", ""),
        ("tmx", r"<ph>&lt;param path='C:\new'&gt;</ph>", ""),
    ],
)
def test_a_tag_that_stands_for_a_break_leaves_a_space(tmp_path, name, tag, gap):
    data = '<unit><originalData><data id="d1">&lt;br/&gt;</data><data id="d2">&lt;b&gt;</data></originalData>'
    ((file, text),) = corpora.FORMATS[name]([("one@two@", "eins@zwei")]).items()
    path = put(tmp_path, {file: text.replace("@", tag).replace("<unit>", data)})
    assert read(path) == [(f"one{gap}two", f"eins{gap}zwei")]


@pytest.mark.parametrize(
    ("name", "tag", "unfinished", "finished"),
    [
        ("xliff 1.2", "target", ["needs-translation", "new", "needs-review-translation"], ["translated", "x-checked"]),
        ("xliff 2", "segment", ["initial"], ["translated", "reviewed", "final"]),
    ],
)
def test_an_unfinished_target_is_left_out_and_counted(tmp_path, name, tag, unfinished, finished):
    ((file, text),) = corpora.FORMATS[name](PAIRS).items()
    for state in unfinished + finished:
        text = text.replace(f"<{tag}>", f'<{tag} state="{state}">', 1)
    assert read(path := put(tmp_path, {file: text})) == PAIRS[len(unfinished) :]
    Preparation(data_config(train=path, valid=put(tmp_path, VALID), dir=tmp_path / "shards")).run()
    made = Manifest.load(tmp_path / "shards")
    assert made.dropped == {f"marked {state}": 1 for state in unfinished} and made.corpora == [(str(path), len(PAIRS))]
