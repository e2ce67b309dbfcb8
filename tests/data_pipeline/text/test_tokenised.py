"""Text that another toolkit has tokenised is noticed, and raw text is not."""

import pytest
from corpora import PAIRS, aligned, data_config, put

from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.shards.manifest import Manifest
from polyhead.data_pipeline.text.tokenised import tokenised_warning

RAW = [source for source, _ in PAIRS]


@pytest.mark.parametrize(
    ("old", "new", "sign"),
    [("ing", "@@ ing", "BPE"), (" ", " ▁", "SentencePiece"), ("ing", " ##ing", "WordPiece"), (".", " .", "full stops")],
)
def test_each_way_of_tokenising_is_named(old, new, sign):
    assert sign in tokenised_warning([line.replace(old, new) for line in RAW], "a.en")


@pytest.mark.parametrize(
    "lines",
    [RAW, [], ["Où est-il ?", "Quoi !", "Voici : « non »"], ["Wait ...", "Well . . ."] * 9, [*RAW, "@@ -1 +1 @@"]],
)
def test_raw_text_gets_no_warning(lines):
    assert tokenised_warning(lines, "a.en") is None


def test_preparing_warns_of_the_side_that_is_tokenised(tmp_path):
    files = aligned([(source, target.replace("en ", "@@ en ")) for source, target in PAIRS])
    Preparation(data_config(train=put(tmp_path / "in", files), dir=tmp_path / "shards")).run()
    (warning,) = Manifest.load(tmp_path / "shards").warnings
    assert warning.startswith("the target side of") and "(@@)" in warning
