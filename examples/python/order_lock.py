"""A lock around a request, with only the standard library.

Usage: python3 order_lock.py DATABASE ORDER [SECONDS_OF_WORK]
LATCHD_URL names the nodes, separated by commas. LATCHD_TOKEN and LOCK_TTL_MS are optional.
"""

import http.client
import json
import os
import sqlite3
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

URLS = os.environ.get("LATCHD_URL", "http://127.0.0.1:7340").split(",")
TTL_MS = int(os.environ.get("LOCK_TTL_MS", "30000"))
WAIT_SECONDS = 10


class LockError(Exception):
    """The lock is busy or lost, or no node answered."""


def call(method: str, key: str, params: dict[str, str]) -> Any:
    """Try each node until one answers. With a named lease, every request is safe to repeat."""
    headers = {"Authorization": f"Bearer {os.environ.get('LATCHD_TOKEN', '')}"}
    path = f"/locks/{urllib.parse.quote(key, safe='')}?{urllib.parse.urlencode(params)}"
    timeout = 4 + (WAIT_SECONDS if "wait" in params else 0)
    for url in URLS * 5:
        try:
            request = urllib.request.Request(url + path, method=method, headers=headers)
            with urllib.request.urlopen(request, timeout=timeout) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code < 500:
                raise LockError(json.load(error)["detail"]) from None
        except (OSError, http.client.HTTPException):
            pass
        time.sleep(0.3)
    raise LockError("no node answered")


@contextmanager
def lock(key: str) -> Iterator[int]:
    """Hold `key`, renewing it in the background, and yield its fence."""
    lease = {"lease": str(uuid.uuid4())}
    grant = call("POST", key, {**lease, "ttl": f"{TTL_MS}ms", "wait": f"{WAIT_SECONDS}s"})
    done = threading.Event()

    def renew() -> None:
        while not done.wait(TTL_MS / 3000):
            # If the lock is lost, the fence check refuses the write.
            with suppress(LockError):
                call("PATCH", key, lease)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield grant["fence"]
    finally:
        done.set()
        # A lease that is not released runs out by itself.
        with suppress(LockError):
            call("DELETE", key, lease)


def add_item(database: str, order: str, seconds_of_work: float) -> None:
    """The request handler: read, work, and write only if no later holder has been here."""
    with (
        lock(f"orders/{order}") as fence,
        closing(sqlite3.connect(database, isolation_level=None)) as db,
    ):
        db.execute("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, items INT, fence INT)")
        # Reading leaves the fence too, so an earlier holder cannot write under this one's feet.
        [(items,)] = db.execute(
            "INSERT INTO orders VALUES (?, 0, ?) "
            "ON CONFLICT DO UPDATE SET fence = max(fence, excluded.fence) RETURNING items",
            (order, fence),
        )
        print(f"order {order} has {items} items", flush=True)
        time.sleep(seconds_of_work)
        update = "UPDATE orders SET items = ? WHERE id = ? AND fence = ?"
        if db.execute(update, (items + 1, order, fence)).rowcount == 0:
            raise LockError("the fence is stale: someone else has held the lock since")


if __name__ == "__main__":
    add_item(sys.argv[1], sys.argv[2], float(sys.argv[3]) if len(sys.argv) > 3 else 0)
