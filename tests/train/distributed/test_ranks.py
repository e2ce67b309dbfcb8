"""What ranks find out about each other as they join."""

import pytest
from jobs import started
from joining import join_as

pytestmark = pytest.mark.slow


def joined(*roles):
    with started(roles, work=join_as) as job:
        return job.finish(seconds=120)


def test_a_rank_that_never_connects_ends_the_job_soon():
    done = joined("waiting", "silent")
    assert done.statuses == [1, 1] and "Traceback" not in done.stderr
    assert "error: rank 0 on" in done.stderr and "no answer in 4 s" in done.stderr


def test_a_rank_without_a_gpu_among_ranks_with_one_is_named():
    done = joined("first GPU", "cpu")
    assert done.statuses == [2, 2] and done.stderr.count("error: rank 1 on") == 1
    assert "it would train on a CPU, and rank 0 on" in done.stderr


def test_ranks_that_see_only_their_own_gpu_are_warned_once():
    done = joined("first GPU", "second GPU")
    assert done.statuses == [0, 0] and done.stderr.count("without --gpus-per-task") == 1
