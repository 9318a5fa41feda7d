"""Each adapter beside its framework's own backend, with 1 and with 64 concurrent conversations.

OpenAI Agents SDK: a turn is the three calls that its `Runner` makes, reading the last 20 items and adding the user's
and the model's. `SQLiteSession` is on a file and kept open. Both sync every write.

python-telegram-bot: an update is the three refreshes that precede a handler, a change to `user_data` and its save.
`PicklePersistence` rewrites one file at every save and never syncs, so the adapter commits every save without a sync.
That file holds every user, so it is measured with only the active users stored, and with 1,000 more. Unlike the
adapter, it does nothing to refresh.

aiogram has no backend on a file. An update reads the state, updates the data and sets the state; `MemoryStorage`,
which keeps nothing, is shown for scale.

Each conversation has had one untimed turn.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from functools import partial
from time import perf_counter
from typing import Any

from agents import RunContextWrapper, SessionSettings, SQLiteSession
from aiogram.fsm.storage.base import BaseEventIsolation, BaseStorage, StorageKey
from aiogram.fsm.storage.memory import DisabledEventIsolation, MemoryStorage
from telegram.ext import BasePersistence, PicklePersistence

from tieredmem import TieredMemory
from tieredmem.integrations.aiogram import TieredEventIsolation, TieredStorage
from tieredmem.integrations.openai_agents import TieredSession
from tieredmem.integrations.telegram import TieredPersistence

from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved

_QUESTION = {"role": "user", "content": "Could you check where my order is? It was due on Friday. " * 2}
_ANSWER = {"role": "assistant", "content": "It left the depot this morning and should be with you by six. " * 2}
_WINDOW = SessionSettings(limit=20)
_MANY = 64
_COLUMNS = {1: "1 conversation", _MANY: f"{_MANY} conversations"}


async def measure(plan: Plan) -> Report:
    turns, idle = plan.pick((320, 1000), (64, 50))

    async def rates(contenders: dict[str, Callable[..., Awaitable[float]]]) -> dict[str, dict[str, float]]:
        columns = {}
        for users, column in _COLUMNS.items():
            runs = {name: partial(run, plan, users, turns) for name, run in contenders.items()}
            columns[column] = await interleaved(runs, plan.rounds)
        return by_row(columns)

    compared = {
        "OpenAI Agents SDK": await rates({"tieredmem": _our_sessions, "SQLiteSession": _sqlite_sessions}),
        **{
            f"python-telegram-bot, {others:,} other users": await rates(
                {"tieredmem": partial(_our_persistence, others), "PicklePersistence": partial(_pickled, others)}
            )
            for others in (0, idle)
        },
    }
    alone = await rates(
        {
            "tieredmem": partial(_our_storage, True, False),
            "tieredmem, isolated": partial(_our_storage, True, True),
            "tieredmem, not durable": partial(_our_storage, False, False),
            "MemoryStorage": _memory_storage,
        }
    )
    checks = []
    for title, rows in compared.items():
        ours, theirs = rows.values()
        for column, target in zip(_COLUMNS.values(), (1, 3), strict=True):
            checks.append(Check(f"{title}, {column}", ours[column] / theirs[column], ">=", target, "x"))
    tables = [Table(f"{title}: turns a second", rows) for title, rows in (compared | {"aiogram": alone}).items()]
    return Report(tables, checks, {"turns": turns, "rounds": plan.rounds, "other users": idle})


async def _rate(turn: Callable[[int], Awaitable[None]], users: int, turns: int) -> float:
    async def converse(user: int) -> None:
        for _ in range(turns // users):
            await turn(user)

    await asyncio.gather(*map(turn, range(users)))
    started = perf_counter()
    await asyncio.gather(*map(converse, range(users)))
    return turns / (perf_counter() - started)


async def _agent_turn(session: Any, **run: Any) -> None:
    await session.get_items(_WINDOW.limit, **run)
    await session.add_items([_QUESTION], **run)
    await session.add_items([_ANSWER], **run)


async def _our_sessions(plan: Plan, users: int, turns: int) -> float:
    async with TieredMemory(plan.file()) as memory:
        sessions = [TieredSession(memory.namespace("user", user), session_settings=_WINDOW) for user in range(users)]
        return await _rate(lambda user: _agent_turn(sessions[user], wrapper=RunContextWrapper(None)), users, turns)


async def _sqlite_sessions(plan: Plan, users: int, turns: int) -> float:
    path = plan.file()
    with ExitStack() as stack:
        sessions = [stack.enter_context(closing(SQLiteSession(str(user), path))) for user in range(users)]
        return await _rate(lambda user: _agent_turn(sessions[user]), users, turns)


def _profile(user: int) -> dict[str, Any]:
    return {"name": f"User {user}", "language": "en", "cart": [f"item {user + n}" for n in range(3)], "seen": 0}


async def _seed(persistence: BasePersistence, users: int) -> None:
    await asyncio.gather(*(persistence.update_user_data(user, _profile(user)) for user in range(users)))
    await persistence.flush()


async def _telegram_rate(persistence: BasePersistence, users: int, turns: int) -> float:
    user_data, bot_data = await persistence.get_user_data(), await persistence.get_bot_data()

    async def turn(user: int) -> None:
        await persistence.refresh_bot_data(bot_data)
        await persistence.refresh_chat_data(user, {})
        await persistence.refresh_user_data(user, user_data[user])
        user_data[user]["seen"] += 1
        await persistence.update_user_data(user, deepcopy(user_data[user]))

    return await _rate(turn, users, turns)


async def _our_persistence(others: int, plan: Plan, users: int, turns: int) -> float:
    async with TieredMemory(plan.file()) as memory:
        await _seed(TieredPersistence(memory), users + others)
        return await _telegram_rate(TieredPersistence(memory, durable=False), users, turns)


async def _pickled(others: int, plan: Plan, users: int, turns: int) -> float:
    path = plan.folder() / "bot.pickle"
    seeding = PicklePersistence(path, on_flush=True)
    await seeding.get_user_data()
    await seeding.get_bot_data()
    await _seed(seeding, users + others)
    return await _telegram_rate(PicklePersistence(path), users, turns)


async def _aiogram_turn(storage: BaseStorage, isolation: BaseEventIsolation, user: int) -> None:
    key = StorageKey(1, user, user)
    async with isolation.lock(key):
        state = await storage.get_state(key)
        await storage.update_data(key, {"previous": state})
        await storage.set_state(key, "Order:count" if state == "Order:item" else "Order:item")


async def _our_storage(durable: bool, isolated: bool, plan: Plan, users: int, turns: int) -> float:
    async with TieredMemory(plan.file()) as memory:
        isolation = TieredEventIsolation(memory) if isolated else DisabledEventIsolation()
        return await _rate(partial(_aiogram_turn, TieredStorage(memory, durable=durable), isolation), users, turns)


async def _memory_storage(_plan: Plan, users: int, turns: int) -> float:
    return await _rate(partial(_aiogram_turn, MemoryStorage(), DisabledEventIsolation()), users, turns)
