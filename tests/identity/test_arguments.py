"""What of a call's arguments goes into its key and its tags."""

import asyncio
import functools
import operator
import secrets
from dataclasses import dataclass, field, make_dataclass
from typing import Literal

import pydantic
import pytest

from tests.fakes import Pause, listed, turns
from tests.identity.modules import run
from tieredmem import EncodeError

on_sqlite = pytest.mark.sqlite_only


class User:
    def __init__(self, name):
        self.name = name


@dataclass
class Team:
    lead: object


async def test_ignored_arguments_are_left_out_however_they_are_passed(mem):
    class Shop:
        @mem.cached(ignore=["self", "db"])
        async def price(self, db, item, count=1):
            return item * count

    for _ in range(40):
        assert await Shop().price(object(), "a") == await Shop().price(db=object(), item="a") == "a"
        assert await Shop().price(object(), "b", 2) == "bb"
    assert Shop.price.stats().loads == 2
    await Shop().price.invalidate(None, "a")
    await Shop().price(None, "a")
    assert Shop.price.stats().loads == 3


async def test_the_order_of_a_dict_counts_but_invalidate_reaches_every_order(mem):
    @mem.cached
    async def columns(row, **more):
        return [*row["cells"], *more]

    calls = [
        ({"a": 1, "b": 2}, {"x": 1, "y": 2}),
        ({"b": 2, "a": 1}, {"x": 1, "y": 2}),
        ({"a": 1, "b": 2}, {"y": 2, "x": 1}),
    ]
    for loads in (3, 6):
        for row, more in calls * 20:
            assert await columns({"cells": row}, **more) == [*row, *more]
        assert columns.stats().loads == loads
        await columns.invalidate({"cells": {"b": 2, "a": 1}}, y=2, x=1)


@on_sqlite
async def test_equal_sets_are_one_argument(mem):
    count = mem.cached(lambda members: len(members))
    assert list({0, 8}) != list({8, 0})
    assert (count({0, 8}), count({8, 0}), count.stats().loads) == (2, 2, 1)


@on_sqlite
async def test_a_default_is_not_taken_for_what_a_decorator_fills_in(mem):
    async def greet(name, language="en"):
        return name, language

    @mem.cached
    @functools.wraps(greet)
    async def in_german(*args, **kwargs):
        return await greet(*args, **{"language": "de", **kwargs})

    for loads in (2, 4):
        assert [await in_german("a"), await in_german("a", language="en")] == [("a", "de"), ("a", "en")]
        assert in_german.stats().loads == loads
        await in_german.invalidate("a")


@on_sqlite
async def test_what_a_partial_or_a_bound_method_holds_is_read_on_each_call(mem):
    @dataclass
    class Basket:
        prices: list

        def total(self):
            return sum(self.prices)

    basket = Basket([1])
    totals = mem.cached(basket.total), mem.cached(functools.partial(Basket.total, basket))
    for expected in (1, 3):
        assert [total() for total in totals * 30] == [expected] * 60
        basket.prices.append(2)
    with pytest.raises(EncodeError, match="'name'"):
        mem.cached(functools.partial(lambda name: name, User("a")))


@on_sqlite
async def test_a_refresh_does_not_store_a_changed_arguments_result_under_the_old_one(mem, clock):
    @mem.cached(ttl=1, stale_ttl=100)
    async def total(prices):
        return sum(prices)

    await total(prices := [1])
    clock.advance(2)
    await total(prices)
    prices.append(2)
    await mem.drain()
    assert await total([1]) == 1


@on_sqlite
async def test_a_caller_does_not_share_a_load_whose_argument_has_changed(mem):
    pause = Pause()

    @mem.cached(ignore=["pause"])
    async def total(prices):
        await pause.hold()
        return sum(prices)

    first = asyncio.create_task(total(prices := [1]))
    await pause.reached.wait()
    second = asyncio.create_task(total([1]))
    await turns()
    prices.append(2)
    pause.resume()
    assert (await first, await second, await total([1])) == (3, 1, 1)


@on_sqlite
async def test_an_argument_that_repeats_its_parts_is_described_at_once(mem):
    doubled = ("x" * 2**20,)
    for _ in range(60):
        doubled = (doubled, doubled)
    assert mem.cached(lambda tree: len(tree))(doubled) == 2


WITHOUT_TEXT = {
    "object": User("a"),
    "list": [User("a")],
    "dict": {"k": (User("a"),)},
    "dataclass": Team([User("a")]),
    "function": [lambda: 1],
    "repr alone": type("Headers", (), {"__repr__": lambda self: "Headers([secure])"})(),
    "secret": pydantic.SecretStr("a"),
    "secret in a list": [pydantic.SecretStr("a")],
}


@on_sqlite
@pytest.mark.parametrize("users", WITHOUT_TEXT.values(), ids=WITHOUT_TEXT)
@pytest.mark.parametrize("options", [{"key": "names:{users}"}, {"key": "k", "tags": ["{users!r}"]}])
async def test_a_template_refuses_a_value_whose_text_does_not_say_what_it_is(mem, users, options):
    with pytest.raises(EncodeError, match="no text of its own"):
        mem.cached(**options)(lambda users: 1)(users)


@on_sqlite
async def test_a_template_takes_text_that_only_looks_like_an_address_and_sorts_sets(mem):
    named = mem.cached(key="{users}", tags=["{{literal}}"])(lambda users: 1)
    await mem.open()
    for users in (["<User object at 0x7f0123456789>", "****"], {8, 0}):
        named(users)
    assert await listed(mem.keys()) == ["['<User object at 0x7f0123456789>', '****']", "{0, 8}"]
    assert (await mem.entry("{0, 8}")).tags == ("{literal}",)


@on_sqlite
@pytest.mark.parametrize("template", ["{itme}", "{}", "{0}", "{item"])
@pytest.mark.parametrize("option", ["key", "tags"])
async def test_a_template_that_names_no_parameter_is_refused(mem, option, template):
    with pytest.raises(ValueError, match=r"names no parameter|expected '}'"):
        mem.cached(**{option: template if option == "key" else [template]})(lambda item: item)


DIAGNOSIS = "@mem.cached\nasync def diagnose(name):\n    runs.append(name)"


async def test_with_encryption_a_guessed_argument_cannot_be_confirmed(make, new_location):
    keys = []
    for options in ({}, {"encryption_key": secrets.token_bytes(32)}, {"encryption_key": secrets.token_bytes(32)}):
        mem = make(new_location(), **options)
        await run(DIAGNOSIS, mem=mem, runs=[]).diagnose("a guess")
        keys += await listed(mem.keys())
    assert len(set(keys)) == 3


async def test_workers_invalidate_each_others_results_while_the_key_is_changed(make):
    old, new = secrets.token_bytes(32), secrets.token_bytes(32)
    memories = make(encryption_key=[old, new]), make(encryption_key=[new, old])
    lagging, ahead = (run(DIAGNOSIS, mem=mem, runs=[]) for mem in memories)
    await lagging.diagnose("a")
    await memories[0].flush()
    await ahead.diagnose.invalidate("a")
    await memories[1].flush()
    await memories[0].catch_up()
    await lagging.diagnose("a")
    assert lagging.runs == ["a", "a"]


def with_connection(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("connection", *args, **kwargs)

    return wrapper


def handing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return operator.call(function, *args, **kwargs)

    return wrapper


@on_sqlite
@pytest.mark.parametrize("options", [{"ignore": ["db"]}, {"key": "{user}"}, {"tags": ["{user}"]}])
async def test_arguments_are_not_named_through_a_decorator_that_adds_some_before_them(mem, options):
    def orders(db, user, page=1):
        return user

    with pytest.raises(EncodeError, match="put @cached below"):
        mem.cached(**options)(with_connection(orders))
    for function in (with_connection(mem.cached(**options)(orders)), mem.cached(with_connection(orders))):
        assert [function("a", 1), function("b", 1)] == ["a", "b"]
    assert mem.cached(**options)(handing_on(orders))("connection", "c") == "c"


@on_sqlite
async def test_classes_of_one_name_are_told_apart_by_their_fields(mem):
    schema_of = mem.cached(lambda cls: str(pydantic.TypeAdapter(cls).json_schema()))
    classes = [
        pydantic.create_model("Answer", **{name: field})
        for name in ("name", "iban")
        for field in (str, Literal["a"], Literal["b"], (str, pydantic.Field(description="In full")))
    ]
    classes += [make_dataclass("Answer", [field]) for field in (("a", int), ("a", str), ("b", int))]
    await mem.open()
    assert len({schema_of(cls) for cls in classes * 2}) == schema_of.stats().loads == len(classes)


@dataclass
class Hiding:
    secret: int = field(repr=False)


@on_sqlite
@pytest.mark.parametrize("calls", [[("a:b", "c"), ("a", "b:c")], [(Hiding(1), 0), (Hiding(2), 0)]])
async def test_values_that_give_a_template_the_same_text_do_not_share_a_result(mem, calls):
    @mem.cached(key="{a}:{b}")
    async def first(a, b):
        return getattr(a, "secret", a)

    assert [await first(*call) for call in calls * 30] == [getattr(a, "secret", a) for a, _ in calls * 30]
