"""Read Parquet files, with plain columns or Hugging Face's nested `translation`."""

from collections.abc import Iterator
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import Pair, ReadOptions
from polyhead.data_pipeline.readers import records

_BATCH = 128  # rows


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    return records.pairs(read_records(file), file.name, reading)


def read_records(file: File) -> Iterator[dict[str, Any]]:
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")
    place, rows, unpacked = "in the index at its end", 0, 0
    with file.seekable() as stream:
        try:
            table = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            limits.check_ratio(file.name, sum(group.total_byte_size for group in groups), file.stored)
            place = "in its first rows"
            for batch in table.iter_batches(_BATCH, use_threads=False):
                unpacked += batch.nbytes  # a dictionary makes a repeated value smaller still than the index says
                limits.check_ratio(file.name, unpacked, file.stored)
                yield from batch.to_pylist(maps_as_pydicts="lossy")
                rows += len(batch)
                place = f"after row {rows:,}"
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(f"{file.name} is a cut or damaged Parquet file, {place}: {cause}.") from None
