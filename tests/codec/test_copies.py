from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.audit import audit
from tieredmem._codec.copies import copier

plain = st.recursive(
    st.none() | st.integers() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
)


def containers(value):
    if isinstance(value, dict | list):
        yield id(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@given(st.lists(plain) | st.dictionaries(st.text(), plain))
def test_a_copy_is_equal_and_shares_no_container(value):
    copy = copier(value)[0](value)
    assert repr(copy) == repr(value)
    assert set(containers(copy)).isdisjoint(containers(value))


async def test_changing_a_much_read_value_never_reaches_the_cache(mem):
    await mem.set("k", {"list": [{"n": 1}]})
    before = mem.stats().l1_bytes
    for _ in range(100):
        value = await mem.get("k")
        assert value == {"list": [{"n": 1}]}
        value["list"][0]["n"] += 1
        value["list"].append(2)
    assert mem.stats().l1_bytes > before, "it was never kept decoded"
    audit(mem)
    await mem.set("k", ["new"])
    assert await mem.get("k") == ["new"]


@dataclass
class Order:
    items: list
    at: datetime
    extra: tuple


@dataclass(slots=True, frozen=True)
class Slim:
    items: set


class Pair(NamedTuple):
    left: list
    right: int


class Model(pydantic.BaseModel):
    items: list[int] = []
    name: str = "unset"


class Custom:
    def __init__(self, items):
        self.items = items

    def __eq__(self, other):
        return self.items == other.items


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("value", "change"),
    [
        (Order([1], datetime(2025, 1, 1), ([2],)), lambda order: (order.items.append(1), order.extra[0].clear())),
        ({1: Slim({1})}, lambda value: value[1].items.add(2)),
        (Pair([1], 2), lambda pair: pair.left.append(1)),
        (Model(items=[1]), lambda model: (model.items.append(1), setattr(model, "name", "set"))),
        ([bytearray(b"a"), Custom([1])], lambda value: (value[0].clear(), value[1].items.clear())),
    ],
)
async def test_each_reader_of_a_much_read_rich_value_gets_its_own(mem, value, change):
    for cls in (Order, Slim, Pair, Model):
        mem.register(cls)
    mem.register(Custom, encode=lambda custom: custom.items, decode=Custom)
    await mem.set("k", value)
    before = mem.stats().l1_bytes
    for _ in range(100):
        found = await mem.get("k")
        assert (found, type(found)) == (value, type(value))
        change(found)
    assert mem.stats().l1_bytes > before or type(value) is list
    audit(mem)
