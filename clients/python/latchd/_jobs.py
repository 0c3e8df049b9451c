"""Starting a job in the native half."""

import json
from typing import Any

from ._native import Job, Mailbox, Service
from ._ports import LoopPort, ask

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Start:
    """A job that has yet to be started. If the wait for its first answer fails, it is cancelled."""

    job: Job

    def __init__(self, service: Service, request: str) -> None:
        self._service = service
        self._request = request

    def wait(self) -> Any:
        try:
            return ask(self._start)
        except BaseException:
            self._cancel()
            raise

    async def wait_async(self, port: LoopPort | None = None, id: int | None = None) -> Any:
        try:
            return await (port or LoopPort.current()).ask(self._start, id)
        except BaseException:
            self._cancel()
            raise

    def _start(self, mailbox: Mailbox, id: int) -> None:
        self.job = self._service.start(self._request, mailbox, id)

    def _cancel(self) -> None:
        if hasattr(self, "job"):
            self.job.cancel()


def call(service: Service, name: str, params: dict[str, Any]) -> Start:
    return Start(service, encode({name: params}))
