"""What the commands import before they first answer. `benchmarks/start_speed.py` measures the time."""

import sys

import learner
from support import execute

MAIN = "import sys; from polyhead.launch.cli import main; {}"


def test_training_prints_its_first_line_before_it_imports_torch(toy, tmp_path):
    code = MAIN.format("sys.modules['torch'] = None; main(sys.argv[1:])")
    done = execute(sys.executable, "-c", code, "train", *toy, f"run.dir={tmp_path}")
    first, second = done.stderr.splitlines()
    assert "is starting" in first and "torch is not installed" in second


def test_translating_imports_nothing_of_training_or_of_torchs_compiler(tmp_path):
    slow = {"deepspeed", "wandb", "hydra", "sympy", "torch._dynamo", "sacrebleu"}
    code = MAIN.format(f"main(sys.argv[1:]); print(sorted({slow} & sys.modules.keys()))")
    done = execute(sys.executable, "-c", code, "translate", learner.learnt(tmp_path), input=learner.SOURCES[0] + "\n")
    assert done.stdout.splitlines()[1:] == ["[]"], done.stderr
