"""A closed-over variable counts as an argument, and what cannot be one is refused."""

import asyncio
import enum
import functools
import json
import math
import operator
import random
import re
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

from tests.fakes import Pause
from tieredmem import EncodeError

on_sqlite = pytest.mark.sqlite_only


@dataclass(frozen=True)
class Tenant:
    name: object

    def greet(self):
        return self.name


class Frozen(pydantic.BaseModel, frozen=True):
    name: str


class Plan(enum.Enum):
    FREE = 1
    PAID = 2


class Client:
    def fetch(self): ...


def adder(n):
    return lambda x: x + n


def class_with(number):
    class Config:
        rate = number

    return Config


def class_returning(number):
    class Config:
        def rate(self):
            return number

    return Config


PAIRS = {
    "numbers": (1, True),
    "zeros": (0.0, -0.0),
    "decimals": (Decimal("1.0"), Decimal("1.00")),
    "moments": (datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)),
    "paths": (Path("a"), Path("b")),
    "patterns": (re.compile("a"), re.compile("a", re.I)),
    "tuples": ((1, ("a",)), (1, ("b",))),
    "named tuples": (namedtuple("Point", "x")(1), (1,)),
    "members": (Plan.FREE, Plan.PAID),
    "dataclasses": (Tenant("a"), Tenant("b")),
    "models": (Frozen(name="a"), Frozen(name="b")),
    "built-ins": (min, max),
    "library functions": (math.sin, math.cos),
    "functions of one hidden object": (random.random, random.choice),
    "methods of a class": (str.upper, str.lower),
    "bound methods": (Tenant("a").greet, Tenant("b").greet),
    "built-in methods": (", ".join, "; ".join),
    "getters": (operator.itemgetter(0), operator.itemgetter(1)),
    "closures": (adder(1), adder(2)),
    "lambdas": (lambda: 1, lambda: 2),
    "defaults": tuple(lambda n=n: n for n in (1, 2)),
    "memoised functions": (functools.cache(adder(1)), functools.cache(adder(2))),
    "partials": (functools.partial(max, 1), functools.partial(max, 2)),
    "keywords of partials": (functools.partial(int, base=2), functools.partial(int, base=8)),
    "classes": (int, float),
    "classes of one factory": (class_with(1), class_with(2)),
    "methods of such classes": (class_returning(1), class_returning(2)),
    "forms": (list[int], list[str]),
    "modules": (json, re),
}


def shower(mem, held, **options):
    @mem.cached(**options)
    async def show():
        return repr(held), id(held)

    return show


@on_sqlite
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
async def test_a_factorys_functions_differ_by_any_immutable_value(mem, pair):
    held = [*pair, *pair]
    assert [await shower(mem, each)() for each in held] == [(repr(each), id(each)) for each in held]
    assert mem.stats().loads == 2


@on_sqlite
async def test_a_handle_counts_by_its_path_and_its_store(mem, make, new_location):
    elsewhere = make(new_location())
    handles = [mem, mem.namespace("a"), mem.namespace("b"), mem.log("a"), mem.log("b"), elsewhere.namespace("a")]
    for _ in range(2):
        assert [(await shower(mem, each)())[1] for each in handles] == list(map(id, handles))
    assert mem.stats().loads == len(handles)


MUTABLE = {
    "dict": {"language": "de"},
    "list": [],
    "object": Client(),
    "tuple with a list": (1, []),
    "frozen with a list": Tenant([]),
    "method of an object": Client().fetch,
    "method of a dict": {}.get,
    "partial of an object": functools.partial(print, Client()),
    "function over a list": adder([]),
}


@on_sqlite
@pytest.mark.parametrize("held", MUTABLE.values(), ids=MUTABLE)
async def test_anything_else_is_refused_when_decorating_until_the_user_decides(mem, held):
    with pytest.raises(EncodeError, match=r"closes over 'held'.*ignore=\['held'\].*key="):
        shower(mem, held)
    assert await shower(mem, held, ignore=["held"])() == await shower(mem, 1, ignore=["held"])()
    assert await shower(mem, held, key="k")() == await mem.get("k")


async def test_a_variable_is_read_on_each_call(mem):
    rate = 2

    @mem.cached
    async def price(n):
        return n * rate

    @mem.cached
    async def total(n):
        return await price(n) + 1

    for rate in (2, 3, 2.0, 2):
        for _ in range(40):
            assert repr([await price(10), await total(10)]) == repr([10 * rate, 10 * rate + 1])
    assert (price.stats().loads, total.stats().loads) == (3, 3)


@on_sqlite
async def test_a_variable_that_is_bound_later_is_judged_at_the_call(mem):
    @mem.cached
    async def look_up(name):
        return settings[name]

    settings = {"a": 1}
    with pytest.raises(EncodeError, match="'settings'"):
        await look_up("a")
    settings = (1, 2)
    assert await look_up(1) == 2


@on_sqlite
async def test_a_variable_that_the_function_assigns_is_refused(mem):
    count = 0

    async def directly():
        nonlocal count
        count += 1

    async def inside():
        def reset():
            nonlocal count
            count = 0

    for function in (directly, inside):
        with pytest.raises(EncodeError, match=r"'count'.*assigned"):
            mem.cached(function)
    await mem.cached(ignore=["count"])(directly)()


@on_sqlite
async def test_a_local_function_may_call_itself(mem):
    @mem.cached
    async def fib(n):
        return n if n < 2 else await fib(n - 1) + await fib(n - 2)

    assert (await fib(30), fib.stats().loads) == (832040, 31)


@on_sqlite
async def test_a_result_is_not_stored_if_a_variable_changed_while_it_was_made(mem):
    rate, pause = 2, Pause()

    @mem.cached(ignore=["pause"])
    async def price(n):
        await pause.hold()
        return n * rate

    call = asyncio.create_task(price(10))
    await pause.reached.wait()
    rate = 3
    pause.resume()
    assert await call == 30
    rate = 2
    assert await price(10) == 20


def supplying(client):
    def decorate(function):
        @functools.wraps(function)
        async def wrapper(*args, **kwargs):
            return await function(client, *args, **kwargs)

        return wrapper

    return decorate


@on_sqlite
async def test_another_decorator_is_refused_only_when_it_wraps_one_function_over_two_objects(mem):
    async def whose(client):
        return id(client)

    async def other(client):
        return -id(client)

    first, second = Client(), Client()
    for _ in range(2):
        assert await mem.cached(supplying(first)(whose))() == id(first)
    assert await mem.cached(supplying(second)(other))() == -id(second)
    with pytest.raises(EncodeError, match=r"two uses.*Client.*key="):
        mem.cached(supplying(second)(whose))
    assert await mem.namespace("second").cached(supplying(second)(whose))() == id(second)
    assert await mem.cached(supplying("text")(whose))() == id("text")


@on_sqlite
async def test_a_default_that_no_key_can_hold_is_refused_once_it_differs(mem):
    def make(client, **options):
        return mem.cached(**options)(lambda client=client: id(client))

    first = Client()
    assert make(first)() == make(first)() == id(first)
    with pytest.raises(EncodeError, match="two uses"):
        make(Client())
    assert make(Client(), ignore=["client"])


@on_sqlite
async def test_classes_of_one_factory_that_hold_different_objects_are_refused(mem):
    await shower(mem, class_with({"a": 1}))()
    with pytest.raises(EncodeError, match="several classes"):
        shower(mem, class_with({"a": 2}))


@on_sqlite
async def test_ignore_takes_only_names_that_the_function_has(mem):
    with pytest.raises(ValueError, match="'hled'"):
        shower(mem, 1, ignore=["hled"])
    with pytest.raises(TypeError, match="list of names"):
        shower(mem, 1, ignore=[0])
