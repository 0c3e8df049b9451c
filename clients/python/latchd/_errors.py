"""What a call can raise. A bad argument is a `ValueError` or a `TypeError`."""

from typing import Any

from ._records import Holder, load


class Error(Exception):
    """The base of latchd's own exceptions."""

    code: str | None = None
    """The service's name for the error, if it gave one."""
    key: str | None = None
    """The key that it is about, if any."""


class Busy(Error):
    """The lock was not granted within `wait`."""

    holders: tuple[Holder, ...] = ()
    """Who has the key. It is empty if only earlier waiters are in the way."""


class Lost(Error):
    """The lock can no longer be relied on. Someone else may have it, now or soon."""


class Unavailable(Error):
    """No node gave a definite answer in time."""


class Refused(Error):
    """The service said no for another reason, such as a token without that right."""


_KINDS: dict[str, type[Error]] = {
    "busy": Busy,
    "lost": Lost,
    "unavailable": Unavailable,
    "refused": Refused,
}


def exception(failure: dict[str, Any]) -> Exception:
    """The exception for a failure that the native half reports."""
    if failure["kind"] == "invalid":
        return ValueError(failure["message"])
    error = _KINDS[failure["kind"]](failure["message"])
    error.code, error.key = failure.get("code"), failure.get("key")
    if isinstance(error, Busy):
        error.holders = tuple(load(Holder, holder) for holder in failure.get("holders", ()))
    return error
