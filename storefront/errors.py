"""Exception types. Every message names the file, the cause and, where there is one, the remedy."""

from collections.abc import Callable


class StorefrontError(Exception):
    """An input could not be read, or an operation failed."""


class UsageError(StorefrontError):
    """The caller passed invalid arguments."""


ErrorHandler = Callable[[StorefrontError], None]
"""Called with the error of each unreadable input. If it returns, the remaining inputs are processed."""


def raise_error(error: StorefrontError) -> None:
    """Raise `error`. This is the `ErrorHandler` that aborts at the first failure."""
    raise error


def describe_error(error: BaseException) -> str:
    """Return the `strerror` of `error`, or else its message, or else the name of its type."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
