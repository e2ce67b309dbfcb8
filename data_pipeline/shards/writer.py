"""Write packs of examples to WebDataset shards, with an index for random access.

A pack is one sample with one member, `KEY.safetensors`, which holds the arrays NAME and NAME_lengths for each field.
The tar and safetensors headers are filled in here, because the libraries' own writers take longer over a pack than
SentencePiece does. The tests check that the bytes equal those that the libraries write.
"""

import tarfile
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from polyhead.data_pipeline.atomic import atomic_write
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.shards.manifest import Shard, Split

INDEX_ROW = np.dtype([("shard", "<u4"), ("offset", "<u8"), ("bytes", "<u4"), ("crc32", "<u4")])
LENGTHS = "_lengths"

_KEY, _SIZE, _CHECKSUM = slice(0, 14), slice(124, 135), slice(148, 154)  # These are fields of a tar header.
_DTYPES = {1: "U8", 2: "U16", 4: "I32"}


class WrittenShard(BaseModel):
    """This record describes a shard that was just written, with the counts that its split's statistics need."""

    shard: Shard
    lengths: dict[str, dict[int, int]]  # For each field, this counts the sequences of each length.


def index_of(folder: Path, name: str) -> Path:
    """Return the path of a split's index, or of one shard's index while the split is being written."""
    return folder / f"{name}.index.npy"


def write_shard(folder: Path, split: str, number: int, examples: Examples, pack_tokens: int) -> WrittenShard:
    """Cut the examples, in their order, into packs of up to `pack_tokens` tokens a field, and write one shard."""
    borders = np.array(examples.borders(pack_tokens))
    numbers = [values for field in examples.fields.values() for values in (field.tokens, field.lengths)]
    narrow = all(values.min(initial=0) >= 0 and values.max(initial=0) < 1 << 16 for values in numbers)
    arrays, dtypes = {}, {}
    for name, field in examples.fields.items():
        for key, values, edges in (
            (name, field.tokens, field.offsets[borders]),
            (name + LENGTHS, field.lengths, borders),
        ):
            dtypes[key] = dtype = np.dtype("u1" if key == name and field.is_bytes else "<u2" if narrow else "<i4")
            data = values.astype(dtype).tobytes()
            arrays[key] = [data[a:b] for a, b in pairwise((edges * dtype.itemsize).tolist())]
    names = sorted(arrays, key=lambda name: (-dtypes[name].itemsize, name))
    widths = [dtypes[name].itemsize for name in names]
    sizes = np.array([list(map(len, arrays[name])) for name in names]).T
    stops = sizes.cumsum(1)
    figures = np.stack([sizes // widths, stops - sizes, stops], 2).reshape(len(sizes), -1).tolist()
    layout = ",".join(
        f'"{name}":{{"dtype":"{_DTYPES[width]}","shape":[%d],"data_offsets":[%d,%d]}}'
        for name, width in zip(names, widths, strict=True)
    )
    layout_bytes = f"{{{layout}}}".encode()

    blank = tarfile.TarInfo(f"{0:014d}.safetensors")
    blank.mode = 0o444
    header = bytearray(blank.tobuf(tarfile.USTAR_FORMAT))
    blank_sum = int(header[_CHECKSUM], 8) - sum(header[_KEY]) - sum(header[_SIZE])
    path, rows, offset, crc = folder / f"{split}-{number:05d}.tar", [], 0, 0
    with atomic_write(path) as partial, partial.open("wb", 1 << 20) as file:
        for count, (row, *contents) in enumerate(zip(figures, *(arrays[name] for name in names), strict=True)):
            about = layout_bytes % tuple(row)
            about += b" " * (-len(about) % 8)
            size = 8 + len(about) + row[-1]
            header[_KEY] = key_digits = b"%06d%08d" % (number, count)
            header[_SIZE] = size_digits = b"%011o" % size
            header[_CHECKSUM] = b"%06o" % (blank_sum + sum(key_digits) + sum(size_digits))
            member = b"".join([header, len(about).to_bytes(8, "little"), about, *contents, bytes(-size % 512)])
            rows.append((0, offset, len(member), zlib.crc32(member)))
            offset, crc = offset + file.write(member), zlib.crc32(member, crc)
        end = bytes(1024 + -(offset + 1024) % tarfile.RECORDSIZE)
        file.write(end)
    with atomic_write(index_of(folder, path.name)) as partial, partial.open("wb") as file:
        np.save(file, np.array(rows, INDEX_ROW), allow_pickle=False)
    return WrittenShard(
        shard=Shard(name=path.name, packs=len(rows), bytes=offset + len(end), crc32=zlib.crc32(end, crc)),
        lengths={
            name: dict(zip(*(values.tolist() for values in np.unique(field.lengths, return_counts=True)), strict=True))
            for name, field in examples.fields.items()
            if not field.is_bytes
        },
    )


def write_index(folder: Path, split: str, shards: Sequence[WrittenShard]) -> Split:
    """Merge the shards' indices into the split's index, one at a time, and return the split's manifest entry."""
    packs = sum(written.shard.packs for written in shards)
    counts: dict[str, Counter[int]] = {name: Counter() for name in shards[0].lengths}
    with atomic_write(index_of(folder, split)) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": INDEX_ROW.descr, "fortran_order": False, "shape": (packs,)}
        )
        for number, written in enumerate(shards):
            rows = np.load(index_of(folder, written.shard.name), allow_pickle=False)
            rows["shard"] = number
            file.write(rows.tobytes())
            for name, lengths in written.lengths.items():
                counts[name].update(lengths)
    return Split(
        pairs=next(iter(counts.values())).total(),
        tokens={name: sum(length * count for length, count in lengths.items()) for name, lengths in counts.items()},
        longest=max(max(lengths) for lengths in counts.values()),
        shards=[written.shard for written in shards],
        lengths={name: _percentiles(lengths) for name, lengths in counts.items()},
    )


def _percentiles(counts: Counter[int]) -> tuple[int, int, int]:
    lengths = sorted(counts)
    below = np.cumsum([counts[length] for length in lengths])
    median, most = (lengths[below.searchsorted(share * below[-1])] for share in (0.5, 0.95))
    return median, most, lengths[-1]
