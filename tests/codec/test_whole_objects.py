"""An object comes back whole, or is refused."""

import functools
import uuid
from collections import namedtuple
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import pydantic
import pytest

from tieredmem import EncodeError

pytestmark = pytest.mark.sqlite_only


class Slotted:
    __slots__ = ("note",)


@dataclass
class WithSlot(Slotted):
    n: int = 0


@dataclass
class WithToken:
    @functools.cached_property
    def note(self):
        return uuid.uuid4()


class Model(pydantic.BaseModel):
    n: int = 0


class Doubling(namedtuple("Doubling", "n")):
    def __new__(cls, n=1):
        return super().__new__(cls, 2 * n)


@dataclass
class WithSetter:
    n: int = 1

    @property
    def n(self):  # noqa: F811
        return self._n

    @n.setter
    def n(self, value):
        self._n = 2 * value if isinstance(value, int) else 1


@pytest.mark.parametrize("cls", [WithSlot, WithToken, Model, Doubling, WithSetter])
async def test_what_an_object_holds_beside_its_fields_comes_back_or_is_refused(mem, cls):
    mem.register(cls)
    object.__setattr__(value := cls(), "note", ["kept"])
    await mem.set("k", value)
    for _ in range(60):  # by then a hit is a copy of a template
        found = await mem.get("k")
        assert (found, found.note) == (value, ["kept"])
        found.note.clear()
    object.__setattr__(value, "note", object())
    with pytest.raises(EncodeError, match=f"object.*part of a {cls.__name__}"):
        await mem.set("k", value)


async def test_a_dataclass_that_is_also_a_list_needs_converters(mem):
    @dataclass
    class Page(list):
        number: int

    with pytest.raises(TypeError, match=r"also a list.*encode="):
        mem.register(Page)


@pytest.mark.parametrize("name", ["__unset__", "__attributes__"])
async def test_an_extra_field_cannot_pass_for_a_part_of_the_state(mem, name):
    loose = mem.register(pydantic.create_model("Loose", __config__={"extra": "allow"}))
    with pytest.raises(EncodeError, match="reserved"):
        await mem.set("k", loose(**{name: ["a"]}))


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1) + self.dst(moment)

    def dst(self, moment):
        return timedelta(hours=3 < moment.month < 11)

    def tzname(self, moment):
        return "local"


class Named(Seasonal):
    zone = "Europe/Berlin"  # as pytz has it


async def test_a_zone_with_daylight_saving_is_kept_by_its_name_or_refused(mem):
    await mem.set("k", datetime(2026, 7, 1, tzinfo=Named()))
    assert repr(await mem.get("k")) == repr(datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Berlin")))
    with pytest.raises(EncodeError, match="astimezone"):
        await mem.set("k", datetime(2026, 7, 1, tzinfo=Seasonal()))


@pytest.mark.heavy
async def test_a_row_that_is_tied_to_a_database_session_is_refused_at_the_call(mem):
    from sqlmodel import Field, Relationship, Session, SQLModel, create_engine

    class Team(SQLModel, table=True):
        id: int | None = Field(None, primary_key=True)

    class Hero(SQLModel, table=True):
        id: int | None = Field(None, primary_key=True)
        team_id: int | None = Field(None, foreign_key="team.id")
        team: Team | None = Relationship()

    mem.register(Hero)
    SQLModel.metadata.create_all(engine := create_engine("sqlite://"))

    @mem.cached(ignore=["Hero", "engine"])
    async def hero():
        with Session(engine) as session:
            found = session.get(Hero, 1)
            assert found.team.id == 1
            return found

    try:
        with Session(engine) as session:
            session.add(Hero(team=Team()))
            session.commit()
        with pytest.raises(EncodeError, match=r"part of a .*Hero.*encode="):
            await hero()
    finally:
        engine.dispose()
