"""The rules. docs/recipe.md states them, and on what range they were tried."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from polyhead.data_pipeline.extent import Extent


class Shape(NamedTuple):
    width: int
    ffn_width: int
    encoder_layers: int
    decoder_layers: int
    heads: int

    @property
    def weights(self) -> tuple[int, int]:
        """In the matrices that a source token passes through, and in those that a target token does."""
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
GAUGE = SHAPES[2]  # whose training is timed on a CPU
SHAPE_KEYS = tuple(f"model.{name}" for name in Shape._fields)
DATA_KEYS = ("data.vocab_size", "data.pack_tokens")
KEYS = (
    *SHAPE_KEYS,
    *DATA_KEYS,
    *("train.batch_tokens", "train.max_steps", "model.dropout", "optim.lr", "optim.warmup_steps", "eval.every_steps"),
    "train.subword_dropout",
)
_OF_SHARDS = "as in the shards of data.dir"
_WIDEST_TRIED = 192
_EPOCHS, _MOST_EPOCHS = 40, 100  # without a budget, and however large it is
_FEWEST_PAIRS, _FEWEST_TOKENS = 5000, 300_000  # of a corpus and of a budget, from which a model learns to translate


@dataclass(frozen=True)
class Hardware:
    name: str
    flops: float  # a second, of large matrix products on all ranks
    gpus: int
    gauged: float = 0.0  # the FLOP/s at which all ranks train `GAUGE`, if that was measured

    def tokens_a_second(self, shape: Shape, vocab_size: int, sources_a_target: float) -> float:
        """Products grow with the square of the width and all other work with the width, so a narrow model reaches
        less of the rate. Unless measured, the width that reaches half is that of an H100, or of a CPU with AVX2.
        """
        source, target = shape.weights
        usual = 1900 if self.gpus else 128
        half = GAUGE.width * max(0.0, self.flops / self.gauged - 1) if self.gauged else usual
        share = shape.width / (shape.width + half)
        return share * self.flops / (6 * (source * sources_a_target + target + vocab_size * shape.width))


class Choices:
    """`settings` is the config by dotted key. Those in `open_keys` are chosen, each in the light of all the others."""

    def __init__(
        self, settings: Mapping[str, Any], open_keys: frozenset[str], corpus: "Extent", hardware: Hardware | None
    ) -> None:
        self._given = {key: value for key, value in settings.items() if key not in open_keys}
        self._corpus, self._hardware = corpus, hardware
        self.values: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}
        self.warnings: list[str] = []

        shape = self._shape()
        tokens = self._budget(shape)
        self._choose("data.vocab_size", *self._vocabulary(tokens))
        batch = self._batch(tokens)
        self._regime(shape, tokens, batch)
        self._warn(shape, tokens)

    def _choose(self, key: str, value: Any, reason: str) -> Any:
        if key in self._given:
            return self._given[key]
        self.values[key], self.reasons[key] = value, reason
        return value

    def _budget(self, shape: Shape) -> float:
        """The target tokens that the run will train this model on."""
        corpus, minutes, steps = self._corpus, self._given["train.max_minutes"], self._given.get("train.max_steps")
        limits = [] if "train.max_steps" in self._given else [self._epochs * float(corpus.target_tokens)]
        if steps:  # the batch that `_batch` gives so many steps
            limits.append(steps * self._given.get("train.batch_tokens", self._within_limits(0.8 * steps)))
        if minutes and self._hardware:
            tokens, ratio = math.inf, corpus.source_tokens / corpus.target_tokens
            for _ in range(3):  # the vocabulary and the speed depend on each other
                pieces = corpus.vocab_size or self._given.get("data.vocab_size") or self._vocabulary(tokens)[0]
                tokens = 60 * minutes * self._hardware.tokens_a_second(shape, pieces, ratio)
            limits.append(tokens)
        return max(1.0, min(limits, default=_MOST_EPOCHS * float(corpus.target_tokens)))

    @property
    def _epochs(self) -> int:
        return _MOST_EPOCHS if self._given["train.max_minutes"] else _EPOCHS

    def _shape(self) -> Shape:
        """The largest that both the corpus can feed and the budget can train."""
        most = 700 * self._corpus.target_tokens ** (2 / 3)
        best, reason = SHAPES[0], "the largest size that there is"
        for shape in SHAPES[1:]:
            weights = sum(shape.weights)
            if weights > most:
                reason = f"the largest that a corpus of {_count(self._corpus.target_tokens)} target tokens can feed"
                break
            if self._budget(shape) < 2e6 * (weights / 1e6) ** 1.4:
                reason = "the largest that the budget can train"
                break
            best = shape

        if "model.width" in self._given:  # the rest follows it
            best = min(SHAPES, key=lambda shape: abs(math.log(shape.width / self._given["model.width"])))
            reason = "to go with model.width"
        unit = 2 * self._given.get("model.heads", 1)
        width = self._choose("model.width", -(-best.width // unit) * unit, reason)
        heads = max((n for n in range(1, best.heads + 1) if width % (2 * n) == 0), default=1)  # rotary turns pairs
        best = best._replace(width=width, heads=heads)
        return Shape(*(self._choose(key, value, reason) for key, value in zip(SHAPE_KEYS, best, strict=True)))

    def _vocabulary(self, budget: float) -> tuple[int, str]:
        if size := self._corpus.made_with.get("vocab_size"):
            return size, _OF_SHARDS
        text, alphabet = min(self._corpus.target_tokens, budget), self._corpus.alphabet
        size = min(32_000, 500 * math.ceil((260 + alphabet + 120 * text**0.3) / 500))
        return size, f"for {alphabet:,} characters and {_count(text)} target tokens of text"

    def _within_limits(self, batch: float) -> int:
        gpus = self._hardware.gpus if self._hardware else 0
        return int(min(500_000, max(batch, 512, 2048 * gpus)))

    def _batch(self, tokens: float) -> int:
        made_with = self._corpus.made_with.get("pack_tokens")
        pack = min(1024, 2 ** round(math.log2(max(128, self._corpus.target_tokens**0.5 / 12))))
        reason = _OF_SHARDS if made_with else "for the size of the corpus"
        pack = min(pack, self._given.get("train.batch_tokens", pack))
        pack = self._choose("data.pack_tokens", made_with or pack, reason)
        batch = pack * max(1, round(self._within_limits(0.9 * tokens**0.5) / pack))
        return self._choose("train.batch_tokens", batch, f"by the root of the budget, about {_count(tokens)} tokens")

    def _regime(self, shape: Shape, tokens: float, batch: int) -> None:
        steps, epochs = math.ceil(tokens / batch), tokens / self._corpus.target_tokens
        most = math.ceil(self._epochs * self._corpus.target_tokens / batch)
        self._choose("train.max_steps", most, f"{self._epochs} epochs at the most")
        repeats, reason = epochs * (epochs >= 3), f"for about {_count(epochs)} epochs"
        self._choose("model.dropout", round(min(0.3, repeats / 150), 2), reason)
        if self._given["train.init_from"] or self._given["data.vocabulary"]:
            self._choose("train.subword_dropout", 0.0, "as the vocabulary comes from elsewhere")
        else:
            self._choose("train.subword_dropout", round(min(0.1, repeats / 100), 2), reason)
        rate, reason = 1e-2 * min(1, 128 / shape.width), f"for a width of {shape.width}"
        if self._given["train.init_from"]:
            rate, reason = rate / 10, f"a tenth of that {reason}, to fine-tune"
        elif self._given["optim.kind"] != "muon" or self._given["model.norm"] != "pre":
            rate, reason = rate / 4, f"a quarter of that {reason}, as this is not Muon with pre-norm"
        self._choose("optim.lr", float(f"{rate:.2g}"), reason)
        self._choose("optim.warmup_steps", min(4000, math.ceil(0.06 * steps)), f"for about {steps:,} steps")
        self._choose("eval.every_steps", min(5000, max(500, 100 * round(steps / 400))), "so that it takes little time")

    def _warn(self, shape: Shape, tokens: float) -> None:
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
        if self._hardware and (self._hardware.gpus or shape.width > _WIDEST_TRIED):
            tried = f"on CPUs, up to a width of {_WIDEST_TRIED}"
            self.warnings.append(f"these choices are untried: the rules were tried only {tried}.")


def _count(number: float) -> str:
    """To two digits."""
    return f"{float(f'{number:.2g}'):,.15g}"
