"""These upper bounds on input keep a broken or hostile file from filling the memory.

They lie far above what real corpora need.
"""

from polyhead.data_pipeline.errors import InputError

LINE = 1_000_000  # characters in a line, or in one side of a pair
RECORD = 8_000_000  # characters in one JSON value, one unit of an XML file, or one field of a record
CATALOGUE = 100_000_000  # bytes in a PO or MO file, which is held in memory
MEMBERS = 5_000_000  # files in an archive; ImageNet has 1,300,000
NAMES = 1_000_000  # names that a range in braces stands for
EVALUATED = 5_000_000  # pairs in a validation or test set, which is held in memory
COLUMNS = 16_384  # Excel's own limit
NESTING = 100  # levels of JSON or XML
WRAPPERS = 4  # archives or compressions inside each other
RATIO, RATIO_FROM = 200, 16 << 20  # bytes unpacked for each one stored, once so many have been unpacked


def exceeded(place: str, what: str, limit: int, unit: str) -> InputError:
    """Return the error that says which limit was exceeded, and where."""
    return InputError(f"{place}: {what} is over the limit of {limit:,} {unit}.")


def check_ratio(name: str, unpacked: int, stored: int) -> None:
    """Refuse a decompression bomb: a file that unpacks to far more than its stored size."""
    if unpacked > RATIO_FROM and unpacked > RATIO * stored:
        raise InputError(
            f"{name} unpacks to over {RATIO} times its size, which is the limit: text packs some 3 to 30 times. "
            "If the file is sound, unpack it yourself."
        )
