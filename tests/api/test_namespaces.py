import pytest

from tests.fakes import listed
from tieredmem import LimitError, ReadOnlyError

LOOKALIKES = [
    *((name,) for name in ("foo", "foobar", "a", "a_", "a%", "ab", "a:b", "a\0b", "a\0", "a\1", "a\1\1", "~log", "%")),
    ("a", "b"),
    ("a", "\0"),
]


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.parametrize("operation", ["clear", "erase"])
async def test_removing_a_namespace_spares_those_that_look_like_it(make, operation, flushed):
    mem = make(":memory:", l1_entries=3, l2_bytes=0)
    for target in LOOKALIKES:
        for path in LOOKALIKES:
            await mem.namespace(*path).set("k", path, durable=flushed)
        await getattr(mem.namespace(*target), operation)()
        await mem.flush()
        gone = [path for path in LOOKALIKES if await mem.namespace(*path).get("k") != path]
        assert gone == [path for path in LOOKALIKES if path == target or (operation == "erase" and path[:1] == target)]


async def test_clear_takes_keys_and_logs_but_not_children(mem):
    user = mem.namespace("user")
    await user.set("k", 1)
    await user.log("l").append(1)
    await user.namespace("child").set("k", 2)
    await user.clear()
    assert (await user.count(), await user.log("l").size()) == (0, 0)
    assert await mem.namespace("user", "child").get("k") == 2


async def test_namespaces_are_listed_in_order_across_pages(mem, clock):
    names = sorted({*(str(n) for n in range(1200)), *(path[0] for path in LOOKALIKES)})
    for index, name in enumerate(names):
        if index == 700:
            await mem.flush()
        space = mem.namespace(name)
        await (space.log("l").append(1) if index % 2 else space.namespace("deep").set("k", 1))
    await mem.namespace("expired").set("k", 1, ttl=1)
    clock.advance(2)
    async with mem.namespace("only locked").lock("l"):
        assert await listed(mem.namespaces()) == names
    assert await listed(mem.namespace(names[1]).namespaces()) == []


async def test_a_handle_outlives_its_namespace_in_the_tiers(mem):
    handle = mem.namespace("user", 1)
    for value in range(3):
        await mem.namespace("user", "1").set("k", value)
        assert [await handle.get("k") for _ in range(2)] == [value] * 2
        await handle.delete("k")
        assert await handle.get("k") is None


async def test_a_namespace_in_ram_is_reached_by_its_own_names_alone(mem):
    numbers = [0, 1, -1, 10, 10**19 - 1, 10**19, 2**300]
    texts = ["00", "01", "-0", "+1", " 1", "1\n", "1_0", "1.0", "\N{ARABIC-INDIC DIGIT ONE}", "1\0", "True", "\ud800"]
    for name in (*numbers, *texts):
        await mem.namespace("user", name).set("k", str(name))
    await mem.namespace("user").log("l").append(1)
    await mem.namespace("user").log("l").tail(1)
    for name in (*numbers, *map(str, numbers), *texts):
        assert await mem.namespace("user", name).get("k") == str(name)
        assert await mem.namespace("user").namespace(name).get("k") == str(name)
    for equal_to_a_name in (True, False, 1.0, b"\xfelog\0"):
        with pytest.raises(TypeError, match="namespace"):
            mem.namespace("user", equal_to_a_name)


@pytest.mark.parametrize(
    ("segments", "error"), [([None], TypeError), ([""], ValueError), (["x" * 256] * 2, LimitError)]
)
async def test_a_bad_path_is_refused(mem, segments, error):
    with pytest.raises(error, match="namespace"):
        mem.namespace(*segments)


@pytest.mark.parametrize("character", ["x", "\0", "\1"])
async def test_a_path_may_take_512_bytes(mem, character):
    await mem.namespace(character * 512).set("k", 1, durable=True)
    assert await listed(mem.namespaces()) == [character * 512]
    with pytest.raises(LimitError):
        mem.namespace(character * 513)


async def test_a_read_only_handle_and_its_children_cannot_write(mem):
    async def loader():
        return "loaded"

    await mem.namespace("a", "b").set("k", 1)
    view = mem.namespace("a", readonly=True).namespace("b")
    log = view.log("l")
    writes = [
        *(view.clear, view.erase, view.batch, view.epoch, log.pop, log.clear),
        *(lambda call=call: call("k", 1) for call in (view.set, view.add, view.touch, view.incr)),
        *(
            lambda call=call: call(1)
            for call in (view.delete, view.pop, view.invalidate, view.lock, log.append, log.delete)
        ),
    ]
    for write in writes:
        with pytest.raises(ReadOnlyError):
            await write()
    assert await view.get_or_set("other", loader) == "loaded"
    assert await listed(view.items()) == [("k", 1)]
