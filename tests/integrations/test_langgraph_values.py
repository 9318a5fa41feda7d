import os
import subprocess
import sys
from collections import OrderedDict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field, RootModel, SecretStr, field_serializer

from tests.integrations.test_langgraph_saver import extend, no_tracing, on, one_node  # noqa: F401
from tieredmem.integrations.langgraph import TieredSaver, TieredStore

BERLIN = ZoneInfo("Europe/Berlin")
ZONED = datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=BERLIN)
KEYS = [
    *(None, True, 7, 2**80, -(2**80), 1.5, "茶", "\ud800", b"\xff", (), (1, (ZONED, 2**80)), frozenset({(1, 2)})),
    *(ZONED, ZONED.replace(tzinfo=None), datetime(2020, 1, 1, tzinfo=UTC), date(2020, 1, 2), timedelta(1, 2, 3)),
    *(datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=-3), "ART")), time(1, 2), time(1, fold=1, tzinfo=BERLIN)),
    *(Decimal("1.50"), UUID(int=7)),
]
VALUES = [
    *KEYS,
    *({key: (ZONED,)} for key in KEYS),
    *({key} for key in KEYS),
    bytearray(b"b"),
    dict.fromkeys(KEYS, ZONED),
    {date(2020, 1, 2): 1, "2020-01-02": 2, chr(0xD800): 3, chr(0xD801): 4},
]


class Size(Enum):
    LARGE = "L"


@dataclass(frozen=True, slots=True)
class Box:
    held: Any


class Pair(NamedTuple):
    first: int
    held: Any


class Model(BaseModel, extra="allow", frozen=True):
    held: Any


class Outer(BaseModel):
    class Inner(BaseModel):  # LangGraph cannot import it, so only `Outer` can build it
        held: Any

    inner: Inner
    by_day: dict[date, Inner]
    ordered: OrderedDict[str, Any]
    box: Box
    root: RootModel[list[Any]]


class Guarded(BaseModel, arbitrary_types_allowed=True):
    at: datetime
    span: range
    secret: tuple[str, ...] = Field(default=(), exclude=True)

    @field_serializer("span")
    def as_text(self, span):
        return str(span)


HOLDERS = {
    "nothing": lambda value: value,
    "containers": lambda value: {"a": [1, (value, deque([value]))]},
    "message": lambda value: [
        AIMessage("hi", additional_kwargs={"a": value}),
        ToolMessage("", tool_call_id="1", artifact=value),
    ],
    "dataclass": Box,
    "named tuple": lambda value: Pair(1, value),
    "model": lambda value: Model(held=value, more=value),
    "models": lambda value: Outer(
        inner={"held": value},
        by_day={date(2020, 1, 2): {"held": value}},
        ordered={"a": value},
        box=Box(value),
        root=[value],
    ),
    "command": lambda value: Command(update={"a": value}),
    "send": lambda value: Send("node", {"a": value}),
}


async def saved(saver, value):
    """Store a value in a checkpoint, its metadata and a pending write."""
    checkpoint = empty_checkpoint() | {"channel_values": {"a": value}, "channel_versions": {"a": 1}}
    config = await saver.aput(on("t", checkpoint_ns=""), checkpoint, {"a": value}, {"a": 1})
    await saver.aput_writes(config, [("a", value)], "task")
    return config


async def loaded(saver, config):
    found = await saver.aget_tuple(config)
    value = found.checkpoint["channel_values"]["a"]
    assert repr(found.metadata["a"]) == repr(found.pending_writes[0][2]) == repr(value)
    return value


@pytest.mark.parametrize("holder", HOLDERS)
async def test_built_in_types_come_back_as_they_went_in(make, holder):
    writer, reader = TieredSaver(make(), durable=False), TieredSaver(make())
    for value in map(HOLDERS[holder], VALUES):
        before = repr(value)
        assert repr(await loaded(reader, await saved(writer, value))) == before == repr(value)


async def test_a_graph_resumes_with_its_zones_and_tuples(make):
    class State(TypedDict):
        at: datetime
        answer: tuple

    def ask(state):
        return {"answer": interrupt((state["at"],))}

    await one_node(State, ask, TieredSaver(make())).ainvoke({"at": ZONED}, on("t"))
    graph = one_node(State, ask, TieredSaver(make()))
    assert repr((await graph.aget_state(on("t"))).interrupts[0].value) == repr((ZONED,))
    await graph.ainvoke(Command(resume=(1, ZONED)), on("t"))
    assert repr((await graph.aget_state(on("t"))).values) == repr({"at": ZONED, "answer": (1, ZONED)})


async def test_langgraphs_other_types_go_beside_them(mem):
    saver = TieredSaver(mem)
    value = (
        Path("/a"),
        IPv4Address("192.0.2.1"),
        SecretStr("s"),
        np.arange(3),
        {Size.LARGE: {Box(ZONED)}},
        {Box((1,)): 1},
    )
    assert repr(await loaded(saver, await saved(saver, value))) == repr(value)
    with pytest.raises(TypeError):
        await saved(saver, (object(),))


async def test_a_value_may_be_nested_as_deeply_as_in_a_memory(mem):
    saver, value = TieredSaver(mem), ZONED
    for _ in range(128):
        value = (value,)
    assert repr(await loaded(saver, await saved(saver, value))) == repr(value)


async def test_a_delta_channels_snapshots_and_writes_are_exact(mem):
    class State(TypedDict):
        times: Annotated[list, DeltaChannel(extend, snapshot_frequency=2)]

    graph = one_node(State, lambda state: {"times": [(ZONED,)]}, TieredSaver(mem))
    for count in range(1, 6):
        await graph.ainvoke({"times": []}, on("t"))
        assert repr((await graph.aget_state(on("t"))).values["times"]) == repr([(ZONED,)] * count)


async def test_a_models_own_serializers_and_exclusions_hold(mem, path):
    saver = TieredSaver(mem)
    found = await loaded(saver, await saved(saver, Guarded(at=ZONED, span=range(3), secret=("MARKER\ud800",))))
    assert (repr(found.at), found.span, found.secret) == (repr(ZONED), "range(0, 3)", ())
    assert b"MARKER" not in b"".join(file.read_bytes() for file in path.parent.iterdir())


async def test_a_given_serializer_is_used_as_it_is(mem):
    saver = TieredSaver(mem, serde=(serde := JsonPlusSerializer()))
    assert saver.serde is serde
    assert await loaded(saver, await saved(saver, (1, 2))) == [1, 2]


STRICT = """
import asyncio, sys
from tests.integrations.test_langgraph_values import *
from tieredmem import TieredMemory

async def main():
    async with TieredMemory(sys.argv[1]) as mem:
        saver, value = TieredSaver(mem), (Box(ZONED), {Box((1,))}, {frozenset({2**80}): Box(1)})
        config = await saved(saver, value)
        blocked = ({"held": ZONED}, [{"held": (1,)}], {frozenset({2**80}): {"held": 1}})
        assert repr(await loaded(saver, config)) == repr(blocked)
        allowing = saver.with_allowlist([(Box.__module__, "Box")])
        assert repr(await loaded(allowing, config)) == repr(value)
        assert repr(await loaded(saver, config)) == repr(blocked)

asyncio.run(main())
"""


def test_strict_mode_builds_only_the_allowed_classes(path):
    environment = os.environ | {"LANGGRAPH_STRICT_MSGPACK": "true"}
    subprocess.run([sys.executable, "-c", STRICT, path], env=environment, cwd=Path(__file__).parents[2], check=True)


async def test_the_stores_items_come_back_as_they_went_in(make):
    await TieredStore(make()).aput(("user",), "key", {"all": VALUES})
    assert repr((await TieredStore(make()).aget(("user",), "key")).value) == repr({"all": VALUES})
