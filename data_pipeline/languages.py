"""Which side a language code, a language's name or a text belongs to."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

_CODE = re.compile(r"([a-z]{2,3})((?:-(?:[a-z]{2}|[a-z]{4}|\d{3}))*)")
_SAME = {"nb": "no", "nob": "no"}
_ENOUGH, _MOST = 30, 4000  # characters for telling a text's language


def _normal(code: str) -> str:
    return unicodedata.normalize("NFKC", code).strip().rstrip(".").casefold().replace("_", "-")


@lru_cache(4096)
def primary(code: str) -> str:
    """`zh` for `zh-HK`, `ZH_cn`, `zho` and `cmn`. What is no language code stays as it is, in lower case."""
    if not (parts := _CODE.fullmatch(code := _normal(code))):
        return code
    language = parts[1]
    if len(language) == 3:
        from babel.core import get_global

        language = get_global("language_aliases").get(language, language).partition("_")[0]
    return _SAME.get(language, language)


@cache
def _names(locale: str) -> dict[str, str]:
    from babel import Locale, UnknownLocaleError

    try:
        return {name.casefold(): code for code, name in Locale(locale).languages.items()}
    except (UnknownLocaleError, ValueError, OSError):
        return {}


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)


@dataclass(frozen=True)
class Languages:
    source: str
    target: str

    def __str__(self) -> str:
        return f"data.source_lang={self.source} and data.target_lang={self.target}"

    def match(self, code: str) -> tuple[int, int] | None:
        """The side of a code, 0 or 1, and how well it fits: 3 exactly, 2 but for a region, 1 with another region."""
        return _match(self.source, self.target, code)

    def code_of(self, name: str) -> str | None:
        """The code of a language that is named in English or in the language of either side."""
        locales = ("en", *(code for code in map(primary, (self.source, self.target)) if _CODE.fullmatch(code)))
        return next(filter(None, (_names(locale).get(name.casefold()) for locale in locales)), None)

    def is_code(self, text: str) -> bool:
        return len(text.split("-")[0]) == 2 and primary(text) in _names("en").values()

    def side_of_text(self, texts: list[str]) -> int | None:
        """The side whose language these sentences are clearly in."""
        text, wanted = " ".join(text[:200] for text in texts)[:_MOST], [primary(self.source), primary(self.target)]
        if sum(map(str.isalpha, text)) < _ENOUGH * (1 if text.isascii() else 0.5) or wanted[0] == wanted[1]:
            return None
        likely = (primary(language) for language, _ in _identifier().rank(text)[:3])
        return next((wanted.index(language) for language in likely if language in wanted), None)

    def look_swapped(self, sources: list[str], targets: list[str]) -> bool:
        return self.side_of_text(sources) == 1 and self.side_of_text(targets) == 0


@lru_cache(4096)
def _match(source: str, target: str, code: str) -> tuple[int, int] | None:
    def fit(wanted: str, found: str) -> int:
        if found == wanted:
            return 3
        if primary(found) != primary(wanted):
            return 0
        wanted_tags, found_tags = (set(text.split("-")[1:]) for text in (wanted, found))
        return 2 if wanted_tags <= found_tags or not found_tags else 1

    fits = [fit(_normal(wanted), _normal(code)) for wanted in (source, target)]
    return None if fits[0] == fits[1] else (fits.index(max(fits)), max(fits))
