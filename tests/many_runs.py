"""Run under a launcher: trains once for each list of overrides in a JSON file.

An entry that starts with `@` sets up a fault: `@stop=N` creates STOP in step N, and `@nan=N-M` spoils the last rank's
loss in steps N to M. A run's failure is written to `failure.txt` in its folder.
"""

import json
import sys
from pathlib import Path
from unittest.mock import patch

from polyhead.data_pipeline.errors import Failure
from polyhead.launch.composition import load_config
from polyhead.train.ranks import Ranks

ranks = Ranks()

import deepspeed  # noqa: E402

from polyhead.train.engine import Engine  # noqa: E402
from polyhead.train.run import run  # noqa: E402

if ranks.device.type == "cpu":  # DeepSpeed refuses fp16 on a CPU that is merely slow at it
    type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True


def with_faults(faults, folder, step=Engine.step):
    taken = 0

    def faulty(engine, batches, count, rate):
        nonlocal taken
        taken += 1
        first, last = map(int, faults.get("@nan", "0-0").split("-"))
        if str(taken) == faults.get("@stop") and ranks.is_first:
            (folder / "STOP").touch()
        spoilt = first <= taken <= last and ranks.rank == ranks.size - 1
        return step(engine, batches, float("nan") if spoilt else count, rate)

    return patch.object(Engine, "step", faulty)


for entries in json.loads(Path(sys.argv[-1]).read_text()):
    config = load_config([entry for entry in entries if entry[0] != "@"])
    with with_faults(dict(entry.split("=") for entry in entries if entry[0] == "@"), config.run.path):
        try:
            run(config, ranks)
        except Failure as failure:
            (config.run.path / "failure.txt").write_text(str(failure))
ranks.close()
