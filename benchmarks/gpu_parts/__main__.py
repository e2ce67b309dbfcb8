"""Run one part's function: `python -m gpu_parts MODULE:FUNCTION [ARGUMENTS]`. It returns the exit status."""

import pkgutil
import sys

from polyhead.launch.cli import run_command

if __name__ == "__main__":
    sys.exit(run_command(lambda: pkgutil.resolve_name(f"gpu_parts.{sys.argv[1]}")(*sys.argv[2:])))
