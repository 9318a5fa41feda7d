"""A bot's turn: make a handle, add two messages of about 130 characters, and read a window of the last 20.

The peer is the OpenAI Agents SDK's `SQLiteSession` on a file, also made anew for each turn, and for comparison kept
open. It commits every write; tieredmem's default is write-behind, with the final flush in its time, so a durable row
is shown too. "Cold" runs with no RAM tiers, and "the same cost" is taken to mean within 1.25 times.
"""

from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

import psutil

from tieredmem import TieredMemory
from tieredmem.chat import Conversation

from ..case import Check, MiB, Plan, Report, Table, by_row
from ..processes import alone
from ..timing import interleaved, share_out

_TURN = [
    {"role": "user", "content": "Could you check where my order is? It was due on Friday and nothing has come. " * 2},
    {"role": "assistant", "content": "It left the depot this morning and should be with you by six tonight. " * 2},
]
_WINDOW = 20
_SHORT = 100
_BUDGETS = {"l1_bytes": 32 * MiB, "l2_bytes": 32 * MiB, "max_pending_bytes": 8 * MiB}


async def measure(plan: Plan) -> Report:
    turns, long, conversations = plan.pick((2000, 100_000, 100_000), (40, 1000, 300))
    costs = await interleaved(
        {
            "tieredmem": partial(_ours, plan, turns, False),
            "tieredmem, durable": partial(_ours, plan, turns // 4, True),
            "SQLiteSession": partial(_peer, plan, turns // 4, False),
            "SQLiteSession, kept open": partial(_peer, plan, turns // 4, True),
        },
        plan.rounds,
    )
    lengths = await _by_length(plan, long)
    growth = await alone(partial(_growth, plan.file(), conversations))
    return Report(
        [
            Table("A turn (lower is better)", by_row({"us": costs}), ["us"], log_scale=True),
            Table("A turn by the length of the history, us", by_row(lengths)),
            Table(f"{conversations:,} conversations", {"RSS growth": {"MiB": growth / MiB}}),
        ],
        [
            Check("speed against SQLiteSession", costs["SQLiteSession"] / costs["tieredmem"], ">=", 15, "x"),
            *(
                Check(f"{name}, long against short", each[f"{long:,} messages"] / each["100 messages"], "<=", 1.25, "x")
                for name, each in lengths.items()
            ),
            Check("RSS growth against the budgets", growth / sum(_BUDGETS.values()), "<=", 1.25, "x"),
        ],
        {"turns": turns, "rounds": plan.rounds, "conversations": conversations, **_BUDGETS},
    )


async def _turn(memory: TieredMemory, user: int, durable: bool = False) -> None:
    chat = Conversation(memory.namespace("user", user), max_messages=_WINDOW)
    await chat.add(*_TURN, durable=durable)
    await chat.window()


async def _turns(memory: TieredMemory, turns: int, durable: bool = False) -> float:
    started = perf_counter()
    for _ in range(turns):
        await _turn(memory, 1, durable)
    await memory.flush()
    return (perf_counter() - started) / turns * 1e6


async def _ours(plan: Plan, turns: int, durable: bool) -> float:
    async with TieredMemory(plan.file()) as memory:
        return await _turns(memory, turns, durable)


async def _peer(plan: Plan, turns: int, keep: bool) -> float:
    from agents import SQLiteSession  # here, so that it is not in the process whose memory is measured

    path = plan.file()
    kept = SQLiteSession("1", path)
    started = perf_counter()
    for _ in range(turns):
        session = kept if keep else SQLiteSession("1", path)
        await session.add_items(_TURN)
        await session.get_items(limit=_WINDOW)
        if not keep:
            session.close()
    elapsed = perf_counter() - started
    kept.close()
    return elapsed / turns * 1e6


async def _by_length(plan: Plan, long: int) -> dict[str, dict[str, float]]:
    columns = {}
    for name, options in (("warm", {}), ("cold", {"l1_bytes": 0, "l2_bytes": 0})):
        async with AsyncExitStack() as stack:
            contenders = {}
            for length in (_SHORT, long):
                memory = await stack.enter_async_context(TieredMemory(plan.file(), **options))
                chat = Conversation(memory.namespace("user", 1))
                for _ in range(length // _SHORT):
                    await chat.add(*_TURN * (_SHORT // 2))
                await memory.flush()
                contenders[f"{length:,} messages"] = partial(_turns, memory, 10)  # few, so that the short stays short
            columns[name] = await interleaved(contenders, 3 * plan.rounds)
    return columns


async def _growth(path: Path, conversations: int) -> int:
    process = psutil.Process()
    async with TieredMemory(path, **_BUDGETS) as memory:
        before = process.memory_info().rss
        await share_out(range(conversations), partial(_turn, memory), 64)
        await memory.flush()
        return process.memory_info().rss - before
