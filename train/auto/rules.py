"""Choose the model size, vocabulary, batch size, regularization and schedule for the keys that are set to `auto`.

docs/recipe.md states these rules, and the range on which they were tried.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from polyhead.data_pipeline.prepare.size import CorpusSize


class Shape(NamedTuple):
    """Holds a model's sizes, under the names of their keys in the `model` section."""

    width: int
    ffn_width: int
    encoder_layers: int
    decoder_layers: int
    heads: int

    @property
    def weights(self) -> tuple[int, int]:
        """Return the number of matrix weights that a source token passes through, and the number for a target token."""
        layer, cross = 4 * self.width**2 + 2 * self.width * self.ffn_width, 2 * self.width**2
        return self.encoder_layers * layer + self.decoder_layers * cross, self.decoder_layers * (layer + cross)


SHAPES = (
    Shape(64, 128, 2, 2, 2),
    Shape(96, 192, 3, 2, 3),
    Shape(128, 256, 3, 2, 4),
    Shape(160, 384, 4, 3, 5),
    Shape(192, 512, 4, 3, 6),
    Shape(256, 1024, 4, 3, 4),
    Shape(384, 1536, 6, 3, 6),
    Shape(512, 2048, 6, 6, 8),
    Shape(768, 3072, 6, 6, 12),
    Shape(1024, 4096, 6, 6, 16),
)
# A decoder's layers run once for each token, so a student keeps the encoder and has few of those (Kim et al., 2019).
STUDENT_SHAPES = tuple(shape._replace(decoder_layers=1 if shape.width < 256 else 2) for shape in SHAPES)
_STUDENT_SHARE = 1 / 3  # of its teacher's weights, at the most
_LEAST_SUBWORDS = 20  # A student's vocabulary may shrink to this many for each unit of its width.
GAUGE, GAUGE_TOKENS = SHAPES[2], 1536  # a CPU's speed is measured by training this shape on batches of this size
SHAPE_KEYS = tuple(f"model.{name}" for name in Shape._fields)
DATA_KEYS = ("data.vocab_size", "data.pack_tokens")
KEYS = (
    *SHAPE_KEYS,
    *DATA_KEYS,
    *("train.batch_tokens", "train.max_steps", "model.dropout", "optim.lr", "optim.warmup_steps", "eval.every_steps"),
    *("train.subword_dropout", "train.augmentation", "train.init", "eval.max_sentences"),
)
_OF_SHARDS = "as in the shards of data.dir"
_WIDEST_TRIED = 192
_EPOCHS, _MOST_EPOCHS = 40, 100  # the epochs without a time budget, and the upper bound with one
_FINE_TUNING_EPOCHS = 10
# These are the smallest corpus and the smallest budget from which a model learns to translate.
_FEWEST_PAIRS, _FEWEST_TOKENS = 5000, 300_000
# On a CPU, the weights' update takes as long as the passes over this many tokens for each unit of the width.
_UPDATE_TOKENS = 2.4
# Python and dispatch take as long as the passes over this many tokens, however small a batch is.
_DISPATCH_TOKENS = 280
# Augmentation lengthens the sentences by this share. Its own work takes this many calls of Python for a target token.
_AUGMENTATION_GROWTH, _AUGMENTATION_CALLS = 0.1, 120
# Validating on a target token takes as long as the passes over this many, and this many calls of Python besides.
_VALIDATION_TOKENS, _VALIDATION_CALLS = 2, 600
_USUAL_VALIDATION = 1000  # pairs
# A validation during the run decodes at most this share of the budget's tokens, but at least this many sentences.
_VALIDATED_SHARE, _FEWEST_VALIDATED = 0.005, 100


@dataclass(frozen=True)
class Hardware:
    """Describes how fast all ranks of a job compute together."""

    name: str
    flops: float  # the FLOP/s of large matrix products, summed over the ranks
    gpus: int
    gauged: float = 0.0  # the FLOP/s of all ranks in the passes of `GAUGE`, if that was measured
    calls: float = math.inf  # the calls of a small Python function that all ranks make in a second, if measured

    def tokens_a_second(self, shape: Shape, vocab_size: int, sources_a_target: float) -> float:
        """Estimate the passes' target tokens per second, given the corpus's source tokens per target token.

        Matrix products grow with the square of the width and all other work with the width, so a narrow model reaches
        less of the peak FLOP/s. The width that reaches half of the peak follows from `gauged` if that was measured, and
        is otherwise that of an H100, or of a CPU with AVX2.
        """
        source, target = shape.weights
        usual = 1900 if self.gpus else 96
        half = GAUGE.width * max(0.0, self.flops / self.gauged - 1) if self.gauged else usual
        share = shape.width / (shape.width + half)
        return share * self.flops / (6 * (source * sources_a_target + target + vocab_size * shape.width))


class Choices:
    """Applies the rules, and holds the chosen `values` and their `reasons` by dotted key, and any `warnings`.

    `settings` is the config by dotted key. Only the keys in `open_keys` are chosen, each to suit all the others.
    `teacher` is the number of weights of the model that the run is distilled from, if any.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        open_keys: frozenset[str],
        corpus: "CorpusSize",
        hardware: Hardware | None,
        teacher: int = 0,
    ) -> None:
        self._given = {key: value for key, value in settings.items() if key not in open_keys}
        self._corpus, self._hardware, self._teacher = corpus, hardware, teacher
        self.values: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}
        self.warnings: list[str] = []

        shape = self._shape()
        tokens = self._budget(shape)
        self._choose("data.vocab_size", *self._vocabulary(tokens, shape))
        batch = self._batch(tokens)
        self._schedule_and_dropout(shape, tokens, batch)
        self._evaluation(tokens, batch)
        self._warn(shape, tokens)

    def _choose(self, key: str, value: Any, reason: str) -> Any:
        """Return the key's value: the user's if it is given, and otherwise `value`, which is then recorded."""
        if key in self._given:
            return self._given[key]
        self.values[key], self.reasons[key] = value, reason
        return value

    def _budget(self, shape: Shape) -> float:
        """Return the number of target tokens that the run will train a model of this shape on."""
        corpus, minutes, steps = self._corpus, self._given["train.max_minutes"], self._given.get("train.max_steps")
        limits = [] if "train.max_steps" in self._given else [self._epochs * float(corpus.target_tokens)]
        if steps:  # 0.8 * steps is the batch size that `_batch` would choose for a run of that many steps
            limits.append(steps * self._given.get("train.batch_tokens", self._within_limits(0.8 * steps)))
        if minutes and self._hardware:
            tokens, ratio = math.inf, corpus.source_tokens / corpus.target_tokens
            for _ in range(4):  # the vocabulary, the batch size and the speed depend on each other
                vocab_size = corpus.vocab_size or self._given.get("data.vocab_size")
                vocab_size = vocab_size or self._vocabulary(tokens, shape)[0]
                passes = 1 / self._hardware.tokens_a_second(shape, vocab_size, ratio)
                tokens = 60 * minutes / self._token_seconds(shape, tokens, passes, 1 / self._hardware.calls)
            limits.append(tokens)
        return max(1.0, min(limits, default=_MOST_EPOCHS * float(corpus.target_tokens)))

    def _token_seconds(self, shape: Shape, tokens: float, passes: float, call: float) -> float:
        """Estimate the time for each target token of a run of `tokens`, from that of its `passes` and of a `call`."""
        if self._hardware and self._hardware.gpus:  # A GPU's speed was measured on whole steps.
            return passes
        batch = self._given.get("train.batch_tokens") or self._within_limits(0.9 * tokens**0.5)
        seconds = passes * (1 + _UPDATE_TOKENS * shape.width / batch)
        seconds += passes * _DISPATCH_TOKENS * max(0, 1 / batch - 1 / GAUGE_TOKENS)  # The timing includes its share.
        if self._augments:
            seconds += passes * _AUGMENTATION_GROWTH + call * _AUGMENTATION_CALLS
        corpus, steps = self._corpus, min(tokens / batch, 1e9)
        every = self._given.get("eval.every_steps", self._validation_interval(steps))
        length = corpus.target_tokens / corpus.pairs
        sentences = self._given.get("eval.max_sentences", self._validated_sentences(tokens)) or math.inf
        validated = min(corpus.valid_tokens or _USUAL_VALIDATION * length, sentences * length)
        # The validation after the last step is outside the budget, so on average half an interval goes without one.
        share = max(0.0, 1 / every - 0.5 / steps) * validated / batch if every else 0.0
        return seconds + share * (passes * _VALIDATION_TOKENS + call * _VALIDATION_CALLS)

    @property
    def _adapts(self) -> bool:
        """Tell whether the run fine-tunes with Adam, as it does from a published model."""
        return bool(self._given["train.init_from"]) and self._given["optim.kind"] == "adam"

    @property
    def _augments(self) -> bool:
        return bool(
            self._given.get("train.augmentation", self._given["task.name"] == "translation" and not self._adapts)
        )

    def _validation_interval(self, steps: float) -> int:
        return min(5000, max(50, 10 * round(steps / 40)))

    def _validated_sentences(self, tokens: float) -> int | None:
        if self._given["train.init_from"]:  # The scores are compared with the first model's, on the whole set.
            return None
        sentences = _VALIDATED_SHARE * min(tokens, 1e12) * self._corpus.pairs / self._corpus.target_tokens
        return max(_FEWEST_VALIDATED, 100 * round(sentences / 100))

    @property
    def _epochs(self) -> int:
        if self._adapts:
            return _FINE_TUNING_EPOCHS
        return _MOST_EPOCHS if self._given["train.max_minutes"] else _EPOCHS

    def _shape(self) -> Shape:
        """Choose the largest model that the corpus is large enough for and the budget can train."""
        most = 700 * self._corpus.target_tokens ** (2 / 3)
        shapes = STUDENT_SHAPES if self._teacher else SHAPES
        best, reason = shapes[0], "the largest size that there is"
        for shape in shapes[1:]:
            weights = sum(shape.weights)
            fixed = self._corpus.vocab_size or self._given.get("data.vocab_size")
            if self._room(shape) < (fixed or self._corpus.alphabet + _LEAST_SUBWORDS * shape.width):
                reason = f"the largest with at most a third of the teacher's {_count(self._teacher)} weights"
                break
            if weights > most:
                reason = f"the largest that a corpus of {_count(self._corpus.target_tokens)} target tokens can feed"
                break
            if self._budget(shape) < 2e6 * (weights / 1e6) ** 1.4:
                reason = "the largest that the budget can train"
                break
            best = shape

        if "model.width" in self._given:  # the other sizes follow the given width
            best = min(shapes, key=lambda shape: abs(math.log(shape.width / self._given["model.width"])))
            reason = "to go with model.width"
        unit = 2 * self._given.get("model.heads", 1)
        width = self._choose("model.width", -(-best.width // unit) * unit, reason)
        heads = max((n for n in range(1, best.heads + 1) if width % (2 * n) == 0), default=1)  # RoPE needs even widths
        best = best._replace(width=width, heads=heads)
        return Shape(*(self._choose(key, value, reason) for key, value in zip(SHAPE_KEYS, best, strict=True)))

    def _room(self, shape: Shape) -> float:
        """Return the number of subwords that a student of this shape has weights left for."""
        others = 1.02 * sum(shape.weights)  # The biases and the norms add a little.
        return (_STUDENT_SHARE * self._teacher - others) / (shape.width + 1) if self._teacher else math.inf

    def _usual_vocabulary(self, budget: float) -> int:
        text = min(self._corpus.target_tokens, budget)
        # A GPU's matrix products are fastest on multiples of 64.
        return min(32_000, 512 * math.ceil((260 + self._corpus.alphabet + 120 * text**0.3) / 512))

    def _vocabulary(self, budget: float, shape: Shape) -> tuple[int, str]:
        """Return the vocabulary size for a budget of target tokens, and the reason for it."""
        if size := self._corpus.made_with.get("vocab_size"):
            return size, _OF_SHARDS
        text, alphabet = min(self._corpus.target_tokens, budget), self._corpus.alphabet
        if (size := self._usual_vocabulary(budget)) > self._room(shape):
            return 512 * max(2, int(self._room(shape) / 512)), "as many as the student has weights left for"
        return size, f"for {alphabet:,} characters and {_count(text)} target tokens of text"

    def _within_limits(self, batch: float) -> int:
        """Clamp a batch size to at least 512 tokens and 2,048 for each GPU, and to at most 500,000."""
        gpus = self._hardware.gpus if self._hardware else 0
        return int(min(500_000, max(batch, 512, 2048 * gpus)))

    def _batch(self, tokens: float) -> int:
        """Choose the pack size and the batch size for a budget of `tokens`, and return the batch size."""
        made_with = self._corpus.made_with.get("pack_tokens")
        pack = min(1024, 2 ** round(math.log2(max(128, self._corpus.target_tokens**0.5 / 12))))
        reason = _OF_SHARDS if made_with else "for the size of the corpus"
        pack = min(pack, self._given.get("train.batch_tokens", pack))
        pack = self._choose("data.pack_tokens", made_with or pack, reason)
        batch = pack * max(1, round(self._within_limits(0.9 * tokens**0.5) / pack))
        return self._choose("train.batch_tokens", batch, f"by the root of the budget, about {_count(tokens)} tokens")

    def _schedule_and_dropout(self, shape: Shape, tokens: float, batch: int) -> None:
        """Choose the steps, the regularization, the initialisation, the learning rate and the warm-up."""
        steps, epochs = math.ceil(tokens / batch), tokens / self._corpus.target_tokens
        most = math.ceil(self._epochs * self._corpus.target_tokens / batch)
        self._choose("train.max_steps", most, f"{self._epochs} epochs at the most")
        repeats, reason = epochs * (epochs >= 3), f"for about {_count(epochs)} epochs"
        self._choose("model.dropout", 0.1 if self._adapts and epochs > 1 else round(min(0.3, repeats / 150), 2), reason)
        translates = self._given["task.name"] == "translation"
        why = "so that the model copes with real text" if translates else "as the task is not translation"
        why = "as the model is fine-tuned as it was trained" if self._adapts else why
        is_augmented = self._choose("train.augmentation", float(self._augments), why)
        if self._given["train.init_from"] or self._given["data.vocabulary"]:
            self._choose("train.subword_dropout", 0.0, "as the vocabulary comes from elsewhere")
        elif is_augmented:
            self._choose("train.subword_dropout", 0.0, "as the augmentation adds noise already")
        else:
            self._choose("train.subword_dropout", round(min(0.1, repeats / 100), 2), reason)
        lr, reason = 1e-2 * min(1, 128 / shape.width), f"for a width of {shape.width}"
        if self._adapts:
            factor = rate_factor(self._given["model.variants"], self._given["train.lora_rank"])
            lr, reason = factor * 1e-4 * (1024 / shape.width) ** 0.5, f"to fine-tune this model, {reason}"
        elif self._given["train.init_from"]:
            lr, reason = lr / 10, f"a tenth of that {reason}, to fine-tune"
        elif self._given["optim.kind"] != "muon" or self._given["model.norm"] != "pre":
            lr, reason = lr / 4, f"a quarter of that {reason}, as this is not Muon with pre-norm"
        self._choose("optim.lr", float(f"{lr:.2g}"), reason)
        self._choose("optim.warmup_steps", min(4000, math.ceil(0.06 * steps)), f"for about {steps:,} steps")
        # Adam learns slowly from the identity.
        init = "identity" if self._given["optim.kind"] == "muon" else "xavier"
        self._choose("train.init", init, f"to go with optim.kind={self._given['optim.kind']}")

    def _evaluation(self, tokens: float, batch: int) -> None:
        """Choose how often and on how many sentences to validate."""
        reason = "for a curve of several points that takes little time"
        self._choose("eval.every_steps", self._validation_interval(math.ceil(tokens / batch)), reason)
        self._choose("eval.max_sentences", self._validated_sentences(tokens), reason)

    def _warn(self, shape: Shape, tokens: float) -> None:
        """Add a warning if the corpus or the budget is too small, or the rules are untried for this run."""
        fresh = not self._given["train.init_from"]
        if fresh and self._corpus.pairs < _FEWEST_PAIRS:
            self.warnings.append(
                f"a corpus of {self._corpus.pairs:,} pairs is too small to learn translation from. Expect nothing of "
                f"use below {_FEWEST_PAIRS:,}: add text, or fine-tune a model with train.init_from."
            )
        if fresh and tokens < min(_FEWEST_TOKENS, self._epochs * self._corpus.target_tokens):
            self.warnings.append(
                f"the budget is too short to train on: about {_count(tokens)} target tokens, where a model needs "
                f"{_count(_FEWEST_TOKENS)} to begin to translate. Raise train.max_minutes or train.max_steps."
            )
        if self._hardware and (self._hardware.gpus or shape.width > _WIDEST_TRIED) and not self._adapts:
            tried = f"on CPUs, up to a width of {_WIDEST_TRIED}"
            self.warnings.append(f"these choices are untried: the rules were tried only {tried}.")


def rate_factor(variants: Collection[str], lora_rank: int) -> float:
    """Return by how much to raise a usual fine-tuning rate. T5's weights are large, and LoRA's factors start small."""
    return (4 if "relative_bias" in variants else 1) * (4 if lora_rank else 1)


def _count(number: float) -> str:
    """Format a number with two significant digits."""
    return f"{float(f'{number:.2g}'):,.15g}"
