import os

from tests.fakes import listed
from tieredmem._engine.services import sweeper

MiB = 2**20


async def load(mem, key, **options):
    async def loader():
        return os.urandom(10_000)

    await mem.get_or_set(key, loader, **options)


async def test_the_target_is_met_by_evicting_the_least_valuable_of_what_may_be_evicted(make, clock, path):
    mem, other = make(disk_bytes=2 * MiB, flush_interval=60), make()
    await mem.set_many({f"kept {n}": os.urandom(10_000) for n in range(50)}, importance=0.01)
    await mem.log("l").append(os.urandom(10_000))
    await load(mem, "used")
    await load(mem, "important", importance=0.79)
    await mem.set("first", os.urandom(10_000), evictable=True, durable=True)
    assert await other.contains("first")
    for _ in range(20):
        await mem.get("used")
    for number in range(400):
        clock.advance(1)
        await load(mem, f"loaded {number:03}")
    await mem.flush()
    await mem.drain()
    stats, loaded = mem.stats(), await listed(mem.keys("loaded"))
    assert 1.7 * MiB < stats.l3_bytes <= 2 * MiB
    assert (stats.l3_evictions, stats.l3_excess_bytes) == (401 - len(loaded), 0)
    assert loaded == [f"loaded {number:03}" for number in range(400 - len(loaded), 400)]
    assert (await mem.count("kept"), await mem.log("l").size()) == (50, 1)
    assert (await mem.count("used"), await mem.count("important")) == (1, 1)
    await other.catch_up()
    assert not await mem.contains("first") and not await other.contains("first")
    await other.close()
    await mem.close()
    assert path.stat().st_size < 2.4 * MiB


async def test_protected_data_over_the_target_is_kept_and_reported(make):
    mem = make(disk_bytes=MiB)
    await load(mem, "replaced")
    await load(mem, "updated")
    await mem.update("updated", bytes.upper)
    await mem.set("replaced", os.urandom(2 * MiB), durable=True)
    await mem.drain()
    assert await listed(mem.keys()) == ["replaced", "updated"]
    assert mem.stats().l3_excess_bytes > MiB


async def test_small_entries_with_many_tags_are_not_all_evicted(make, path):
    mem = make(disk_bytes=MiB, flush_interval=60)
    for number in range(2000):
        await mem.set(number, number, evictable=True, tags=[f"tag {number} {n}" * 3 for n in range(8)])
    await mem.flush()
    await mem.drain()
    assert 0.7 * MiB < mem.stats().l3_bytes <= MiB
    assert path.stat().st_size < 1.5 * MiB


async def test_by_default_results_are_bounded_and_nothing_else_is_evicted(make, clock, monkeypatch):
    assert sweeper.EVICTABLE_BYTES == 2**30
    monkeypatch.setattr(sweeper, "EVICTABLE_BYTES", MiB)
    mem = make()
    await mem.set_many({f"kept {n}": os.urandom(10_000) for n in range(300)})
    for number in range(300):
        clock.advance(1)
        await load(mem, f"loaded {number:03}")
    await mem.flush()
    await mem.drain()
    loaded = await listed(mem.keys("loaded"))
    assert 90 < len(loaded) <= MiB // 10_000 and loaded[-1] == "loaded 299"
    assert (await mem.count("kept"), mem.stats().l3_excess_bytes) == (300, 0)


async def test_the_count_of_evictable_bytes_follows_every_kind_of_change(make, clock):
    mem = make(encryption_key=bytes(32))

    async def evictable_bytes():
        await mem.flush()
        await mem.drain()
        return (await mem._engine.store.survey(0)).evictable_bytes

    for name in ("replaced", "updated", "deleted", "invalidated", "expired", "touched"):
        await mem.set(name, b"x" * 1000, evictable=True, tags=[name], ttl=5)
    await mem.set("now evictable", 1, durable=True)
    await mem.set("now evictable", b"x" * 1000, evictable=True, ttl=5)
    await mem.namespace("erased").set_many(dict.fromkeys(range(1100), 1), evictable=True)
    assert await evictable_bytes() > 7000 + 1100 * 80
    await mem.set("replaced", 1)
    await mem.update("updated", bytes.upper)
    await mem.delete("deleted")
    await mem.invalidate("invalidated")
    await mem.touch("touched", 6)
    await mem.namespace("erased").erase()
    clock.advance(10)
    assert await evictable_bytes() == 0
