"""Prints the cycles a second of one library: `cycles.py tasks|threads COUNT URL WARM_UP SECONDS`."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import latchd
import redis
import redis.asyncio
import redis.utils

style, count, url = sys.argv[1], int(sys.argv[2]), sys.argv[3]
start = time.monotonic() + float(sys.argv[4])
end = start + float(sys.argv[5])
keys = [f"key{number}" for number in range(count)]


def library() -> Callable[[str], Any]:
    if url.startswith("http"):
        return latchd.Client(url).lock
    assert redis.utils.HIREDIS_AVAILABLE
    client = (redis.asyncio.Redis if style == "tasks" else redis.Redis).from_url(url)
    return lambda key: client.lock(key, timeout=30)


def in_thread(key: str) -> int:
    cycles = 0
    while (now := time.monotonic()) < end:
        with lock(key):
            cycles += now >= start
    return cycles


async def in_task(key: str) -> int:
    cycles = 0
    while (now := time.monotonic()) < end:
        async with lock(key):
            cycles += now >= start
    return cycles


async def in_tasks() -> list[int]:
    return await asyncio.gather(*map(in_task, keys))


lock = library()
counts = (
    asyncio.run(in_tasks()) if style == "tasks" else ThreadPoolExecutor(count).map(in_thread, keys)
)
print(sum(counts) / (end - start))
