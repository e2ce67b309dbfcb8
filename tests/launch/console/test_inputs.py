"""How the lines of a pipe are found, however it delivers them."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import inputs
from polyhead.train.inference.limits import LONGEST_LINE


def read(*chunks):
    """Return the lines of a pipe that delivers these chunks. None is a pause, and stays in the result."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inputs, "_chunks", lambda path, name: iter(chunks))
        return list(inputs.lines_and_pauses(None))


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([b"a\rb\r", None, b"c\n", None, b"d\n", None], ["a", "b", None, "c", None, "d", None]),
        ([b"a\rb\r", None, b"c\r", None, b"\nd\re\r\n", None], ["a", "b", None, "c", None, "d\re", None]),
        ([b"a\rb\r", None, b"c\r\nd"], ["a", "b", None, "c", "d"]),
        ([b"a\rb\rc", None, b"\nd\n", None], [None, "a\rb\rc", "d", None]),
        ([b"a\r", None, b"\nb\r\n", None], [None, "a", "b", None]),
        ([b"a\r", None, b"b\r", None, b"c"], [None, "a", "b", None, "c"]),
        ([b"a\rb\rc"], ["a", "b", "c"]),
        (["a\rb\r".encode("utf-16"), None, "c\n".encode("utf-16-le"), None], ["a", "b", None, "c", None]),
    ],
)
def test_each_line_is_yielded_before_the_pause_that_follows_it(chunks, expected):
    assert read(*chunks) == expected


@given(st.lists(st.text("aä \r\n", min_size=1, max_size=5).filter(lambda text: not text.endswith("\r")), max_size=6))
def test_pauses_within_lines_change_nothing(pieces):
    text = "".join(pieces)
    expected = text.split("\r" if "\n" not in text and text.count("\r") > 1 else "\n")
    found = read(*(chunk for piece in pieces for chunk in (piece.encode(), None)))
    assert [line for line in found if line is not None] == [
        line.rstrip() for line in expected[: -1 if not expected[-1] else None]
    ]


def test_a_line_past_the_limit_is_cut_and_one_at_the_limit_is_whole():
    whole = "x" * LONGEST_LINE
    text = f"\ufeff{whole}\r\n{whole}  y  \n{whole}{' ' * 99}\nnext\n{whole}zz"
    assert read(text.encode()) == [whole, f"{whole} ", whole, "next", f"{whole}z"]


def test_a_huge_line_is_reported_at_once_and_never_held(monkeypatch):
    sent = []

    def chunks(path, name):
        for number in range(800):
            sent.append(number)
            yield b"word " * 13_000
        yield b"\nnext\n"

    monkeypatch.setattr(inputs, "_chunks", chunks)
    tracemalloc.start()
    try:
        lines = inputs.lines_and_pauses(None)
        assert len(next(lines)) == LONGEST_LINE + 1 and len(sent) < 30
        assert list(lines) == ["next"] and tracemalloc.get_traced_memory()[1] < 8 * LONGEST_LINE
    finally:
        tracemalloc.stop()


def test_paired_files_may_differ_only_in_blank_lines_at_their_ends(tmp_path):
    for name, text in {"a": "x\n\ny\n", "b": "1\n2\n3\n \n\n", "c": "1\n2\n3\n\n4\n"}.items():
        (tmp_path / name).write_text(text)
    assert list(inputs.pairs(tmp_path / "a", tmp_path / "b")) == [("x", "1"), ("", "2"), ("y", "3")]
    with pytest.raises(InputError, match=r"a has 3 lines and .*c has 5"):
        inputs.pairs(tmp_path / "a", tmp_path / "c")
