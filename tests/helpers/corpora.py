"""Writers of each corpus format, made of the standard library and the formats' own libraries, and a quick config."""

import bz2
import csv
import gzip
import io
import json
import lzma
import struct
import sys
import tarfile
import zipfile
from functools import cache
from importlib import import_module
from xml.sax.saxutils import escape

from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.readers.corpus import Corpus
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.config import load_config

PAIRS = [*generate()["valid"][:30], ('"Stop," he said; & left.', "„Halt“, sagte er; <und> ging."), ("5 %", "5 €")]


@cache
def _defaults():
    return load_config(["experiment=plain", "data.vocab_size=500", "data.pack_tokens=200"]).data.model_dump()


def data_config(**keys):
    keys = {key: str(value) if hasattr(value, "parent") else value for key, value in keys.items()}
    return PairData.model_validate(_defaults() | keys)


def corpus(name, split="train", **keys):
    config = data_config(**{split: name}, **keys)
    return Corpus(config.corpora(split)[0], split, config.cache)


def read(name, **keys):
    return list(corpus(name, **keys))


def put(folder, files):
    """The path that names them: that of a lone file, else the folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files)) if len(files) == 1 else folder


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(_bytes(content))
            archive.addfile(entry, io.BytesIO(_bytes(content)))
    return buffer.getvalue()


def _each(ending, compress):
    return lambda files: {name + ending: compress(_bytes(content)) for name, content in files.items()}


def _zstd(data):
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd").compress(data)


NOTES = {"README.txt": "Collected by\tus, in 2020.\nSee\tthe site.\n", "about-the-data.txt": "Some notes, at length.\n"}
WRAPPERS = {
    "plain": dict,
    "gzip": _each(".gz", gzip.compress),
    "bzip2": _each(".bz2", bz2.compress),
    "xz": _each(".xz", lambda data: lzma.compress(data, preset=0)),
    "zstd": _each(".zst", _zstd),
    "zip": lambda files: {"all.zip": zipped(NOTES | files | {"__MACOSX/._a": b"\0\0\1"})},
    "tar": lambda files: {"all.tar": tarred({f"./inner/{name}": data for name, data in (files | NOTES).items()})},
    "tgz": lambda files: {"all.tgz": tarred(NOTES | files, "w:gz")},
}


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def tabbed(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def workbook(**sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(list(row))
        for cell in (cell for row in sheet.iter_rows() for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(records):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), buffer := io.BytesIO())
    return buffer.getvalue()


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def _xml(text):
    return escape(text, {"\r": "&#13;"})


def tmx(pairs, langs=("en", "de")):
    units = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{x}"><seg>{_xml(t)}</seg></tuv>' for x, t in zip(langs, pair, strict=True))
        + "</tu>\n"
        for pair in pairs
    )
    return f'<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx><header/><body>\n{units}</body></tmx>\n'


def _sides(pairs, before, after):
    return "".join(f"{before}<source>{_xml(s)}</source><target>{_xml(t)}</target>{after}\n" for s, t in pairs)


def xliff_1(pairs, langs=("en", "de")):
    return (
        f'<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file source-language="{langs[0]}" '
        f'target-language="{langs[1]}"><body>{_sides(pairs, "<trans-unit>", "</trans-unit>")}</body></file></xliff>'
    )


def xliff_2(pairs):
    units = _sides(pairs, "<unit><segment>", "</segment></unit>")
    return f'<xliff version="2.0" srcLang="en" trgLang="de"><file>{units}</file></xliff>'


def _segments(pairs, side):
    return "".join(f'<seg id="{i}">{_xml(pair[side])}</seg>\n' for i, pair in enumerate(pairs, 1))


def wmt_xml(pairs):
    return (
        f'<dataset><collection><doc id="a"><src lang="en"><p>{_segments(pairs, 0)}</p></src>'
        f'<ref lang="de" translator="A"><p>{_segments(pairs, 1)}</p></ref></doc></collection></dataset>'
    )


def sgm(pairs, prefix="a"):
    return {
        f"{prefix}-{role}.{lang}.sgm": f'<{role}set>\n<doc docid="d">\n{_segments(pairs, side)}</doc>\n</{role}set>\n'
        for side, (role, lang) in enumerate((("src", "en"), ("ref", "de")))
    }


def aligned(pairs, prefix="a", langs=("en", "de")):
    return {f"{prefix}.{lang}": "".join(pair[side] + "\n" for pair in pairs) for side, lang in enumerate(langs)}


def samples(pairs, members):
    import webdataset

    with webdataset.TarWriter(buffer := io.BytesIO()) as tar:
        for number, pair in enumerate(pairs):
            tar.write({"__key__": f"{number:06d}", **members(*pair)})
    return buffer.getvalue()


def _po_string(text):
    return (
        '"' + "".join({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "\r": "\\r"}.get(c, c) for c in text) + '"'
    )


def po(pairs, language="de", charset="UTF-8", more=""):
    """Each entry has a context of its own, so that a source may repeat."""
    header = f"Language: {language}\n" * bool(language) + f"Content-Type: text/plain; charset={charset}\n{more}"
    entries = (f'msgctxt "{i}"\nmsgid {_po_string(s)}\nmsgstr {_po_string(t)}\n\n' for i, (s, t) in enumerate(pairs))
    return f'# A catalogue\nmsgid ""\nmsgstr {_po_string(header)}\n\n' + "".join(entries)


def mo(pairs, order="<", header="Language: de\n", encoding="utf-8"):
    """The layout of GNU gettext's manual: two tables of lengths and offsets, and then the strings."""
    header += f"Content-Type: text/plain; charset={encoding}\n"
    entries = [("", header), *((f"{i:04d}\4{source}", target) for i, (source, target) in enumerate(pairs))]
    count, tables, strings = len(entries), b"", b""
    for text in (entry[side].encode(encoding) for side in (0, 1) for entry in entries):
        tables += struct.pack(f"{order}2I", len(text), 28 + 16 * count + len(strings))
        strings += text + b"\0"
    return struct.pack(f"{order}7I", 0x950412DE, 0, count, 28, 28 + 8 * count, 0, 0) + tables + strings


def said(*turns, keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in turns]


def openai(pairs):
    return [{"messages": said(("system", "Translate."), ("user", s), ("assistant", t))} for s, t in pairs]


def sharegpt(pairs):
    turns = (said(("human", s), ("gpt", t), keys=("from", "value")) for s, t in pairs)
    return [{"id": str(i), "conversations": some} for i, some in enumerate(turns)]


def alpaca(pairs):
    return [{"instruction": "Translate into German.", "input": s, "output": t} for s, t in pairs]


def flores_plus(pairs):
    records = ([{"id": i, "text": pair[side]} for i, pair in enumerate(pairs)] for side in (0, 1))
    return dict(zip(("eng_Latn.jsonl", "deu_Latn.jsonl"), map(lines, records), strict=True))


def _nested(pairs):
    return [{"id": str(i), "translation": {"de": t, "en": s}} for i, (s, t) in enumerate(pairs)]


FORMATS = {
    "aligned": aligned,
    "tsv": lambda pairs: {"a.tsv": tabbed([("en", "de"), *pairs])},
    "csv": lambda pairs: {"a.csv": table([("en", "de"), *pairs])},
    "xlsx": lambda pairs: {"a.xlsx": workbook(Pairs=[("en", "de"), *pairs])},
    "json": lambda pairs: {"a.json": json.dumps(_nested(pairs), indent=1)},
    "jsonl": lambda pairs: {"a.jsonl": lines({"source": s, "target": t} for s, t in pairs)},
    "parquet": lambda pairs: {"a.parquet": parquet(_nested(pairs))},
    "tmx": lambda pairs: {"a.tmx": tmx(pairs)},
    "xliff 1.2": lambda pairs: {"a.xlf": xliff_1(pairs)},
    "xliff 2": lambda pairs: {"a.xliff": xliff_2(pairs)},
    "po": lambda pairs: {"a.po": po(pairs)},
    "mo": lambda pairs: {"a.mo": mo(pairs)},
    "openai": lambda pairs: {"a.jsonl": lines(openai(pairs))},
    "sharegpt": lambda pairs: {"a.json": json.dumps(sharegpt(pairs), indent=1)},
    "alpaca": lambda pairs: {"a.csv": table([("instruction", "input", "output"), *map(dict.values, alpaca(pairs))])},
    "flores": lambda pairs: dict(zip(("eng_Latn.dev", "deu_Latn.dev"), aligned(pairs).values(), strict=True)),
    "flores+": flores_plus,
    "sgm": sgm,
    "wmt xml": lambda pairs: {"a.xml": wmt_xml(pairs)},
    "webdataset": lambda pairs: {"a.tar": samples(pairs, lambda s, t: {"en.txt": s, "de.txt": t})},
}
