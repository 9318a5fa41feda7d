"""An invalidation, a trim or an expiry of any size takes effect at once, and is carried out in batches."""

import random

import pytest

from tests.fakes import Rig, listed
from tests.formats import fixtures

pytestmark = pytest.mark.parametrize("kind", ["postgres", "redis"])


@pytest.fixture
def rows(request, kind, location):
    def rows():
        entries, items = fixtures.raw_rows(kind, location, request.getfixturevalue(kind))
        return len(entries), items

    return rows


@pytest.fixture
async def unswept(make):
    mem = make(l1_bytes=0, l2_bytes=0)
    Rig.of(mem).failing.add("survey")
    return mem


async def test_an_invalidation_hides_at_once_and_spares_what_follows(unswept, make, rows):
    await unswept.set_many(dict.fromkeys(range(3000), "old"), tags=["a", "b"])
    await unswept.set("other", 1, tags=["b"], durable=True)
    await unswept.invalidate("a")
    await unswept.flush()
    assert rows()[0] > 2000
    await unswept.set(2998, "new", tags=["a"])
    await unswept.touch(2997, 99)
    assert await unswept.add(2999, "added")
    left = {"2998": "new", "2999": "added", "other": 1}
    assert dict(await listed(unswept.items())) == left and await unswept.get(2996) is None
    await make().drain()
    assert dict(await listed(unswept.items())) == left and rows() == (3, 0)


async def test_long_logs_are_trimmed_cleared_and_expire_in_batches(unswept, make, rows, clock):
    trimmed, cleared, expiring = (unswept.log(name) for name in ("trimmed", "cleared", "expiring"))
    for log in (trimmed, cleared, expiring):
        await log.append(*range(3000), ttl=9 if log is expiring else None, durable=True)
    await trimmed.trim(keep=1500)
    await trimmed.trim(keep=2)
    await cleared.trim(keep=0)
    await cleared.append("new", durable=True)
    assert rows()[1] > 7000
    assert (await trimmed.tail(9), await trimmed.size(), await cleared.tail(9)) == ([2998, 2999], 2, ["new"])
    assert await trimmed.pop(oldest=True) == 2998
    clock.advance(99)
    await make().drain()
    assert rows() == (0, 2) and await trimmed.tail(9) == [2999]


@pytest.mark.parametrize("seed", range(2))
async def test_large_changes_of_every_kind_agree_with_a_model(unswept, make, rows, seed):
    chance, entries, logs = random.Random(seed), {}, {}
    for step in range(40):
        user = chance.randrange(3)
        space, action, start = unswept.namespace("user", user), chance.randrange(10), chance.randrange(2000)
        if action < 4:
            tag, value = chance.choice("ab"), bytes(chance.choice([1, 1, 1, 4000]))
            keys = [f"{n:04}" for n in range(start, start + chance.choice([3, 900]))]
            await space.set_many(dict.fromkeys(keys, value), tags=[tag], ttl=1000 + step, evictable=step % 2 == 0)
            entries |= {(user, key): (tag, value) for key in keys}
        elif action < 6:
            await space.log("log").append(*range(start))
            logs[user] = [*logs.get(user, ()), *range(start)]
        elif action == 6:
            await space.log("log").trim(keep=start // 4 + 1)
            logs[user] = logs.get(user, [])[-(start // 4 + 1) :]
        elif action < 9:
            await space.invalidate(tag := chance.choice("ab"))
            entries = {at: entry for at, entry in entries.items() if (at[0], entry[0]) != (user, tag)}
        else:
            await space.clear()
            entries, logs[user] = {at: entry for at, entry in entries.items() if at[0] != user}, []
        await unswept.flush()
        assert {(user, key): value async for key, value in space.items()} == {
            at: value for at, (_, value) in entries.items() if at[0] == user
        }
        assert await space.log("log").tail(10**6) == logs.get(user, [])
    await (mem := make()).drain()
    assert rows() == (len(entries), sum(map(len, logs.values())))
    await mem.erase()
    assert (await mem._engine.backend.survey(0))[:2] == (0, 0)
