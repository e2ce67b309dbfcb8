"""The data pipeline turns a user's files into batches of tensors. It knows nothing of models.

Text flows through the folders in this order: `inputs` opens and decodes files, `readers` parses their formats, `kinds`
says what an example is, `prepare` cleans the text and learns a `vocab`, `shards` stores the tokens, and `loading`
divides them among the ranks. `text` and `transforms` hold the operations on text and examples that these stages and the
tasks share. Start with `examples.py` and `batch.py`, which define the data that is passed around.
"""

from polyhead.data_pipeline.imports import keep_released_paths

keep_released_paths(
    __name__,
    {
        "derived": [".kinds.base.derived"],
        "settings": [".config", "DataConfig=.kinds.pairs:PairData"],
        "streamed": [".kinds.base.streamed"],
    },
)
