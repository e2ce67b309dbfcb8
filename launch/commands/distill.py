"""Train a small, fast student on a teacher's translations, and export it. The same command again continues."""

from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.commands import train
from polyhead.launch.config import as_text, overrides_parser


def main(arguments: Sequence[str]) -> int:
    parser = overrides_parser("distill", __doc__)
    parser.usage = "polyhead distill TEACHER... [KEY=VALUE ...]"
    parser.description = f"{__doc__}\n\nA TEACHER is a model or a name on the Hub, and several make an ensemble."
    options, flags = parser.parse_known_intermixed_args(arguments)
    # A sweep's run has a name such as runs/sweep/run.seed=1.
    teachers = [word for word in options.overrides if "=" not in word or "/" in word.partition("=")[0]]
    if not teachers:
        raise InputError("name a teacher, as in polyhead distill runs/auto.")
    overrides = [word for word in options.overrides if word not in teachers]
    experiment = ["experiment=student"] * (not any(word.startswith("experiment=") for word in overrides))
    return train.main([*flags, *experiment, f"train.teacher=[{','.join(map(as_text, teachers))}]", *overrides])
