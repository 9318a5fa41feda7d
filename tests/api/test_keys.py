import enum
from datetime import timedelta

import pytest

from tests.fakes import listed
from tieredmem import EncodeError, LimitError

TIERS = {
    "l1": {},
    "l2": {"l1_entries": 0},
    "buffer": {"l1_entries": 0, "l2_bytes": 0, "flush_interval": 60},
    "disk": {"l1_entries": 0, "l2_bytes": 0, "durable_at": 0.01},
}


@pytest.fixture(params=TIERS)
def tier(request, make):
    return make(**TIERS[request.param])


@pytest.mark.parametrize("value", [{"a": [1]}, [[1]], ([1],), {1: [1]}])
async def test_a_value_is_a_snapshot_in_every_tier(tier, value):
    def inner(outer):
        return next(iter(outer.values() if isinstance(outer, dict) else outer))

    await tier.set("k", value)
    inner(value).append("changed after set")
    for _ in range(3):
        found = inner(await tier.get("k"))
        assert found == [1]
        found.append("changed after get")
    inner(value).pop()


async def test_a_stored_none_is_a_hit(tier):
    await tier.set("k", None)
    assert await tier.get("k", "default") is None
    assert await tier.get("other", "default") == "default"
    assert await tier.get_many(["other", "k"]) == {"k": None}
    assert await tier.contains("k")


async def test_overwriting_replaces_the_expiry(tier, clock):
    await tier.set("k", "old", ttl=2)
    clock.advance(1)
    await tier.set("k", "new", ttl=timedelta(seconds=2))
    clock.advance(1.5)
    assert [await tier.get("k") for _ in range(3)] == ["new"] * 3
    clock.advance(0.5)
    assert await tier.get("k") is None


async def test_an_expired_value_does_not_uncover_the_one_before(mem, clock):
    await mem.set("k", "v1", durable=True)
    await mem.set("k", "v2", ttl=1)
    clock.advance(5)
    await mem.close()
    await mem.open()
    assert await mem.get("k") is None


async def test_touch_changes_the_expiry_of_a_live_entry_only(tier, clock):
    await tier.set_many({"live": 1, "forever": 2}, ttl=10)
    await tier.set("dead", 3, ttl=1)
    clock.advance(5)
    for key, ttl in [("live", 10), ("forever", None), ("dead", 10), ("absent", 10)]:
        await tier.touch(key, ttl)
    clock.advance(9)
    assert await listed(tier.keys()) == ["forever", "live"]
    clock.advance(1)
    assert await tier.get_many(["live", "forever", "dead", "absent"]) == {"forever": 2}


async def test_an_entry_is_the_same_after_a_restart(mem, clock):
    await mem.set("k", {(1, 2), (b"x",)}, ttl=5, importance=0.3, tags=["a", 7])
    before = await mem.entry("k")
    await mem.close()
    await mem.open()
    assert await mem.entry("k") == before
    assert (before.value, before.expires_at) == ({(1, 2), (b"x",)}, clock() + 5)
    assert (before.importance, before.tags) == (0.3, ("a", "7"))


async def test_a_version_is_never_used_again(mem):
    versions = set()
    for _ in range(5):
        await mem.set("k", "same")
        versions.add((await mem.entry("k")).version)
        await mem.delete("k")
        await mem.close()
        await mem.open()
    assert len(versions) == 5


class Name(enum.StrEnum):
    KEY = "42"


async def test_an_int_is_the_same_key_as_its_digits(tier):
    await tier.set(42, "answer")
    assert [await tier.get(key) for key in ("42", 42, Name.KEY)] == ["answer"] * 3
    assert await tier.get_many([42, "42"]) == {42: "answer", "42": "answer"}


async def test_keys_may_hold_any_characters_and_are_listed_in_order(tier):
    keys = sorted(["a", "A", "a\0", "a\0b", "a%", "a_", "ab", "\ud800", "\uffff", "😀", " ", "'; --", "é" * 512])
    await tier.set_many({key: key for key in keys})
    assert await listed(tier.items()) == [(key, key) for key in keys]
    assert await listed(tier.keys("a\0")) == ["a\0", "a\0b"]
    assert await tier.count("a%") == 1


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"value": object()}, EncodeError, "object"),
        *(({"ttl": ttl}, ValueError, "ttl") for ttl in (0, -1, float("nan"), timedelta(0))),
        *(({"ttl": ttl}, TypeError, "ttl") for ttl in ("1", True)),
        *(({"importance": bad}, ValueError, "importance") for bad in (0, 0.0, 1.1, -1, float("nan"))),
        *(({"importance": bad}, TypeError, "importance") for bad in ("high", None, True)),
        ({"tags": "one"}, TypeError, "tags"),
        ({"tags": [""]}, ValueError, "tag"),
        ({"tags": range(257)}, LimitError, "tags"),
    ],
)
async def test_a_bad_write_fails_at_the_call_and_the_old_value_stays(mem, arguments, error, cause):
    await mem.set("k", "old")
    with pytest.raises(error, match=cause):
        await mem.set("k", **{"value": "new", **arguments})
    await mem.flush()
    assert await listed(mem.items()) == [("k", "old")]
    assert await mem.get("k") == "old"


@pytest.mark.parametrize(
    ("key", "error"),
    [("", ValueError), ("é" * 513, LimitError), *((key, TypeError) for key in (None, True, 1.0, b"k", ["k"], ("k",)))],
)
async def test_a_bad_key_is_refused_by_every_operation(mem, key, error):
    await mem.set(1, "one")
    for call in (mem.get, mem.contains, mem.entry, mem.delete, mem.incr, mem.pop, lambda key: mem.set(key, 1)):
        with pytest.raises(error, match="key"):
            await call(key)


async def test_set_many_stores_nothing_if_one_item_is_bad(mem):
    with pytest.raises(EncodeError):
        await mem.set_many({"good": 1, "bad": object()})
    assert await mem.count() == 0


async def test_a_scan_merges_queued_writes_across_pages(make):
    mem = make(flush_interval=60)
    expected = {f"{n:05}": n for n in range(0, 3000, 2)}
    await mem.set_many(expected, durable=True)
    expected |= {f"{n:05}": -n for n in range(0, 3100, 3)}
    await mem.set_many({key: value for key, value in expected.items() if value <= 0})
    await mem.delete(*(doomed := [key for key in expected if key.endswith("4")]))
    remaining = sorted((key, value) for key, value in expected.items() if key not in doomed)
    assert await listed(mem.items()) == remaining
    assert await mem.count() == len(remaining)
    assert await mem.get_many(expected) == dict(remaining)


async def test_a_scan_does_not_displace_hot_entries(make):
    mem = make(l1_entries=5, l2_bytes=0)
    await mem.set_many({n: n for n in range(500)}, durable=True)
    await mem.set("hot", 1)
    before = mem.stats()
    assert len(await listed(mem.items())) == 501
    await mem.get("hot")
    assert (mem.stats().l1_evictions, mem.stats().l1_hits) == (before.l1_evictions, before.l1_hits + 1)


async def test_a_tag_belongs_to_its_namespace_and_to_the_value_it_came_with(tier):
    other = tier.namespace("other")
    await tier.set_many({"a": 1, "b": 2}, tags=["t"])
    await other.set("a", 3, tags=["t"])
    await tier.set("b", 4)
    await tier.invalidate("t")
    await tier.set("c", 5, tags=["t"])
    assert await tier.get_many("abc"[i] for i in range(3)) == {"b": 4, "c": 5}
    assert await other.get("a") == 3


@pytest.mark.sqlite_only
async def test_too_many_tags_or_segments_are_refused_without_being_read_to_the_end(mem):
    tags = iter(range(10**8))
    with pytest.raises(LimitError, match="256 tags"):
        await mem.set("k", 1, tags=tags)
    assert next(tags) == 257
    with pytest.raises(LimitError, match="512 bytes"):
        mem.namespace(*range(300_000), None)
