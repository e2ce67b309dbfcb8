"""Reading text, and giving it back through the vocabulary."""

import gzip
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.readers.text import AlignedFiles
from polyhead.data_pipeline.vocab import EOS, UNK, Vocabulary

characters = st.characters(codec="utf-8", exclude_characters="\n\0\ufeff") | st.sampled_from("\r\u2028\x85\t ▁")
lines = st.text(characters, max_size=20).map(str.strip)


@given(st.lists(st.tuples(lines, lines), min_size=1), st.sampled_from(["\n", "\r\n"]), *[st.booleans()] * 3)
def test_pairs_come_back_however_the_files_were_saved(pairs, ending, bom, zipped, closed):
    with tempfile.TemporaryDirectory() as folder:
        for lang, side in zip(("en", "no"), zip(*pairs, strict=True), strict=True):
            data = ("\ufeff" * bom + ending.join(side) + ending * (closed or not side[-1])).encode()
            Path(folder, f"a.{lang}" + ".gz" * zipped).write_bytes(gzip.compress(data) if zipped else data)
        assert list(AlignedFiles.find(f"{folder}/a", "en", "no")) == pairs
        assert list(AlignedFiles.find(f"{folder}/a.no" + ".gz" * zipped, "en", "no")) == pairs


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (b"1\n2\n3\n4\n", r"a\.en has 5 lines and .*a\.de has 4"),
        (b"1\n2\n3\n4\n5\n6\n7\n", r"a\.en has 5 lines and .*a\.de has 7"),
        (b"1\r2\r3\r4\r5\r", "with CR alone"),
        ("1\nGrüße\n".encode("cp1252"), r"a\.de, line 2: the byte 0xfc is not UTF-8"),
        ("1\n2\n".encode("utf-16-le"), "UTF-16"),
        (gzip.compress(b"1\n2\n3\n4\n5\n")[:-10], r"a\.de is a damaged gzip file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, target, message):
    (tmp_path / "a.en").write_text("1\n2\n3\n4\n5\n")
    (tmp_path / "a.de").write_bytes(target)
    with pytest.raises(InputError, match=message):
        list(AlignedFiles.find(str(tmp_path / "a"), "en", "de"))


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.learn([text for pair in generate()["valid"] for text in pair], 400)


@given(text=st.text(characters))
@example(text="你好，世界？ ½ 😀")
@example(text="▁a ▁▁ b\U000f0000▁")
@example(text="<unk> <s> </s> <0x41> ﬁ  \u00a0Å\u030a \ufffd")
def test_the_vocabulary_loses_no_character(vocabulary, text):
    (ids,) = vocabulary.encode([text])
    assert vocabulary.decode(ids) == text
    assert UNK not in ids and ids.index(EOS) == len(ids) - 1


def test_a_vocabulary_too_small_for_the_alphabet_is_refused():
    with pytest.raises(InputError, match=r"data.vocab_size=100 is too small.* take 260 pieces"):
        Vocabulary.learn(["abc"], 100)


def test_no_generated_sentence_is_in_two_splits():
    for side in (0, 1):
        train, valid, test = ({pair[side] for pair in generate()[name]} for name in ("train", "valid", "test"))
        assert len(test) == 200 and not train & (valid | test) and not valid & test
