"""Waiting for the native half, in a thread or in an event loop.

Both wait on a plain socket, so Ctrl-C, gevent and every event loop work as with any other I/O.
"""

import asyncio
import itertools
import json
import os
import socket
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from ._errors import exception
from ._native import Mailbox, open_mailbox, send

Step = Callable[[Mailbox, int], None]
"""Starts something whose answer goes to that mailbox, under that id."""

_MOST_IDLE_PORTS = 64


class _Port:
    def __init__(self) -> None:
        self.process = os.getpid()
        self.mailbox, descriptor = open_mailbox()
        self.bell = socket.socket(socket.AF_UNIX, fileno=descriptor)

    def __del__(self) -> None:
        if hasattr(self, "bell"):
            self.bell.close()

    def receive(self) -> list[tuple[int, str, Any]]:
        self.bell.recv(64)
        letters: list[tuple[int, str, Any]] = json.loads(self.mailbox.take())
        return letters


_idle_ports: list[_Port] = []


def ask(step: Step) -> Any:
    """Takes a step, and blocks until it is answered."""
    port = _borrow_port()
    step(port.mailbox, 0)
    send()
    # If this is interrupted, the port is dropped, and so its late answer reaches nobody else.
    [(_, kind, content)] = port.receive()
    if len(_idle_ports) < _MOST_IDLE_PORTS:
        _idle_ports.append(port)
    if kind != "ok":
        raise exception(content)
    return content


def _borrow_port() -> _Port:
    try:
        while (port := _idle_ports.pop()).process != os.getpid():
            pass
    except IndexError:
        port = _Port()
        port.bell.settimeout(None)
    return port


class LoopPort(_Port):
    """All the answers for one event loop."""

    def __init__(self) -> None:
        super().__init__()
        self.bell.setblocking(False)
        self.on_loss: dict[int, Callable[[], object]] = {}
        self._waiting: dict[int, asyncio.Future[tuple[str, Any]]] = {}
        self.ids = itertools.count()
        self._will_send = False

    @classmethod
    def current(cls) -> "LoopPort":
        loop = asyncio.get_running_loop()
        port = _loop_ports.get(loop)
        if port is None or port.process != os.getpid():
            port = _loop_ports[loop] = cls()
            loop.add_reader(port.bell.fileno(), port._deliver)
        return port

    async def ask(self, step: Step, id: int | None = None) -> Any:
        """Takes a step, and waits until it is answered."""
        if id is None:
            id = next(self.ids)
        answer = self._waiting[id] = asyncio.get_running_loop().create_future()
        try:
            step(self.mailbox, id)
            if not self._will_send:
                send()
            kind, content = await answer
        finally:
            del self._waiting[id]
        if kind != "ok":
            raise exception(content)
        return content

    def _deliver(self) -> None:
        letters = self.receive()
        for id, kind, content in letters:
            if kind == "lost":
                if callback := self.on_loss.get(id):
                    callback()
            elif (answer := self._waiting.get(id)) and not answer.done():
                answer.set_result((kind, content))
        if len(letters) > 1:
            # This runs just after the tasks that were woken, whose next steps then go together.
            self._will_send = True
            asyncio.get_running_loop().call_soon(self._send)

    def _send(self) -> None:
        self._will_send = False
        send()


_loop_ports: WeakKeyDictionary[asyncio.AbstractEventLoop, LoopPort] = WeakKeyDictionary()
