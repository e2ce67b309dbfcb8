"""Translate lines of real text with a model that knows clean sentences.

A line is normalised, masked and laid out as sentences, and each sentence is truecased. A model that has learnt
placeholders then reads marks for the sentence's items. Any other model reads the items as they are, and if it loses
one, reads the sentence again without them. Whatever is still missing is placed by attention.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import regex

from polyhead.data_pipeline.robustness import placeholders
from polyhead.data_pipeline.robustness.normalisation import form_of, normalise
from polyhead.data_pipeline.robustness.placeholders import STAND_IN, Item, Items, assign_marks, with_marks
from polyhead.data_pipeline.robustness.spans import TAG, Spans
from polyhead.data_pipeline.robustness.truecasing import Truecaser, in_capitals
from polyhead.data_pipeline.text.words import WORD, words
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.inference.engines import Engine
from polyhead.train.inference.joining import best_joined, samples_joined
from polyhead.train.inference.lines import Answer, Line, Translation
from polyhead.train.inference.options import Options
from polyhead.train.inference.protection import restoring
from polyhead.train.inference.protection.layout import Layout
from polyhead.train.inference.protection.projection import Projection
from polyhead.train.storage.model_folder import ModelMetadata

_TAG = regex.compile(TAG)
_HELD = "\U0010fffd"
_TAG_OR_HELD = regex.compile(f"{TAG}|{_HELD}")


@dataclass
class _Sentence:
    """This holds one masked sentence while it is translated."""

    line: Line  # This has the number of its line, and any prefix and terms.
    tag: str  # a language tag, as it stands before the text
    text: str
    items: Items
    is_upper: bool
    has_marks: bool  # whether the model reads marks for its items
    terms: dict[str, str] = field(default_factory=dict)  # the glossary's term for each pair that marks a source term
    outputs: list[Translation] = field(default_factory=list)  # These are masked.
    warnings: list[str] = field(default_factory=list)

    @property
    def own_items(self) -> list[str]:
        """Return the stand-ins of the source itself, without those for the glossary."""
        return [own for own in STAND_IN.findall(self.text) if self.items[own].text]


class Protector:
    """A protector stands between the lines and `decode`, which translates them as they are.

    `untagged` splits off a line's language tag, as tokens.
    """

    def __init__(
        self,
        engine: Engine,
        vocabulary: Vocabulary,
        metadata: ModelMetadata,
        decode: Callable[[Sequence[Line], Options], list[Answer]],
        untagged: Callable[[str], tuple[list[int], str]],
    ) -> None:
        self._engine, self._vocabulary, self._decode, self._untagged = engine, vocabulary, decode, untagged
        self._source_lang, self._target_lang, learnt = metadata.source_lang, metadata.target_lang, metadata.protection
        self._has_marks = bool(learnt and learnt.placeholders)
        self._spans = Spans.of(vocabulary, learnt.translated_numbers if learnt and learnt.placeholders else None)
        self._truecase = Truecaser(vocabulary, metadata.source_lang, learnt.cased_words if learnt else ())
        self._form = form_of(vocabulary.pieces())

    def has_too_many_spans(self, text: str) -> bool:
        most = placeholders.MOST_ITEMS
        return len(text) > most and sum(1 for _ in self._spans.find(self._normalised(text))) > most

    def for_scoring(self, source: str, target: str) -> tuple[str, str]:
        """Return a pair as the model was trained to see it."""
        if self.has_too_many_spans(f"{source} {target}"):
            return source, target
        rest = self._untagged(source := self._normalised(source))[1]
        if not self._has_marks:
            return source, target
        masked, target = placeholders.mask_pair(rest, target, self._spans, items := Items())
        marks = assign_marks(masked, items)
        return source.removesuffix(rest) + with_marks(masked, marks, items), with_marks(target, marks, items)

    def answer(self, lines: Sequence[Line], options: Options) -> list[Answer]:
        """Translate clean lines that are within all limits."""
        laid_out = [self._lay_out(line, options) for line in lines]
        plain = options.model_copy(update={"glossary": {}})
        whole = iter(self._decode([found for found in laid_out if isinstance(found, Line)], plain))
        sentences = [sentence for found in laid_out if not isinstance(found, Line) for sentence in found[1]]
        self._translate(sentences, plain.model_copy(update={"split_sentences": False}))

        answers = []
        for line, found in zip(lines, laid_out, strict=True):
            answer = next(whole) if isinstance(found, Line) else self._joined(line, *found, options)
            if lost := restoring.lost_numbers(self._untagged(line.text)[1], answer.translations[0].text):
                answer.warnings.append(f"has a number that its translation lacks: {lost[0][:30]}")
            answers.append(answer)
        return answers

    def _normalised(self, text: str) -> str:
        """Normalise a text, but for the inside of its tags."""
        if "<" not in text:
            return normalise(text, self._form)
        tags = (found[0] for found in _TAG_OR_HELD.finditer(text))
        return regex.sub(_HELD, lambda _: next(tags), normalise(_TAG_OR_HELD.sub(_HELD, text), self._form))

    def _lay_out(self, line: Line, options: Options) -> Line | tuple[Layout, list[_Sentence]]:
        """Return a line's layout and sentences, or the normalised line if it needs nothing more."""
        normalised = self._normalised(line.text)
        text, items = self._untagged(normalised)[1], Items()
        tag, is_constrained = normalised.removesuffix(text), bool(line.prefix or line.terms)
        masked = placeholders.mask(text, self._spans, items)
        layout = Layout.of(masked, items, self._source_lang, split=options.split_sentences and not is_constrained)
        # A prefix or a term may spell out a span, so then the model must be able to write it.
        spelt = any(any(self._spans.find(own)) for own in (line.prefix, *line.terms))
        found = []
        for place, sentence in enumerate(layout.sentences):
            own = Line(line.number, "") if place else line
            sentence, is_upper = (sentence, False) if is_constrained else self._truecase(sentence)
            found.append(_Sentence(own, tag, sentence, items, is_upper, self._has_marks and not spelt))
            if options.glossary:
                self._mark_terms(found[-1], options)
        is_unchanged = all(
            own.text == before and own.line.terms == (() if place else line.terms)
            for place, (own, before) in enumerate(zip(found, layout.sentences, strict=True))
        )
        return replace(line, text=normalised) if found and is_unchanged and not len(items) else (layout, found)

    def _mark_terms(self, sentence: _Sentence, options: Options) -> None:
        """Put a pair of stand-ins round each source term. A term that holds a span becomes a span itself."""
        text, items = sentence.text, sentence.items
        found = [
            (word, match.span())
            for match in WORD.finditer(text)
            if not (STAND_IN.match(match[0]) and items[match[0][0]].partner)
            for word in words(items.unmasked(match[0]))
        ]
        for first, last, term in reversed(options.terminology.matches([word for word, _ in found])):
            start, end = found[first][1][0], found[last][1][1]
            inside = STAND_IN.findall(text, start, end)
            is_tagged = any(items[own].kind not in ("word", "number") for own in inside)
            if is_tagged or sentence.line.prefix or len(items) > 2 * placeholders.MOST_ITEMS:
                sentence.line = replace(sentence.line, terms=[term, *sentence.line.terms])
            elif not inside:
                opening, closing = items.add_pair()
                sentence.terms[opening], text = term, f"{text[:start]}{opening}{text[start:end]}{closing}{text[end:]}"
            elif words(items.unmasked(text[start:end])) == [word for word, _ in found[first : last + 1]]:
                text = text[:start] + items.add(Item(term)) + text[end:]  # A word inside a URL is no term.
        sentence.text = text

    def _translate(self, sentences: list[_Sentence], options: Options) -> None:
        """Fill in the sentences' outputs and warnings."""
        self._read(sentences, options, self._tokens)
        again = [own for own in sentences if not own.has_marks and not self._is_whole(own)]
        self._read(
            again, options, lambda own: {k: own.items[k].text for k in own.own_items if own.items[k].kind == "number"}
        )
        for sentence in sentences:
            sentence.outputs = [replace(one, text=self._restored(sentence, one.text)) for one in sentence.outputs]
        if not (options.sample or options.nbest):
            self._inflect([own for own in sentences if own.terms and not own.own_items], options)

    @staticmethod
    def _tokens(sentence: _Sentence) -> dict[str, str]:
        """Return what the model reads for each stand-in at the first try."""
        texts = {own: sentence.items[own].text for own in sentence.own_items}
        if not sentence.has_marks:
            return texts
        spelt = {own: text for own, text in texts.items() if sentence.items[own].kind in ("word", "number")}
        return spelt | assign_marks(sentence.text, sentence.items)

    def _read(
        self, sentences: list[_Sentence], options: Options, tokens_of: Callable[[_Sentence], dict[str, str]]
    ) -> None:
        """Translate each sentence with these tokens for its stand-ins, and without those that have none."""
        tokens, lines = [tokens_of(own) for own in sentences], []
        for own, given in zip(sentences, tokens, strict=True):
            text = STAND_IN.sub(lambda found, given=given: found[0] * (found[0] in given), own.text)  # type: ignore[misc]
            text = regex.sub(r" +(?=[,.](?: |$))", "", text) if text != own.text else text
            lines.append(replace(own.line, text=own.tag + with_marks(text, given, own.items)))
        for own, given, answer in zip(sentences, tokens, self._decode(lines, options), strict=True):
            own.outputs = [replace(one, text=restoring.read(one.text, given, own.items)) for one in answer.translations]
            own.warnings = answer.warnings

    @staticmethod
    def _is_whole(sentence: _Sentence) -> bool:
        """Return whether the first output has every item but perhaps a number, and no tag besides."""
        output, items = sentence.outputs[0].text, sentence.items
        has_all = all(own in output or items[own].kind == "number" for own in sentence.own_items)
        return has_all and not (sentence.own_items and _TAG.search(output))

    def _restored(self, sentence: _Sentence, output: str) -> str:
        """Return a masked output with all of the sentence's items and terms."""
        source, items = sentence.text, sentence.items
        for own, term in sentence.terms.items():
            # A model without marks may have written the term by itself. One that another pair has claimed is taken.
            found = regex.search(rf"(?<![\w{''.join(sentence.terms)}]){regex.escape(term)}\w*", output)
            if found and own not in output:
                output = f"{output[: found.start()]}{own}{found[0]}{items[own].partner}{output[found.end() :]}"
        # A number that the model read as digits may have taken another form. If not, its loss gets a warning.
        tokens = self._tokens(sentence)
        spelt = (own for own, token in tokens.items() if items[own].kind == "number" and token == items[own].text)
        source = source.translate({ord(own): items[own].text for own in spelt if own not in output})
        project = partial(Projection, self._engine, self._vocabulary, source, tag=self._untagged(sentence.tag + "x")[0])
        output, guessed = restoring.completed(source, output, items, project)
        if guessed:
            sentence.warnings.append("has a number, URL or placeholder that the model lost; its place is a guess")
        return restoring.with_terms(output, sentence.terms, items)

    def _inflect(self, sentences: list[_Sentence], options: Options) -> None:
        """Search again with the terms required, and take the result if only the forms of some words differ.

        So an article can come to agree with a term. Otherwise that search tends to add the term to the sentence.
        """
        lines = [
            replace(own.line, text=own.tag + STAND_IN.sub("", own.text), terms=[*own.terms.values(), *own.line.terms])
            for own in sentences
        ]
        for own, answer in zip(sentences, self._decode(lines, options), strict=True):
            found = replace(answer.translations[0], text=restoring.read(answer.translations[0].text, {}, own.items))
            initials = ([word[0] for word in words(one.text)] for one in (found, own.outputs[0]))
            if next(initials) == next(initials) and not answer.warnings:
                own.outputs = [found]

    def _joined(self, line: Line, layout: Layout, sentences: list[_Sentence], options: Options) -> Answer:
        """Return the line's answer. A line with nothing to translate comes back as it is."""
        if not sentences:
            text, count = self._untagged(line.text)[1], options.nbest if options.sample and options.nbest else 1
            is_foreign = any(letter.isalpha() and not letter.isascii() for letter in _TAG.sub("", text))
            warnings = ["has no word that the model can read, and was left as it is"] * is_foreign
            return Answer(line, [Translation(text, 0.0, 0.0)] * count, warnings)
        has_tags = bool(_TAG.search(line.text))

        def finished(sentence: _Sentence, one: Translation) -> Translation:
            text = in_capitals(one.text, self._target_lang) if sentence.is_upper else one.text
            return replace(one, text=restoring.escaped(text, sentence.text) if has_tags else text)

        lists = [[finished(own, one) for one in own.outputs] for own in sentences]
        join = partial(layout.joined, language=self._target_lang)
        if options.sample:
            translations = samples_joined(lists, join)
        else:
            distinct = {one.text: one for one in reversed(best_joined(lists, options.nbest or 1, join))}
            translations = sorted(distinct.values(), key=lambda one: -one.score)
        return Answer(line, translations, list(dict.fromkeys(said for own in sentences for said in own.warnings)))
