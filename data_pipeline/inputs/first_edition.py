"""Match languages as the first edition of the reading rules did, for the shards and runs that began under it.

Shards record a hash of the files that were chosen and a digest of the text that was read. Both must come out as they
did then, or the shards would pass for those of other data. A run whose shards were deleted needs the very same ones
again. So wherever the same files now give other pairs, `first_edition` selects the earlier rule: it is an attribute of
`Languages` and of `ReadOptions`, which follows `Data.edition`. New data is never read in this way.
"""

import re

from polyhead.data_pipeline.text.languages import CLOSE, Languages, normal, primary

_CODE = re.compile(r"[a-z]{2,3}(-([a-z]{2}|[a-z]{4}|\d{3}))*")
_RETIRED = ("in", "iw", "ji", "jw", "mo", "sh", "tl")  # two-letter codes that matched only themselves


class FirstEditionLanguages(Languages):
    """These languages match any tag of the same primary language, whatever its script and region."""

    first_edition = True

    @staticmethod
    def fit(wanted: str, found: str) -> int:
        wanted, found = normal(wanted), normal(found)
        if found == wanted:
            return CLOSE + 300
        if _language(found) != _language(wanted):
            return 0
        wanted_tags, found_tags = (set(text.split("-")[1:]) for text in (wanted, found))
        return CLOSE + (200 if wanted_tags <= found_tags or not found_tags else 100)


def _language(code: str) -> str:
    if not _CODE.fullmatch(code):
        return code
    language = code.partition("-")[0]
    return language if language in _RETIRED else primary(language)
