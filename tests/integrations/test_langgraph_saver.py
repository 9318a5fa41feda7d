import asyncio
import io
import operator
import random
from functools import partial
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from langsmith import tracing_context

from tests.engine.test_erase import traces
from tests.fakes import Rig, listed
from tieredmem import DecodeError
from tieredmem.integrations.langgraph import TieredSaver

MB = 10**6


@pytest.fixture(autouse=True)
def no_tracing():
    with tracing_context(enabled=False):
        yield


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}, "recursion_limit": 1000}


def one_node(state, node, saver):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(checkpointer=saver)


def echo(saver):
    return one_node(MessagesState, lambda state: {"messages": [("ai", state["messages"][-1].content.upper())]}, saver)


async def say(graph, thread, text, **more):
    state = await graph.ainvoke({"messages": [("user", text)]}, on(thread, **more))
    return [message.content for message in state["messages"]]


def extend(state, writes):
    return state + [item for write in writes for item in write]


def counter(saver, steps_channel):
    class State(TypedDict):
        document: bytes
        until: int
        steps: Annotated[list, steps_channel]

    async def step(state):
        return {"steps": [len(state["steps"])]}

    async def route(state):
        return END if len(state["steps"]) >= state["until"] else "step"

    graph = StateGraph(State).add_node("step", step).add_edge(START, "step").add_conditional_edges("step", route)
    return graph.compile(checkpointer=saver)


async def exported(namespace):
    file = io.BytesIO()
    await namespace.export(file)
    return file.getvalue()


async def test_interrupted_subgraph_resumes_after_a_restart(make):
    class State(TypedDict):
        answers: Annotated[list, operator.add]

    def graph(memory):
        inner = one_node(State, lambda state: {"answers": [interrupt("first?"), interrupt("second?")]}, None)
        return one_node(State, inner, TieredSaver(memory))

    for given, asked in (({"answers": []}, "first?"), (Command(resume="a"), "second?")):
        async with make() as memory:
            assert (await graph(memory).ainvoke(given, on(1)))["__interrupt__"][0].value == asked
    assert await graph(make()).ainvoke(Command(resume="b"), on(1)) == {"answers": ["a", "b"]}


@pytest.mark.parametrize(
    "channel",
    [operator.add, DeltaChannel(extend, snapshot_frequency=30), DeltaChannel(extend, snapshot_frequency=1000)],
    ids=["plain", "delta", "delta-without-snapshot"],
)
async def test_unchanged_channel_is_stored_once_and_pruning_changes_no_state(make, channel):
    document = random.Random(0).randbytes(MB)
    async with make() as memory:
        saver = TieredSaver(memory, durable=False)
        await counter(saver, channel).ainvoke({"document": document, "until": 200}, on("t"))
        assert len(await exported(memory)) < 6 * MB  # in base64: the input, the write that it became, and the channel
        await saver.aprune(["t"])
        await saver.acopy_thread("t", "copy")
        assert MB < len(await exported(saver.thread_namespace("t"))) < 2 * MB
        assert len(await listed(saver.alist(on("t")))) == 1
    saver = TieredSaver(make(), durable=False)
    for thread in ("t", "copy"):
        for until in (202, 204):
            graph = counter(saver, channel)
            assert (await graph.aget_state(on(thread))).values["steps"] == list(range(until - 2))
            state = await graph.ainvoke({"until": until}, on(thread))
            assert state == {"document": document, "until": until, "steps": list(range(until))}
            await saver.aprune([thread])


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_deleting_a_run_keeps_later_state_and_rolls_back_the_last(mem, durability):
    saver = TieredSaver(mem)
    graph = counter(saver, DeltaChannel(extend))
    for until, run in ((2, "a"), (4, "b"), (6, "c")):
        await graph.ainvoke({"until": until}, on("t", run_id=run), durability=durability)
    await saver.adelete_for_runs(["a"])
    assert (await graph.aget_state(on("t"))).values["steps"] == list(range(6))
    await saver.adelete_for_runs(["c"])
    assert (await graph.aget_state(on("t"))).values["until"] == 4
    await saver.adelete_for_runs(["b"])
    assert await listed(saver.alist(None)) == []
    assert await saver.thread_namespace("t").count() == 0


async def test_forks_keep_their_own_values(mem):
    graph = echo(TieredSaver(mem))
    await say(graph, "t", "a")
    fork = (await graph.aget_state(on("t"))).config["configurable"]["checkpoint_id"]
    await say(graph, "t", "b" * 300)
    first = (await graph.aget_state(on("t"))).config
    assert await say(graph, "t", "c" * 300, checkpoint_id=fork) == ["a", "A", "c" * 300, "C" * 300]
    assert (await graph.aget_state(first)).values["messages"][-1].content == "B" * 300


@pytest.mark.parametrize("durable", [True, False])
async def test_workers_take_turns_on_a_thread(make, durable):
    savers = [TieredSaver(make(flush_interval=60), durable=durable) for _ in range(2)]
    graphs = [echo(saver) for saver in savers]
    for turn, text in enumerate("abcdef"):
        said = await say(graphs[turn % 2], "t", text)
    assert "".join(said) == "aAbBcCdDeEfF"
    latest = (await savers[0].aget_tuple(on("t"))).config
    await savers[1].aput_writes(latest, [("channel", 1)], "task")
    assert (await savers[0].aget_tuple(latest)).pending_writes == [("task", "channel", 1)]


@pytest.mark.parametrize("durable", [True, False])
async def test_durable_decides_whether_writes_are_synced(mem, rig, durable):
    saver = TieredSaver(mem) if durable else TieredSaver(mem, durable=False)
    config = await saver.aput(generate_config("t"), generate_checkpoint(), {}, {})
    assert rig.commits[-1].sync == durable
    await saver.aput_writes(config, [("channel", 1)], "task")
    assert rig.commits[-1].sync == durable


def holding(text, version=1):
    return generate_checkpoint(channel_values={"big": text * 1000}, channel_versions={"big": version})


async def test_put_survives_another_worker_pruning_its_parent(make):
    memory = make()
    ours, theirs = TieredSaver(memory), TieredSaver(make())
    parent = await ours.aput(generate_config("t"), holding("a"), {}, {"big": 1})
    await ours.aput(parent, holding("b", 2), {}, {"big": 2})
    pause = Rig.of(memory).pause("commit")
    put = asyncio.create_task(ours.aput(parent, holding("a"), {}, {}))
    await pause.reached.wait()
    await theirs.aprune(["t"])
    pause.resume()
    assert (await theirs.aget_tuple(await put)).checkpoint["channel_values"] == {"big": "a" * 1000}


async def test_prune_spares_what_another_worker_puts_meanwhile(make):
    memory = make()
    ours, theirs = TieredSaver(memory), TieredSaver(make())
    parent = await ours.aput(generate_config("t"), holding("a"), {}, {"big": 1})
    await ours.aput(parent, holding("b", 2), {}, {"big": 2})
    pause = Rig.of(memory).pause("commit")
    prune = asyncio.create_task(ours.aprune(["t"]))
    await pause.reached.wait()
    await theirs.aput(parent, holding("a"), {}, {})
    pause.resume()
    await prune
    assert (await theirs.aget_tuple(on("t"))).checkpoint["channel_values"] == {"big": "a" * 1000}


async def test_missing_value_is_an_error_and_not_an_empty_channel(mem):
    saver = TieredSaver(mem)
    config = await saver.aput(generate_config("t"), holding("a"), {}, {"big": 1})
    space = saver.thread_namespace("t")
    await space.delete(*await listed(space.keys("blob:")))
    with pytest.raises(DecodeError):
        await saver.aget_tuple(config)


async def test_odd_names_stay_apart(mem):
    saver, names = TieredSaver(mem), ["", "a", "a:b", "#", "\0", "%", "鸭" * 2000, "鸭" * 2001]
    for name in names:
        checkpoint = generate_checkpoint(checkpoint_id=f"{name}!", channel_values={name: name * 300})
        config = await saver.aput({"configurable": {"thread_id": name, "checkpoint_ns": name}}, checkpoint, {}, {})
        await saver.aput_writes(config, [(name, 1)], name, name)
    await saver.adelete_thread(names.pop(1))
    found = await listed(saver.alist(None))
    assert [(each.config["configurable"]["thread_id"], each.pending_writes) for each in found] == [
        (name, [(name, name, 1)]) for name in sorted(names, key=lambda name: f"{name}!", reverse=True)
    ]
    for name in names:
        assert (await saver.aget(on(name, checkpoint_ns=name)))["channel_values"] == {name: name * 300}


async def test_repeated_write_is_dropped_but_an_error_is_replaced(mem):
    saver = TieredSaver(mem)
    config = await saver.aput(generate_config("t"), generate_checkpoint(), {}, {})
    for value in (1, 2):
        await saver.aput_writes(config, [("channel", value), ("__error__", value)], "a", "path 2")
    await saver.aput_writes(config, [("channel", 3)], "b", "path 1")
    writes = (await saver.aget_tuple(config)).pending_writes
    assert writes == [("b", "channel", 3), ("a", "__error__", 2), ("a", "channel", 1)]


async def test_thread_is_exported_and_erased(mem, make, path):
    saver = TieredSaver(mem.namespace("graph"))
    await say(echo(saver), "t", "marker")
    await say(echo(saver), "t2", "stays")
    moved = TieredSaver(make(":memory:"))
    await moved.thread_namespace("t").import_(io.BytesIO(await exported(saver.thread_namespace("t"))))
    await saver.adelete_thread("t")
    assert Rig.of(mem).calls["scrub"] == 0
    await mem.scrub()
    assert traces(path, "marker") == traces(path, "MARKER") == 0
    assert await say(echo(moved), "t", "b") == ["marker", "MARKER", "b", "B"]
    assert await say(echo(saver), "t2", "b") == ["stays", "STAYS", "b", "B"]
    await mem.namespace("graph").erase()
    assert await listed(saver.alist(None)) == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_run_that_an_erasure_overtakes_finishes_and_saves_no_more(mem, make, path, durability, elsewhere):
    saver = TieredSaver(mem.namespace("graph"))
    await say(echo(TieredSaver(mem.namespace("graph"))), "t", "marker")

    async def erase(state):
        await (make() if elsewhere else mem).namespace("graph").erase()
        assert (await graph.aget_state(on("t"))).values == {}
        return {"messages": [("ai", "late marker")]}

    steps = [("erase", erase), ("subgraph", echo(None)), ("last", lambda state: {"messages": state["messages"][:1]})]
    graph = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "erase").compile(checkpointer=saver)
    state = await graph.ainvoke({"messages": [("user", "hi")]}, on("t"), durability=durability)

    assert state["messages"][-1].content == "LATE MARKER"
    await mem.scrub()
    assert traces(path, "marker") == traces(path, "MARKER") == traces(path, "thread:t") == 0
    assert await say(echo(saver), "t", "a") == ["a", "A"]
    assert await say(echo(saver), "t", "b") == ["a", "A", "b", "B"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("blocking", [False, True])
async def test_the_first_run_after_an_erasure_pauses_in_a_subgraph_and_resumes(mem, durability, blocking):
    saver = TieredSaver(mem)
    asking = one_node(MessagesState, lambda state: {"messages": [("ai", interrupt("which?"))]}, None)
    graph = one_node(MessagesState, asking, saver)

    async def run(given):
        call = partial(asyncio.to_thread, graph.invoke) if blocking else graph.ainvoke
        return await call(given, on("t"), durability=durability)

    await say(echo(saver), "t", "a")
    await saver.adelete_thread("t")
    await run({"messages": [("user", "b")]})
    (task,) = (await graph.aget_state(on("t"), subgraphs=True)).tasks
    assert ([each.value for each in task.interrupts], task.state.next) == (["which?"], ("node",))
    assert [message.content for message in (await run(Command(resume="c")))["messages"]] == ["b", "c"]


async def test_a_thread_that_another_threads_node_runs_is_saved_again_after_its_erasure(mem):
    saver = TieredSaver(mem)

    async def delegate(state, config):
        await echo(saver).ainvoke(state, {**config, "configurable": config["configurable"] | {"thread_id": "inner"}})

    for outer in ("first", "second"):
        await say(one_node(MessagesState, delegate, saver), outer, "a")
        assert len(await listed(saver.alist(on("inner")))) == 3
        await saver.adelete_thread("inner")


async def test_a_deleted_thread_takes_its_checkpoints_back_and_runs_from_one_that_is_gone(mem):
    saver = TieredSaver(mem)
    await say(echo(saver), "t", "a")
    newest_first = await listed(saver.alist(on("t")))
    await saver.adelete_thread("t")
    for each in newest_first:
        config = each.parent_config or on("t")
        await saver.aput(config, each.checkpoint, each.metadata, each.checkpoint["channel_versions"])
    assert [each.checkpoint for each in await listed(saver.alist(on("t")))] == [
        each.checkpoint for each in newest_first
    ]

    gone = (await saver.aget_tuple(on("t"))).checkpoint["id"]
    await saver.adelete_thread("t")
    await say(echo(saver), "t", "b", checkpoint_id=gone)
    assert await say(echo(saver), "t", "c") == ["b", "B", "c", "C"]


async def test_a_read_only_saver_reads(mem):
    await say(echo(TieredSaver(mem)), "t", "a")
    state = await echo(TieredSaver(mem.namespace(readonly=True))).aget_state(on("t"))
    assert state.values["messages"][-1].content == "A"


async def test_synchronous_calls_work_on_any_thread(make):
    memory = make()
    graph = echo(TieredSaver(memory))
    assert (await asyncio.to_thread(graph.get_state, on("t"))).values == {}
    await memory.open()
    state = await asyncio.to_thread(graph.invoke, {"messages": [("user", "a")]}, on("t"))
    assert state["messages"][-1].content == "A"
    assert len(await asyncio.to_thread(lambda: list(graph.get_state_history(on("t"))))) == 3
    assert graph.get_state(on("t")).values == state


async def test_transcript_channel_is_refused_clearly(mem):
    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    with pytest.raises(TypeError, match="does not store transcripts"):
        await say(one_node(State, lambda state: {}, TieredSaver(mem)), "t", "a")


async def test_bad_arguments_are_refused(mem):
    with pytest.raises(TypeError, match="TieredMemory"):
        TieredSaver("bot.db")
    with pytest.raises(ValueError, match="strategy"):
        await TieredSaver(mem).aprune(["t"], strategy="all")
    with pytest.raises(TypeError, match="list of ids"):
        await TieredSaver(mem).aprune("12", strategy="delete")


async def test_an_imported_thread_is_listed_under_its_new_id(mem):
    saver = TieredSaver(mem)
    await say(echo(saver), "old", "hi")
    await saver.thread_namespace("new").import_(io.BytesIO(await exported(saver.thread_namespace("old"))))
    await saver.adelete_thread("old")
    configs = [found.config async for found in saver.alist(None)]
    assert {config["configurable"]["thread_id"] for config in configs} == {"new"}
    assert await saver.aget_tuple(configs[0]) is not None
