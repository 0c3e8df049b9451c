"""What a call can raise. A bad argument is a `ValueError` or a `TypeError`."""

from datetime import datetime
from typing import Any

from ._records import End, Holder, convert


class Error(Exception):
    """The base of latchd's own exceptions."""

    code: str | None = None
    """The service's name for the error, if it gave one."""
    key: str | None = None
    """The key that it is about, if any."""


class Busy(Error):
    """The lock was not granted within `wait`, or `code` is `superseded` or `withdrawn`."""

    holders: tuple[Holder, ...] = ()
    """Who has the key. It is empty if only earlier waiters are in the way."""


class Lost(Error):
    """The lock can no longer be relied on. Someone else may have it, now or soon."""

    end: End | None = None
    """How the lease ended, if the service has said."""
    ended_at: datetime | None = None
    by: str | None = None
    """The name of the token that forced it."""
    reason: str | None = None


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
    details = convert(failure)
    kind, message = details.pop("kind"), details.pop("message")
    error = ValueError(message) if kind == "invalid" else _KINDS[kind](message)
    vars(error).update(details)
    return error
