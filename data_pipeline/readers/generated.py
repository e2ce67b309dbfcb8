"""Generate the built-in corpus of English and German sentences from a small grammar.

The German side has what makes translation more than a word list: articles and adjectives agree in gender, number and
case; verbs agree with the subject; the finite verb comes second, or last after "weil"; a modal sends its infinitive to
the end.
"""

import random
from functools import cache

_SIZES = {"test": 200, "valid": 200, "train": 20_000}

# English singular and plural, German singular and plural, gender
_NOUNS = [
    row.split()
    for row in (
        "dog dogs Hund Hunde m",
        "bird birds Vogel Vögel m",
        "teacher teachers Lehrer Lehrer m",
        "king kings König Könige m",
        "fox foxes Fuchs Füchse m",
        "cook cooks Koch Köche m",
        "cat cats Katze Katzen f",
        "woman women Frau Frauen f",
        "mouse mice Maus Mäuse f",
        "goat goats Ziege Ziegen f",
        "owl owls Eule Eulen f",
        "sister sisters Schwester Schwestern f",
        "child children Kind Kinder n",
        "horse horses Pferd Pferde n",
        "girl girls Mädchen Mädchen n",
        "pig pigs Schwein Schweine n",
    )
]
# English plural and singular, German plural (which is the infinitive) and singular
_VERBS = [
    row.split()
    for row in (
        "see sees sehen sieht",
        "hear hears hören hört",
        "find finds finden findet",
        "love loves lieben liebt",
        "paint paints malen malt",
        "call calls rufen ruft",
        "visit visits besuchen besucht",
        "feed feeds füttern füttert",
    )
]
_MODALS = [("can", "können", "kann"), ("must", "müssen", "muss"), ("may", "dürfen", "darf")]
_ADJECTIVES = [
    row.split() for row in ("small klein", "big groß", "young jung", "clever klug", "fast schnell", "brave mutig")
]
_ADVERBS = [("today", "heute"), ("sometimes", "manchmal"), ("now", "jetzt"), ("here", "hier")]


def _noun_phrase(rng: random.Random, *, is_object: bool) -> tuple[str, str, bool]:
    """Return a noun phrase in English and in German, and whether it is plural."""
    one, many, eins, viele, gender = rng.choice(_NOUNS)
    plural = rng.random() < 0.3
    definite = plural or one[0] in "aeiou" or rng.random() < 0.6
    if plural:
        article, ending = "die", "en"
    elif gender == "m" and is_object:
        article, ending = "den" if definite else "einen", "en"
    elif definite:
        article, ending = {"m": "der", "f": "die", "n": "das"}[gender], "e"
    else:
        article, ending = {"m": ("ein", "er"), "f": ("eine", "e"), "n": ("ein", "es")}[gender]
    english, german = ["the" if definite else "a"], [article]
    if rng.random() < 0.5:
        adjective, stem = rng.choice(_ADJECTIVES)
        english.append(adjective)
        german.append(stem + ending)
    return " ".join([*english, many if plural else one]), " ".join([*german, viele if plural else eins]), plural


def _clause(rng: random.Random, *, subordinate: bool) -> tuple[str, str]:
    subject, subjekt, plural = _noun_phrase(rng, is_object=False)
    thing, objekt, _ = _noun_phrase(rng, is_object=True)
    see, sees, sehen, sieht = rng.choice(_VERBS)
    if rng.random() < 0.3:
        modal, several, single = rng.choice(_MODALS)
        verb, finite, rest = f"{modal} {see}", several if plural else single, f"{objekt} {sehen}"
    else:
        verb, finite, rest = see if plural else sees, sehen if plural else sieht, objekt
    english = f"{subject} {verb} {thing}"
    if subordinate:
        return f"because {english}", f"weil {subjekt} {rest} {finite}"
    if rng.random() < 0.4:
        adverb, adverb_de = rng.choice(_ADVERBS)
        return f"{adverb} {english}", f"{adverb_de} {finite} {subjekt} {rest}"
    return english, f"{subjekt} {finite} {rest}"


def _sentence(rng: random.Random) -> tuple[str, str]:
    english, german = _clause(rng, subordinate=False)
    if rng.random() < 0.25:
        because, weil = _clause(rng, subordinate=True)
        english, german = f"{english} {because}", f"{german}, {weil}"
    return f"{english[0].upper()}{english[1:]}.", f"{german[0].upper()}{german[1:]}."


@cache
def generate() -> dict[str, list[tuple[str, str]]]:
    """Return the pairs of the three splits. No sentence occurs twice, within a split or across them."""
    rng = random.Random(0)
    seen: set[str] = set()
    splits: dict[str, list[tuple[str, str]]] = {split: [] for split in _SIZES}
    for split, pairs in splits.items():
        while len(pairs) < _SIZES[split]:
            english, german = _sentence(rng)
            if english not in seen:
                seen.add(english)
                pairs.append((english, german))
    return splits
