"""These exceptions report failures that a user can act on. Each is shown as one message, with no traceback."""


class Failure(Exception):
    """Something went wrong that the message explains in full."""

    exit_status = 1
    shared = False  # This is true if every rank of the run raises the same failure.


class InputError(Failure):
    """The user's input or config is wrong."""

    exit_status = 2


def first_sentence(error: Failure) -> str:
    """Return the cause in a reader's refusal. What follows it names config keys, which only training takes."""
    return f"{str(error).split('. ')[0].removesuffix('.')}."
