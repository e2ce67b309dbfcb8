"""One file gives the same text under every command and task, whatever its encoding."""

import io
import logging
import subprocess
import sys
import tracemalloc
from itertools import chain, repeat

import pytest
from corpora import PAIRS, put, read, table, tarred, tmx
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.config import Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import decoding
from polyhead.data_pipeline.inputs.reading import ReadOptions
from polyhead.data_pipeline.kinds.documents import read_documents
from polyhead.data_pipeline.readers.fields import Fields
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.console import inputs

GERMAN = [target for _, target in PAIRS]
RUSSIAN = ["Я не знаю, где он живёт.", "На улице идёт дождь.", "Мы должны закончить это сегодня."]
CASES = {
    "utf-8": RUSSIAN,
    "utf-8-sig": RUSSIAN,
    "utf-16": RUSSIAN,
    "utf-32": RUSSIAN,
    "utf-16-le": RUSSIAN,
    "utf-16-be": RUSSIAN,
    "cp1251": RUSSIAN,
    "koi8-r": RUSSIAN,
    "cp1252": GERMAN,
    "mac-roman": GERMAN,
    "cp1250": ["Nevím, kde bydlí.", "Musíme to dnes dokončit.", "Příliš žluťoučký kůň už nepřišel."],
    "gb18030": ["我不知道他住在哪里。", "我们今天必须完成这个。"],
    "cp932": ["彼がどこに住んでいるか知りません。", "今日は雨が降っています。"],
}
UNAMBIGUOUS = ("utf-8", "utf-8-sig", "utf-16", "utf-32")


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(
        "polyhead.data_pipeline.inputs.reading.log.log", lambda level, _, text: said.append((level, text))
    )
    return lambda: [text for level, text in [said.pop(0) for _ in said[:]] if level == logging.WARNING]


def decoded(blocks, **options):
    return "".join(filter(None, decoding.decode(blocks, "a", ReadOptions(), **options)))


def check(readers, expected, encoding, warnings):
    for name, reader in readers.items():
        assert list(reader()) == expected, name
        said = warnings()
        assert len(said) == (encoding not in UNAMBIGUOUS), name
        for warning in said:
            named = warning.partition("is read as ")[2].partition(". ")[0]
            assert "data.encoding" in warning and "".join(expected).encode(encoding).decode(named) == "".join(expected)


@pytest.mark.parametrize("encoding", CASES)
def test_a_text_file_is_the_same_to_every_command_and_task(tmp_path, monkeypatch, warnings, encoding):
    lines = CASES[encoding]
    content = "".join(line + "\n" for line in lines).encode(encoding)
    put(tmp_path, {"a.en": "text\n" * len(lines), "a.de": content})
    path, entry = tmp_path / "a.de", Entry(path=str(tmp_path / "a.de"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    readers = {
        "translation": lambda: (target for _, target in read(tmp_path / "a")),
        "language model": lambda: chain(*read_documents(entry, "train", tmp_path, None, True)),
        "classify": lambda: chain(*Fields(entry, ["text"], "test", tmp_path).texts()),
        "translate": lambda: inputs.lines(path),
        "stdin": lambda: inputs.lines_and_pauses(None),
        "evaluate": lambda: inputs.whole_lines(path),
        "score": lambda: (target for _, target in inputs.pairs(tmp_path / "a.en", path)),
    }
    check(readers, lines, encoding, warnings)


@pytest.mark.parametrize("encoding", CASES)
def test_a_table_is_the_same_to_every_command_and_task(tmp_path, warnings, encoding):
    lines = CASES[encoding]
    rows = [("en", "de"), *((f"term {number}", line) for number, line in enumerate(lines))]
    path = put(tmp_path, {"a.csv": table(rows).encode(encoding)})
    readers = {
        "translation": lambda: (target for _, target in read(path)),
        "other tasks": lambda: chain(*Fields(Entry(path=str(path)), ["de"], "train", tmp_path).texts()),
        "--field": lambda: chain(*inputs.field_values(path, ["de"], "--field")),
        "--glossary": lambda: inputs.glossary(path, "en", "de").values(),
    }
    check(readers, lines, encoding, warnings)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_members_of_a_webdataset_are_decoded_too(tmp_path, encoding):
    sides = ((number, *side) for number, pair in enumerate(PAIRS) for side in zip(("en", "de"), pair, strict=True))
    members = {f"{number}.{lang}.txt": text.encode(encoding) for number, lang, text in sides}
    assert read(put(tmp_path, {"a.tar": tarred(members)})) == PAIRS


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff") | st.just("\n")), st.data())
def test_valid_utf8_is_never_misread_wherever_it_is_cut_or_pauses(text, data):
    content = text.encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(content)))) | {0, len(content)})
    blocks = [[content[a:b], *[None] * data.draw(st.booleans())] for a, b in zip(cuts, cuts[1:], strict=False)]
    assert decoded(chain(*blocks)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
@pytest.mark.parametrize("start", [decoding._CHUNK - 1, 3 * decoding._CHUNK + 5])
def test_the_first_byte_beyond_ascii_may_come_late(tmp_path, encoding, start):
    lines = [*["plain"] * (start // 6), "x" * (start % 6) + RUSSIAN[0], *RUSSIAN * 5]
    path = put(tmp_path, {"a": "\n".join(lines).encode(encoding)})
    assert inputs.whole_lines(path) == list(inputs.lines(path)) == lines


def test_curly_quotes_may_come_after_the_sample():
    text = table([("en", "de"), *generate()["train"][:5000], PAIRS[-2]])
    assert text.index("„") > decoding._SAMPLE and decoded([text.encode("cp1252")]) == text


def test_an_xml_declaration_holds_however_late_it_matters(tmp_path):
    pairs = [*[("a", "b")] * 5000, ("five euros", "5 €")]
    content = tmx(pairs).replace('"1.0"', '"1.0" encoding="ISO-8859-15"').encode("iso8859-15")
    assert content.index(b"\xa4") > decoding._CHUNK and read(put(tmp_path, {"a.tmx": content})) == pairs


def test_damaged_bytes_do_not_make_utf8_another_encoding(tmp_path, warnings):
    path = put(tmp_path, {"a": b"f\xfcr\n" + "\n".join(GERMAN).encode()})
    assert list(inputs.lines(path)) == ["f\udcfcr", *GERMAN] and not warnings()
    with pytest.raises(InputError, match="line 1: the byte 0xfc is not UTF-8"):
        inputs.whole_lines(path)


def test_utf8_that_is_joined_to_more_of_another_encoding_is_refused(tmp_path):
    text = "".join(line + "\n" for line in RUSSIAN)
    with pytest.raises(InputError, match="line 4: the byte 0xdf is not UTF-8"):
        inputs.whole_lines(put(tmp_path, {"a": text.encode() + text.encode("cp1251") * 9}))


def test_each_typed_line_is_decoded_before_the_next_is_asked_for():
    typed = [("Hello\n", "ascii"), ("Die Vögel hören die Mäuse.\n", "cp1252"), ("Grüße\n", "utf-8")]
    blocks = iter([block for line, encoding in typed for block in (line.encode(encoding), None)])
    texts = decoding.decode(blocks, "a", ReadOptions(), strict=False)
    for number, (line, _) in enumerate(typed, 1):
        assert (next(texts), next(texts)) == (line, None)
        assert blocks.__length_hint__() == 2 * (len(typed) - number)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_long_stream_takes_little_memory(encoding):
    block = ("\n".join(GERMAN) * 50).encode(encoding)
    decoded([block])  # loads chardet's models
    tracemalloc.start()
    try:
        blocks = chain(repeat(b"plain\n" * 10_000, 500), repeat(block, 500))
        size = sum(map(len, decoding.decode(blocks, "a", ReadOptions())))
        assert size > 50e6 and tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()


def test_utf8_is_read_without_importing_chardet():
    code = "import sys, polyhead.launch.console.inputs as i; print(len([*i.lines('-')]) > 0, 'chardet' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], input="Grüße\n".encode(), capture_output=True, check=True)
    assert done.stdout.split() == [b"True", b"False"]
