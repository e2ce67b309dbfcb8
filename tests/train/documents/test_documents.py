"""Documents keep all but their text. Other tools than ours read the results."""

import gettext
import io
import random
import re
import shutil
import subprocess
from xml.etree import ElementTree

import learner
import polib
import pytest
from markdown_it import MarkdownIt

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File
from polyhead.launch.cli import main
from polyhead.train.documents import translate_document
from polyhead.train.documents.segments import Code, Translation


def shouting(texts):
    """A model that writes capitals, and keeps tags and placeholders."""
    return [re.sub(r"(</?x+\d+/?>|\{x+\d+\})|\w", lambda m: m[1] or m[0].upper(), text) for text in texts]


def translated(kind, text, model=shouting, target="de"):
    data = text if isinstance(text, bytes) else text.encode()
    return translate_document(File.of_bytes(data, f"in.{kind}"), kind, model, ("en", target)).decode()


HTML = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>A title</title><style>p > b {}</style></head>
<body><p class=x>Press <kbd>Ctrl</kbd> and <a href="/a?b&amp;c" title="A tip">read <b>this</b></a> &lt;b&gt;.<br>
More <img src=a.png alt="A dog"><p translate="no">Kept <i>too</i><p>Ask <span class="notranslate">Acme</span>.
<!-- note --><pre>a  b</pre><script>if (a<b) "text"</script></body></html>
"""
MARKDOWN = """---
title: kept
---
# A *title* #

Some `code` and a [link](http://a.b "tip"), a [name] and
![a dog](d.png) at <http://c.d> with **bold \\* star**.  
Next line.

> - quoted
>   item

| one | a \\| b |
|---|---|
| two | `x` |

```
kept
```

<p>Some html</p>

[name]: http://e.f
"""  # noqa: W291
SRT = """1
00:00:01,000 --> 00:00:02,000
<i>The small dog</i>

2
00:00:02,100 --> 00:00:03,000
sees a very
big cat.

3
00:00:04,000 --> 00:00:05,000
{\\an8}- Yes?
- No.

"""
VTT = """WEBVTT

NOTE kept

intro
00:01.000 --> 00:02.000 align:start
<v Ann>Salt &amp; pepper

00:02.000 --> 00:03.000
are <b>here</b> now.
"""
XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2"><file source-language="en"><body>
<trans-unit id="1"><source>Use <g id="1">this</g> <ph id="2">&lt;br&gt;</ph> <bpt id="3">[</bpt>now<ept id="3">]</ept>
</source></trans-unit>
<trans-unit id="2"><source>Done</source><target state="final">Fertig</target></trans-unit>
<trans-unit id="3"><source>New</source><target state="needs-translation">New</target></trans-unit>
<group translate="no"><trans-unit id="4"><source>Kept</source></trans-unit></group>
</body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"><file id="f">
<unit id="1"><segment><source>Use <pc id="1">this</pc> <mrk id="2" translate="no">Acme</mrk></source></segment>
<segment state="reviewed"><source>Done</source><target>Fertig</target></segment></unit></file></xliff>"""
PO = r"""msgid ""
msgstr ""
"Project-Id-Version: a 1\nPO-Revision-Date: 2026-01-01 00:00+0000\nLast-Translator: none\nLanguage-Team: none\n"
"MIME-Version: 1.0\nContent-Type: text/plain; charset=CHARSET\nContent-Transfer-Encoding: 8bit\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: a.c:1
#, c-format
msgid "\nCopy %s to %d places, 5%% done\n"
msgstr ""

msgid "Save _As"
msgstr ""

msgid "Done"
msgstr "Fertig"

#, c-format
msgid "one file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#~ msgid "Old"
#~ msgstr "Alt"
"""


@pytest.mark.parametrize(("kind", "text"), [("markdown", MARKDOWN), ("srt", SRT), ("vtt", VTT), ("html", HTML)])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_model_that_copies_returns_the_same_file(kind, text, end):
    assert translated(kind, text.replace("\n", end), list, "en") == text.replace("\n", end)


def test_html_changes_only_in_its_text():
    changed = ["A title", "Press", " and ", "A tip", "read ", "this", "More", "A dog", "Ask"]
    expected = re.sub("|".join(changed), lambda m: m[0].upper(), HTML).replace("&lt;b&gt;", "&lt;B&gt;")
    assert translated("html", HTML) == expected.replace('"en"', '"de"').replace("\n<!--", " <!--")
    assert translated("html", "<p>a</p>", lambda texts: ["<script>&"] * len(texts)) == "<p>&lt;script&gt;&amp;</p>"


def test_markdown_renders_to_the_same_elements():
    def parsed(text):
        html = MarkdownIt().enable("table").render(text.split("---\n", 2)[2])
        return re.sub(r'alt=".*?"', "", "".join(re.findall("<.*?>", html))), " ".join(re.sub("<.*?>", "", html).split())

    (tags, words), (own_tags, own_words) = parsed(MARKDOWN), parsed(output := translated("markdown", MARKDOWN))
    assert own_tags == tags and output.startswith("---\ntitle: kept\n---\n# A *TITLE* #")
    assert own_words == re.sub(r"CODE|HTTP://C.D|KEPT|\bX\b", lambda m: m[0].lower(), words.upper())
    assert "<em>" not in MarkdownIt().render(translated("markdown", "text", lambda texts: ["# *a*"] * len(texts)))


def test_a_sentence_is_translated_whole_and_shared_among_its_cues():
    asked = []
    output = translated("srt", SRT, lambda texts: asked.extend(texts) or shouting(texts))
    assert asked == ["The small dog sees a very big cat.", "Yes?", "No."]
    assert output == re.sub(r"(?<![<\\/])\b[a-zA-Z]+", lambda m: m[0].upper(), SRT)
    assert "<v Ann>SALT &amp; PEPPER\n\n00:02.000 --> 00:03.000\nARE <b>HERE</b> NOW.\n" in translated("vtt", VTT)
    cues = translated("srt", SRT, lambda texts: ["小狗看见一只很大的猫。", "是", "不"][: len(texts)]).split("\n\n")
    assert re.sub(r"[^\u3000-\u9fff]", "", cues[0] + cues[1]) == "小狗看见一只很大的猫。" and "<i>小狗" in cues[0]


def test_xliff_fills_and_marks_only_the_open_units():
    root = ElementTree.fromstring(translated("xliff", XLIFF_1))
    first, done, new = root.findall(".//{*}target")
    assert "".join(first.itertext()) == "USE THIS <br> [NOW]\n" and [e.get("id") for e in first] == [*"1233"]
    assert first.attrib == new.attrib == {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
    assert (done.text, new.text, root[0].get("target-language")) == ("Fertig", "NEW", "de")
    root = ElementTree.fromstring(translated("xliff", XLIFF_2))
    assert ["".join(target.itertext()) for target in root.findall(".//{*}target")] == ["USE THIS Acme", "Fertig"]
    assert [e.get("state") for e in root.findall(".//{*}segment")] == ["translated", "reviewed"]


@pytest.mark.parametrize(
    ("language", "forms"), [("de", {1: "ONE FILE", 21: "%d FILES"}), ("ru", {21: "%d FILES"}), ("ja", {1: "%d FILES"})]
)
def test_a_catalogue_gets_its_languages_plurals_and_compiles(language, forms):
    catalogue = polib.pofile(output := translated("po", PO, target=language))
    assert [entry.msgstr for entry in catalogue[:3]] == ["\nCOPY %s TO %d PLACES, 5%% DONE\n", "SAVE _AS", "Fertig"]
    assert [entry.fuzzy for entry in catalogue[:4]] == [True, True, False, True] and '#~ msgid "Old"' in output
    if not shutil.which("msgfmt"):
        pytest.skip("gettext is not installed")
    compiled = subprocess.run(["msgfmt", "-cf", "-o-", "-"], input=output.encode(), capture_output=True, check=True)
    messages = gettext.GNUTranslations(io.BytesIO(compiled.stdout))
    assert {count: messages.ngettext("one file", "%d files", count) for count in forms} == forms


def test_placeholders_without_names_keep_their_order():
    output = translated("po", PO, lambda texts: [" ".join(reversed(text.split())) + "%" for text in texts])
    assert re.findall("%.", polib.pofile(output)[0].msgstr.replace("%%", "")) == ["%s", "%d"]


@pytest.mark.parametrize("seed", range(60))
def test_no_model_can_lose_a_code_or_break_the_nesting(seed):
    draws = random.Random(seed)

    def segment(depth):
        for _ in range(draws.randrange(1, 4)):
            yield draws.choice(["a dog ", " <x1> ", "{x2}", "runs. "])
            if (kind := draws.choice(["word", "anchor", "break", "open"][: 3 + (depth < 2)])) != "open":
                yield Code(kind, "")
            else:
                yield from (Code("open", "", key := draws.random()), *segment(depth + 1), Code("close", "", key))

    def careless(texts):
        tokens = [re.findall(r"<.*?>|\{.*?\}|\w+", text) for text in texts]
        return [" ".join(draws.sample(own, len(own) - (draws.random() < 0.2))) for own in tokens]

    source, inside = list(segment(0)), []
    (output,) = Translation(File.of_bytes(b"", ""), careless, "en", "de").segments([source])
    codes = [piece for piece in output if isinstance(piece, Code)]
    assert sorted(map(id, codes)) == sorted(id(piece) for piece in source if isinstance(piece, Code))
    for code in codes:
        assert code.kind != "close" or inside.pop() == code.key
        inside += [code.key] * (code.kind == "open")


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("xliff", XLIFF_1[:-20], "not well-formed XML"),
        ("xliff", "<tmx/>", "is no XLIFF"),
        ("xliff", XLIFF_2.replace('srcLang="en"', 'srcLang="en" trgLang="fr"'), "into fr, and the model does de"),
        ("po", PO.replace('"Done"', '"Done'), "line 15: the PO file is cut"),
        ("srt", SRT.replace("00:00:02,100", "00:xx"), "damaged times"),
        ("srt", "Just text.\n", "no SubRip cue"),
        ("vtt", SRT, "does not start with WEBVTT"),
        ("vtt", VTT.replace("00:03.000", "3"), "line 9: this is no WebVTT cue"),
        ("html", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "in.html"),
    ],
)
def test_a_damaged_document_gets_one_message(kind, text, message):
    with pytest.raises(InputError, match=message):
        translated(kind, text)


def test_an_external_entity_is_not_read(tmp_path):
    (tmp_path / "other").write_text("elsewhere")
    text = f'<!DOCTYPE xliff [<!ENTITY e SYSTEM "{(tmp_path / "other").as_uri()}">]>' + XLIFF_2.replace(
        "Use", "Use &e;"
    )
    assert "elsewhere" not in (output := translated("xliff", text)).lower() and output.count("&e;") == 2


def test_the_command_goes_by_the_suffix_and_writes_nothing_for_a_damaged_file(tmp_path, capsys):
    command = ["translate", str(learner.learnt(tmp_path / "model")), "-i", str(tmp_path / "a.xlf")]
    (tmp_path / "a.xlf").write_text(XLIFF_1[:-20])
    assert main([*command, "-o", str(tmp_path / "b.xlf")]) == 2 and not (tmp_path / "b.xlf").exists()
    assert main([*command, "--format=text"]) == 0 and capsys.readouterr().out.count("\n") == 7
    (tmp_path / "a.xlf").write_text(XLIFF_1)
    assert main([*command, "-o", str(tmp_path / "b.xlf")]) == 0
    assert sorted(e.get("id") for e in ElementTree.parse(tmp_path / "b.xlf").find(".//{*}target")) == [*"1233"]
