import asyncio
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.cache import CacheKeyWarning
from django.core.exceptions import ImproperlyConfigured

from tests.fakes import listed
from tieredmem.integrations import django as adapter
from tieredmem.integrations.django import TieredCache


class Basket:
    def __init__(self, items):
        self.items = items


@pytest.fixture
async def backend(location, clock, monkeypatch):
    """Makes backends. Those of different workers share the store, and no memory."""
    monkeypatch.setattr(adapter, "_memories", [])

    def backend(worker="a", **params):
        options = {"CLOCK": clock, "registry": None, "NAME": worker, "FLUSH_INTERVAL": 3600, "MAX_ENTRIES": 5}
        return TieredCache(location, {"OPTIONS": options, **params})

    yield backend
    for _, memory in adapter._memories:
        await memory.close()


@pytest.fixture(params=["sync", "async"])
def call(request, backend):
    cache = backend()

    async def call(name, *args, **kwargs):
        if request.param == "async":
            return await getattr(cache, f"a{name}")(*args, **kwargs)
        return await asyncio.to_thread(getattr(cache, name), *args, **kwargs)

    return call


async def test_values_are_copies_of_anything_that_pickles(call):
    assert await call("set_many", {"basket": Basket([1]), 7: None, "yes": True}) == []
    (await call("get", "basket")).items.append(2)
    assert (await call("get", "basket")).items == [1]
    assert await call("get_many", [7, "yes", "absent"]) == {7: None, "yes": True}
    assert await call("get", "yes") is True
    assert [await call("get", 7, "default"), await call("get", 7, "default", version=2)] == [None, "default"]
    assert [await call("delete", 7), await call("delete", 7), await call("has_key", 7)] == [True, False, False]
    await call("delete_many", ["basket"])
    assert [await call("has_key", "basket"), await call("has_key", "yes")] == [False, True]
    await call("clear")
    assert await call("get_or_set", "yes", lambda: "again") == "again"
    with pytest.raises((pickle.PicklingError, AttributeError)):
        await call("set", "function", lambda: 1)


async def test_timeouts_follow_django_s_rules(call, clock):
    await call("set_many", {"default": 1, "touched": 1, "zero": 1})
    await call("set", "never", 1, None)
    await call("set", "zero", 2, 0)
    assert [await call("touch", "touched", 1000), await call("touch", "absent")] == [True, False]
    assert [await call("add", "default", 2), await call("add", "brief", 2, 0), await call("incr", "default")] == [
        False,
        True,
        2,
    ]
    keys = ["default", "touched", "never", "zero", "brief"]
    assert list(await call("get_many", keys)) == keys[:3]
    clock.advance(301)
    assert list(await call("get_many", keys)) == keys[1:3]
    with pytest.raises(ValueError, match="not found"):
        await call("incr", "default")


async def test_keys_of_any_length_stay_apart(call):
    with pytest.warns(CacheKeyWarning):
        await call("set_many", {"😀" * 2000 + end: end for end in "ab"})
        assert await call("get", "😀" * 2000 + "a") == "a"


async def test_add_and_incr_are_atomic_across_threads_and_workers(backend):
    def count(worker):
        cache = backend(worker)
        return cache.add("hits", 0), [cache.incr("hits") for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        added, counts = zip(*pool.map(count, "abab"), strict=True)
    assert (sum(added), sorted(number for each in counts for number in each)) == (1, [*range(1, 41)])
    assert len(adapter._memories) == 2


async def test_clear_leaves_the_rest_of_the_store(backend):
    cache = backend()
    await cache.memory.set("mine", time.time())
    cache.set("theirs", 1)
    cache.clear()
    assert (await listed(cache.memory.keys()), cache.get("theirs")) == (["mine"], None)


def test_a_location_is_needed():
    with pytest.raises(ImproperlyConfigured, match="LOCATION"):
        TieredCache("", {})
