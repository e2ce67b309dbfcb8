"""Runs the `polyhead` command as `python -m polyhead.launch COMMAND`, for scripts that know only the interpreter."""

import sys

from polyhead.launch.cli import main

if __name__ == "__main__":
    sys.exit(main())
