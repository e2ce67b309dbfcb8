import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def no_account(tmp_path_factory):
    """Whoever runs the tests, W&B finds no login."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    folder = tmp_path_factory.mktemp("wandb")
    os.environ.update(NETRC=str(folder / "netrc"), WANDB_CONFIG_DIR=str(folder))


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Overrides for a very small model on 400 generated pairs, with their shards already prepared."""
    from support import toy_overrides

    from polyhead.launch.cli import main

    overrides = toy_overrides(tmp_path_factory.mktemp("toy"))
    assert main(["prepare", *overrides]) == 0
    return overrides
