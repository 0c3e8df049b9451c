"""The ways to take a lock."""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from ._errors import Error
from ._held import Held, kept
from ._jobs import Start
from ._native import Service
from ._ports import LoopPort

Function = TypeVar("Function", bound=Callable[..., Any])
Entry = TypeVar("Entry")


class Lock:
    """What `Client.lock` returns. Nothing is taken until it is entered.

    It serves `with`, `async with` and as a decorator, any number of times and from any thread or
    task. Leaving a block waits for the release. It raises `Lost` if the lock was lost, or
    `Unavailable` if the release failed, but never in place of the block's own exception.
    """

    def __init__(self, service: Service, keys_and_options: str) -> None:
        self._service = service
        self._keys_and_options = keys_and_options
        self._blocks: _Blocks[Held] = _Blocks()
        self._async_blocks: _Blocks[_AsyncBlock] = _Blocks()

    def acquire(self) -> Held:
        """Takes the lock, and keeps it until `Held.release` or the end of the process."""
        start = self._start(watch=False)
        grant = start.wait()
        held = Held(start.job, *grant)
        kept.add(held)
        return held

    async def acquire_async(self) -> Held:
        """`acquire`, for an event loop. A loss cancels nothing, so call `Held.check`."""
        start = self._start(watch=False)
        grant = await start.wait_async()
        held = Held(start.job, *grant)
        kept.add(held)
        return held

    def __enter__(self) -> Held:
        start = self._start(watch=False)
        grant = start.wait()
        held = Held(start.job, *grant)
        self._blocks.add(threading.get_ident(), held)
        return held

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._blocks.pop(threading.get_ident()).release()
        except Error:
            if error is None:
                raise

    async def __aenter__(self) -> Held:
        port = LoopPort.current()
        id = next(port.ids)
        start = self._start(watch=True)
        grant = await start.wait_async(port, id)
        held = Held(start.job, *grant)
        # The event loop may have been blocked since the grant, and the report of a loss is sent once.
        if start.job.loss():
            await held.release_async()
        block = _AsyncBlock(held, port, id)
        self._async_blocks.add(block.task, block)
        return held

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._async_blocks.pop(asyncio.current_task()).leave(error)

    def __call__(self, function: Function) -> Function:
        """Makes each call of a function or a coroutine function hold the lock."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator runs after its call has returned; lock inside it")

        @functools.wraps(function)
        async def locked_async(*args: Any, **kwargs: Any) -> Any:
            async with Lock(self._service, self._keys_and_options):
                return await function(*args, **kwargs)

        @functools.wraps(function)
        def locked(*args: Any, **kwargs: Any) -> Any:
            with Lock(self._service, self._keys_and_options):
                result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("its coroutine would run without the lock; decorate an `async def`")
            return result

        return cast(Function, locked_async if inspect.iscoroutinefunction(function) else locked)

    def _start(self, watch: bool) -> Start:
        flag = "true" if watch else "false"
        return Start(self._service, f'{{"lock":{{{self._keys_and_options},"watch":{flag}}}}}')


class _Blocks(Generic[Entry]):
    """The open blocks of one `Lock`, each with the thread or task that entered it."""

    def __init__(self) -> None:
        self._open: list[tuple[object, Entry]] = []

    def add(self, entrant: object, block: Entry) -> None:
        self._open.append((entrant, block))

    def pop(self, entrant: object) -> Entry:
        # Without a mutex, which a forked child could find locked.
        while True:
            entries = self._open[::-1]
            # Frameworks can leave a block in another thread than they entered it in.
            entry = next((entry for entry in entries if entry[0] == entrant), entries[-1])
            try:
                self._open.remove(entry)
            except ValueError:
                continue
            return entry[1]


class _AsyncBlock:
    """Cancels its task when the lock is lost, as `asyncio.timeout` does when time is up."""

    def __init__(self, held: Held, port: LoopPort, id: int) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.task = task
        self._held, self._port, self._id = held, port, id
        self._earlier_cancels = task.cancelling()
        self._cancelled = False
        port.on_loss[id] = self._cancel

    def _cancel(self) -> None:
        self._cancelled = self.task.cancel()

    async def leave(self, error: BaseException | None) -> None:
        del self._port.on_loss[self._id]
        only_ours = self._cancelled and self.task.uncancel() <= self._earlier_cancels
        if only_ours and isinstance(error, asyncio.CancelledError):
            await self._held.release_async()
            # The block may have released it already.
            self._held.check()
        try:
            await self._held.release_async()
        except Error:
            if error is None:
                raise
