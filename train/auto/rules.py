"""Choose the model size, vocabulary, batch size, regularization and schedule for the keys that are set to `auto`.

docs/recipe.md states these rules, and the range on which they were tried.
"""

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from polyhead.train.auto.speed import SHAPES, Hardware, Shape, Work, softmax_size

if TYPE_CHECKING:
    from polyhead.data_pipeline.prepare.size import CorpusSize

# A decoder's layers run once for each token, so a student keeps the encoder and has few of those (Kim et al., 2019).
STUDENT_SHAPES = tuple(shape._replace(decoder_layers=1 if shape.width < 256 else 2) for shape in SHAPES)
_STUDENT_SHARE = 1 / 3  # of its teacher's weights, at the most
_LEAST_SUBWORDS = 20  # A student's vocabulary may shrink to this many for each unit of its width.
SHAPE_KEYS = tuple(f"model.{name}" for name in Shape._fields)
DATA_KEYS = ("data.vocab_size", "data.pack_tokens")
DECAY_KEYS = ("optim.weight_decay", "optim.embedding_decay")
KEYS = (
    *SHAPE_KEYS,
    *DATA_KEYS,
    *("train.batch_tokens", "train.max_steps", "model.dropout", "optim.lr", "optim.warmup_steps", "eval.every_steps"),
    *("train.subword_dropout", "train.augmentation", "train.init", "eval.max_sentences"),
    *("train.concatenation", "train.copying", "train.softmax_samples", *DECAY_KEYS),
)
_OF_SHARDS = "as in the shards of data.dir"
_WIDEST_TRIED = 512
_RATE_EXPONENT = 0.87  # The best learning rate falls with this power of the width.
_EPOCHS, _MOST_EPOCHS = 40, 300  # the epochs without a time budget, and the upper bound with one
_FINE_TUNING_EPOCHS = 10
# These are the smallest corpus and the smallest budget from which a model learns to translate.
_FEWEST_PAIRS, _FEWEST_TOKENS = 5000, 300_000
# Pairs are recombined in a corpus of up to this many target tokens, if it is trained on for at least this many epochs.
_SMALL_CORPUS, _MANY_EPOCHS = 250_000, 20
_REMEMBERED_EPOCHS = 3  # Weight decay shrinks the weights by a factor of e within this many epochs.
_SOFTMAX_SAMPLES = 1024
# A new translation model's batch holds at least this many pairs, unless they have more than this many target tokens.
_LEAST_PAIRS, _ENOUGH_TOKENS = 45, 1536
# A shape beats the next smaller one once the budget has this many pairs for each weight, or this many target tokens.
_PAIRS_A_WEIGHT, _TOKENS_A_WEIGHT = 0.2, 7
_USUAL_VALIDATION = 1000  # pairs
# A validation during the run decodes at most this share of the budget's tokens, but at least this many sentences.
_VALIDATED_SHARE, _FEWEST_VALIDATED = 0.005, 100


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
        vocab_size = self._choose("data.vocab_size", *self._vocabulary(tokens, shape))
        batch = self._batch(tokens)
        self._choose("train.softmax_samples", *self._softmax_samples(corpus.vocab_size or vocab_size, batch))
        lr = self._schedule(shape, tokens, batch)
        self._regularization(tokens / corpus.target_tokens, lr * corpus.target_tokens / batch)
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
            tokens = math.inf
            for _ in range(4):  # the vocabulary, the batch size and the speed depend on each other
                tokens = 60 * minutes / self._hardware.token_seconds(self._work(shape, tokens))
            limits.append(tokens)
        return max(1.0, min(limits, default=_MOST_EPOCHS * float(corpus.target_tokens)))

    def _work(self, shape: Shape, tokens: float) -> Work:
        """Describe the run that the rules would choose for a budget of `tokens`."""
        corpus, given = self._corpus, self._given
        vocab_size = corpus.vocab_size or given.get("data.vocab_size") or self._vocabulary(tokens, shape)[0]
        batch = given.get("train.batch_tokens") or self._usual_batch(tokens)
        steps, length = min(tokens / batch, 1e9), corpus.target_length
        every = given.get("eval.every_steps", self._validation_interval(steps))
        sentences = given.get("eval.max_sentences", self._validated_sentences(tokens)) or math.inf
        validated = min(corpus.valid_tokens or _USUAL_VALIDATION * length, sentences * length)
        # The validation after the last step is outside the budget, so on average half an interval goes without one.
        share = max(0.0, 1 / every - 0.5 / steps) * validated / batch if every else 0.0
        samples = given.get("train.softmax_samples", self._softmax_samples(vocab_size, batch)[0])
        ratio = corpus.source_tokens / corpus.target_tokens
        return Work(shape, vocab_size, ratio, batch, samples, self._augments, share)

    def _softmax_samples(self, vocab_size: int, batch: int) -> tuple[int, str]:
        """Return the samples of the softmax, or 0 for the whole vocabulary, and the reason."""
        if not (self._hardware and not self._hardware.gpus and self._is_new_translator):
            return 0, "as only a new translation model on a CPU gains by sampling"
        if 2 * softmax_size(vocab_size, _SOFTMAX_SAMPLES, batch) > vocab_size:
            return 0, "as a sample would be over half of the vocabulary"
        return _SOFTMAX_SAMPLES, "to spare most of the output layer's work"

    @property
    def _is_new_translator(self) -> bool:
        return self._given["task.name"] == "translation" and not self._given["train.init_from"]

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
        sentences = _VALIDATED_SHARE * min(tokens, 1e12) / self._corpus.target_length
        return max(_FEWEST_VALIDATED, 100 * round(sentences / 100))

    @property
    def _epochs(self) -> int:
        if self._adapts:
            return _FINE_TUNING_EPOCHS
        return _MOST_EPOCHS if self._given["train.max_minutes"] else _EPOCHS

    def _shape(self) -> Shape:
        """Choose the largest model that the corpus is large enough for and the budget can train."""
        most = 700 * self._corpus.target_tokens ** (2 / 3)
        tokens_a_weight = min(_TOKENS_A_WEIGHT, _PAIRS_A_WEIGHT * self._corpus.target_length)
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
            if self._budget(shape) < max(2e6 * (weights / 1e6) ** 1.4, tokens_a_weight * weights):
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
        return size, f"for {alphabet:,} characters and an estimated {_count(text)} target tokens"

    def _within_limits(self, batch: float) -> int:
        """Clamp a batch size to at least 512 tokens, enough pairs and 2,048 tokens a GPU, and to at most 500,000."""
        gpus = self._hardware.gpus if self._hardware else 0
        enough = min(_ENOUGH_TOKENS, _LEAST_PAIRS * self._corpus.target_length)
        return int(min(500_000, max(batch, 512, enough * self._is_new_translator, 2048 * gpus)))

    def _usual_batch(self, tokens: float) -> int:
        """Return the batch size for a budget. The epochs beyond `_EPOCHS` add steps, and leave the batch as it is."""
        return self._within_limits(0.9 * min(tokens, _EPOCHS * self._corpus.target_tokens) ** 0.5)

    def _batch(self, tokens: float) -> int:
        """Choose the pack size and the batch size for a budget of `tokens`, and return the batch size."""
        made_with = self._corpus.made_with.get("pack_tokens")
        pack = min(1024, 2 ** round(math.log2(max(128, self._corpus.target_tokens**0.5 / 12))))
        reason = _OF_SHARDS if made_with else "for the size of the corpus"
        pack = min(pack, self._given.get("train.batch_tokens", pack))
        pack = self._choose("data.pack_tokens", made_with or pack, reason)
        batch = pack * max(1, round(self._usual_batch(tokens) / pack))
        return self._choose("train.batch_tokens", batch, f"for a budget of about {_count(tokens)} tokens")

    def _schedule(self, shape: Shape, tokens: float, batch: int) -> float:
        """Choose the steps, the learning rate, the warm-up and the initialisation, and return the learning rate."""
        steps, most = math.ceil(tokens / batch), math.ceil(self._epochs * self._corpus.target_tokens / batch)
        self._choose("train.max_steps", most, f"{self._epochs} epochs at the most")
        lr, reason = 1e-2 * min(1, 128 / shape.width) ** _RATE_EXPONENT, f"for a width of {shape.width}"
        if self._adapts:
            factor = rate_factor(self._given["model.variants"], self._given["train.lora_rank"])
            lr, reason = factor * 1e-4 * (1024 / shape.width) ** 0.5, f"to fine-tune this model, {reason}"
        elif self._given["train.init_from"]:
            lr, reason = lr / 10, f"a tenth of that {reason}, to fine-tune"
        elif self._given["optim.kind"] != "muon" or self._given["model.norm"] != "pre":
            lr, reason = lr / 4, f"a quarter of that {reason}, as this is not Muon with pre-norm"
        lr = self._choose("optim.lr", float(f"{lr:.2g}"), reason)
        self._choose("optim.warmup_steps", min(4000, math.ceil(0.06 * steps)), f"for about {steps:,} steps")
        # Adam learns slowly from the identity.
        init = "identity" if self._given["optim.kind"] == "muon" else "xavier"
        self._choose("train.init", init, f"to go with optim.kind={self._given['optim.kind']}")
        return lr or 0.0  # `optim.lr=null` asks for the paper's.

    def _regularization(self, epochs: float, lr_an_epoch: float) -> None:
        """Choose what keeps the model from memorising. `lr_an_epoch` is the peak rate times an epoch's steps."""
        given, corpus, reason = self._given, self._corpus, f"for about {_count(epochs)} epochs"
        made_with = {key: given[f"data.{key}"] for key in ("vocab_joint", "vocabulary")} | corpus.made_with
        can_recombine = self._is_new_translator and made_with["vocab_joint"] and not made_with["vocabulary"]
        recombines = can_recombine and corpus.target_tokens <= _SMALL_CORPUS and epochs >= _MANY_EPOCHS
        dropout = round(min(0.2 if recombines else 0.3, epochs / 150), 2) * (epochs >= 3)
        self._choose("model.dropout", 0.1 if self._adapts and epochs > 1 else dropout, reason)
        decay = 0.1
        if given["optim.kind"] == "muon" and lr_an_epoch and epochs >= _MANY_EPOCHS:
            decay = round(min(1.0, max(decay, 1 / (_REMEMBERED_EPOCHS * lr_an_epoch))), 2)
        for key in DECAY_KEYS:
            self._choose(key, decay, reason)
        why = "as a small corpus is repeated many times" if recombines else "as these are for small, repeated corpora"
        self._choose("train.concatenation", 0.5 * recombines, why)
        self._choose("train.copying", 0.1 * recombines, why)
        translates = given["task.name"] == "translation"
        why = "so that the model copes with real text" if translates else "as the task is not translation"
        why = "as the model is fine-tuned as it was trained" if self._adapts else why
        self._choose("train.augmentation", float(self._augments), why)
        self._choose("train.subword_dropout", 0.0, "as it has not raised any score")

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
