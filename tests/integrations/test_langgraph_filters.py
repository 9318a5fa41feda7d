"""The store's filters, beside those of LangGraph's own stores wherever one of them has the feature."""

import asyncio
import re
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from tieredmem import TieredMemory
from tieredmem.integrations.langgraph import TieredStore

BIG = 2**53
numbers = st.integers(-1, 2) | st.just(0.5)
words = st.sampled_from(["cake", "tea"])
values = st.fixed_dictionaries({"n": numbers, "a": st.fixed_dictionaries({"n": numbers, "word": words})})


def conditions(operands):
    names = st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
    return operands | st.dictionaries(names, operands, min_size=1, max_size=2)


def joined(filters):
    return st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(filters, max_size=3), min_size=1)


nested = st.fixed_dictionaries(
    {},
    optional={
        "n": conditions(numbers),
        "a": st.fixed_dictionaries({}, optional={"n": conditions(numbers), "word": words}),
        "absent": st.none() | numbers,
    },
)
dotted = st.fixed_dictionaries(
    {},
    optional={
        "n": conditions(numbers),
        "a.n": conditions(numbers),
        "a.word": conditions(words),
        "n.absent": st.none() | numbers,
    },
)


async def found(memory, values, filter):
    store = TieredStore(memory, durable=False)
    for key, value in enumerate(values):
        await store.aput(("u",), str(key), value)
    return {int(item.key) for item in await store.asearch(("u",), filter=filter, limit=99)}


def compare(peer, values, filter):
    """Neither peer has `$and` or `$or`, so those are the intersection and the union of its answers."""

    def expected(filter):
        plain = {name: wanted for name, wanted in filter.items() if name not in ("$and", "$or")}
        keys = {int(item.key) for item in peer.search(("u",), filter=plain, limit=99)}
        keys = keys.intersection(*map(expected, filter.get("$and", [])))
        return keys & set().union(*map(expected, filter["$or"])) if "$or" in filter else keys

    async def ours():
        async with TieredMemory(":memory:", registry=None) as memory:
            return await found(memory, values, filter)

    for key, value in enumerate(values):
        peer.put(("u",), str(key), value)
    assert asyncio.run(ours()) == expected(filter)


@settings(max_examples=60)
@given(st.lists(values, min_size=4, max_size=8), st.recursive(nested, joined, max_leaves=4))
def test_nested_filters_answer_as_the_memory_store_does(values, filter):
    compare(InMemoryStore(), values, filter)


@settings(max_examples=60)
@given(st.lists(values, min_size=4, max_size=8), st.recursive(dotted, joined, max_leaves=4))
def test_dotted_paths_answer_as_the_sqlite_store_does(values, filter):
    with SqliteStore.from_conn_string(":memory:") as peer:
        peer.setup()
        compare(peer, values, filter)


@pytest.mark.parametrize(
    ("values", "filter", "expected"),
    [
        ([{"n": BIG}, {"n": BIG + 1}], {"n": BIG + 1}, {1}),
        ([{"n": BIG}, {"n": BIG + 1}, {"n": str(BIG + 1)}, {"n": 10**400}], {"n": {"$gt": BIG}}, {1, 2, 3}),
        ([{"n": BIG}, {"n": BIG + 1}, {"n": float(BIG)}], {"n": {"$lt": BIG + 1}}, {0, 2}),
        ([{"a.b": 1}, {"a": {"b": 1}}, {"a.b": 2, "a": {"b": 1}}], {"a.b": 1}, {0, 1}),
        ([{"$schema": "x"}, {}], {"$schema": "x"}, {0}),
        ([{"on": date(2030, 1, 2)}, {"on": date(2020, 1, 2)}, {"on": "x"}], {"on": {"$gt": date(2025, 1, 1)}}, {0}),
    ],
)
async def test_large_integers_odd_names_and_dates_are_compared_exactly(mem, values, filter, expected):
    assert await found(mem, values, filter) == expected


@pytest.mark.parametrize(
    ("filter", "name"),
    [
        ({"$not": {"n": 1}}, "$not"),
        ({"$xor": [{"n": 1}]}, "$xor"),
        ({"$gt": 1}, "$gt"),
        ({"$or": {"n": 1}}, "$or"),
        ({"$or": [{}, {"n": {"$in": [1]}}]}, "$in"),
        ({"n": {"$and": [1]}}, "$and"),
        ({"a": {"b": {"$regex": "x"}}}, "$regex"),
        ({"n": {"$lt": None}}, "$lt"),
    ],
)
async def test_a_misused_operator_is_named_even_if_nothing_is_stored(mem, filter, name):
    with pytest.raises(ValueError, match=re.escape(name)):
        await found(mem, [], filter)
