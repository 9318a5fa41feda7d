"""The LangGraph and LangChain adapters beside those frameworks' own SQLite backends, all syncing every write.

A graph's turn is one `ainvoke` of a one-node chat graph, and includes LangGraph's own work, which the in-memory saver
shows alone. A saver's turn is the calls that such a turn makes: a read, three checkpoints and two tasks' writes. A
store's turn is a put, a get and a search of the user's items. A cache's is a miss, an update and a hit. Each
conversation has ten turns. Every backend is opened once, with its defaults, and set up before the timing.
"""

import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.sqlite.aio import AsyncSqliteStore
from langsmith import tracing_context

from tieredmem import TieredMemory
from tieredmem.integrations.langchain import TieredCache
from tieredmem.integrations.langgraph import TieredSaver, TieredStore

from ..case import Check, Plan, Report, Table
from ..timing import interleaved, per_second

Turn = Callable[[str, int], Awaitable[object]]

_QUESTION = "Could you check where my order is? It was due on Friday and nothing has come. " * 2
_ANSWER = "It left the depot this morning and should be with you by six tonight. " * 2
_TARGETS = {1: 1, 64: 3}  # by the number of conversations at once


async def measure(plan: Plan) -> Report:
    turns, fewest = plan.pick((10, 16), (1, 4))
    parts = {
        "graph": (
            _graph_turn,
            {"tieredmem": partial(_ours, TieredSaver), "SQLite": _sqlite_saver, "in memory": _memory_saver},
        ),
        "saver": (_saver_turn, {"tieredmem": partial(_ours, TieredSaver), "SQLite": _sqlite_saver}),
        "store": (_store_turn, {"tieredmem": partial(_ours, TieredStore), "SQLite": _sqlite_store}),
        "cache": (_cache_turn, {"tieredmem": partial(_ours, TieredCache), "SQLite": _sqlite_cache}),
    }

    async def rate(backend: Any, turn_on: Callable[[Any], Turn], tasks: int) -> float:
        with warnings.catch_warnings(), tracing_context(enabled=False):
            warnings.filterwarnings("ignore", ".*(sunset|in beta|allowed_objects)")  # from LangChain's SQLite cache
            async with backend(plan.file()) as opened:
                turn = turn_on(opened)

                async def converse(user: int) -> None:
                    for number in range(turns):
                        await turn(str(user), number)

                await turn("warm-up", 0)
                return turns * await per_second(range(max(tasks, fewest)), converse, tasks)

    rows, checks = {}, []
    for part, (turn_on, backends) in parts.items():
        for tasks, target in _TARGETS.items():
            row = f"{part}, {tasks} at once"
            contenders = {name: partial(rate, backend, turn_on, tasks) for name, backend in backends.items()}
            rows[row] = await interleaved(contenders, plan.rounds)
            lead = rows[row]["tieredmem"] / rows[row]["SQLite"]
            checks.append(Check(f"{row}, against SQLite", lead, ">=", target, "x"))
    return Report(
        [Table("Turns per second (higher is better)", rows, ["tieredmem", "SQLite"], log_scale=True)],
        checks,
        {
            "turns": turns,
            "rounds": plan.rounds,
            "tieredmem": "durable=True: synced before it returns",
            "SQLite": "AsyncSqliteSaver, AsyncSqliteStore and SQLiteCache: synchronous=FULL, their default",
        },
    )


@asynccontextmanager
async def _ours(adapter: Callable[[TieredMemory], Any], path: Path) -> AsyncIterator[Any]:
    async with TieredMemory(path) as memory:
        yield adapter(memory)


@asynccontextmanager
async def _memory_saver(_path: Path) -> AsyncIterator[Any]:
    yield InMemorySaver()


@asynccontextmanager
async def _sqlite_saver(path: Path) -> AsyncIterator[Any]:
    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        yield saver


@asynccontextmanager
async def _sqlite_store(path: Path) -> AsyncIterator[Any]:
    async with AsyncSqliteStore.from_conn_string(str(path)) as store:
        await store.conn.execute("PRAGMA journal_mode=WAL")  # as safe as its default, and faster
        await store.setup()
        yield store


@asynccontextmanager
async def _sqlite_cache(path: Path) -> AsyncIterator[Any]:
    from langchain_community.cache import SQLiteCache  # here, since importing it warns

    cache = SQLiteCache(str(path))
    with cache.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    try:
        yield cache
    finally:
        cache.engine.dispose()


def _graph_turn(saver: Any) -> Turn:
    async def reply(state: MessagesState) -> dict[str, Any]:
        return {"messages": [AIMessage(_ANSWER)]}

    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)
    return lambda user, _: graph.ainvoke({"messages": [HumanMessage(_QUESTION)]}, {"configurable": {"thread_id": user}})


def _saver_turn(saver: Any) -> Turn:
    async def turn(user: str, number: int) -> None:
        config = {"configurable": {"thread_id": user, "checkpoint_ns": ""}}
        messages, versions = [], {}
        if last := await saver.aget_tuple(config):
            config, versions = last.config, last.checkpoint["channel_versions"]
            messages = last.checkpoint["channel_values"]["messages"]
        for step, message in enumerate((None, HumanMessage(_QUESTION), AIMessage(_ANSWER))):
            changed = {}
            if message is not None:
                await saver.aput_writes(config, [("messages", [message])], f"task {step}")
                messages = [*messages, message]
                versions = changed = {"messages": saver.get_next_version(versions.get("messages"), None)}
            checkpoint = {**empty_checkpoint(), "channel_values": {"messages": messages}, "channel_versions": versions}
            config = await saver.aput(config, checkpoint, {"source": "loop", "step": 3 * number + step}, changed)

    return turn


def _store_turn(store: Any) -> Turn:
    async def turn(user: str, number: int) -> None:
        await store.aput((user, "facts"), str(number), {"text": _QUESTION, "kind": number % 2})
        await store.aget((user, "facts"), "0")
        await store.asearch((user,), filter={"kind": 0})

    return turn


def _cache_turn(cache: Any) -> Turn:
    async def turn(user: str, number: int) -> None:
        prompt = f"{user} {number} {_QUESTION}"
        await cache.alookup(prompt, "model")
        await cache.aupdate(prompt, "model", [ChatGeneration(message=AIMessage(_ANSWER))])
        await cache.alookup(prompt, "model")

    return turn
