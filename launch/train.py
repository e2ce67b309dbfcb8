"""Train a model: `deepspeed launch/train.py [overrides]`."""

import sys

from polyhead.launch.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
