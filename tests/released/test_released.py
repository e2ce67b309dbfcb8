"""The two promises: programs written for a release keep working, and what a release stored keeps opening.

`record.py` wrote each folder beside this file with the release that it is named after. Its text is generated.
"""

import inspect
import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
from jobs import started
from released.record import arguments_of, printed, settings_of, shape_of
from support import ON_CPU, ROOT, execute, metrics, snapshot

from polyhead.launch.cli import main
from polyhead.train import Translator

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/interface.json"))
_KIND = inspect.Parameter


def recorded(release, file):
    return json.loads((HERE / release / file).read_text("utf-8"))


def each(part, file="interface.json"):
    cases = [(release, name, entry) for release in RELEASES for name, entry in recorded(release, file)[part].items()]
    return pytest.mark.parametrize(("release", "name", "entry"), cases, ids=[f"{r}-{name}" for r, name, _ in cases])


def test_the_first_release_is_recorded():
    assert "b2dcdea" in RELEASES


@each("commands")
def test_a_released_command_takes_its_flags_and_needs_no_others(release, name, entry):
    now = arguments_of(name)
    wider = {None: ("?", "*", "+"), "?": ("*",), "+": ("*",)}
    for flag, then in entry.items():
        assert flag in now
        assert now[flag]["nargs"] in (then["nargs"], *wider.get(then["nargs"], ())), flag
        assert not now[flag]["choices"] or set() < set(then["choices"]) <= set(now[flag]["choices"]), flag
    required = [
        {flag for flag in flags if flags[flag]["required"] and flags[flag]["nargs"] != "*"} for flags in (now, entry)
    ]
    assert required[0] <= required[1]


@each("groups")
def test_a_released_group_has_its_choices(release, name, entry):
    """`launch/test_config.py` composes every choice that is listed."""
    listed = printed("train", "--help").partition(f"\n  {name}=")[2].partition("\n")[0]
    assert set(entry) <= set(listed.split("|"))


def written(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{written(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value)


@each("keys")
def test_released_keys_take_their_values(release, name, entry):
    settings = settings_of(f"experiment={name}", *(f"++{key}={written(value)}" for key, value in entry.items()))
    for key, value in entry.items():
        assert value.items() <= settings[key].items() if isinstance(value, dict) else settings[key] == value, key


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_key_is_still_listed(release):
    assert set(recorded(release, "interface.json")["listed_keys"]) <= set(printed("train", "--help").split())


def accepts(now, then):
    """Say whether every call that fitted the parameters `then` fits `now`. Each is NAME:KIND, and ? if optional."""
    old, new = ({p.partition(":")[0]: (int(p.partition(":")[2][0]), "?" in p) for p in s.split()} for s in (then, now))
    positional = [[name for name in found if found[name][0] < _KIND.KEYWORD_ONLY] for found in (old, new)]
    variable = (_KIND.VAR_POSITIONAL, _KIND.VAR_KEYWORD)
    return (
        positional[1][: len(positional[0])] == positional[0]
        and all(name in new and new[name][1] >= optional for name, (_, optional) in old.items())
        and all(optional or kind in variable for name, (kind, optional) in new.items() if name not in old)
    )


@pytest.mark.parametrize(
    ("now", "fits"),
    [("a:1 b:1? c:3?", True), ("a:1", False), ("a:1 b:1", False), ("b:1? a:1?", False), ("a:1 b:1? c:3", False)],
)
def test_a_changed_signature_is_noticed(now, fits):
    assert accepts(now, "a:1 b:1?") == fits


@each("imports")
def test_a_released_module_has_its_names_and_signatures(release, name, entry):
    for exported, members in entry.items():
        now = shape_of(getattr(import_module(name), exported))
        for member, parameters in members.items():
            assert member in now, f"{exported}.{member}"
            assert parameters is None or accepts(now[member], parameters), f"{exported}.{member}({now[member]})"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["-m polyhead.launch train", "-m polyhead.launch.train", "launch/train.py"])
def test_each_released_way_to_start_works(start):
    done = execute(sys.executable, *start.split(), "--cfg", "run.seed=17")
    assert done.returncode == 0 and "seed: 17" in done.stdout, done.stderr


@pytest.mark.slow
def test_files_written_for_the_drop_in_folders_still_work(tmp_path):
    package = tmp_path / "code/polyhead"
    for folder in ("conf", "data_pipeline", "launch", "train"):
        shutil.copytree(ROOT / folder, package / folder)
    shutil.copytree(HERE / "drop_in", package, dirs_exist_ok=True)
    options = {"cwd": tmp_path, "env": ON_CPU | {"PYTHONPATH": str(package.parent)}}
    done = execute(sys.executable, "-m", "polyhead.launch", "train", "experiment=counting", **options)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/results.json").read_text())["valid"]["tasks"] == ["counting"]
    assert execute(sys.executable, "-m", "polyhead.launch", "size", "run", **options).stdout == "280\n"


def copy_of(release, tmp_path, monkeypatch):
    folder = shutil.copytree(HERE / release / "stored", tmp_path / "stored")
    monkeypatch.chdir(folder)  # the recorded commands name relative paths
    return folder


@pytest.mark.slow
@each("runs", "expected.json")
def test_a_stored_run_continues_under_its_command_to_the_same_losses(release, name, entry, tmp_path, monkeypatch):
    folder = copy_of(release, tmp_path, monkeypatch)
    history, shards = metrics(name), snapshot(folder / "shards")
    with started([["train", *entry["command"]]]) as job:
        done = job.finish()
    assert done.statuses == [0], done.stderr
    assert (name == "finished") == (len(history) == len(entry["losses"]))
    assert metrics(name)[: len(history)] == history and snapshot(folder / "shards") == shards  # nothing was redone
    assert metrics(name, "train/loss") == pytest.approx(entry["losses"], rel=2e-4)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("model", ["finished", "finished/model", "finished/checkpoints/step-600"])
def test_a_stored_model_translates_as_it_did(release, model):
    folder, expected = HERE / release / "stored", recorded(release, "expected.json")
    sources, translator = (folder / "valid.en").read_text("utf-8").splitlines(), Translator.load(folder / model)
    assert translator.translate(sources) == expected["translations"]
    assert translator.score(sources, expected["translations"]) == pytest.approx(expected["scores"], abs=1e-3)


@pytest.mark.parametrize("release", RELEASES)
def test_the_commands_for_stored_things_open_them(release, tmp_path, monkeypatch, capsys):
    folder = copy_of(release, tmp_path, monkeypatch)
    for path in ["shards", *recorded(release, "expected.json")["runs"], *map(str, folder.glob("*/checkpoints/*"))]:
        assert main(["inspect", path]) == 0
    assert main(["average", "muon", "--last", "1", "-o", "mean"]) == main(["report", ".", "-o", "page.html"]) == 0
    capsys.readouterr()
    assert main(["inspect", "finished", "--pairs", "valid"]) == 0
    pairs = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [pair["target"] for pair in pairs] == (folder / "valid.de").read_text("utf-8").splitlines()
