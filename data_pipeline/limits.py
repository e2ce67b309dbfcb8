"""Bounds on input, far above real corpora, which keep a broken or hostile file from filling the memory."""

from polyhead.data_pipeline.errors import InputError

LINE = 1_000_000  # characters in a line, or in one side of a pair
RECORD = 8_000_000  # characters in one JSON value or one unit of an XML file
COLUMNS = 16_384  # Excel's own
NESTING = 100  # levels of JSON or XML
WRAPPERS = 4  # archives or compressions inside each other
RATIO, RATIO_FROM = 200, 16 << 20  # bytes unpacked for each one stored, once so many have been unpacked


def exceeded(place: str, what: str, limit: int, unit: str) -> InputError:
    return InputError(f"{place}: {what} is over the limit of {limit:,} {unit}.")


def check_ratio(name: str, unpacked: int, stored: int) -> None:
    if unpacked > RATIO_FROM and unpacked > RATIO * stored:
        raise InputError(
            f"{name} unpacks to over {RATIO} times its size, which is the limit: text packs some 3 to 30 times. "
            "If the file is sound, unpack it yourself."
        )
