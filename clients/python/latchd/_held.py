"""A lock that has been granted."""

import json

from ._errors import Lost, exception
from ._native import Job
from ._ports import LoopPort, ask

kept: set["Held"] = set()
"""The locks that no block looks after. The garbage collector must not release them."""


class Held:
    """A granted lock. A native thread renews it, whatever Python's own threads are doing."""

    keys: tuple[str, ...]
    """The keys that were taken."""
    lease: str
    """The holder's secret."""

    def __init__(self, job: Job, keys: list[str], fences: list[int | None], lease: str) -> None:
        self.keys = tuple(keys)
        self.lease = lease
        self._job = job
        self._fences = fences
        self._released = False

    def __repr__(self) -> str:
        return f"<latchd.Held {self.fences}>"

    @property
    def key(self) -> str:
        """The first key."""
        return self.keys[0]

    @property
    def fence(self) -> int:
        """The first key's fence, which is higher than that of every earlier grant of it.

        It is 0 for a degraded grant, so that whatever checks fences refuses it.
        """
        return self._fences[0] or 0

    @property
    def fences(self) -> dict[str, int]:
        """The fence of each key."""
        return {key: fence or 0 for key, fence in zip(self.keys, self._fences, strict=True)}

    @property
    def degraded(self) -> bool:
        """Whether `fail_open` made up this grant, which excludes nobody."""
        return self._fences[0] is None

    @property
    def lost(self) -> bool:
        """Whether `check` would raise."""
        return self._loss() is not None

    def check(self) -> None:
        """Raises `Lost` unless the lock can still be relied on. It makes no request."""
        if loss := self._loss():
            raise loss

    def release(self) -> None:
        """Gives the lock back, and waits for that. Raises `Lost` if it had been lost.

        A second call does nothing.
        """
        try:
            if self._begin_release():
                ask(self._job.advance)
        finally:
            self._job.close()

    async def release_async(self) -> None:
        """`release`, for an event loop."""
        try:
            if self._begin_release():
                await LoopPort.current().ask(self._job.advance)
        finally:
            self._job.close()

    def _begin_release(self) -> bool:
        kept.discard(self)
        first, self._released = not self._released, True
        return first and self._job.is_open()

    def _loss(self) -> Exception | None:
        if self._released or not self._job.is_open():
            why = "has been released" if self._released else "belongs to the parent process"
            loss = Lost(f"the lock on {self.key!r} {why}")
            loss.key = self.key
            return loss
        failure = self._job.loss()
        return exception(json.loads(failure)) if failure else None
