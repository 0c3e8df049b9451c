"""The way in."""

import os
import socket
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Unpack

from . import _options
from ._jobs import call, encode
from ._lock import Lock
from ._native import Service
from ._options import Options
from ._records import LockState, PastLease, load
from ._streams import Events, Pages


class Client:
    """The nodes of one service. Make one and share it: threads, tasks and forked children can.

    `url` names a node, or several in a list or with commas. `token` is a bearer token, and `ca` a
    PEM file to trust for `https://`. They default to `LATCHD_URL`, `LATCHD_TOKEN` and `LATCHD_CA`.
    """

    def __init__(
        self,
        url: str | Iterable[str] | None = None,
        *,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        if url is not None and not isinstance(url, str):
            url = ",".join(url)
        self._service = Service(
            url or os.environ.get("LATCHD_URL", ""),
            token or os.environ.get("LATCHD_TOKEN", ""),
            os.fspath(ca or os.environ.get("LATCHD_CA", "")),
            socket.gethostname(),
        )

    def lock(self, keys: str | Iterable[str], **options: Unpack[Options]) -> Lock:
        """A lock on a key, or on several together, for `with`, `async with` or as a decorator.

        Entering it queues for `wait`, by default for ever, and then raises `Busy`. If the lock is
        lost, an `async with` block is cancelled. A plain block must call `Held.check`.
        """
        names = encode([keys] if isinstance(keys, str) else [*keys])
        settings = encode(_options.encode(options)) if options else "{}"
        return Lock(self._service, f'"keys":{names},"options":{settings}')

    def inspect(self, key: str, *, waiters: bool = False) -> LockState:
        """Who holds `key`, and how many wait for it. With `waiters`, also the first 100 of those."""
        start = call(self._service, "inspect", {"key": key, "waiters": waiters})
        return load(LockState, start.wait())

    async def inspect_async(self, key: str, *, waiters: bool = False) -> LockState:
        """`inspect`, for an event loop."""
        start = call(self._service, "inspect", {"key": key, "waiters": waiters})
        return load(LockState, await start.wait_async())

    def force(self, key: str, *, fence: int | None = None, reason: str | None = None) -> None:
        """Ends the holder of `key` that has `fence`, or else all of them. It needs `admin`."""
        call(self._service, "force", {"key": key, "fence": fence, "reason": reason}).wait()

    async def force_async(
        self, key: str, *, fence: int | None = None, reason: str | None = None
    ) -> None:
        """`force`, for an event loop."""
        start = call(self._service, "force", {"key": key, "fence": fence, "reason": reason})
        await start.wait_async()

    def list(
        self, prefix: str | None = None, *, contains: str | None = None, contended: bool = False
    ) -> Pages[LockState]:
        """The keys that are taken, in no order. With `contended`, only those that have waiters."""
        params = {"prefix": prefix, "contains": contains, "contended": contended}
        return Pages(self._service, "list", params, "locks", LockState)

    def history(
        self, key: str | None = None, *, prefix: str | None = None, at: datetime | None = None
    ) -> Pages[PastLease]:
        """The leases that have ended, the latest first. With `at`, those that were held then."""
        params = {"key": key, "prefix": prefix, "at": at and at.astimezone(UTC).isoformat()}
        return Pages(self._service, "history", params, "leases", PastLease)

    def events(self, key: str | None = None, *, prefix: str | None = None) -> Events:
        """Follows one key, the keys with a prefix, or all."""
        return Events(self._service, {"key": key, "prefix": prefix})
