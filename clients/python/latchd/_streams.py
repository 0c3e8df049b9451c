"""Results that come bit by bit, to `for` or to `async for`."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, Self

from ._jobs import Start, call
from ._native import Job, Service
from ._ports import LoopPort, ask
from ._records import Event, Record, load, load_event


class Pages(Generic[Record]):
    """Records that are fetched page by page, as `for` or `async for` reaches them."""

    def __init__(
        self, service: Service, name: str, params: dict[str, Any], field: str, kind: type[Record]
    ) -> None:
        self._service, self._name, self._params = service, name, params
        self._field, self._kind = field, kind

    def _page(self, cursor: str | None) -> Start:
        return call(
            self._service, self._name, {**self._params, "page_size": 1000, "cursor": cursor}
        )

    def _records(self, page: dict[str, Any]) -> list[Record]:
        return [load(self._kind, item) for item in page[self._field]]

    def __iter__(self) -> Iterator[Record]:
        cursor = None
        while True:
            page = self._page(cursor).wait()
            yield from self._records(page)
            if (cursor := page["cursor"]) is None:
                return

    async def __aiter__(self) -> AsyncIterator[Record]:
        cursor = None
        while True:
            page = await self._page(cursor).wait_async()
            for record in self._records(page):
                yield record
            if (cursor := page["cursor"]) is None:
                return


class Events:
    """An endless stream, for `for` or `async for`. It reconnects by itself, and then says `lagged`.

    It opens at the first read, or on entering `with` or `async with`. From then on no event is
    missed in silence. A read that is cancelled or fails closes it.
    """

    def __init__(self, service: Service, params: dict[str, Any]) -> None:
        self._start = call(service, "events", params)
        self._job: Job | None = None

    def close(self) -> None:
        """Ends the stream."""
        if self._job:
            self._job.close()

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self._open_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        job = self._open()
        try:
            if job.is_open() and (event := ask(job.advance)):
                return load_event(*event)
        except BaseException:
            self.close()
            raise
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        job = await self._open_async()
        try:
            if job.is_open() and (event := await LoopPort.current().ask(job.advance)):
                return load_event(*event)
        except BaseException:
            self.close()
            raise
        raise StopAsyncIteration

    def _open(self) -> Job:
        if not self._job:
            self._start.wait()
            self._job = self._start.job
        return self._job

    async def _open_async(self) -> Job:
        if not self._job:
            await self._start.wait_async()
            self._job = self._start.job
        return self._job
