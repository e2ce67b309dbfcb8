"""The README and the pages under docs/ agree with the repository: their links, paths and commands are real."""

import argparse
import re
import shlex
import tomllib
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.config import groups, keys, load_config
from polyhead.launch.multirun import sweep

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]
PACKAGE = ("conf", "data_pipeline", "launch", "train")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
REPOSITORY_PATH = re.compile(rf"(?<![\w/.=-])(?:{'|'.join(PACKAGE)}|tests|docs|benchmarks|\.ci)/[\w./-]*")


def read(page):
    return (ROOT / page).read_text("utf-8")


def prose(text):
    return FENCED.sub("", text)


def inline_code(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(text))]


def shell_lines(text):
    scripts = (body for language, body in FENCED.findall(text) if language == "sh")
    return [line for script in scripts for line in script.replace("\\\n", " ").splitlines()]


def anchors(text):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose(text), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(text, page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(text)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(read(target))):
            broken.append(link)
    return broken


def missing_paths(text):
    """Return the repository paths that a page names and that do not exist.

    Placeholders such as NAME.py, metrics such as train/loss, and files that the reader is told to write are left out.
    """
    paths = {path for code in [*inline_code(text), *shell_lines(text)] for path in REPOSITORY_PATH.findall(code)}
    paths -= set(re.findall(r"`(\S+)`:\n\n```python", text))
    return sorted(path for path in paths if not re.search(r"[A-Z]{2}|^train/\w+$", path) and not (ROOT / path).exists())


def commands(page):
    """Return the arguments of each Polyhead command on a page. Overrides that stand alone are put on `plain`."""
    text, found = read(page), []
    settings = {key.partition(".")[0] for key in [*keys(), *groups()]}
    for code in [*shell_lines(text), *inline_code(text)]:
        if command := re.search(r"(?:^|\| )polyhead (.+)|^deepspeed .*launch/train\.py(.+)", code):
            found.append(shlex.split(command[1] or f"train {command[2]}", comments=True))
        elif (override := re.match(r"'?(\w+)[\w.]*=", code)) and override[1] in settings:
            base = [] if override[1] == "experiment" else ["experiment=plain"]
            found.append(["train", *base, *shlex.split(code)])
    return [list(arguments) for arguments in dict.fromkeys(map(tuple, found))]


class Parsed(Exception):
    """Ends a command as soon as it has parsed its arguments, before it does any work."""


def parse(name, *arguments):
    """Parse a command with its own parser, and compose its config if it takes one."""

    def stop(parser, *_):
        raise Parsed(parser)

    methods = dict.fromkeys(["parse_known_args", "parse_known_intermixed_args"], stop)
    with patch.multiple(argparse.ArgumentParser, **methods), pytest.raises(Parsed) as stopped:
        import_module(f"polyhead.launch.commands.{name}").main(arguments)
    if not arguments:  # the page only mentions the command
        return
    parser = stopped.value.args[0]
    parser.allow_abbrev = False
    options = parser.parse_intermixed_args(arguments)
    if getattr(options, "multirun", False):
        sweep.expand(options.overrides)
    elif name == "distill":  # Its first arguments are the teachers, which a page's reader has and we do not.
        given = {".".join(word.partition("=")[0].split(".")[:2]) for word in options.overrides if "=" in word}
        assert given <= set(keys())
    elif getattr(options, "overrides", None):
        load_config(options.overrides)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_anchor_resolves(page):
    assert broken_links(read(page), page) == []


@pytest.mark.parametrize("page", PAGES)
def test_every_repository_path_exists(page):
    assert missing_paths(read(page)) == []


@pytest.mark.parametrize("page", ["README.md", "docs/migrating.md"])
def test_the_commands_parse_and_their_configs_compose(page):
    found = commands(page)
    assert {"train", "translate", "evaluate", "export"} <= {arguments[0] for arguments in found}
    for arguments in found:
        parse(*arguments)


def test_the_checks_notice_mistakes():
    links = "[a](config.md#keys) [b](config.md#no-such-heading) [c](nowhere.md) [d](https://hydra.cc)"
    assert broken_links(links, "docs/data.md") == ["config.md#no-such-heading", "nowhere.md"]
    assert missing_paths("`train/nn/`, `python tests/gone.py` and `train/tasks/NAME.py`") == ["tests/gone.py"]
    with pytest.raises(SystemExit):
        parse("translate", "RUN", "--lenpen", "1")
    with pytest.raises(InputError, match="optim.learning_rate"):
        parse("train", "optim.learning_rate=1")


def test_the_readme_links_to_every_page_and_names_real_make_targets():
    readme = read("README.md")
    assert [page for page in PAGES[1:] if f"]({page})" not in readme and not page.startswith("docs/tasks/")] == []
    named = set(re.findall(r"\bmake ([\w-]+)", "\n".join([*shell_lines(readme), *inline_code(readme)])))
    assert "quickstart" in named and named <= set(re.findall(r"^([\w-]+):", read("Makefile"), re.M))


def test_the_architecture_page_names_every_folder_and_loose_module():
    packages = tomllib.loads(read("pyproject.toml"))["tool"]["setuptools"]["packages"]
    folders = {name.removeprefix("polyhead.").replace(".", "/") + "/" for name in packages}
    loose = {f"{top}/{path.name}" for top in PACKAGE for path in (ROOT / top).glob("[!_]*.py")}
    assert sorted((folders | loose) - set(inline_code(read("docs/architecture.md")))) == []


def test_the_architecture_page_has_the_import_layers_that_are_enforced():
    section = read("docs/architecture.md").partition("## Import layers")[2].partition("\n## ")[0]
    header, _, *rows = (line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|"))
    documented = {
        f"polyhead.{inline_code(top)[0]}": [set(inline_code(cell)) for cell in column if cell.strip()]
        for top, *column in zip(header, *rows, strict=True)
    }
    contracts = tomllib.loads(read("pyproject.toml"))["tool"]["importlinter"]["contracts"]
    assert documented == {
        contract["containers"][0]: [set(re.findall(r"\w+", layer)) for layer in contract["layers"]]
        for contract in contracts
        if "containers" in contract
    }


def test_the_walk_of_a_batch_names_code_that_is_where_it_says():
    stops = re.findall(r"^\| \d+ \| `([\w.]+)` in `(\S+)` \|", read("docs/architecture.md"), re.M)
    assert stops
    for name, file in stops:
        for part in name.split("."):
            assert re.search(rf"^ *(def|class) {part}\b", read(file), re.M), f"{name} in {file}"
