"""The fixtures that the tests of inference share."""

import logging

import learner
import pytest

from polyhead.train import Translator


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The folder of a model that has learnt the generated corpus."""
    return learner.learnt(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def translator(folder):
    return Translator.load(folder, device="cpu")


@pytest.fixture
def warnings(monkeypatch):
    """The messages that Polyhead logs as warnings during the test."""
    seen, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: seen.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("polyhead"), "handlers", [handler])
    return seen
