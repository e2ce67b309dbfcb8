"""Arguments after pdsh's second shell, which is a real bash here. `test_hosts.py` goes through pdsh itself."""

import shlex
import subprocess

import pytest

from polyhead.data_pipeline.errors import InputError
from polyhead.train.distributed.pdsh import check_braces, compare

CORPORA = "data.train=[{path:a,weight:2},{path:b,weight:1}]"


def arrived(typed, folder):
    command = ["bash", "-c", " ".join([r"printf '%s\0'", *typed])]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    "override", [CORPORA, "run.dir=${wandb}", "run.dir=a;true", "run.dir=a>b", "run.dir=`echo`", "wandb.name=it's"]
)
def test_what_the_shell_changes_is_refused_unless_it_was_quoted_for_it(tmp_path, override):
    typed = ["train.py", override, "run.seed=2"]
    with pytest.raises(InputError, match="@FILE"):
        compare(typed, arrived(typed, tmp_path))
    quoted = [*map(shlex.quote, typed)]
    assert arrived(quoted, tmp_path) == typed
    compare(quoted, typed)


def test_expanded_braces_are_recognised_without_the_original(tmp_path):
    check_braces(arrived(["data.train=[a,b]", "run.seed=1", "data.train=[{path:a}]"], tmp_path))
    with pytest.raises(InputError, match="split data.train at its braces"):
        check_braces(arrived([CORPORA], tmp_path))
