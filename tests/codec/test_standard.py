"""Values that need no registration, and the fields of pydantic's models."""

import enum
import io
import ipaddress
import json
import re
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, TypeVar
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest
from pydantic import BaseModel, PlainSerializer, PlainValidator

from tests.processes.scripts import ROOT
from tieredmem import DecodeError, EncodeError, LimitError
from tieredmem._codec.values import Codec, CodecWithoutClasses

T = TypeVar("T")

VALUES = [
    Path("/tmp/a b"),
    PureWindowsPath("C:/a"),
    ipaddress.ip_address("fe80::1%eth0"),
    ipaddress.ip_network("10.0.0.0/8"),
    ipaddress.ip_interface("10.0.0.1/8"),
    Counter("banana") - Counter(b=5) | Counter({(1, 2): 2}),
    OrderedDict(b=[1], a=deque([Fraction(1, 3)], maxlen=2)),
    defaultdict(list, a=[1]),
    defaultdict(None, a=1),
    complex(-0.0, float("inf")),
    {Fraction(10**30, 7): Path("x")},
    numpy.arange(6, dtype=">i2").reshape(2, 3).T,
    numpy.zeros((0, 3)),
    numpy.array(1.5),
    numpy.array([("a", 1.5)], dtype=[("name", "U3"), ("score", "f4")]),
    numpy.array(["2026-01-01"], dtype="datetime64[D]"),
    [numpy.float64(1.5), numpy.float32(2), numpy.bool_(True), numpy.str_("a"), numpy.timedelta64(3, "s")],
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
async def test_a_standard_value_comes_back_as_it_was_also_through_an_export(make, value):
    first = make()
    await first.namespace("a").set("k", value)
    await first.namespace("a").export(exported := io.BytesIO())
    await first.namespace("b").import_(io.BytesIO(exported.getvalue()))
    await first.flush()
    for space in (first.namespace("a"), make().namespace("b")):
        assert repr(await space.get("k")) == repr(value)


@pytest.mark.sqlite_only
async def test_each_reader_gets_its_own_mutable_value(mem):
    await mem.set("k", {"array": numpy.zeros(2), "counts": Counter(a=1), "queue": deque([[1]])})
    for _ in range(100):
        value = await mem.get("k")
        assert (value["array"][0], value["counts"], value["queue"]) == (0, {"a": 1}, deque([[1]]))
        value["array"][0] = value["counts"]["a"] = value["queue"][0][0] = 9


@pytest.mark.sqlite_only
async def test_standard_values_tell_calls_apart(mem):
    shown = mem.cached(lambda value: repr(value))
    values = [
        *VALUES,
        OrderedDict(a=1, b=2),
        OrderedDict(b=2, a=1),
        {"a": 1, "b": 2},
        numpy.zeros(2),
        numpy.zeros(2, int),
    ]
    assert [shown(value) for value in values * 2] == [repr(value) for value in values * 2]
    assert shown.stats().loads == len(values)


def with_attribute(value):
    value.note = 1
    return value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (defaultdict(lambda: 0), "factory"),
        (with_attribute(Counter()), "attributes"),
        (numpy.array([object()]), "Python objects"),
        (numpy.ma.masked_array([1], [True]), "MaskedArray"),
    ],
)
def test_one_that_would_not_come_back_whole_is_refused(value, cause):
    with pytest.raises(EncodeError, match=cause):
        Codec().encode(value)


def test_a_huge_view_of_a_small_array_is_refused_at_once():
    with pytest.raises(LimitError):
        Codec().encode(numpy.broadcast_to(numpy.zeros(1), (10**6, 10**6)))


def test_reading_an_array_imports_nothing():
    data = Codec().encode(numpy.zeros(2))
    program = f"from tieredmem._codec.values import Codec; Codec().decode({data!r})"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert "only a program that has imported numpy can read" in ran.stderr


def test_a_program_s_own_registration_of_a_standard_class_still_counts():
    codec = Codec()
    codec.classes.register(Fraction, "share", 1, None, False, float, Fraction)
    assert b"share" in codec.encode(Fraction(1, 2))
    assert codec.decode(codec.encode(Fraction(1, 2))) == codec.decode(Codec().encode(Fraction(1, 2))) == Fraction(1, 2)


class Money:
    def __init__(self, cents):
        self.cents = cents


class Colour(enum.StrEnum):
    RED = "red"


class Settings(BaseModel):
    site: pydantic.HttpUrl
    database: pydantic.PostgresDsn
    tokens: dict[str, pydantic.SecretStr]
    folder: Path
    pattern: re.Pattern[str]
    zone: ZoneInfo
    size: pydantic.ByteSize
    prices: list[Annotated[Money, PlainValidator(Money), PlainSerializer(lambda money: money.cents)]]
    anything: Any = None
    plugin: pydantic.ImportString | None = None


def settings(**more):
    fields = {"site": "https://example.com/a", "database": "postgres://a:1,b:2/db", "tokens": {"a": "hush"}}
    return Settings(**fields, folder="/tmp", pattern="a+", zone="Europe/Oslo", size="1KiB", prices=[5], **more)


def knowing(annotation):
    codec = Codec()
    codec.classes.imply_all(annotation)
    return codec


def test_every_field_that_pydantic_can_write_and_read_back_is_stored():
    original = settings()
    back = knowing(Settings).decode(knowing(Settings).encode(original))
    assert [type(value) for _, value in back] == [type(value) for _, value in original]
    assert (back.model_dump_json(), back.model_fields_set) == (original.model_dump_json(), original.model_fields_set)
    assert (back.tokens["a"].get_secret_value(), back.prices[0].cents) == ("hush", 5)


@pytest.mark.parametrize("field", [{"anything": [Colour.RED]}, {"anything": object()}, {"plugin": "json"}])
def test_a_field_that_pydantic_would_change_or_import_is_refused(field):
    with pytest.raises(EncodeError, match="part of a Settings"):
        knowing(Settings).encode(settings(**field))


def test_stored_bytes_cannot_have_pydantic_import_a_module():
    stored = CodecWithoutClasses().decode(knowing(Settings).encode(settings()))
    stored.state["plugin"] = json.dumps("this")
    stored.state["__dumped__"].append("plugin")
    with pytest.raises(DecodeError):
        knowing(Settings).decode(Codec().encode(stored))
    assert "this" not in sys.modules


@pytest.mark.sqlite_only
async def test_models_with_urls_and_secrets_tell_calls_apart_and_show_no_secret_in_a_key(mem):
    class Login(BaseModel):
        site: pydantic.HttpUrl
        token: pydantic.SecretStr

    token_of = mem.cached(lambda login: len(login.token.get_secret_value()))
    assert [token_of(Login(site="https://example.com", token=token)) for token in ("hush", "hushed", "hush")] == [
        4,
        6,
        4,
    ]
    assert token_of.stats().loads == 2
    assert "hush" not in str(list(mem.sync.keys()))


@dataclass
class User:
    name: str


class Page(BaseModel, Generic[T]):
    items: list[T]


@pytest.mark.parametrize("made_by", [Page[User], Page])
@pytest.mark.parametrize("known", [Page[User], Page | User])
def test_a_generic_model_comes_back_as_the_class_that_it_was(made_by, known):
    back = knowing(known).decode(knowing(known).encode(made_by(items=[User("a")])))
    assert (type(back), back.items) == (made_by, [User("a")])
