"""Shards and runs of release b2dcdea stay valid, although their files are now read, cleaned or refused otherwise."""

import shutil
from pathlib import Path

import corpora
import pytest
from corpora import PAIRS, aligned, data_config, lines, put, table

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.shards.manifest import Manifest

_XLIFF = corpora.xliff_1(PAIRS).replace("<target>", '<target state="new">', 3).replace(" the ", '<x ctype="lb"/>the ')
_BOTH = aligned(PAIRS, "a", ("en", "zh-TW")) | {"a.zh-CN": "".join(f"{target}!\n" for _, target in PAIRS)}
# Each case has its files, the name of its corpus, and its keys.
CASES = {
    "case": (aligned([*PAIRS, ("genre", "Genre"), ("film", "Film")]), "in", {}),
    "xliff": ({"a.xlf": _XLIFF}, "in/a.xlf", {}),
    "ids": ({"a.csv": table([("id", "de"), *((i, t) for i, (_, t) in enumerate(PAIRS))])}, "in/a.csv", {}),
    "chat": ({"a.jsonl": lines(corpora.openai(PAIRS))}, "in/a.jsonl", {}),
    "script": (_BOTH, "in/a", {"target_lang": "zh-Hant"}),
    "other script": (aligned(PAIRS, "a", ("en", "zh-TW")), "in/a", {"target_lang": "zh-Hans"}),
    "folder": (aligned(PAIRS[:9], "train") | aligned(PAIRS[9:], "devtest") | {"de.po": corpora.po(PAIRS)}, "in", {}),
    "fence": ({"a.csv": "```csv\n" + table([("en", "de"), *PAIRS]) + "```\n"}, "in/a.csv", {}),
}
# b2dcdea gave these: the starts of the fingerprint and of the training text's digest, and the pairs that were kept.
RELEASED = {
    "case": ("8033b4e3", "12a85cad", 31),
    "xliff": ("ef65d211", "781282fe", 31),
    "ids": ("023302fc", "ecf10266", 32),
    "chat": ("be15eeeb", "44ed4e48", 2),
    "script": ("3eb3b207", "82876e13", 31),
    "other script": ("5d8612f6", "57f9a285", 31),
    "folder": ("42605a5b", "bef05960", 31),
    "fence": ("322af62b", "c93942e8", 31),
}


@pytest.mark.parametrize("name", CASES)
def test_released_shards_are_made_again_and_are_accepted_wherever_their_text_lies(tmp_path, monkeypatch, name):
    files, corpus, keys = CASES[name]
    monkeypatch.chdir(tmp_path)
    put(Path("in"), files)
    config = data_config(train=corpus, dir="shards", vocab_size=330, **keys)
    Preparation(config.in_edition_of({"kind": "pairs"})).run()  # as for a stopped run whose shards were deleted
    made = Manifest.load(Path("shards"))
    assert (made.fingerprint[:8], made.origin["train"][:8], made.splits["train"].pairs) == RELEASED[name]

    del made.origin["edition"]
    made.save(Path("shards"))
    assert Preparation(config).is_done()
    shutil.move("in", "moved")
    assert Preparation(config.model_copy(update={"train": corpus.replace("in", "moved", 1)})).is_done()


def test_released_shards_are_not_accepted_for_other_text(tmp_path):
    config = data_config(train=put(tmp_path / "in", {"a.xlf": _XLIFF}), dir=tmp_path / "shards", vocab_size=330)
    Preparation(config.in_edition_of({})).run()
    put(tmp_path / "in", {"a.xlf": _XLIFF.replace("king", "queen")})
    with pytest.raises(InputError, match="data.train has other text"):
        Preparation(config).is_done()
