"""Tell whether the full stop after a word ends a sentence, or belongs to an abbreviation, an initial or an ordinal.

Most abbreviations come from Moses's lists of non-breaking prefixes. The lists here add what those lack.
"""

from functools import cache

import regex

from polyhead.data_pipeline.text.languages import primary


@cache
def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These scripts each have one of Moses's lists, which cannot clash with another script's and so is always used.
_LISTED_SCRIPTS = ("en", "ru", "hi", "bn", "gu", "kn", "ml", "or", "pa", "ta", "te")
_NUMERIC_ONLY = "#NUMERIC_ONLY#"

# These never end a sentence.
_TITLES = _set("mr mrs ms dr prof vs v cf e.g i.e z.b d.h bzw vgl p.ex т.е")
_ANY_LANGUAGE = """
    Inc Ltd Co Corp Pty Plc Cie Jr Mt Ft Ave Blvd Rd Dept Univ Assn Fr Pres Esq approx cf viz incl excl
    вул ім проф тис грн див
    प्रो प्रा सौ कु श्रीमती स्व पं ডা ড মো মি திருமதி டாக்டர் డా ಡಾ ഡോ പ്രൊ ඩී ජී ආර් එස් එම් රු
    პროფ მაგ წმ დაახლ ელ էլ պրոֆ պրն տկն
"""
_BY_LANGUAGE = {
    "en": "al Calif Fla Conn Mass Tenn Ariz Colo Mich Minn Okla Wis Ky Va Ga Pa Md",
    "de": "Abb Abs Bd Hr Hrsg Dipl Ing Str Tel Jh bspw inkl exkl insb insbes einschl zzgl geb gest St",
    "fr": "Mme Mlle Mgr Me Pr Ste",
    "es": "Sres Lcdo Ing Avda EE UU aprox",
    "tr": "Doç Av Sn Cad Sok vb vd",
}
# These are abbreviations only before a number or a word in lower case.
_MINOR = _set("""
    etc fig figs eq eqs vol vols ch chap sec sect para ref refs tab pag pág ver ed eds ext tel apt est min max avg ca
    circa resp esp misc dept govt intl orig temp abbr anon oz lb lbs yr yrs mo hr hrs sq cu op cit ibid
    janv févr avr juil sept oct nov déc okt dez dic ene abr feb febr aug sep dec kap рис табл
""")
_MONTHS = {"Jan", "Feb", "Mar", "Apr", "Jun", "Jul", "Aug", "Sep", "Sept", "Oct", "Nov", "Dec"}
# A time of day often ends its sentence, unless one of these follows.
_AFTER_TIME = regex.compile(r"(?:\p{Lu}{2,4}|\w{3,6}day|Eastern|Central|Mountain|Pacific)\b")
# Thai and Lao put no space before these.
_UNSPACED = ("ดร", "ผศ", "รศ", "นพ", "พญ", "กม", "ชม", "ซม", "กก", "ດຣ", "ກມ")
# These languages write an ordinal number with a full stop.
_ORDINALS = _set("bs cs da de et eu fi fo hr hu is lb lv nn no pl sk sl sr tr")

# With a capital, these words start a sentence far more often than a name, so they end one even after an abbreviation.
_STARTERS = {
    "en": """A After All Also Although An And As At Before But By For From He Her Here His How However I If In It Its
        Many Most My Now On Our She Since So Some That The Their Then There These They This Those We What When Where
        While Who Why With Yet You""",
    "de": """Aber Als Am Auch Auf Bei Da Dann Das Dem Den Der Die Dies Diese Doch Ein Eine Er Es Für Ich Im In Mit Nach
        Sie So Und Was Wenn Wie Wir""",
    "fr": "Ce Cela Ces Cette Dans Elle Elles En Et Il Ils Je Les Mais Nous On Pour Si Un Une Vous",
    "es": "El Ella En Es Esta Este Esto Las Los No Para Pero Por Se Si Un Una",
    "it": "Gli Il In Ma Non Per Questa Questo Se Si Un Una",
    "pt": "As Ela Ele Em Esta Este Isso Mas Não Os Para Se Um Uma",
    "nl": "Als Dat Deze Dit Een En Er Het Hij Ik In Maar We Ze Zij",
    "ru": "А В Вы Для Если И Как Мы На Но Однако Он Она Они По После При С Это Я",
}

_LETTER = r"(?:\p{L}\p{M}*)"
_INITIALS = regex.compile(
    rf"(?:{_LETTER}{{1,2}}\.-?)+{_LETTER}{{1,2}}|(?:(?:\p{{Lo}}\p{{M}}*){{1,3}}\.)+[\p{{Lo}}\p{{M}}]{{1,4}}"
)
# In other scripts, and with most accents, a single letter is often a whole word.
_INITIAL = regex.compile(
    r"\p{Lu}\p{M}*|[[a-zа-ю\p{Armenian}\p{Georgian}\p{Arabic}\p{Hebrew}\p{Thai}\p{Lao}]&&\p{L}]", regex.VERSION1
)
_NO_VOWEL = regex.compile(r"[b-df-hj-np-tv-xzčřšžłбвгджзклмнпрстфхцчшщ]+")
_VOWELS = _set("a e i o u")
_ROMAN = regex.compile("[IVX]+")
_LONGEST_UNLISTED = 4  # A longer word that is on no list is taken for a whole one.


def is_lower(word: str) -> bool:
    """Tell whether a word is in lower case, in a script that starts its sentences with a capital.

    `iPhone` is not, since it is written so at a sentence's start too. Nor is Georgian, which `str.islower` accepts.
    """
    return word.islower() and word[0].title() != word[0]


def ends_sentence(word: str, following: str, language: str, cased: bool) -> bool:
    """Tell whether the full stop between two words ends a sentence.

    Both words keep their inner full stops, and `following` also its last. `language` is a primary language code.
    `cased` says whether the text has both capitals and small letters.
    """
    lower, number = word.lower(), following[0].isdigit()
    small = cased and is_lower(following)
    if lower in _TITLES:
        return False
    if lower in ("a.m", "p.m") and following[0].isupper():
        return not (_AFTER_TIME.match(following) or following[:3] in _MONTHS)
    # A small vowel is a word in many languages, unless it is a part of an abbreviation such as `a. C.`
    if word in _VOWELS and following[0].isupper() and language not in ("en", "de"):
        return not following.endswith(".")
    if _is_abbreviation(word, language, cased):
        return starts_sentences(following, language)
    if not (number or small):
        return True
    if lower in _MINOR or word in _prefixes(language)[1] or _NO_VOWEL.fullmatch(lower) and not word.isupper():
        return False
    if word[-1:].isdigit() and language in _ORDINALS:
        return number and not following.endswith(".")
    # Before a small letter, a short word is probably an abbreviation. Only the English list is complete enough to say.
    letters = lower.lstrip("0123456789")
    return number or language == "en" or not is_lower(letters) or len(letters) > _LONGEST_UNLISTED


def _is_abbreviation(word: str, language: str, cased: bool) -> bool:
    listed = _prefixes(language)[0]
    spellings = {word, word[:1].lower() + word[1:]} if cased else {word.lower(), word.capitalize()}
    if not spellings.isdisjoint(listed):
        return True
    if language in _ORDINALS and (word.isdigit() and len(word) <= 2 or _ROMAN.fullmatch(word)):
        return True
    return bool(_INITIAL.fullmatch(word) or _INITIALS.fullmatch(word)) or word.endswith(_UNSPACED)


def before_names(language: str) -> list[str]:
    """List the titles and other abbreviations after which even a capital starts no sentence."""
    return sorted(
        {*_TITLES, *map(str.capitalize, _TITLES), *(word for word in _prefixes(primary(language))[0] if word[1:])}
    )


def starts_sentences(word: str, language: str) -> bool:
    """Tell whether a word, with its capital, is one that starts sentences and hardly ever names."""
    return word in _set(_STARTERS.get(language, ""))


@cache
def _prefixes(language: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return a language's abbreviations, and the words that are one only before a number or a small letter."""
    from sacremoses.corpus import NonbreakingPrefixes  # It is slow to import, and most input never needs it.

    lines = [line for code in (language, *_LISTED_SCRIPTS) for line in NonbreakingPrefixes().words(code)]
    always = {line for line in lines if _NUMERIC_ONLY not in line} - _MONTHS - {"etc", "usw"}
    always |= {*_ANY_LANGUAGE.split(), *_BY_LANGUAGE.get(language, "").split()}
    numeric = {line.split()[0] for line in lines if _NUMERIC_ONLY in line} | _MONTHS | {"usw"}
    return frozenset(always), frozenset(numeric | ({"no"} if language == "en" else set()))
