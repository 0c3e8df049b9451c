"""Ctrl-C, forks, greenlets and the end of the process."""

import json
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.error import HTTPError

import pytest
from servers import PATIENCE, ROOT, answers, free_port, http, output, until

PLAIN = """
    with locks.lock("mine", ttl=3600), locks.lock("busy"):
        pass
"""
ASYNC = """
    async def main():
        async with locks.lock("mine", ttl=3600), locks.lock("busy"):
            pass
    asyncio.run(main())
"""


@pytest.mark.parametrize("code", [PLAIN, ASYNC], ids=["plain", "async"])
def test_ctrl_c_leaves_no_lease_and_no_waiter(processes, node, locks, code):
    with locks.lock("busy"):
        program = processes.python(node.url, code)
        node.has_waiting("busy", 1)
        program.send_signal(signal.SIGINT)
        assert program.wait(PATIENCE) == -signal.SIGINT
        node.has_waiting("busy", 0)
    assert node.taken() == []


def test_interrupts_at_any_point_leave_no_lease(processes, node):
    code = """
        import random, signal
        random.seed(7340)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for round in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.00001 + random.random() / 500)
                while True:
                    with locks.lock(f"k{round}", ttl=3600):
                        pass
            except KeyboardInterrupt:
                pass
        print("done", flush=True)
        input()
    """
    program = processes.python(node.url, code)
    assert program.stdout.readline() == "done\n"
    until(lambda: node.taken() == [])


def test_the_process_exits_and_releases_what_it_still_holds(processes, node):
    code = """
        import atexit
        def hold():
            with locks.lock("daemon", ttl=3600):
                time.sleep(3600)
        for _ in range(2):
            threading.Thread(target=hold, daemon=True).start()
        while locks.inspect("daemon").waiting < 1:
            time.sleep(0.01)
        locks.lock("by hand", ttl=3600).acquire()
        atexit.register(lambda: print(len(list(locks.list()))))
    """
    assert output(processes.python(node.url, code)) == "2\n"
    assert node.taken() == []


def test_a_forked_child_has_its_own_locks_and_leaves_its_parents_alone(processes, node):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        async def is_busy():
            try:
                async with locks.lock("parent", wait=0):
                    return False
            except latchd.Busy:
                return True

        with locks.lock("parent") as held:
            asyncio.run(is_busy())
            for _ in range(3):
                if (child := os.fork()) == 0:
                    assert held.lost and asyncio.run(is_busy())
                    print(locks.lock("child", wait=0).acquire().lease)
                    sys.exit()
                assert os.waitpid(child, 0)[1] == 0
            assert locks.inspect("parent").holders[0].fence == held.fence
    """
    assert len(set(output(processes.python(node.url, code)).split())) == 3
    assert node.taken() == []


def test_a_child_does_not_renew_for_a_dead_parent(processes, node):
    code = """
        with locks.lock("parent", ttl=1):
            if os.fork() == 0:
                with locks.lock("parent", wait=50):
                    print("inherited", flush=True)
            os._exit(0)
    """
    assert processes.python(node.url, code).stdout.read() == "inherited\n"


def test_greenlets_wait_for_each_other(processes, node):
    code = """
        from gevent import joinall, monkey, spawn
        monkey.patch_all(ssl=False)
        lock = locks.lock("k", wait=50)
        def work():
            with lock:
                print("in", end=" ")
                time.sleep(0.01)
                print("out", end=" ")
        joinall([spawn(work) for _ in range(5)], raise_error=True)
    """
    assert output(processes.python(node.url, code)) == "in out " * 5


def test_the_fastapi_example_counts_right_and_checks_its_fence(processes, node):
    database = f"{processes.folder()}/shop.db"
    env = {"LATCHD_URL": node.url, "DATABASE": database}
    urls = []
    for _ in range(2):
        port = free_port()
        flags = ["--app-dir", ROOT / "examples/fastapi", "--port", port]
        processes.spawn(sys.executable, "-m", "uvicorn", "app:app", *flags, env=env)
        urls.append(f"http://127.0.0.1:{port}")
        until(lambda: answers(f"{urls[-1]}/openapi.json"))

    def add_item(url):
        with http.open(f"{url}/orders/42/items", b"") as reply:
            return json.load(reply)["items"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(add_item, urls * 10)) == list(range(1, 21))

    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        db.execute("UPDATE orders SET fence = 2 * fence")
    with pytest.raises(HTTPError, match="409") as caught:
        add_item(urls[0])
    caught.value.close()
