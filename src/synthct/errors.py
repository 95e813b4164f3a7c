"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class Refusal(Exception):
    """Input that cannot give a right CT. The message names the cause and the remedy, never a patient."""


def find_refusal(error: BaseException) -> BaseException:
    """MONAI wraps whatever a config's component raises. Dig a refusal out again, or give `error` back."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, Refusal):
        cause = cause.__cause__
    return cause or error


@contextmanager
def unwrapping_refusals() -> Iterator[None]:
    try:
        yield
    except RuntimeError as wrapped:
        error = find_refusal(wrapped)
        raise error from error.__cause__
