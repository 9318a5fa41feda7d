import asyncio
import enum
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import pydantic
import pytest

from tests.processes.scripts import output_of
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
    mem.register(Price, name="Price")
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


async def test_a_field_without_a_default_is_never_made_up(make):
    old, new = make(), make()
    old.register(UserV1, name="User")
    new.register(make_dataclass("User", ["name", "age"]), name="User")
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


def model(kind, fields):
    """A class called User, with (annotation, default) for each field."""
    if kind == "pydantic":
        return pydantic.create_model("User", **fields)
    if kind == "named tuple":
        cls = NamedTuple("User", [(name, annotation) for name, (annotation, _) in fields.items()])
        cls.__new__.__defaults__ = tuple(default for _, default in fields.values())
        return cls
    return make_dataclass("User", [(name, *rest) for name, rest in fields.items()], slots=kind == "slots")


KINDS = ["dataclass", "slots", "named tuple", "pydantic"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("of", KINDS)
async def test_a_rolling_deploy_that_adds_a_field_works_both_ways(make, of):
    old, new = make(), make()
    before = old.register(model(of, {"name": (str, "")}))
    after = new.register(model(of, {"name": (str, ""), "price": (Price | None, None)}))
    await old.set("old", before(name="a"), durable=True)
    await new.set("new", after(name="b", price=Price(1)), durable=True)
    assert (await new.get("old"), await old.get("new")) == (after(name="a"), before(name="b"))
    await new.set("bare", [after(name="c"), Price(1)], durable=True)
    with pytest.raises(DecodeError, match=r"Plan|Price"):
        await old.get("bare")


@pytest.mark.parametrize("of", ["dataclass", "pydantic"])
async def test_an_old_worker_that_changes_an_object_keeps_the_new_field(make, of):
    old, new = make(), make()
    old.register(model(of, {"name": (str, "")}))
    after = new.register(model(of, {"name": (str, ""), "price": (Price | None, None)}))
    await new.set("k", stored := after(name="a", price=Price(1)), durable=True)
    await old.update("k", lambda user: setattr(user, "name", "b") or user)
    await new.catch_up()
    assert await new.get("k") == after(name="b", price=stored.price)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("of", KINDS)
@pytest.mark.parametrize(
    ("was", "value", "now", "fits"),
    [
        (str, "1", int, False),
        (list[int], [1], list[str], False),
        (int | None, None, int, False),
        (dict[str, int], {"a": 1}, dict[str, Point], False),
        (int, 1, float, True),
        (int, 1, int | str, True),
        (int, 1, "NotImportedHere", True),
    ],
)
async def test_a_field_whose_type_has_changed_is_an_error_and_is_loaded_again(make, of, was, value, now, fits):
    old, new = make(), make()
    await old.set("k", old.register(model(of, {"id": (was, None)}))(id=value), durable=True)
    new.register(model(of, {"id": (now, None)}))
    if fits:
        assert (await new.get("k")).id == value
    else:
        with pytest.raises(DecodeError, match="'id'"):
            await new.get("k")
        assert await new.get_or_set("k", lambda: asyncio.sleep(0, "fresh")) == "fresh"


async def test_a_value_that_never_fitted_its_annotation_still_comes_back(mem):
    await mem.set("k", mem.register(UserV1)(None))
    assert await mem.get("k") == UserV1(None)


@dataclass
class Tree:
    leaves: "dict[str, list[Leaf]]"
    price: Price | None = None


@dataclass
class Leaf:
    account: Account


async def test_registering_a_class_registers_those_that_it_names(make):
    writer, reader = make(), make()
    account = Account(address={"town": "Oslo"}, joined="2026-01-02T03:04:05")
    for memory in (writer, reader):
        memory.register(Tree)
    await writer.set("k", tree := Tree({"a": [Leaf(account)]}, Price(1)), durable=True)
    assert await reader.get("k", type=Tree) == tree
    reader.register(Point, name="Leaf")


OTHER_FORMS = [("list", Sequence[str]), ("text", Literal["b"]), ("pair", tuple[int, str]), ("pair", tuple[int])]


async def test_get_refuses_a_value_of_another_type(mem):
    await mem.set_many({"text": "a", "list": [1], "pair": (1, 2)})
    for _ in range(40):
        assert (await mem.get("text", type=str), await mem.get("list", type=list[int])) == ("a", [1])
        assert await mem.get("absent", "default", type=int) == "default"
        for key, wanted in (("text", int), ("list", list[str]), ("list", Point), *OTHER_FORMS):
            with pytest.raises(DecodeError, match="is no"):
                await mem.get(key, type=wanted)
    with pytest.raises(TypeError, match="must be a class"):
        await mem.get("absent", type="str")


def test_a_file_that_is_both_run_and_imported_registers_its_class_twice(tmp_path):
    (tmp_path / "shared.py").write_text("import tieredmem\nmem = tieredmem.TieredMemory(':memory:')")
    (tmp_path / "bot.py").write_text(
        "import dataclasses\nfrom shared import mem\n"
        "@mem.register\n@dataclasses.dataclass\nclass Order: n: int\n"
        "import bot\nmem.sync.set('k', Order(1))\nprint(mem.sync.get('k', type=Order))"
    )
    assert output_of(tmp_path / "bot.py") == "Order(n=1)\n" * 2


@pytest.mark.sqlite_only
@pytest.mark.parametrize("of", KINDS)
async def test_a_renamed_field_does_not_silently_take_its_default(make, of):
    old, new = make(), make()
    await old.set("k", old.register(model(of, {"lang": (str, "en")}))(lang="de"), durable=True)
    new.register(model(of, {"language": (str, "en")}))
    with pytest.raises(DecodeError, match="new version"):
        await new.get("k")
