"""Measure the peak memory of `polyhead translate` on a file, and on ten times as much text."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from polyhead.data_pipeline.readers.text import read_lines

POLYHEAD = [sys.executable, "-c", "import sys; from polyhead.launch.cli import main; sys.exit(main())"]


def peak(model: str, source: Path) -> int:
    process = subprocess.Popen([*POLYHEAD, "translate", model, "-i", source, "--device=cpu", "-o", f"{source}.out"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("polyhead translate failed")
    return usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path, help="of which the first --lines, and ten times as many, are translated")
    parser.add_argument("--lines", type=int, default=2000)
    options = parser.parse_args()
    lines = list(read_lines(options.source))
    with tempfile.TemporaryDirectory() as scratch:
        for count in (options.lines, 10 * options.lines):
            part = Path(scratch) / "source"
            part.write_text("".join(lines[i % len(lines)] + "\n" for i in range(count)), encoding="utf-8")
            print(f"{count:,} lines: {peak(options.model, part) / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
