"""A large erasure is fenced at once and deleted in batches, and one worker sweeps at a time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fakes import listed
from tieredmem._model import NEVER, Append, Clear, Commit, Committed, Erase, Item, Put, Record, Tidy
from tieredmem._stores import make_store

pytestmark = pytest.mark.parametrize("kind", ["redis"])

USER, MANY = b"user\0big\0", 3500


def put(key, value=b"old", path=USER, expires=NEVER):
    return Put(path, key, Record(value, 1, expires, 0.5))


class Store:
    """A backend, with nothing to sweep behind it."""

    def __init__(self, location, writer=1):
        self.backend, self.writer, self.commits = make_store(location, None), writer, 0

    async def __aenter__(self):
        await self.backend.open()
        return self

    async def __aexit__(self, *_):
        await self.backend.close()

    async def commit(self, *ops, **options):
        self.commits += 1
        outcome = await self.backend.commit(Commit(self.writer, self.commits, ops, False, None, **options))
        assert isinstance(outcome, Committed)

    async def everything(self):
        found, after = {}, None
        while page := await self.backend.walk(b"", after):
            found |= {address: record.data for address, record in page}
            after = page[-1][0]
        return found


def stored(redis, location):
    """How many rows its pages have, and how many names."""
    values, names = (redis.ask("KEYS", f"{location.rpartition('=')[2]}:*:{kind}:*") for kind in ("values", "names"))
    return sum(redis.ask("HLEN", key) - 1 for key in values), sum(redis.ask("ZCARD", key) for key in names) - 1


async def test_a_large_erasure_is_unreadable_at_once_and_what_follows_it_survives(redis, location):
    async with Store(location) as store:
        backend, log = store.backend, (USER, "log")
        await store.commit(*(put(f"{n:05}") for n in range(MANY)), put("k", path=b"user\0z\0"))
        await store.commit(Append(*log, [Item(b"old")] * MANY, 0, None))
        await store.commit(Erase(USER))
        assert stored(redis, location)[0] > MANY, "the commit deletes only a batch"
        assert await backend.read([(USER, "03000")]) == {}
        assert ((await backend.read_log(log, 1, 9)).size, await backend.walk_logs(b"", None)) == (0, [])
        await store.commit(put("03000", b"new"), expected={(USER, "03000"): None})
        await store.commit(Append(*log, [Item(b"new")], 0, None), expected_logs={log: 0})
        left = {(USER, "03000"): b"new", (b"user\0z\0", "k"): b"old"}
        assert await store.everything() == left
        await backend.forget(USER)
        assert await store.everything() == left
        assert [item.data for item in (await backend.read_log(log, 1, 9)).items] == [b"new"]
        assert stored(redis, location) == (4, 4)
        await store.commit(Erase(b""))
        assert (await backend.survey(0)).used_bytes == 0


KEYS = st.integers(0, 24).map(lambda n: f"{100 * n:05}")
PATHS = st.sampled_from([USER, USER + b"below\0"])
STEPS = st.one_of(
    st.builds(put, KEYS, st.binary(min_size=1, max_size=2), PATHS),
    st.builds(Put, PATHS, KEYS, st.none()),
    st.builds(Erase, PATHS),
    st.builds(Clear, PATHS),
    st.none(),
)


@settings(max_examples=5)
@given(steps=st.lists(STEPS, min_size=8, max_size=14))
async def test_fences_that_overlap_hide_just_what_was_deleted(redis, new_location, steps):
    async with Store(location := new_location()) as store:
        old = [put(f"{n:05}", path=path) for n in range(2500) for path in (USER, USER + b"below\0")]
        await store.commit(*old, Erase(USER))
        model = {}
        for step in steps:
            await (store.backend.survey(1) if step is None else store.commit(step))
            if type(step) is Put:
                model[step.path, step.key] = step.record and step.record.data
            elif step is not None:
                gone = bytes.startswith if type(step) is Erase else bytes.__eq__
                model = {at: value for at, value in model.items() if not gone(at[0], step.path)}
            model = {at: value for at, value in model.items() if value}
            assert await store.everything() == model
        await store.backend.forget(b"")
        assert (await store.everything(), stored(redis, location)) == (model, (len(model), len(model)))


async def test_the_sweeper_finishes_what_a_dead_worker_left(redis, location, make):
    async with Store(location) as store:
        await store.commit(*(put(str(n)) for n in range(MANY)), Clear(USER))
    assert stored(redis, location)[0] > MANY / 2
    mem = make()
    assert await listed(mem.namespace("user", "big").keys()) == []
    await mem.drain()
    assert stored(redis, location) == (0, 0)


async def test_one_worker_sweeps_at_a_time(location):
    async with Store(location) as first, Store(location, 2) as second:
        await first.commit(put("a", expires=1), put("b", expires=9))
        assert (await first.backend.survey(5)).expired
        assert not (await second.backend.survey(5)).expired
        await first.commit(tidy=Tidy(5, 100))
        assert not (await first.backend.survey(5)).expired
        assert (await second.backend.survey(10)).expired
