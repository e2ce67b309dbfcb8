"""Read-only folders and mount points to test with, whether or not the tests run as root."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager

import pytest

NOBODY = 65534


@contextmanager
def read_only(folder):
    """Work in `folder` as a user who may not write it. Name it by relative paths, as its parents may be closed."""
    paths, before, is_root = [folder, *folder.rglob("*")], os.getcwd(), os.getuid() == 0
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    os.chdir(folder)
    if is_root:
        os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
        os.chdir(before)
        for path in paths:
            path.chmod(0o755 if path.is_dir() else 0o644)


def with_mount(arguments, code):
    """Run `mount` with these arguments in a namespace of its own, then Python code there, and return what it prints."""
    mount = shlex.join(["mount", *map(str, arguments)])
    if subprocess.run(["sh", "-c", f"unshare -rm {mount}"], capture_output=True, check=False).returncode:
        pytest.skip("mount namespaces are not allowed here")
    command = ["unshare", "-rm", "sh", "-c", f"{mount} && {shlex.join([sys.executable, '-c', code])}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
