"""Parse language tags, and decide whether a tag, a language's name or a text belongs to the source or the target side.

Tags follow BCP 47, which the library langcodes knows. The spellings of FLORES (`zho_simpl`), of POSIX locales
(`sr_RS.UTF-8@latin`) and of Windows (`zh-CHS`) are understood too.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar

_TAG = re.compile(r"([a-z]{2,3}(?:-[a-z\d]{1,8}){0,7})(?:\.(?:utf|iso|euc|koi|cp|gb|big)[\w-]*)?(?:@([a-z\d]{2,12}))?")
_SCRIPT_WORDS = {"simpl": "hans", "chs": "hans", "trad": "hant", "cht": "hant"}
_SCRIPT_WORDS |= {"hang": "kore"}  # FLORES calls Korean's script Hangul, and CLDR counts its Hanja in
_SCRIPT_WORDS |= {"latin": "latn", "iqtelif": "latn", "cyrillic": "cyrl", "devanagari": "deva"}
_OWN_SUBTAG = re.compile(r"[a-z]{2}|[a-z]{4}(\d{4})?")  # unregistered, as in `en_XX`, or a Glottocode
_SAME = {"nb": "no"}
_UNRELATED = 30  # From this distance on, CLDR only names a country's other language, or none.
# Language identification needs this many letters (half as many outside ASCII), and reads at most this many characters.
_MIN_LETTERS, _MAX_CHARACTERS = 30, 4000

# A match's score is at least one of these. Below CLOSE, a tag is used only for want of a better one.
OTHER_SCRIPT, OTHER_REGION, CLOSE, EXACT = 1000, 2000, 3000, 4000


@dataclass(frozen=True)
class _Tag:
    """A parsed tag has its language (a macrolanguage where that is the usual name), and the subtags that it states."""

    language: str
    individual: str  # the language before it was replaced by its macrolanguage
    script: str | None  # stated, or else the likeliest
    states_script: bool  # by a subtag, or by a region as in zh-TW
    region: str | None
    variants: frozenset[str]


def normal(code: str) -> str:
    """Return a code in lower case and with hyphens."""
    return unicodedata.normalize("NFKC", code).strip().rstrip(".").casefold().replace("_", "-")


@lru_cache(4096)
def _parse(code: str) -> _Tag | None:
    from langcodes import Language, tag_is_valid

    if not (parts := _TAG.fullmatch(normal(code))):
        return None
    known, _, private = parts[1].partition("-x-")
    first, *rest = (_SCRIPT_WORDS.get(subtag, subtag) if i else subtag for i, subtag in enumerate(known.split("-")))
    if first == "zh" and rest[:1] in (["cmn"], ["yue"], ["wuu"], ["nan"], ["hak"]):  # BCP 47's extended language
        first = rest.pop(0)
    modifier = _SCRIPT_WORDS.get(parts[2], parts[2])
    stated: dict[str, Any] = {}
    variants = set(filter(None, [private]))
    for subtag in filter(None, [*rest, modifier]):
        found = Language.get(f"und-{subtag}") if tag_is_valid(f"und-{subtag}") else None
        if found and (found.script or found.territory):
            stated = {key: value for key in ("script", "territory") if (value := getattr(found, key))} | stated
        elif (found and found.variants) or subtag == modifier or _OWN_SUBTAG.fullmatch(subtag):
            variants.add(subtag)
        else:
            return None
    individual = Language.get(first)
    tag = individual.update_dict(stated)
    macro = tag.prefer_macrolanguage()
    language = macro.language or "und"
    likely = macro.maximize().script if tag.script or _has_likely_script(language) else None
    by_region = bool(tag.territory) and (language == "zh" or likely != Language.make(language).maximize().script)
    states_script = bool(tag.script) or (by_region and likely is not None)
    name = individual.language or language
    return _Tag(_SAME.get(language, language), name, likely, states_script, tag.territory, frozenset(variants))


def _has_likely_script(language: str) -> bool:
    """Tell whether CLDR knows the language. For any other, langcodes would assume the Latin script."""
    from langcodes.data_dicts import LIKELY_SUBTAGS

    return language != "und" and language in LIKELY_SUBTAGS


def primary(code: str) -> str:
    """Return a code's primary language, such as `zh` for `zh-HK`, `ZH_cn`, `zho_simpl` and `cmn`.

    Text that is not a language code is only normalised and put in lower case.
    """
    return tag.language if (tag := _parse(code)) else normal(code)


def script(code: str) -> str | None:
    """Return the ISO 15924 script that a code states or makes likeliest, such as `Hant` for `zh-TW`, or None."""
    return tag.script if (tag := _parse(code)) else None


def grade(score: int) -> int:
    """Return the highest of OTHER_SCRIPT, OTHER_REGION, CLOSE and EXACT that a match's score reaches."""
    return score - score % OTHER_SCRIPT


def is_language(code: str) -> bool:
    """Tell whether a code names a language that CLDR knows, which few ordinary words and file extensions do."""
    return primary(code) in _codes()


def standard_tag(code: str) -> str:
    """Return a code as the shortest BCP 47 tag, such as `de` for `deu_Latn`. Any other text is returned as it is."""
    from langcodes import standardize_tag, tag_is_valid

    return standardize_tag(code, macro=True) if tag_is_valid(code) else code


def english_name(code: str) -> str:
    """Return a language's name in English, or its code if CLDR has none."""
    from babel import Locale

    return Locale("en").languages.get(primary(code), code)


def nearest(code: str, known: Iterable[str]) -> str | None:
    """Return the known language that CLDR expects readers of this one to understand best, if it names any."""
    from langcodes import Language

    def distance(other: str) -> int:
        tags = [Language.make(primary(one), script=script(one)) for one in (code, other) if _parse(one)]
        return tags[0].distance(tags[1]) if len(tags) == 2 else _UNRELATED

    best = min(known, key=lambda other: (primary(other) != primary(code), distance(other)), default=None)
    return best if best and (primary(best) == primary(code) or distance(best) < _UNRELATED) else None


@cache
def _codes() -> frozenset[str]:
    return frozenset(_names("en").values())


@cache
def _names(locale: str) -> dict[str, str]:
    """Map the names that languages have in `locale` to their codes."""
    from babel import Locale, UnknownLocaleError

    try:
        return {name.casefold(): code for code, name in Locale(locale).languages.items()}
    except (UnknownLocaleError, ValueError, OSError):
        return {}


@cache
def _varieties() -> dict[frozenset[str], str]:
    """Map the words of each locale's English name, such as `Portuguese (Brazil)`, to its code."""
    from babel import Locale
    from babel.localedata import locale_identifiers

    english, found = Locale("en"), {}
    for code in sorted(locale_identifiers()):
        language, *subtags = code.split("_")
        for subtag in subtags:
            if name := english.scripts.get(subtag) or english.territories.get(subtag):
                words = re.findall(r"[^\W_]+", f"{english.languages.get(language)} {name}".casefold())
                found[frozenset(words)] = f"{language}-{subtag}"
    return found


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)


def language_scores(text: str) -> dict[str, float]:
    """Return a sentence's log-likelihood in each language that py3langid knows, scaled to compare across lengths."""
    scale = max(1, len(text.encode())) ** -0.5
    return {_primary(language): score * scale for language, score in reversed(_identifier().rank(text))}


_primary = cache(primary)


def identify(texts: list[str]) -> list[str]:
    """Return the three likeliest languages of these sentences, best first, or none if there is too little text."""
    text = " ".join(text[:200] for text in texts)[:_MAX_CHARACTERS]
    if sum(map(str.isalpha, text)) < _MIN_LETTERS * (1 if text.isascii() else 0.5):
        return []
    return [primary(language) for language, _ in _identifier().rank(text)[:3]]


@dataclass(frozen=True)
class Languages:
    """This class holds a corpus's source and target language, and matches codes, names and texts to them."""

    source: str
    target: str
    first_edition: ClassVar[bool] = False  # see `inputs/first_edition.py`

    def __str__(self) -> str:
        return f"data.source_lang={self.source} and data.target_lang={self.target}"

    def __getitem__(self, side: int) -> str:
        return (self.source, self.target)[side]

    @property
    def differ(self) -> bool:
        """Tell whether the sides are two languages, and not one language or two varieties of it."""
        return primary(self.source) != primary(self.target)

    @lru_cache(4096)  # noqa: B019 (the instances are small, and a reader asks for every unit)
    def match(self, code: str) -> tuple[int, int] | None:
        """Return the side that a code fits better (0 for the source) and its score, or None if it fits neither more."""
        source, target = self.fit(self.source, code), self.fit(self.target, code)
        return None if source == target else (int(target > source), max(source, target))

    @staticmethod
    def fit(wanted: str, found: str) -> int:
        """Score how well text tagged `found` serves for `wanted`. It is 0 for another language or stated script."""
        if normal(wanted) == normal(found):
            return EXACT
        one, other = _parse(wanted), _parse(found)
        if not (one and other) or one.language != other.language:
            return 0
        if one.script and other.script and one.script != other.script:
            if one.states_script and other.states_script:
                return 0
            grade = OTHER_SCRIPT
        elif _conflict(one, other):
            grade = OTHER_REGION
        else:
            grade = CLOSE
        same = (one.variants == other.variants, one.individual == other.individual, one.region == other.region)
        return grade + 400 * same[0] + 200 * same[1] + 100 * same[2] + max(0, 99 - _distance(one, other))

    def code_of(self, name: str) -> str | None:
        """Return the code of a language that is named in English or in the language of either side, or None."""
        locales = ("en", *(primary(code) for code in (self.source, self.target) if _parse(code)))
        return next(filter(None, (_names(locale).get(name.casefold()) for locale in locales)), None)

    def code_of_variety(self, words: list[str]) -> str | None:
        """Return the code of a language that is named with its script or region, as in `Chinese (Traditional)`."""
        return _varieties().get(frozenset(words)) if len(words) > 1 else None

    def is_code(self, text: str) -> bool:
        """Tell whether the text is a known language's code: two letters, or three with a script as in FLORES."""
        return bool(re.match(r"[A-Za-z]{2}($|-)|[a-z]{3}-[A-Z][a-z]{3}$", text)) and is_language(text)

    def side_of_text(self, texts: list[str]) -> int | None:
        """Return the side (0 or 1) whose language these sentences are clearly in, or None."""
        wanted = [primary(self.source), primary(self.target)]
        likely = identify(texts) if self.differ else []
        return next((wanted.index(language) for language in likely if language in wanted), None)

    def rules_out(self, texts: list[str], side: int) -> bool:
        """Tell whether these sentences are clearly not in a side's language. Few languages can be identified."""
        language = primary(self[side])
        likely = identify(texts) if sum(map(len, texts)) >= 5 * _MIN_LETTERS else []
        return bool(likely) and language not in likely and language in map(primary, _identifier().nb_classes)

    def look_swapped(self, sources: list[str], targets: list[str]) -> bool:
        return self.side_of_text(sources) == 1 and self.side_of_text(targets) == 0


def _conflict(one: _Tag, other: _Tag) -> bool:
    """Tell whether both tags state a region, or both a variant, and not the same. Mexico lies within es-419."""
    regions = one.region and other.region and one.region != other.region and _distance(one, other) > 1
    return bool(regions or (one.variants and other.variants and one.variants != other.variants))


def _distance(one: _Tag, other: _Tag) -> int:
    """Return CLDR's distance between the regions of two tags, which is less from en-AU to en-GB than to en-US."""
    from langcodes import Language

    wanted, found = (Language.make(one.language, script=one.script, territory=tag.region) for tag in (one, other))
    return wanted.distance(found)
