"""Failures that a user can act on, which are shown as one message and no traceback."""


class Failure(Exception):
    """Something went wrong that the message explains in full."""

    exit_status = 1
    shared = False  # every rank of the run is raising it


class InputError(Failure):
    """The user's input or config is wrong."""

    exit_status = 2
