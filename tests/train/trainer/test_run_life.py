"""A run folder goes through random starts, stops, crashes, raised budgets, deletions and damage, and loses nothing.

The learning rate does not depend on the budget, so one unbroken run gives the right weights and loss of every step.
"""

import json
import random
import shutil

import pytest
import torch
from safetensors.torch import load_file
from starts import starter
from support import metrics, snapshot

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.cli import main
from polyhead.train.storage.model_folder import StoredModel

pytestmark = pytest.mark.slow

LAST_STEP, LIVES, EVENTS = 16, 12, 20
NEEDED = {"config.json", "model.safetensors", "sentencepiece.model"}
USERS = ["notes.txt", "model/README.md", "checkpoints/step-2/notes.txt", "checkpoints/.step-mine", "initial/mine"]


@pytest.fixture(scope="module")
def start(toy):
    settings = [*toy, "optim.schedule=inverse_sqrt", "train.micro_batch_tokens=400", "decode.max_length=4"]
    with starter() as start:
        yield lambda *entries: start(*settings, *entries)


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    every = ["checkpoint.every_steps=1", f"checkpoint.keep_last={LAST_STEP}"]
    assert start(f"run.dir={run}", f"train.max_steps={LAST_STEP}", *every).status == 0
    return run


class Life:
    """Acts on a run as a user and a bad disk do, and judges its folders by their bytes alone."""

    def __init__(self, run, start, unbroken, seed):
        self.run, self.train, self.unbroken, self.draw = run, start, unbroken, random.Random(seed)
        self.steps = {(p / "model.safetensors").read_bytes(): int(p.name[5:]) for p in unbroken.glob("checkpoints/*")}
        self.budget, self.beam, self.damaged, self.users, self.history = 4, 1, {}, {}, set()

    def harmed(self, folder):
        """The names of the folder's files that are still as the damage left them."""
        return {p.name for p, content in self.damaged.items() if p.parent == folder and read(p) == content}

    def good(self, pattern, needed=NEEDED | {"checksums.json"}):
        """The steps of the folders in which none of the needed files was harmed."""
        folders = [
            p for p in self.run.glob(pattern) if all(read(p / n) for n in NEEDED) and not self.harmed(p) & needed
        ]
        return [self.steps[read(folder / "model.safetensors")] for folder in folders]

    def newest(self):
        return max([*self.good("model"), *self.good("checkpoints/step-*")], default=0)

    def start(self):
        draw, before, newest, model = self.draw, snapshot(self.run), self.newest(), self.good("model")
        resumable = self.good("checkpoints/step-*", NEEDED | {"checksums.json", "state.json", "optimizer.safetensors"})
        self.budget = min(LAST_STEP, self.budget + draw.choice([0, 0, 1, 3]))
        self.beam = draw.choice([self.beam, self.beam, 3 - self.beam])
        written = draw.choice(["results.json", "valid.hyp", "test.ref", "config.yaml", "checksums.json"])
        fault = draw.choice([[], [], [], [f"@stop={draw.randint(1, 3)}"], ["@crash=2"], [f"@crash_writing={written}"]])
        settings = [f"run.dir={self.run}", f"train.max_steps={self.budget}", f"decode.beam={self.beam}"]
        done = self.train(*settings, "checkpoint.every_steps=2", f"checkpoint.keep_last={draw.randint(1, 3)}", *fault)
        (self.run / "STOP").unlink(missing_ok=True)
        print(settings[1:], fault, done.status, done.log, sep="\n  ")

        assert done.status in (0, 2, 75, "crashed") and self.newest() >= newest
        assert not model or self.good("model") >= model
        if done.status == 2:
            assert not resumable and model != [self.budget] and snapshot(self.run) == before
        if done.status == 0:
            assert self.good("model") == [self.budget] == [done.results["step"]]
            assert done.results["valid"]["beam"] == StoredModel.load(self.run).metadata.decode.beam == self.beam
            assert len((self.run / "test.hyp").read_text().splitlines()) == 5
        return done.status

    def delete(self):
        names = ["checkpoints", "model", "results.json", "valid.hyp", ".written.json", "config.yaml"]
        path = self.draw.choice(
            [*(self.run / name for name in names), *sorted(self.run.glob("checkpoints/step-*")) * 2]
        )
        print("delete", path)
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        self.users = {name: text for name, text in self.users.items() if (self.run / name).exists()}
        self.damaged = {file: content for file, content in self.damaged.items() if not file.is_relative_to(path)}

    def damage(self):
        files = [*self.run.glob("checkpoints/step-*/*"), *self.run.glob("model/*"), *self.run.glob("results.json")]
        if files := sorted(p for p in files if p.suffix not in (".txt", ".md") and p.name not in self.harmed(p.parent)):
            path = self.draw.choice(files)
            content = bytearray(path.read_bytes())
            middle = len(content) // 2
            content[middle : self.draw.choice([middle + 64, None])] = bytes(self.draw.choice([0, 64]))
            if path.name == "config.json":  # Losing only some of its settings would count as an edit.
                del content[middle:]
            print("damage", path)
            path.write_bytes(content)
            self.damaged[path] = bytes(content)
            assert main(["inspect", str(self.run)]) == 2

    def add_own_file(self):
        path = self.run / (name := self.draw.choice(USERS))
        path.parent.mkdir(parents=True, exist_ok=True)
        self.users[name] = f"mine {self.draw.random()}"
        path.write_text(self.users[name])

    def check(self):
        assert {name: (self.run / name).read_text() for name in self.users} == self.users
        kept = {line for path in self.run.glob("metrics*.jsonl") for line in path.read_text().splitlines()}
        assert self.history <= kept
        self.history = kept
        losses = metrics(self.run, "train/loss")
        assert losses == metrics(self.unbroken, "train/loss")[: len(losses)]
        if newest := self.newest():
            expected = load_file(self.unbroken / f"checkpoints/step-{newest}/model.safetensors")
            torch.testing.assert_close(dict(StoredModel.load(self.run).model.state_dict()), expected, rtol=0, atol=0)
        else:
            with pytest.raises(InputError):
                StoredModel.load(self.run)
        if (self.run / "results.json").exists() and "results.json" not in self.harmed(self.run):
            assert json.loads((self.run / "results.json").read_text())["step"] <= self.budget


def read(path):
    return path.read_bytes() if path.exists() else None


@pytest.mark.parametrize("seed", range(LIVES))
def test_no_model_or_history_is_lost_and_the_run_means_its_newest_good_weights(start, unbroken, tmp_path, seed):
    life = Life(tmp_path, start, unbroken, seed)
    while not (tmp_path / "metrics.jsonl").exists():
        life.start()
    refusals = 0
    for _ in range(EVENTS):
        event = life.draw.choices([life.start, life.delete, life.damage, life.add_own_file], [6, 2, 2, 1])[0]
        refusals += event() == 2
        life.check()
        if refusals == 2:
            break
