"""The shortcuts that hits take give what the long way gives."""

import enum
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.audit import audit
from tests.fakes import listed
from tieredmem import LimitError, TieredMemory
from tieredmem import _checks as checks
from tieredmem._api.handle import scope_of
from tieredmem._codec import paths

pytestmark = pytest.mark.sqlite_only
HOT = 40  # calls, after which hits take the shortest way


class Colour(enum.IntEnum):
    RED = 1


async def test_equal_arguments_of_different_types_keep_their_own_results(mem):
    mem.register(Colour)

    @mem.cached()
    async def spell(a, b=2):
        return repr((a, b))

    values = [1, True, 1.0, "1", b"1", Colour.RED, 0.0, -0.0, (1,), (True,), None, UUID(int=1), int]
    for _ in range(HOT):
        for value in values[:-1]:
            assert await spell(value) == await spell(a=value) == await spell(value, 2) == repr((value, 2))
            assert await spell(0, b=value) == await spell(b=value, a=0) == repr((0, value))
    assert mem.stats().loads == 2 * len(values[:-1])
    audit(mem)


@pytest.mark.parametrize("how", ["invalidate", "clear", "evict", "expire", "another process", "overwrite"])
async def test_a_cached_result_that_is_found_by_its_arguments_still_goes(make, clock, how):
    mem, answers = make(l1_entries=2, l2_bytes=0), iter(range(99))

    @mem.cached(ttl=5, ignore=["answers"])
    async def count(user):
        return next(answers)

    assert {await count(1) for _ in range(HOT)} == {0}
    await mem.flush()
    (key,) = await listed(mem.keys())
    if how == "invalidate":
        await count.invalidate(1)
    elif how == "clear":
        await mem.clear()
    elif how == "evict":
        await mem.set_many(dict.fromkeys(range(50), 1), importance=1)
        await mem.delete(key)
    elif how == "expire":
        clock.advance(5)
    elif how == "overwrite":
        await mem.set(key, 1, importance=0.01)
    else:
        await make().delete(key, durable=True)
        await mem.catch_up()
    assert await count(1) == 1
    audit(mem)


async def test_a_default_that_changes_is_still_part_of_the_key(mem):
    languages = ["en"]

    @mem.cached()
    async def greet(user, languages=languages):
        return list(languages)

    for _ in range(HOT):
        await greet(1)
    languages.append("fr")
    assert await greet(1) == ["en", "fr"]


async def test_a_hit_still_refuses_wrong_arguments(mem):
    async def loader():
        return 1

    for _ in range(HOT):
        await mem.get_or_set(1, loader, ttl=5)
    for options in ({"ttl": True}, {"ttl": -1}, {"importance": 2}, {"tags": "t"}, {"on_store_error": "x"}):
        with pytest.raises((TypeError, ValueError)):
            await mem.get_or_set(1, loader, **options)
    for key in (True, 1.0, [1]):
        for call in (mem.get(key), mem.get_many([1, key]), mem.get_or_set(key, loader)):
            with pytest.raises(TypeError):
                await call
    with pytest.raises(LimitError):
        await mem.get(10**5000)
    assert list((await mem.get_many(["1", 2, 1, "1"])).items()) == [("1", 1), (1, 1)]


@given(st.lists(st.text(st.characters(exclude_categories=()), min_size=1) | st.integers(), max_size=3))
def test_a_namespace_has_the_same_path_by_any_way(segments):
    path = b"".join(paths.segment(checks.key(segment)) for segment in segments)
    if len(path) < 400:
        assert scope_of(TieredMemory(":memory:", registry=None).namespace(*segments)).path == path
