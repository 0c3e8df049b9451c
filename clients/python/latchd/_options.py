"""The options of a lock."""

import math
from datetime import timedelta
from typing import TypedDict

from ._records import Mode

Duration = float | timedelta
"""Seconds, or a `timedelta`."""


class Options(TypedDict, total=False):
    """How to take a lock. `None` is the same as leaving one out."""

    wait: Duration | None
    """How long to queue before `Busy`. The default is for ever, and 0 is not at all."""
    ttl: Duration | None
    """How long the lock outlives a process that dies. The default is 30 s."""
    owner: str | None
    """Who or why, for others to read. The default is `host:pid`."""
    mode: Mode | None
    """`shared` admits other shared holders."""
    limit: int | None
    """Makes it a semaphore with at most this many holders."""
    weight: int | None
    """With `limit`: counts as this many holders."""
    pick: int | None
    """Takes any this many of the keys, and not all. `Held.keys` says which."""
    priority: int | None
    """A waiter with a higher one is served first: -1000 to 1000."""
    supersede: bool | None
    """Ends the wait of the earlier waiters that also set this. They raise `Busy`."""
    max_hold: Duration | None
    """Ends the lock this long after the grant, so that a hung holder cannot keep it."""
    min_hold: Duration | None
    """Keeps the key taken this long after the grant, even if it is released sooner."""
    fail_open: bool | None
    """Goes ahead with a degraded grant, which excludes nobody, if the store is unreachable."""
    lease: str | None
    """The lease's id. Two who name the same one share the lock, so it is rarely given."""


_DURATIONS = {"wait", "ttl", "min_hold", "max_hold"}
_FOR_EVER_MS = 2**53


def encode(options: Options) -> dict[str, object]:
    """The options as the native half takes them, with durations in milliseconds."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"`{min(unknown)}` is not an option of a lock, which takes {known}")
    return {
        name: _millis(name, value) if name in _DURATIONS else value
        for name, value in options.items()
        if value is not None
    }


def _millis(name: str, duration: object) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"`{name}` is seconds or a timedelta, not {duration!r}")
    if seconds < 0 or math.isnan(seconds):
        raise ValueError(f"`{name}` must be 0 or more, not {duration!r}")
    return round(min(seconds * 1000, _FOR_EVER_MS))
