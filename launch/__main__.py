"""`python -m polyhead.launch COMMAND`: the `polyhead` command, for scripts that know only the interpreter."""

import sys

from polyhead.launch.cli import main

if __name__ == "__main__":
    sys.exit(main())
