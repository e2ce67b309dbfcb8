"""Turn raw text into a vocabulary and shards in data.dir. Training does this itself when they are missing."""

from collections.abc import Sequence

from polyhead.launch import composition


def main(arguments: Sequence[str]) -> int:
    config = composition.load_config(composition.parser("prepare", __doc__).parse_args(arguments).overrides)
    from polyhead.data_pipeline.prepare import Preparation
    from polyhead.launch.commands.inspect import describe_data

    preparation = Preparation(config.data)
    preparation.run()
    print("\n".join(describe_data(preparation.folder)))
    return 0
