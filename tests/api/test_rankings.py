import asyncio
import enum
import io
import random
from uuid import UUID

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.fakes import listed
from tieredmem import ExportFormatError, LimitError, ReadOnlyError
from tieredmem._core.ordered import sortable

SCORES = st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
MEMBERS = [1, 9, 10, "10", "a", "a b", "茶", "\0", UUID(int=5), -3]


@given(SCORES, SCORES)
@example(2**63 - 1, 2**63 - 2)
@example(2**53 + 1, 2.0**53)
@example(0, -0.0)
def test_places_sort_as_their_numbers_do(one, other):
    assert (sortable(one) < sortable(other), sortable(one) == sortable(other)) == (one < other, one == other)


@pytest.mark.parametrize("seed", range(2))
async def test_a_ranking_matches_a_plain_model(make, seed):
    choose, memories, model = random.Random(seed), [make(), make()], {}
    for _ in range(120):
        writer, reader = (choose.choice(memories) for _ in range(2))
        xp, member, number = writer.ranking("xp"), choose.choice(MEMBERS), choose.choice([1, 1, -1, 0, 0.5, 2**53])
        name = str(member)
        match choose.choices(["incr", "set", "remove", "clear"], [20, 8, 8, 1])[0]:
            case "incr":
                model[name] = member, model.get(name, (None, 0))[1] + number
                assert await xp.incr(member, number) == model[name][1]
            case "set":
                model[name] = member, number
                await xp.set(member, number)
            case "remove":
                assert await xp.remove(member) == (model.pop(name, None) is not None)
            case "clear":
                model.clear()
                await xp.clear()
        await reader.catch_up()
        xp, order = reader.ranking("xp"), sorted(model, key=lambda name: (-model[name][1], name))
        n, offset = choose.randrange(12), choose.randrange(4)
        assert await xp.top(n, offset) == [model[name] for name in order[offset : offset + n]]
        assert await xp.rank(member) == (order.index(name) + 1 if name in model else None)
        assert (await xp.score(member), await xp.size()) == (model.get(name, (None, None))[1], len(model))


async def test_concurrent_changes_from_two_memories_all_count_and_pages_join_up(make):
    boards = [make().ranking("xp"), make().ranking("xp")]
    await asyncio.gather(*(board.incr(member, member) for member in range(1200) for board in boards))
    xp = make().ranking("xp")
    assert await xp.top(700, offset=600) == [(member, 2 * member) for member in range(599, -1, -1)]
    assert (await xp.size(), await xp.rank(0), await xp.rank(1199)) == (1200, 1200, 1)


@pytest.mark.sqlite_only
async def test_bad_arguments_are_refused_with_their_cause_and_change_nothing(mem):
    xp = mem.ranking("xp")
    await xp.set("a", 1e308)
    await xp.set("b", 2**63)
    for call, error, cause in [
        (xp.set("a", float("nan")), ValueError, "finite"),
        (xp.incr("a", float("-inf")), ValueError, "finite"),
        (xp.incr("a", 1e308), ValueError, "finite"),
        (xp.incr("b"), ValueError, r"2\*\*63"),
        (xp.set("a", "1"), TypeError, "int or a float"),
        (xp.set("a", True), TypeError, "bool"),
        (xp.incr(1.5), TypeError, "member"),
        (xp.incr("é" * 257), LimitError, "512"),
        (xp.top(-1), ValueError, "at least 0"),
        (mem.namespace(readonly=True).ranking("xp").incr("a"), ReadOnlyError, "read-only"),
    ]:
        with pytest.raises(error, match=cause):
            await call
    assert await xp.top() == [("a", 1e308), ("b", 2**63)]


async def test_a_ranking_is_apart_from_keys_and_goes_with_its_namespace(mem):
    guild = mem.namespace("guild", 1)
    await guild.ranking("xp").incr(enum.IntEnum("Role", "ADMIN").ADMIN)
    await guild.clear()
    assert await listed(guild.keys()) == await listed(guild.namespaces()) == await guild.ranking("other").top() == []
    assert await asyncio.to_thread(guild.sync.ranking("xp").top) == [(1, 1)]
    await guild.erase()
    assert (await guild.ranking("xp").top(), await guild.ranking("xp").size()) == ([], 0)


async def test_an_import_merges_with_the_members_that_are_there(make):
    mem, exported = make(encryption_key=b"k" * 32), io.StringIO()
    xp = mem.ranking("xp")
    await xp.set(UUID(int=1), 5)
    await xp.set(2, 3)
    assert await mem.export(exported) == 2
    await xp.set(2, 9)
    await xp.set("new", 4)
    await mem.import_(io.StringIO(exported.getvalue()))
    assert (await xp.top(), await xp.size()) == ([(UUID(int=1), 5), ("new", 4), (2, 3)], 3)
    with pytest.raises(ExportFormatError, match="line 2"):
        await mem.import_(io.StringIO(exported.getvalue().replace('"score"', '"points"')))
