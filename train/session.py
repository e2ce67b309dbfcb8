"""One start of a run: everything that the loop works with, put together, new or from a checkpoint."""

import logging
import math
from pathlib import Path

from torch import Tensor

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.dataset import Dataset
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loader import Loader, packs_in_step
from polyhead.data_pipeline.no_vocabulary import load_vocabulary
from polyhead.data_pipeline.settings import PAIRS
from polyhead.data_pipeline.subword_dropout import halves, with_subword_dropout
from polyhead.train import checkpoint, fine_tuning, host, micro_batch
from polyhead.train.checkpoint import State
from polyhead.train.config import Config
from polyhead.train.engine import Engine
from polyhead.train.feed import Feed
from polyhead.train.model_folder import WEIGHTS, Description, load_tensors
from polyhead.train.prior import log_frequencies
from polyhead.train.ranks import Ranks
from polyhead.train.saver import Saver
from polyhead.train.setup import Setup
from polyhead.train.tasks.evaluation import Evaluation, Trial

log = logging.getLogger(__name__)


class Session:
    def __init__(self, config: Config, data: Dataset, state: State, ranks: Ranks) -> None:
        self.config, self.data, self.state, self.ranks = config, data, state, ranks
        facts, vocabulary = data.manifest.facts, data.vocabulary
        self.setup = setup = Setup(config, len(vocabulary), ranks.device, facts=facts, vocabulary=vocabulary)
        self.about = Description(
            task=config.task.name,
            options=config.task.model_dump(mode="json", exclude={"name", "fine_tuning_lr"}),
            facts=facts,
            model=config.model,
            vocab_size=len(vocabulary),
            source_lang=data.languages[0],
            target_lang=data.languages[1],
            decode=config.decode,
            trained_on_generated_text=data.manifest.generated,
            batch_tokens=config.train.batch_tokens,
            imported_from=ranks.together(lambda: fine_tuning.imported_from(config)),
        )
        self.step_packs = packs_in_step(data.manifest.splits["train"], config.train.batch_tokens)
        self._halves = ranks.together(lambda: halves(vocabulary)) if config.train.subword_dropout else None
        self.micro_batch_tokens = self._micro_batch_tokens()

        saved = checkpoint.folder_of(config.run.path, state.step)
        weights = ranks.together(lambda: self._first_weights(saved))
        self.engine = Engine(setup.build, config, setup.dtype, ranks, weights=weights, use_graphs=setup.use_graphs)
        if state.step:
            moments = ranks.together(lambda: load_tensors(saved / checkpoint.MOMENTS))
            self.engine.load_optimizer_state(moments, state.optimizer)
            if (saved / checkpoint.CARRIED).exists():
                setup.task.restore(ranks.together(lambda: load_tensors(saved / checkpoint.CARRIED)))
        self.saver = Saver()
        host.release_memory()

    def feed(self) -> Feed:
        def collate(examples: Examples) -> Batch:
            return self.engine.stage_batch(self.setup.task.collate(examples))

        packs, ranks = self.data.splits["train"], self.ranks
        order = self.data.order(self.config.run.seed)
        loader = Loader(
            packs, order, self.step_packs, self.micro_batch_tokens, collate, ranks.rank, ranks.size, packs.fetch
        )
        loader = self.setup.task.loader(loader, self.config.run.seed)
        if self._halves is not None:
            loader = with_subword_dropout(loader, self._halves, self.config.train.subword_dropout, self.config.run.seed)
        return Feed(loader.steps(self.state.position), self.engine.stage_batch(self.setup.task.idle()), ranks)

    def evaluate(self, weights: dict[str, Tensor], split: str, *, final: bool = False) -> Evaluation:
        """On a whole fp32 copy of the model: under ZeRO stage 3, ranks that decode unequal lengths would hang."""
        beam, smoothing = (self.config.decode if final else self.config.eval).beam, self.config.train.label_smoothing
        trial = Trial(self.about, self.data, split, self.ranks, beam, smoothing, final)
        return self.setup.task.evaluate(self.about.build(weights, self.ranks.device), trial)

    def save(self) -> None:
        """Returns once rank 0's host has a copy of the state. `saver` writes it."""
        self.ranks.first(self.saver.wait)
        weights = self.engine.weights()
        moments, self.state.optimizer = self.engine.optimizer_state()
        mine = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self.setup.task.carried().items()}
        carried = {name: tensor for share in self.ranks.gather(mine) for name, tensor in share.items()}
        if self.ranks.is_first:
            contents = self.state.model_copy(deep=True), self.about, self.data.vocabulary, weights, moments, carried
            self.saver.start(lambda: checkpoint.save(self.config.run.path, *contents, self.config.checkpoint))

    def _first_weights(self, saved: Path) -> dict[str, Tensor] | None:
        """Of the checkpoint, or of `train.init_from`. None leaves fresh ones to the engine."""
        if not (self.state.step or self.config.train.init_from):
            return self._with_prior() if self.config.model.output_bias and self.config.data.kind == PAIRS else None
        start = saved if self.state.step else self.config.run.path / fine_tuning.INITIAL
        # Another release of SentencePiece may learn other pieces from the same text.
        if load_vocabulary(start, len(self.data.vocabulary)).pieces() != self.data.vocabulary.pieces():
            raise InputError(f"{self.config.data.dir} has another vocabulary than {start}. Use the shards made for it.")
        return load_tensors(start / WEIGHTS) if self.state.step else fine_tuning.initial_weights(self.setup, start)

    def _with_prior(self) -> dict[str, Tensor]:
        bias = log_frequencies(self.data.splits["train"], len(self.data.vocabulary))
        return self.setup.fresh_weights() | {"output_bias": bias}

    def _micro_batch_tokens(self) -> int:
        config, ranks, longest = self.config, self.ranks, self.data.manifest.splits["train"].longest
        if isinstance(wanted := config.train.micro_batch_tokens, int):
            problem = InputError(
                f"train.micro_batch_tokens={wanted} is less than the longest training sentence, of {longest} tokens. "
                + ("Raise it, or lower data.max_length." if hasattr(config.data, "max_length") else "Raise it.")
            )
            ranks.raise_first(problem if wanted < longest else None)
            return wanted
        pack = max(self.data.manifest.origin["pack_tokens"], longest)
        pack += math.ceil(2 * config.train.subword_dropout * pack)  # twice what it adds on average
        share = math.ceil(self.step_packs / ranks.size + (ranks.size > 1)) * pack
        fitting = ranks.together(lambda: micro_batch.find(self.setup, longest, share, ranks.size, ranks.on_this_host))
        layout = (
            f"{ranks.size} {ranks.device.type} {self.setup.dtype} {config.zero} "
            f"recompute={config.train.activation_checkpointing}"
        )
        # The earlier choice holds while it still fits, give or take the margin that the search leaves.
        found = min(ranks.gather(fitting))
        earlier = self.state.micro_batch_tokens.get(layout, found)
        self.state.micro_batch_tokens = {layout: earlier if earlier <= 1.15 * found else found}
        return self.state.micro_batch_tokens[layout]
