"""Read gettext's MO files, the compiled catalogues that are installed with a program."""

import struct
from collections import Counter
from collections.abc import Iterator

import numpy as np

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import Pair, ReadOptions
from polyhead.data_pipeline.readers import catalogues

_BYTE_ORDERS = {b"\xde\x12\x04\x95": "<", b"\x95\x04\x12\xde": ">"}


def is_mo(head: bytes) -> bool:
    return head[:4] in _BYTE_ORDERS


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    import polib

    catalogues.check_folder(file, reading)
    content = file.head(limits.CATALOGUE + 1)
    if len(content) > limits.CATALOGUE:
        raise limits.exceeded(file.name, "the catalogue", limits.CATALOGUE, "bytes")
    encoding = reading.encoding or catalogues.declared_encoding(content) or "utf-8"
    try:
        left_out = Counter({"with C's format macros": _check_tables(content)})
        catalogue = polib.mofile(content, encoding=encoding)
    except UnicodeError:
        raise InputError(
            f"{file.name} holds text that is not {encoding}. Name its encoding in data.encoding."
        ) from None
    except (OSError, ValueError, struct.error) as error:
        raise InputError(f"{file.name} is a cut or damaged MO file: {str(error).rstrip(' !.')}.") from None
    return catalogues.pairs(catalogue, file, reading, +left_out)


def _check_tables(content: bytes) -> int:
    """Check that every string lies within the file, since polib would cut it short in silence.

    Return the number of messages with a macro such as <PRIu64>, which lie in a further table that polib does not read.
    """
    order = _BYTE_ORDERS[content[:4]]
    revision, count, *tables = struct.unpack_from(f"{order}4I", content, 4)
    for start in tables:
        lengths, offsets = np.frombuffer(content, f"{order}u4", 2 * count, start).reshape(-1, 2).T.astype(np.int64)
        if count and ((offsets + lengths).max() >= len(content) or lengths.sum() > limits.CATALOGUE):
            raise ValueError("its strings reach past its end")
    return struct.unpack_from(f"{order}I", content, 36)[0] if revision & 0xFFFF else 0
