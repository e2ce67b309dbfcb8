"""Broken and hostile files end in one message, with the file and the place."""

import gzip
import os
import tempfile
import tracemalloc

import corpora
import pytest
from corpora import FORMATS, PAIRS, WRAPPERS, aligned, data_config, put, read, tabbed, tarred, zipped
from fuzz_readers import fuzz

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.prepare.preparation import Preparation

FIVE = "1\n2\n3\n4\n5\n"
TAR = tarred(aligned(PAIRS))
SAMPLES = tarred({f"{i}.{lang}.txt": "text" for i in range(30) for lang in ("en", "de")})


def entity(declaration, use="&x;"):
    return corpora.tmx([("@", "b")]).replace('SYSTEM "tmx14.dtd"', f"[{declaration}]").replace("@", use)


def nested(depth):
    return {"a.zip": zipped(nested(depth - 1))} if depth else {"a.tsv": tabbed(PAIRS)}


BROKEN = {
    r"a\.en has 5 lines and .*a\.de has 4": {"a.en": FIVE, "a.de": FIVE[:-2]},
    r"a\.en has 6 lines and .*a\.de has 5": {"a.en": FIVE + "\n", "a.de": FIVE[2:] + "\n"},
    r"a\.en has 5 lines and .*a\.de has 10": {"a.en": FIVE, "a.de": FIVE * 2},
    r"a\.de, line 3: the byte 0xfc is not UTF-8": {"a.en": FIVE, "a.de": "Grüße\n2\n".encode() + b"f\xfcr\n4\n5\n"},
    r"a\.en, line 2: the byte 0xff is not UTF-8": {"a.en": b"1\n\xff\xfe\n3\n4\n5\n", "a.de": FIVE},
    r"a\.de, line 5: the byte 0xe2 is not UTF-8": {"a.en": FIVE, "a.de": "ä\n2\n3\n4\n€".encode()[:-1]},
    r"a\.de, line 2 holds NUL bytes": {"a.en": FIVE, "a.de": "x" * 5000 + "\n\0\0\0\0\n3\n4\n5\n"},
    r"a\.de is a damaged gzip file, within its first \d+ bytes": {
        "a.en": FIVE,
        "a.de": gzip.compress(FIVE.encode())[:-6],
    },
    r"a\.tar is a cut or damaged tar file, in or after a\.de": {"a.tar": TAR[:3000]},
    r"a\.tar is a cut .* after 19\.de\.txt.*no end-of-archive marker": {"a.tar": SAMPLES[: 40 * 1024]},
    r"a\.tar is a cut .* after 14\.de\.txt.*checksum": {"a.tar": SAMPLES.replace(b"15.en", b"15.xx")},
    r"a\.zip is a cut or damaged zip file": {"a.zip": zipped(aligned(PAIRS))[:-30]},
    r"a\.zip is named as an archive": {"a.zip": "<html>Not found</html>"},
    r"a\.tmx, line 5, column \d+: the XML is cut or malformed": {
        "a.tmx": corpora.tmx([("a", "b"), ("@", "d")]).replace("@", "&")
    },
    r"a\.xlf, line 3, .*cut or malformed": {"a.xlf": "\n".join(corpora.xliff_1(PAIRS).split("\n")[:3])},
    r"a\.jsonl, line 2: the JSON is cut or malformed": {"a.jsonl": '{"en": "a", "de": "b"}\n{"en": "a" "de"}\n'},
    r"a\.json, line 1: the JSON is cut or malformed; '\]' is missing": {"a.json": '[{"en": "a", "de": "b"}'},
    r"a\.jsonl, pair 2 holds bytes or half a character": {"a.jsonl": '{"en":"a","de":"b"}\n{"en":"\\ud83d","de":"b"}'},
    r"a\.csv, line 2: a quoted cell does not end": {"a.csv": 'en,de\n"a,b\nc,d\n'},
    r"a\.parquet is a cut or damaged Parquet file": {"a.parquet": b"PAR1\x15" + bytes(100)},
    r"a-ref\.de\.sgm is cut: it ends at line 34": {
        n: t.replace("</doc>\n</refset>\n", "") for n, t in corpora.sgm(PAIRS).items()
    },
    r"has 3 segments and .* has 2, without segment 3": corpora.sgm(PAIRS[:3])
    | {"a-ref.de.sgm": corpora.sgm(PAIRS[:2])["a-ref.de.sgm"]},
    r"a\.xls is an old or encrypted Office file": {"a.xls": b"\xd0\xcf\x11\xe0" + bytes(100)},
    r"a\.txt holds one text a line": {"a.txt": "".join(source + "\n" for source, _ in PAIRS)},
    r"a\.tsv is empty": {"a.tsv": ""},
    r"a\.tmx, line 2 declares an external entity": {"a.tmx": entity('<!ENTITY x SYSTEM "beside.txt">')},
    r"declares an entity that is more than a short text": {"a.tmx": entity('<!ENTITY y "ha"><!ENTITY x "&y;&y;">')},
    r"a\.tmx, line 4: the nesting is over the limit of 100": {"a.tmx": entity("", "<hi>" * 10**4)},
    r"a\.json, line 1: the nesting is over the limit of 100": {"a.json": "[" * 10**5},
    r"a\.csv: a row is over the limit of 16,384 cells": {"a.csv": "a," * 20_000},
    r"a\.tmx, line 4: an element is over the limit": {"a.tmx": entity(f'<!ENTITY x "{"a" * 100}">', "&x;" * 90_000)},
    r"a\.xlf has pairs of 'en' and 'zh-CN', and none of": {"a.xlf": corpora.xliff_1(PAIRS, ("en", "zh-CN"))},
    r"the nesting of archives is over the limit of 4": nested(5),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_named_with_its_fault_and_nothing_is_written(tmp_path, message):
    with pytest.raises(InputError, match=message) as raised:
        Preparation(data_config(train=put(tmp_path / "in", BROKEN[message]), dir=tmp_path / "shards")).run()
    assert "\n" not in str(raised.value) and not (tmp_path / "shards").exists()


@pytest.mark.parametrize("kind", ["gzip", "bzip2", "xz", "zstd", "zip", "tgz"])
def test_no_cut_of_a_packed_file_passes_for_a_shorter_corpus(tmp_path, kind):
    ((name, data),) = WRAPPERS[kind](FORMATS["tsv"](PAIRS)).items()
    for size in [*range(12, len(data), 97), len(data) - 1]:
        with pytest.raises(InputError, match=name):
            read(put(tmp_path, {name: data[:size]}))


def endless(start, repeated, megabytes=1000):
    """A gzip file that stays under the limit on unpacking, so that it meets the next one."""
    noise = os.urandom(3000).hex()
    return (
        gzip.compress(start.encode())
        + gzip.compress((noise + repeated * (200_000 // len(repeated))).encode()) * megabytes
    )


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.tsv.gz", lambda: gzip.compress((b"a" * 5000 + b"\tb\n") * 200) * 3000, "unpacks to over 200 times"),
        ("a.zip", lambda: zipped({"a.tsv": b"a\tb\n" * (5 << 20)}), "unpacks to over 200 times"),
        ("a.tsv.gz", lambda: endless("a\tb\n", "a"), "line 2: the line is over the limit of 1,000,000"),
        ("a.json.gz", lambda: endless('[{"en": "', "a"), "a value is over the limit of 8,000,000"),
        ("a.tmx.gz", lambda: endless("<tmx><tu><seg>", "a"), "an element is over the limit of 8,000,000"),
        ("a.csv.gz", lambda: endless('en,de\n"', "a" * 99 + "\n"), "line 2: a quoted cell does not end"),
    ],
)
def test_a_file_past_a_limit_is_refused_in_little_memory(tmp_path, name, make, message):
    path = put(tmp_path, {name: make()})
    read(put(tmp_path, {"warm.tsv": tabbed(PAIRS)}))  # loads the model that tells languages
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            for _ in corpora.corpus(path).blocks():
                pass
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_a_line_at_the_limit_and_a_wrapped_list_past_it_are_read(tmp_path, monkeypatch):
    pairs = [("a" * limits.LINE, "b")]
    assert read(put(tmp_path / "long", aligned(pairs))) == pairs
    monkeypatch.setattr(limits, "RECORD", 1000)
    records = ",".join(['{"en": "a", "de": "b"}'] * 30_000)
    assert len(read(put(tmp_path, {"a.json": f'{{"data": [{records}]}}'}))) == 30_000


def test_no_name_is_run_as_a_command(tmp_path):
    for name in (f"pipe:touch {tmp_path}/ran", f"pipe://touch {tmp_path}/ran", f"$(touch {tmp_path}/ran)"):
        with pytest.raises(InputError):
            read(name, cache_dir=tmp_path / "cache")
    assert not (tmp_path / "ran").exists()


def test_a_pipe_is_refused_as_it_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "a.tsv")
    with pytest.raises(InputError, match="is a pipe"):
        read(tmp_path / "a.tsv")


def test_mutated_files_are_read_or_refused_but_never_crash(tmp_path):
    outcomes = fuzz(tmp_path, range(400))
    assert outcomes["read"] > 40 and outcomes["refused"] > 100 and outcomes["crashed"] == 0


@pytest.mark.parametrize(
    ("limit", "name", "message"),
    [
        ("MEMBERS", "a.zip", "the archive is over the limit of 1 files"),
        ("MEMBERS", "a.tar", "the archive is over the limit of 1 files"),
        ("NAMES", "a.{en,de}", "what the braces stand for is over the limit of 1 names"),
        ("EVALUATED", "a.en", "data.valid: the set is over the limit of 1 pairs"),
    ],
)
def test_the_numbers_of_files_and_of_pairs_in_memory_have_limits(tmp_path, monkeypatch, limit, name, message):
    put(tmp_path, aligned(PAIRS) | {"a.zip": zipped(aligned(PAIRS)), "a.tar": TAR})
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=message):
        Preparation(data_config(train=tmp_path / "a.en", valid=tmp_path / name, dir=tmp_path / "shards"))


def test_a_dangling_link_and_a_missing_temporary_folder_get_one_message(tmp_path, monkeypatch):
    (put(tmp_path / "in", aligned(PAIRS)) / "b.tsv").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match=r"cannot read .*b\.tsv: No such file"):
        read(tmp_path / "in")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(Failure, match=r"cannot unpack .*a\.zip\.gz to a temporary file: .* Set TMPDIR"):
        read(put(tmp_path, {"a.zip.gz": gzip.compress(zipped(aligned(PAIRS)))}))
