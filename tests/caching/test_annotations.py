"""A function either works under `@cached`, or is refused at import with the argument to add."""

import enum
import pickle
import re
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypedDict

import numpy
import pytest
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, HttpUrl

from tieredmem import DecodeError, EncodeError


class Tier(enum.Enum):
    FREE = 1


@dataclass
class Plan:
    tier: Tier


class Account(TypedDict):
    plans: list[Plan]


class Client:
    def __init__(self):
        self.lock = threading.Lock()


@dataclass
class Services:
    client: Client


@dataclass
class MaybeConnected:
    client: Client | None = None


class Contact(BaseModel):
    pattern: re.Pattern[str]
    site: HttpUrl


class Connected(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    client: Client


class Shape(ABC):
    @abstractmethod
    def area(self): ...


class Named(Protocol):
    name: str


def returning(annotation, value=None):
    async def function():
        return value

    function.__annotations__["return"] = annotation
    return function


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Plan, Plan(Tier.FREE)),
        ("list[Plan] | None", [Plan(Tier.FREE)]),
        (Annotated[Mapping[str, Sequence[Plan]], "note"], {"a": [Plan(Tier.FREE)]}),
        (Account, {"plans": [Plan(Tier.FREE)]}),
        (Literal[Tier.FREE], Tier.FREE),
    ],
)
async def test_a_return_annotation_registers_its_classes_so_that_results_outlast_a_restart(make, annotation, value):
    first, second = make(), make()
    assert await first.cached(key="k")(returning(annotation, value))() == value
    await first.flush()
    function = second.cached(key="k")(returning(annotation, value))
    assert (await function(), function.stats().loads) == (value, 0)


async def test_an_annotation_may_name_a_class_that_is_defined_later(make, monkeypatch):
    first, second = make(), make()
    functions = [mem.cached(key="k")(returning("Later", Plan(Tier.FREE))) for mem in (first, second)]
    monkeypatch.setitem(globals(), "Later", Plan)
    await functions[0]()
    await first.flush()
    assert (await functions[1](), functions[1].stats().loads) == (Plan(Tier.FREE), 0)


async def test_a_result_whose_class_no_annotation_names_is_cached_too(mem):
    function = mem.cached(key="k")(returning(Any, {"plan": Plan(Tier.FREE)}))
    assert await function() == await function() == {"plan": Plan(Tier.FREE)}
    assert function.stats().loads == 1


async def test_get_registers_the_classes_of_its_type(mem, make):
    mem.register(Plan)
    await mem.set("k", [Plan(Tier.FREE)], durable=True)
    with pytest.raises(DecodeError):
        await make().get("k")
    assert await make().get("k", type=list[Plan]) == make().sync.get("k", type=list[Plan]) == [Plan(Tier.FREE)]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "annotation", [Client, Client | None, Plan | Client, dict[str, list[Client]], Services, Connected, Iterator[int]]
)
def test_a_result_that_can_never_be_stored_is_refused_when_decorating(mem, annotation):
    with pytest.raises(EncodeError, match=r"hold a (Client|Iterator); add serializer=pickle"):
        mem.cached(returning(annotation))
    mem.cached(serializer=pickle)(returning(annotation))


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "annotation",
    [None, Any, object, Shape, Named, Path, HttpUrl, NDArray[numpy.float32], MaybeConnected, Contact, "Unknown", dict],
)
def test_a_result_that_may_be_storable_is_let_through(mem, annotation):
    assert mem.cached(returning(annotation)).stats().loads == 0


async def test_a_class_with_converters_and_a_result_that_cache_if_turns_down_are_not_refused(mem):
    picky = mem.cached(key="k", cache_if=lambda result: type(result) is Plan)(returning(Plan | Client, Client()))
    assert type(await picky()) is Client
    mem.register(Client, encode=lambda _: None, decode=lambda _: Client())
    assert type(await mem.cached(key="k")(returning(Services, Services(Client())))()) is Services


@pytest.mark.sqlite_only
def test_a_stream_is_judged_by_its_items_and_a_function_that_returns_one_is_told_to_yield(mem):
    async def clients() -> AsyncIterator[Client]:
        yield Client()

    with pytest.raises(EncodeError, match="hold a Client"):
        mem.cached(clients)
    with pytest.raises(EncodeError, match="yield its items"):
        mem.cached(returning(AsyncIterator[str]))


async def test_arguments_that_can_be_no_key_are_refused_together_when_decorating(mem):
    async def search(query: str, plan: Plan, link: socket.socket, services: Services, spare: Client | None = None):
        return query

    with pytest.raises(EncodeError, match=r"'link' holds a socket and 'services' holds a Client.*ignore=\['link', 'se"):
        mem.cached(search)
    cached = mem.cached(ignore=["link", "services"])(search)
    assert await cached("tea", Plan(Tier.FREE), object(), object()) == "tea"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("sort", ["plain", "inherited", "dataclass"])
def test_a_method_of_a_class_whose_instances_can_be_no_key_is_refused_with_its_class(mem, sort):
    def define(**options):
        async def price(self, item):
            return 1

        price.__qualname__ = "Shop.price"
        body = {"price": mem.cached(**options)(price)}
        body |= {"plain": {"__init__": Client.__init__}, "dataclass": {"__annotations__": {"client": Client}}}.get(
            sort, {}
        )
        return type("Shop", (Client,) if sort == "inherited" else (), body)

    with pytest.raises((EncodeError, RuntimeError)) as refusal:  # Python 3.11 wraps it
        define()
    assert "add ignore=['self']" in str(refusal.value.__cause__ or refusal.value)
    define(ignore=["self"])
    define(key="price:{item}")


@pytest.mark.sqlite_only
@pytest.mark.parametrize("option", ["key", "namespace", "tags"])
def test_a_function_of_the_arguments_that_cannot_take_them_is_refused_when_decorating(mem, option):
    with pytest.raises(TypeError, match=rf"{option}= .* must take \(user, item, detail\)"):
        mem.cached(**{option: lambda user: user})(lambda user, item, detail=False: 1)
    mem.cached(**{option: lambda user, **rest: user})(lambda user, item, detail=False: 1)
