"""Taking locks in each style, and the calls that only read."""

import asyncio
import os
import pickle
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import latchd
import pytest
from servers import free_port


def test_a_block_holds_its_keys_and_has_released_them_when_it_returns(locks, node):
    with locks.lock(["a", "s3://b/é", "a"], ttl=timedelta(minutes=5)) as held:
        held.check()
        assert node.taken() == list(held.keys) == ["a", "s3://b/é"]
        [holder] = locks.inspect("a").holders
        assert held.fence == held.fences["a"] == holder.fence
        assert holder.owner == f"{socket.gethostname()}:{os.getpid()}"
        assert timedelta(minutes=4) < holder.ttl <= timedelta(minutes=5)
        assert abs(holder.acquired_at - datetime.now(UTC)) < timedelta(minutes=1)
        assert held.lease not in repr(held)
    assert node.taken() == []
    with pytest.raises(latchd.Lost, match="released"):
        held.check()


def test_busy_names_the_holder(locks):
    with locks.lock("k", owner="billing"):
        for wait in (0, 0.3):
            with pytest.raises(latchd.Busy, match='"k" is held by "billing"') as caught:
                locks.lock("k", wait=wait).acquire()
    busy = pickle.loads(pickle.dumps(caught.value))
    assert (busy.code, busy.key, busy.holders[0].owner) == ("locked", "k", "billing")


def test_threads_and_tasks_take_turns_through_one_lock_object(locks):
    lock, fences, inside = locks.lock("k"), [], []

    @lock
    def decorated():
        inside.append(1)
        time.sleep(0.001)
        assert inside.pop() and not inside

    @lock
    async def decorated_async():
        inside.append(1)
        await asyncio.sleep(0.001)
        assert inside.pop() and not inside

    async def task():
        async with lock as held:
            fences.append(held.fence)
        await decorated_async()

    async def tasks():
        await asyncio.gather(*(task() for _ in range(5)))

    def thread(_):
        with lock as held:
            fences.append(held.fence)
        decorated()
        asyncio.run(tasks())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(thread, range(16)))
    assert len(fences) == 96 and fences == sorted(set(fences))


def test_shared_holders_each_leave_their_own_block(locks):
    lock = locks.lock("k", limit=2, wait=0)
    with lock as outer:
        with lock, pytest.raises(latchd.Busy):
            lock.acquire()
        assert [holder.fence for holder in locks.inspect("k").holders] == [outer.fence]


def test_a_lock_taken_by_hand_is_kept_until_it_is_released(locks, node):
    locks.lock("forgotten").acquire()
    held = asyncio.run(locks.lock("k", min_hold=60).acquire_async())
    held.release()
    held.release()
    assert node.taken() == ["forgotten", "k"]


def test_work_that_would_run_outside_the_lock_is_refused(locks):
    with pytest.raises(TypeError, match="generator"):
        locks.lock("k")(lambda: (yield))
    with pytest.raises(TypeError, match="without the lock"):
        locks.lock("k")(lambda: asyncio.sleep(0))()


@pytest.mark.parametrize(
    ("keys", "options", "error", "words"),
    [
        ("", {}, ValueError, "1 to 512"),
        ([], {}, ValueError, "empty"),
        ([7], {}, ValueError, "string"),
        ("\ud800", {}, ValueError, "Unicode"),
        ("k", {"timeout": 1}, TypeError, "`timeout` is not an option"),
        ("k", {"wait": "5s"}, TypeError, "seconds"),
        ("k", {"wait": True}, TypeError, "seconds"),
        ("k", {"wait": -1}, ValueError, "0 or more"),
        ("k", {"ttl": float("nan")}, ValueError, "0 or more"),
        ("k", {"ttl": 0.01}, ValueError, "`ttl`"),
        ("k", {"ttl": float("inf")}, ValueError, "`ttl`"),
        ("k", {"mode": "read"}, ValueError, "`mode`"),
        ("k", {"limit": -1}, ValueError, "`limit`"),
    ],
)
def test_bad_input_is_named(locks, keys, options, error, words):
    with pytest.raises(error, match=words):
        locks.lock(keys, **options).acquire()


def test_settings_come_from_the_environment(processes, monkeypatch):
    node = processes.node("--token", "secret")
    monkeypatch.setenv("LATCHD_URL", f"127.0.0.1:{free_port()}, {node.url}")
    monkeypatch.setenv("LATCHD_CA", "")
    with pytest.raises(latchd.Refused) as caught:
        latchd.Client().inspect("k")
    assert caught.value.code == "unauthorized"
    monkeypatch.setenv("LATCHD_TOKEN", "secret\n")
    assert not latchd.Client().inspect("k").locked
    with pytest.raises(ValueError, match="cannot read missing.pem"):
        latchd.Client(ca="missing.pem")


def test_lists_events_and_force(locks):
    keys = {f"many/{number}" for number in range(1500)}
    with (
        locks.events("k") as events,
        locks.lock(sorted(keys)[:900]),
        locks.lock(sorted(keys)[900:]),
    ):
        assert not next(events).state.locked
        held = locks.lock("k", owner="me").acquire()
        assert {state.key for state in locks.list("many/")} == keys
        with pytest.raises(latchd.Refused):
            locks.force("k", fence=held.fence + 1)
        locks.force("k")
        seen = [(event.name, event.fence, event.owner) for event in (next(events), next(events))]
    assert seen == [("acquired", held.fence, "me"), ("forced", held.fence, "me")]
    assert list(events) == []
    with pytest.raises(latchd.Lost):
        held.release()


def test_the_same_from_an_event_loop(locks):
    async def main():
        async with locks.events(prefix="k") as events, locks.lock("k") as held:
            assert (await anext(events)).name == "acquired"
            assert [state.key async for state in locks.list()] == ["k"]
            reader = asyncio.ensure_future(anext(events, None))
            assert (await locks.inspect_async("k")).holders[0].fence == held.fence
            events.close()
            assert await reader is None
            await locks.force_async("free")

    asyncio.run(main())


def test_pools_weights_and_the_history(locks):
    with locks.lock("gpu/0", limit=3, weight=2), locks.lock(["gpu/0", "gpu/1"], pick=1) as held:
        assert held.keys == ("gpu/1",)
        assert [state.holders[0].weight for state in locks.list(contains="U/0")] == [2]
    with pytest.raises(latchd.Lost, match="forced.*it hangs") as caught, locks.lock("k") as held:
        locks.force("k", reason="it hangs")
    assert (caught.value.end, caught.value.reason) == ("forced", "it hangs")
    [past] = locks.history("k")
    assert (past.fence, past.ended_at) == (held.fence, caught.value.ended_at)
    assert list(locks.history(at=past.acquired_at - timedelta(hours=1))) == []


def test_a_superseded_waiter_is_busy(locks, node):
    with ThreadPoolExecutor() as pool, locks.lock("k"):
        first = pool.submit(locks.lock("k", supersede=True, priority=-5, owner="old").acquire)
        node.has_waiting("k", 1)
        [waiter] = locks.inspect("k", waiters=True).waiters
        assert (waiter.owner, waiter.priority) == ("old", -5)
        with pytest.raises(latchd.Busy):
            locks.lock("k", supersede=True, wait=0.5).acquire()
        assert isinstance(first.exception(), latchd.Busy)
        assert first.exception().code == "superseded"


def test_max_hold_ends_a_block_that_hangs(locks):
    async def main():
        async with locks.lock("k", max_hold=2):
            await asyncio.sleep(60)

    with pytest.raises(latchd.Lost, match="maximum hold"):
        asyncio.run(main())
