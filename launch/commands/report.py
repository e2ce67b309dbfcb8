"""Show one run, or compare many, on one self-contained page: scores, settings, curves, speed and samples."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from polyhead.launch.console import flags
from polyhead.launch.console.outputs import output_file


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead report", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run, or a folder that holds runs")
    flags.add_output(parser, "PAGE.html")
    options = parser.parse_intermixed_args(arguments)
    from polyhead.train.pages import ablations
    from polyhead.train.pages.report import report_page
    from polyhead.train.pages.runs import find_runs

    runs = find_runs(options.runs)
    tables = ablations.tables(runs)
    page = report_page(runs, tables)
    with output_file(options.output) as output:
        output.write(page.encode())
    if tables and output is not sys.stdout.buffer:
        print("\n\n".join(table.markdown() for table in tables))
    return 0
