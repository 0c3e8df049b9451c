"""Keeping a lock, losing it, and giving up on it."""

import asyncio
import ctypes
import random
import signal
import time

import latchd
import pytest
from servers import PATIENCE, until

TTL = 2


def test_a_lock_is_kept_while_the_gil_is_held_and_the_loop_is_blocked(locks):
    async def main():
        async with locks.lock("k", ttl=TTL) as held:
            # Unlike `time.sleep`, this does not let go of the GIL.
            ctypes.PyDLL(None).sleep(3 * TTL)
            held.check()
            assert locks.inspect("k").holders[0].fence == held.fence

    asyncio.run(main())


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lock_is_kept_when_its_node_fails(processes, fault):
    redis = processes.redis()
    first, second = processes.node(store=redis), processes.node(store=redis)
    with latchd.Client([first.url, second.url]).lock("k", ttl=4) as held:
        first.process.send_signal(fault)
        with pytest.raises(latchd.Busy):
            latchd.Client(second.url).lock("k", wait=5).acquire()
        held.check()
    assert not second.state("k")["locked"]


def test_a_loss_cancels_an_async_block_before_the_term_ends(locks, node):
    async def main():
        with pytest.raises(latchd.Lost, match="no renewal"):
            async with locks.lock("k", ttl=4):
                node.process.send_signal(signal.SIGSTOP)
                frozen = time.monotonic()
                await asyncio.sleep(PATIENCE)
        assert time.monotonic() - frozen < 4
        assert asyncio.current_task().cancelling() == 0

    asyncio.run(main())


def test_a_forced_lock_raises_when_checked_and_when_left(locks):
    with pytest.raises(latchd.Lost, match="forced"), locks.lock("k", ttl=TTL) as held:
        locks.force("k")
        until(lambda: held.lost)
        with pytest.raises(latchd.Lost):
            held.check()
    with pytest.raises(latchd.Lost), locks.lock("k"):
        locks.force("k")


def test_a_cancellation_from_outside_stays_one_beside_a_loss(locks):
    async def main():
        async with locks.lock("k", ttl=TTL):
            await locks.force_async("k")
            try:
                await asyncio.sleep(PATIENCE)
            finally:
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_a_failed_release_never_hides_the_blocks_own_exception(locks, node):
    async def own_exception():
        async with locks.lock("forced"):
            await locks.force_async("forced")
            raise KeyError

    with pytest.raises(KeyError):
        asyncio.run(own_exception())
    other = locks.lock("other").acquire()
    with pytest.raises(KeyError), locks.lock("k"):
        node.process.kill()
        raise KeyError
    with pytest.raises(latchd.Unavailable):
        other.release()


def test_cancelling_at_any_point_leaves_no_lease_and_no_waiter(locks, node):
    chance, ends = random.Random(7340), set()

    async def cycle(key):
        async with locks.lock(key, ttl=3600):
            await asyncio.sleep(0)

    async def cancel_soon(key):
        task = asyncio.create_task(cycle(key))
        await asyncio.sleep(chance.choice([0, 0.0001, 0.001, 0.01, 0.1]) * chance.random())
        while task.cancel():
            await asyncio.sleep(0)
        ends.add(task.cancelled())
        return task.cancelled() or task.result()

    async def main():
        for round in range(30):
            keys = ["busy", "hot", "hot", *(f"{round}/{number}" for number in range(10))]
            await asyncio.gather(*map(cancel_soon, keys))

    with locks.lock("busy"):
        asyncio.run(main())
        node.has_waiting("busy", 0)
    until(lambda: node.taken() == [])
    assert ends == {True, False}
