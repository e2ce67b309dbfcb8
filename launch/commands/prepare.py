"""Turn raw text into a vocabulary and shards in data.dir. Training does this itself when they are missing."""

import re
from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.config import overrides_parser
from polyhead.launch.multirun.sweep import SweepRun
from polyhead.train.config import Config


def main(arguments: Sequence[str]) -> int:
    parser = overrides_parser("prepare", __doc__)
    parser.add_argument(
        "--part",
        metavar="I/N",
        help="do the share of job I, from 0, of an array of N; the command without --part then finishes the folder",
    )
    about = "with back-translation, `backward` is the data of the backward model (default: train)"
    parser.add_argument("--stage", choices=["backward", "train"], default="train", help=about)
    options = parser.parse_intermixed_args(arguments)
    part = re.fullmatch(r"(\d{1,9})/(\d{1,9})", options.part or "")
    if options.part is not None and not (part and int(part[1]) < int(part[2])):
        raise InputError(f"--part {options.part} is impossible: it should be I/N, with I from 0 to N - 1.")
    config = _of_stage(SweepRun.of(options.overrides), options.stage)
    from polyhead.data_pipeline.prepare.preparation import Preparation
    from polyhead.data_pipeline.prepare.summary import summary
    from polyhead.data_pipeline.shards.manifest import Manifest
    from polyhead.train.auto.resolve import resolve_auto
    from polyhead.train.storage.run_folder import RunFolder

    config, run = resolve_auto(config, None), RunFolder(config.run.path)
    data = run.data_config(config)
    preparation = Preparation(data)
    if data.edition != config.data.edition:
        try:
            run.check(config, preparation.origin)
        except InputError:  # The shards are not for the older run in run.dir, so its reading rules do not apply.
            preparation = Preparation(config.data)
    if part:
        preparation.run_part(int(part[1]), int(part[2]))
    else:
        preparation.run()
        print("\n".join(summary(Manifest.load(preparation.folder), preparation.name)))
    return 0


def _of_stage(member: SweepRun, name: str) -> Config:
    if name == "train" and not member.config.has_stages:
        return member.config
    from polyhead.launch.chain import stages

    chain = stages.Chain.of(member)
    if name not in chain.runs:
        raise InputError("this run trains no backward model.")
    if name == "train" and not all(stages.is_finished(chain, stage) for stage in chain.synthetic):
        raise InputError("the synthetic pairs are not translated yet. polyhead train makes them, and then the shards.")
    return chain.runs[name]
