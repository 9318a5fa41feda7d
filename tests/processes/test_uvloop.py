import asyncio

import pytest

from tieredmem import TieredMemory

uvloop = pytest.importorskip("uvloop")


def test_core_api_works_under_uvloop(location):
    async def loader():
        await asyncio.sleep(0.01)
        return {"loaded": True}

    async def main():
        async with TieredMemory(location, l1_entries=2, l2_entries=2) as mem, TieredMemory(location) as other:
            await mem.set_many({number: (number,) for number in range(10)})
            await mem.delete(0, durable=True)
            assert [await mem.get(number) for number in range(10)] == [None, *((n,) for n in range(1, 10))]

            assert sorted(await asyncio.gather(*(m.incr("n") for m in (mem, other) * 5))) == list(range(1, 11))
            assert await asyncio.gather(*(mem.get_or_set("k", loader) for _ in range(3))) == [{"loaded": True}] * 3
            assert mem.stats().loads == 1

            async with mem.lock("lock", timeout=60) as lease:
                with pytest.raises(TimeoutError):
                    async with other.lock("lock", timeout=0.02):
                        pass
                async with mem.batch() as batch:
                    batch.require(lease=lease)
                    batch.append("log", "fenced")

            await mem.set("plain", "flushed by the timer")
            async with asyncio.timeout(60):
                while not await other.get("plain"):
                    await asyncio.sleep(0.005)
            return await other.log("log").tail(5), await other.count()

    assert uvloop.run(main()) == (["fenced"], 12)
