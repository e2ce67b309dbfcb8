"""List the public downloads of the data sets that can be asked for by name.

WMT's validation and test sets are as sacreBLEU lists them. The checksums of its training archives are those that
Sockeye's autopilot lists, and Multi30k's are of the files in its repository.
"""

from dataclasses import dataclass
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.text.languages import Languages, primary


@dataclass(frozen=True)
class Published:
    """Names a public file and its checksum."""

    url: str
    md5: str


@dataclass(frozen=True)
class Holding:
    """Names the downloads that hold one corpus of a data set."""

    files: tuple[Published, ...]
    inside: str = ""  # a file or a prefix in the archive


_WMT = "https://www.statmt.org"
_EUROPARL = Published(f"{_WMT}/wmt13/training-parallel-europarl-v7.tgz", "c52404583294a1b609e56d45b2ed06f5")
_COMMON_CRAWL = Published(f"{_WMT}/wmt13/training-parallel-commoncrawl.tgz", "7e0acbe86b0d7816300e14650f5b2bd4")
_COMMENTARY = Published(f"{_WMT}/wmt14/training-parallel-nc-v9.tgz", "92e42b68f9d3c2ae9722e6d1c2623e21")
_UN = Published(f"{_WMT}/wmt13/training-parallel-un.tgz", "bb25a213ba9140023e4cc82c778bef53")
_GIGA = Published(f"{_WMT}/wmt10/training-giga-fren.tar", "0b12e20027d5b5f0dfcca290c72c8953")

_MULTI30K = "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw"
_MULTI30K_FILES = {
    "train": {"train.en.gz": "0065d13af80720a55ca8153d126e6627", "train.de.gz": "81ff90b99829c0cd4b1b587d394afd39"},
    "valid": {"val.en.gz": "2b69aa9253948ac9f67e94917272dd40", "val.de.gz": "6e0e229eb049e3fc99a1ef02fb2d5f91"},
    "test": {
        "test_2016_flickr.en.gz": "ff2c0fcb4893a13bd73414306bc250ae",
        "test_2016_flickr.de.gz": "efd67d314d98489b716b145475101932",
    },
}


def holdings(name: str, split: str, languages: Languages) -> list[Holding]:
    """Return the corpora that make up a split of the data set `name`."""
    other = "fr" if name == "wmt14_en_fr" else "de"
    source, target = primary(languages.source), primary(languages.target)
    if {source, target} != {"en", other}:
        raise InputError(f"{name} is in en and {other}, but there are {languages}.")
    if name == "multi30k":
        return [Holding(tuple(Published(f"{_MULTI30K}/{file}", md5) for file, md5 in _MULTI30K_FILES[split].items()))]
    if split != "train":
        from sacrebleu.dataset import DATASETS

        listed: Any = DATASETS["wmt13" if split == "valid" else "wmt14/full"]
        return [Holding((Published(listed.data[0], listed.md5[0]),), listed.langpairs[f"{source}-{target}"][0])]
    both = [
        Holding((_EUROPARL,), f"training/europarl-v7.{other}-en"),
        Holding((_COMMON_CRAWL,), f"commoncrawl.{other}-en"),
        Holding((_COMMENTARY,), f"training/news-commentary-v9.{other}-en"),
    ]
    french = [Holding((_UN,), "un/undoc.2000.fr-en"), Holding((_GIGA,), "giga-fren.release2.fixed")]
    return both + french * (other == "fr")
