"""Readers count inline tags and placeholders, and keep them on request."""

import pytest

from polyhead.data_pipeline.config import Entry
from polyhead.data_pipeline.readers.corpus import Corpus

TMX = '<tmx><body><tu><tuv xml:lang="en"><seg>{0}</seg></tuv><tuv xml:lang="de"><seg>{0}!</seg></tuv></tu></body></tmx>'
XLIFF_1 = (
    '<xliff version="1.2"><file source-language="en" target-language="de"><body><trans-unit id="1">'
    "<source>{0}</source><target>{0}!</target></trans-unit></body></file></xliff>"
)
XLIFF_2 = (
    '<xliff version="2.0" srcLang="en" trgLang="de"><file id="f"><unit id="1"><originalData><data id="d">%d</data>'
    "</originalData><segment><source>{0}</source><target>{0}!</target></segment></unit></file></xliff>"
)


def read(path, **settings):
    corpus = Corpus(Entry(path=str(path), source_lang="en", target_lang="de", **settings), "train", path.parent)
    return list(corpus), " ".join(corpus.reading.told)


@pytest.mark.parametrize(
    ("frame", "segment", "kept", "plain", "count"),
    [
        (TMX, "cannot open <ph>%s</ph>", "cannot open %s", "cannot open", 1),
        (TMX, '<bpt i="1">&lt;b></bpt>Open<ept i="1">&lt;/b></ept> it', "<b>Open</b> it", "Open it", 2),
        (TMX, '<bpt i="1" x="4">{\\b </bpt>Open<ept i="1">}</ept> it', '<g id="4">Open</g> it', "Open it", 2),
        (
            XLIFF_1,
            'Press <g id="1">the <x id="2"/>key</g>',
            'Press <g id="1">the <x id="2"/>key</g>',
            "Press the key",
            2,
        ),
        (XLIFF_2, '<pc id="1">Open</pc> <ph id="2" dataRef="d"/>files', '<g id="1">Open</g> %dfiles', "Open files", 2),
    ],
)
def test_inline_tags_are_counted_and_kept_on_request(tmp_path, frame, segment, kept, plain, count):
    (path := tmp_path / ("a.tmx" if frame is TMX else "a.xlf")).write_text(frame.format(segment))
    pairs, said = read(path, keep_tags=True)
    assert pairs == [(kept, f"{kept}!")] and f"kept {count} inline tags" in said
    pairs, said = read(path)
    assert pairs[0][0] == plain and f"took out {count} inline tags, which data.keep_tags=true keeps" in said


def test_a_catalogue_keeps_and_counts_its_placeholders(tmp_path):
    (path := tmp_path / "de.po").write_text('msgid "Open <b>%s</b> as {name}"\nmsgstr "<b>%s</b> als {name} öffnen"\n')
    pairs, said = read(path)
    assert pairs[0][0] == "Open <b>%s</b> as {name}" and "kept 2 tags in the text, 2 placeholders" in said
