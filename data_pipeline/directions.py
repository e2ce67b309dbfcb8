"""Describe the directions that a model translates in, and how it is told which one is meant.

Polyhead's own models read a tag before the source, and T5 a prompt. M2M-100, NLLB and mBART have a code for each
language, which marks the source and is the first token of the output.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from polyhead.data_pipeline.config import Section
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.text.languages import OTHER_REGION, Languages, english_name, is_language, primary, script
from polyhead.data_pipeline.vocab import Vocabulary

SEVERAL = "mul"  # ISO 639's code for several languages. A model with no default language for a side has it there.

LanguagePair = tuple[str, str]

_UNSTATED = ("", SEVERAL, "und")
_TARGET_TAG = re.compile(r"<2([\w-]+)>|>>([\w-]+)<<|<to_([\w-]+)>")


def parse(name: str) -> LanguagePair:
    """Split a direction such as `en-de`, `zh-Hans-en` or `eng_Latn-deu_Latn` into languages, or raise ValueError."""
    cuts = [found.start() for found in re.finditer(r"-(?=[a-z]{2,3}(?:$|[-_]))", name)]
    if len(cuts) != 1 or not re.fullmatch(r"[a-z]{2,3}([-_][A-Za-z\d]+)+", name):
        raise ValueError(f"{name} is no direction. Write SOURCE-TARGET, as in en-de, en-pt_BR or eng_Latn-deu_Latn")
    return name[: cuts[0]], name[cuts[0] + 1 :]


def target_of_tag(tag: str | None) -> str | None:
    """Return the language that a tag such as `<2fr>` or `>>fra<<` asks for, or None for any other tag."""
    code = next(filter(None, found.groups())) if (found := _TARGET_TAG.fullmatch(tag or "")) else None
    return code if code and is_language(code) else None


def stated(language: str | None) -> str | None:
    """Return a language's code, or None if it stands for several languages or an unknown one."""
    return None if language is None or language in _UNSTATED else language


def closest(wanted: str, known: Iterable[str]) -> str | None:
    """Return the known code that serves best for a language, or None if none is of its language and script."""
    if wanted in (known := list(known)):
        return wanted
    fit, _, code = max(((Languages.fit(wanted, code), -n, code) for n, code in enumerate(known)), default=(0, 0, ""))
    return code if fit >= OTHER_REGION else None


class Direction(Section):
    """A direction is a source and a target language, with the tag or prompt that goes before each source."""

    source: str
    target: str
    tag: str = ""

    @property
    def name(self) -> str:
        return f"{self.source}-{self.target}"


class Directions(Section):
    """This lists what a model translates. One with `codes` takes every pair of their languages, listed or not.

    With `code_first` a text is its code, its tokens and EOS. With `code_last`, as in the first mBART, the code comes
    after EOS. In both, the decoder starts with the target's last token.
    """

    marking: Literal["tag", "prompt", "code_first", "code_last"] = "tag"
    listed: list[Direction] = []
    codes: dict[str, str] = {}  # This maps each language to its token.

    def describe(self) -> str:
        """Return the choices, as the end of a message."""
        if self.codes:
            return f"Its languages are {', '.join(self.codes)}"
        shown = (one.name + f" ({one.tag})" * bool(one.tag and self.marking == "tag") for one in self.listed)
        return f"Its directions are {', '.join(shown)}"

    def matching(self, source: str | None, target: str | None) -> list[Direction]:
        """Return the directions between these languages. None stands for any, except in a model with codes."""
        if self.codes:
            first, second = (code and closest(code, self.codes) for code in (source, target))
            return [Direction(source=first, target=second)] if first and second else []
        found = self.listed
        if target:
            best = closest(target, (one.target for one in found))
            found = [one for one in found if one.target == best]
        if source:
            best = closest(source, (one.source for one in found))
            found = [one for one in found if one.source == best or not (best or stated(one.source))]
        return found

    def choose(self, source: str | None, target: str | None, default: LanguagePair = ("", "")) -> Direction | None:
        """Return the direction that these languages and the model's `default` settle, or None if they leave it open.

        A language that the model lacks is an `InputError`. Directions with the same tag need not be told apart.
        """
        for languages in ((source or stated(default[0]), target or stated(default[1])), (source, target)):
            if (found := self.matching(*languages)) and len({(one.tag, one.target) for one in found}) == 1:
                return found[0]
        if self.codes and (lacking := [code for code in (source, target) if code and not closest(code, self.codes)]):
            raise InputError(f"the model has no language {lacking[0]}. {self.describe()}.")
        if not (self.codes or found):
            way = " ".join(f"{word} {code}" for word, code in (("from", source), ("to", target)) if code)
            raise InputError(f"the model does not translate {way}. {self.describe()}.")
        return None

    def framed(self, vocabulary: Vocabulary, direction: Direction) -> Vocabulary:
        """Return the vocabulary as it encodes texts of this direction, with their tag or codes."""
        if not self.codes:
            return vocabulary.framed(lead=[*vocabulary.lead, *vocabulary.tokenize([direction.tag])[0]])
        source, target = (vocabulary.id_of(self.codes[code]) for code in (direction.source, direction.target))
        end = vocabulary.specials.end
        if self.marking == "code_first":
            return vocabulary.framed(lead=[source], opening=[target], start=end)
        return vocabulary.framed(lead=[], opening=[], start=target, after_end=([source], [target]))

    def including(self, wanted: Sequence[Direction]) -> tuple[Self, list[Direction]]:
        """Return these directions with the wanted ones among them, and what each wanted one is there.

        A new direction keeps its tag if it has one, and otherwise gets a tag, a prompt or a code in the model's style.
        """
        if self.codes:
            codes, names = self._with_codes(code for one in wanted for code in (one.source, one.target))
            found = [Direction(source=names[one.source], target=names[one.target]) for one in wanted]
            return self.model_copy(update={"codes": codes}), found
        grown, found = self, []
        is_tagged = len({one.target for one in (*self.listed, *wanted)}) > 1
        for one in wanted:
            # Only the directions that were there before are matched loosely. Two varieties among the wanted stay two.
            known = [own for own in grown.listed if own.name == one.name] or self.matching(one.source, one.target)
            if not known:
                known = [one.model_copy(update={"tag": self._new_tag(one, is_tagged)})]
                grown = grown.model_copy(update={"listed": [*grown.listed, *known]})
            found.append(known[0])
        return grown, found

    def only(self, kept: Sequence[Direction]) -> Self:
        """Return just these directions, or with codes just their languages."""
        languages = {code for one in kept for code in (one.source, one.target)}
        codes = {code: token for code, token in self.codes.items() if code in languages}
        return self.model_copy(update={"listed": [] if codes else list(dict.fromkeys(kept)), "codes": codes})

    def _new_tag(self, direction: Direction, is_needed: bool) -> str:
        if self.marking == "prompt":
            return f"translate {english_name(direction.source)} to {english_name(direction.target)}:"
        if same_target := self.matching(None, direction.target):
            return same_target[0].tag
        is_marian = any(one.tag.startswith(">>") for one in self.listed)
        return direction.tag or (f">>{direction.target}<<" if is_marian else f"<2{direction.target}>") * is_needed

    def _with_codes(self, languages: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the codes with a new one for each language that has none of its own, and each language's key there."""
        codes, names = dict(self.codes), dict[str, str]()
        example = next(iter(codes.values()))
        by_fit = sorted(dict.fromkeys(languages), key=lambda code: -max(Languages.fit(code, own) for own in self.codes))
        for language in by_fit:
            known = closest(language, self.codes)
            if not known or known in names.values():  # Two varieties of a language must be told apart.
                known, token = language, language.replace("-", "_")
                if "_" not in token and not example.startswith("__"):
                    token += f"_{script(language) or 'Zzzz'}" if len(example) > len("en_XX") else "_XX"
                codes.setdefault(known, f"__{token}__" if example.startswith("__") else token)
            names[language] = known
        return codes, names


def same_language(one: str, other: str) -> bool:
    """Tell whether two codes name one language in one script, as `de` and `de-AT` do."""
    return (primary(one), script(one)) == (primary(other), script(other))
