import enum
import sys
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import pydantic
import pytest

from tieredmem import DecodeError, EncodeError


class Plan(enum.Flag):
    FREE = 1
    PAID = 2


@dataclass(frozen=True, slots=True)
class Price:
    cents: int
    plan: Plan = Plan.FREE

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents * 100)


class Point(NamedTuple):
    x: int
    y: int


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(alias="town")


class Account(pydantic.BaseModel, extra="allow"):
    address: Address
    joined: datetime
    note: str = "none"
    hidden: int = pydantic.Field(0, exclude=True)


class Vector:
    def __init__(self, *parts):
        self.parts = parts

    def __eq__(self, other):
        return self.parts == other.parts


def register_all(memory):
    for cls in (Plan, Price, Point, Address, Account):
        memory.register(cls)
    memory.register(Vector, encode=lambda vector: vector.parts, decode=lambda parts: Vector(*parts))
    return memory


async def test_registered_classes_come_back_from_disk_unchanged(make):
    account = Account(address={"town": "Oslo"}, joined="2026-01-02T03:04:05+01:00", hidden=3, extra=(1,))
    value = {Price(3, Plan.FREE | Plan.PAID): [Point(1, 2), account, Vector(1, 2)]}
    await register_all(make()).set("k", value, durable=True)
    found = await register_all(make()).get("k")
    assert found == value
    point, found_account, _ = found[Price(3, Plan.FREE | Plan.PAID)]
    assert type(point) is Point
    assert found_account.model_fields_set == account.model_fields_set


async def test_register_is_a_decorator_and_can_be_repeated(mem):
    for _ in range(2):

        @mem.register
        @dataclass
        class Bare:
            n: int

        @mem.register(name="other")
        @dataclass
        class Named:
            n: int

        await mem.set("k", [Bare(1), Named(2)])
        assert await mem.get("k") == [Bare(1), Named(2)]


async def test_two_classes_cannot_share_a_name(mem):
    mem.register(Price)
    with pytest.raises(ValueError, match="taken"):
        mem.register(Point, name="Price")


async def test_a_class_that_says_nothing_of_its_fields_needs_converters(mem):
    with pytest.raises(TypeError, match="encode="):
        mem.register(Vector)
    with pytest.raises(EncodeError, match="Vector"):
        await mem.set("k", Vector())


async def test_stored_bytes_never_choose_code_to_import(make):
    writer = make()
    writer.register(Point, name="this.Point")
    await writer.set("k", Point(1, 2), durable=True)
    reader = make()
    with pytest.raises(DecodeError, match=r"this\.Point"):
        await reader.get("k")
    assert "this" not in sys.modules
    assert await reader.contains("k")
    reader.register(Point, name="this.Point")
    assert await reader.get("k") == Point(1, 2)


@dataclass
class UserV1:
    name: str


@dataclass
class UserV2:
    names: list
    likes: list = field(default_factory=list)


async def test_an_older_version_is_migrated_and_a_newer_one_refused(make):
    old, new, careless = make(), make(), make()
    old.register(UserV1, name="User")
    new.register(UserV2, name="User", version=2, migrate=lambda state, version: {"names": [state["name"], version]})
    careless.register(UserV2, name="User", version=2)
    await old.set("old", UserV1("a"), durable=True)
    await new.set("new", UserV2([]), durable=True)
    assert await new.get("old") == UserV2(["a", 1])
    with pytest.raises(DecodeError, match="migrate="):
        await careless.get("old")
    with pytest.raises(DecodeError, match="version 2"):
        await old.get("new")


async def test_a_stored_field_is_never_dropped_silently(make):
    old, new = make(), make()
    old.register(UserV1, name="User")
    new.register(UserV2, name="User")
    await old.set("k", UserV1("a"), durable=True)
    with pytest.raises(DecodeError, match="does not fit"):
        await new.get("k")


async def test_attributes_beside_the_fields_come_back_and_hooks_do_not_run_again(mem):
    @mem.register
    @dataclass
    class Basket:
        prices: list

        def __post_init__(self):
            self.total = sum(self.prices)

    @mem.register
    class Account(pydantic.BaseModel):
        balance: int
        _visits: int = pydantic.PrivateAttr(0)

        def model_post_init(self, _context):
            self.balance += 10

    @mem.register
    class Names(pydantic.RootModel[list[str]]):
        pass

    account = Account(balance=1)
    account._visits = 3
    await mem.set("all", [Basket([1, 2]), account, Names(["a"])])
    basket, stored, names = await mem.get("all")
    assert (basket.total, stored.balance, stored._visits, stored, names) == (3, 11, 3, account, Names(["a"]))
