import asyncio
import enum
from dataclasses import replace
from datetime import date, timedelta
from types import MappingProxyType

import pytest
from aiogram import Bot, Dispatcher, enums
from aiogram.client.session.base import BaseSession
from aiogram.exceptions import DataNotDictLikeError
from aiogram.filters import Command
from aiogram.fsm.state import State, StatesGroup
from aiogram.fsm.storage.base import StorageKey
from aiogram.fsm.strategy import FSMStrategy

from tests.integrations.bot_api import TOKEN, update
from tests.integrations.traces import exported, in_files
from tieredmem import EncodeError, LockTimeoutError
from tieredmem.integrations.aiogram import TieredEventIsolation, TieredStorage

KEY = StorageKey(bot_id=1000, chat_id=42, user_id=42)


class Order(StatesGroup):
    item = State()
    count = State()


class Transport(BaseSession):
    def __init__(self):
        super().__init__()
        self.sent = []

    async def make_request(self, bot, method, timeout=None):
        self.sent.append(method.text)

    def stream_content(self, *args, **options):
        raise AssertionError("nothing is downloaded")

    async def close(self):
        self.sent.clear()


class Shop:
    def __init__(self, memory, isolated=True, **options):
        self.bot = Bot(TOKEN, session=Transport())
        isolation = TieredEventIsolation(memory) if isolated else None
        self.dispatcher = Dispatcher(storage=TieredStorage(memory, **options), events_isolation=isolation)
        on = self.dispatcher.message

        @on(Command("order"))
        async def order(message, state):
            await state.set_state(Order.item)
            await message.answer("What?")

        @on(Command("tally"))
        async def tally(message, state):
            seen = await state.get_value("tally", 0)
            await state.set_data({"tally": seen + 1})

        @on(Command("forget"))
        async def forget(message):
            await memory.namespace("user", message.from_user.id).erase()
            await message.answer("Forgotten")

        @on(Order.item)
        async def item(message, state):
            await state.update_data(item=message.text)
            await state.set_state(Order.count)
            await message.answer("How many?")

        @on(Order.count)
        async def count(message, state):
            await message.answer(f"{message.text} x {await state.get_value('item')}")
            await state.clear()

        @on()
        async def other(message):
            await message.answer("Pardon?")

    async def say(self, text, **where):
        await self.dispatcher.feed_raw_update(self.bot, update(text, **where))
        return self.bot.session.sent.pop() if self.bot.session.sent else None


@pytest.mark.parametrize("durable", [True, False])
async def test_a_dialogue_goes_on_after_a_restart(make, durable):
    async with make() as memory:
        shop = Shop(memory, durable=durable)
        assert [await shop.say("/order"), await shop.say("tea")] == ["What?", "How many?"]
    async with make() as memory:
        shop = Shop(memory, durable=durable)
        assert await shop.say("2", user=43) == "Pardon?"
        assert await shop.say("2") == "2 x tea"
        assert [segment async for segment in memory.namespace("user", 42).namespaces()] == []


@pytest.mark.parametrize(("isolated", "durable"), [(True, False), (False, True)])
async def test_workers_take_turns_in_one_dialogue(make, isolated, durable):
    shops = [Shop(make(flush_interval=3600), isolated, durable=durable) for _ in range(2)]
    texts = ["hello", "/order", "tea", "2", "hello", "/order", "cake", "3"]
    answers = [await shops[turn % 2].say(text) for turn, text in enumerate(texts)]
    assert answers == ["Pardon?", "What?", "How many?", "2 x tea", "Pardon?", "What?", "How many?", "3 x cake"]


async def test_isolation_loses_no_update_between_workers(make):
    shops = [Shop(make(), durable=False) for _ in range(2)]
    await asyncio.gather(*(shop.say("/tally") for shop in shops for _ in range(8)))
    assert await TieredStorage(make()).get_data(KEY) == {"tally": 16}


async def test_isolation_holds_up_only_the_same_key(make):
    other = TieredEventIsolation(make(), timeout=0)
    async with TieredEventIsolation(make()).lock(KEY), other.lock(replace(KEY, chat_id=-5)):
        with pytest.raises(LockTimeoutError):
            await other.lock(KEY).__aenter__()


async def test_update_data_is_atomic_between_workers(make):
    storages = [TieredStorage(make()) for _ in range(2)]
    await asyncio.gather(*(storages[n % 2].update_data(KEY, {f"k{n}": n}) for n in range(30)))
    assert await storages[0].get_data(KEY) == {f"k{n}": n for n in range(30)}


async def test_every_field_of_the_key_counts(mem):
    storage = TieredStorage(mem, durable=False)
    changes = [{}, {"bot_id": 1}, {"chat_id": -1}, {"user_id": 1}, {"user_id": -1}, {"thread_id": 0}, {"destiny": ""}]
    changes += [{"business_connection_id": text} for text in ("", "None", "null", "a:b")]
    changes += [{"business_connection_id": "a", "destiny": "b:default"}]
    keys = [replace(KEY, **change) for change in changes]
    for n, key in enumerate(keys):
        await storage.set_state(key, str(n))
        await storage.set_data(key, {"n": n})
    found = [(await storage.get_state(key), await storage.get_data(key)) for key in keys]
    assert found == [(str(n), {"n": n}) for n in range(len(keys))]


async def test_values_keep_their_types_and_are_copies(make):
    data = {"day": date(2030, 1, 2), "cells": {(1, 2)}, "items": []}
    await TieredStorage(make()).set_data(KEY, MappingProxyType(data))
    await TieredStorage(make()).set_state(KEY, enum.StrEnum("Step", ["first"]).first)
    storage = TieredStorage(make())
    (await storage.get_data(KEY))["items"].append(1)
    assert (await storage.get_state(KEY), await storage.get_data(KEY)) == ("first", data)


@pytest.mark.parametrize("call", ["set_data", "update_data"])
async def test_bad_data_is_refused_and_changes_nothing(mem, call):
    storage = TieredStorage(mem)
    await storage.set_data(KEY, {"item": "tea"})
    with pytest.raises(EncodeError, match=r"builtins\.object"):
        await getattr(storage, call)(KEY, {"item": "cake", "bad": object()})
    with pytest.raises(DataNotDictLikeError):
        await getattr(storage, call)(KEY, [("item", "cake")])
    assert await storage.get_data(KEY) == {"item": "tea"}


async def test_one_call_exports_or_erases_a_user_in_every_chat(make, mem, path, tmp_path):
    shop, other = Shop(mem), Shop(make())
    for user, chat, item in [(42, 42, "private-tea"), (42, -5, "group-tea"), (420, -5, "other-cake")]:
        await other.say("/order", user=user, chat=chat)
        await other.say(item, user=user, chat=chat)
    text = await exported(mem.namespace("user", 42), tmp_path)
    assert "private-tea" in text and "group-tea" in text and "other-cake" not in text

    assert await shop.say("/forget") == "Forgotten"
    assert not in_files(path, "private-tea") and not in_files(path, "group-tea")
    assert [await other.say("2", user=user, chat=-5) for user in (42, 420)] == ["Pardon?", "2 x other-cake"]


async def test_shutting_down_leaves_the_memory_open(mem):
    shop = Shop(mem)
    await shop.say("/order")
    await shop.dispatcher.emit_shutdown()
    assert await TieredStorage(mem).get_state(KEY) == "Order:item"


@pytest.mark.parametrize("durable", [True, False])
async def test_durable_decides_whether_a_write_waits(mem, durable):
    await TieredStorage(mem, durable=durable).set_state(KEY, Order.item)
    assert mem.stats().pending_writes == (0 if durable else 1)


async def test_state_and_data_expire_apart_and_reading_renews_neither(mem, clock):
    storage = TieredStorage(mem, state_ttl=10, data_ttl=timedelta(seconds=20))
    await storage.set_state(KEY, "first")
    await storage.set_data(KEY, {"a": 1})
    for seconds, expected in [(9, ("first", {"a": 1})), (2, (None, {"a": 1})), (10, (None, {}))]:
        clock.advance(seconds)
        assert (await storage.get_state(KEY), await storage.get_data(KEY)) == expected


@pytest.mark.parametrize("durable", [True, False])
async def test_update_data_starts_the_datas_time_again(make, clock, durable):
    storages = [TieredStorage(make(), data_ttl=10, durable=durable) for _ in range(2)]
    for turn, name in enumerate("abc"):
        await storages[turn % 2].update_data(KEY, {name: turn})
        clock.advance(9)
    assert await storages[1].get_data(KEY) == {"a": 0, "b": 1, "c": 2}
    clock.advance(2)
    assert await storages[1].update_data(KEY, {"d": 3}) == {"d": 3}
    clock.advance(11)
    assert await storages[0].get_data(KEY) == {}


async def test_a_write_without_a_ttl_ends_an_earlier_one(mem, clock):
    await TieredStorage(mem, data_ttl=10).set_data(KEY, {"a": 1})
    await TieredStorage(mem).update_data(KEY, {"b": 2})
    clock.advance(11)
    assert await TieredStorage(mem).get_data(KEY) == {"a": 1, "b": 2}


@pytest.mark.parametrize("name", ["state_ttl", "data_ttl"])
@pytest.mark.parametrize(("ttl", "error"), [(0, ValueError), ("10", TypeError)])
async def test_a_wrong_ttl_is_refused_at_once(mem, name, ttl, error):
    with pytest.raises(error, match=name):
        TieredStorage(mem, **{name: ttl})


async def test_the_frameworks_enums_survive_a_restart(make):
    members = [member for name in enums.__all__ for member in getattr(enums, name)]
    data = {"all": [*members, FSMStrategy.CHAT], enums.ChatType.GROUP: {enums.TopicIconColor.BLUE: (members[0],)}}
    async with make() as first:
        state = Shop(first).dispatcher.fsm.get_context(Bot(TOKEN), chat_id=42, user_id=42)
        await state.update_data(data)
        await state.set_state(enums.ContentType.PHOTO)

    state = Shop(make()).dispatcher.fsm.get_context(Bot(TOKEN), chat_id=42, user_id=42)
    for _ in range(20):  # from the store, and then from the tiers
        assert repr(await state.get_data()) == repr(data)
        assert await state.get_state() is enums.ContentType.PHOTO
