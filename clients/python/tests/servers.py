"""Real processes for the tests."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).parents[3]
BINARY = os.environ.get("TEST_BINARY", ROOT / "target/debug/latchd")
PATIENCE = 60
ENV = {name: value for name, value in os.environ.items() if not name.startswith("LATCHD_")}
ENV["PYTHONPATH"] = str(ROOT / "clients/python")
http = build_opener(ProxyHandler({}))


def until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    with suppress(OSError), http.open(url):
        return True


class Processes(ExitStack):
    """Starts processes, and kills them when it is left."""

    def spawn(self, *command, env=None, **options):
        command = [str(word) for word in command]
        process = subprocess.Popen(command, env={**ENV, **(env or {})}, text=True, **options)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def python(self, url, code):
        """Runs `code` with `locks` ready."""
        prelude = "import asyncio, os, sys, threading, time, latchd\nlocks = latchd.Client()\n"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        program = prelude + textwrap.dedent(code)
        return self.spawn(sys.executable, "-c", program, env={"LATCHD_URL": url}, **pipes)

    def folder(self):
        return self.enter_context(TemporaryDirectory())

    def node(self, *flags, store="memory"):
        address = f"127.0.0.1:{free_port()}"
        flags = ["--listen", address, "--store", store, "--state", self.folder(), *flags]
        node = Node(self.spawn(BINARY, "serve", *flags), f"http://{address}")
        until(lambda: answers(f"{node.url}/readyz"))
        return node

    def redis(self):
        port = free_port()
        flags = ["--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", self.folder()]
        self.spawn("redis-server", *flags, stdout=subprocess.DEVNULL)
        return f"redis://127.0.0.1:{port}"


class Node:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def get(self, path):
        with http.open(self.url + path) as reply:
            return json.load(reply)

    def state(self, key):
        return self.get(f"/locks/{key}")

    def taken(self):
        return sorted(lock["key"] for lock in self.get("/locks")["locks"])

    def has_waiting(self, key, count):
        until(lambda: self.state(key)["waiting"] == count)


def output(process):
    """What it printed, provided that it ends well."""
    printed, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, "")
    return printed
