import textwrap

import pytest

from tests.programs.running import Program

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORT = "import os; from tieredmem import TieredMemory\n"
MAKE = "import gevent; mem = TieredMemory(os.environ['STORE'], flush_interval=3600)\n"

either_order = pytest.mark.parametrize(
    "start", [PATCH + IMPORT, IMPORT + PATCH], ids=["patched first", "imported first"]
)


def run(folder, location, start, main):
    with Program(folder, location, "-c", start + MAKE + textwrap.dedent(main)) as program:
        assert program.ends() == 0


@either_order
def test_async_to_sync_works_after_blocking_calls(tmp_path, location, stored, start):
    main = """
        from asgiref.sync import async_to_sync

        async def view():
            await mem.set("async", await mem.get("plain") + 1)
            return await mem.incr("count")

        mem.sync.set("plain", 1)
        assert mem.sync.incr("count") == 1
        assert async_to_sync(view)() == 2
        mem.sync.set("last", 3)
    """
    run(tmp_path, location, start, main)
    assert dict(stored.items()) == {"plain": 1, "async": 2, "count": 2, "last": 3}


@either_order
def test_greenlets_share_loads_and_take_turns_at_a_lock(tmp_path, location, stored, start):
    main = """
        def load():
            gevent.sleep(0.05)
            return mem.sync.incr("loads")

        def request():
            assert mem.sync.get_or_set("key", load) == 1
            with mem.sync.lock("total"):
                total = mem.sync.get("total", 0)
                gevent.sleep(0.001)
                mem.sync.set("total", total + 1)

        gevent.joinall([gevent.spawn(request) for _ in range(20)], raise_error=True)
    """
    run(tmp_path, location, start, main)
    assert dict(stored.items()) == {"key": 1, "loads": 1, "total": 20}
