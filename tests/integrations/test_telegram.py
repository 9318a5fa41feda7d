import asyncio
import enum
import json
import math
from collections import defaultdict
from contextlib import AsyncExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import PurePath
from zoneinfo import ZoneInfo

import aiogram.enums
import pytest
from telegram import InlineKeyboardButton, InlineKeyboardMarkup, Update, User, constants
from telegram.ext import (
    ApplicationBuilder,
    CallbackQueryHandler,
    CommandHandler,
    ContextTypes,
    ConversationHandler,
    MessageHandler,
    PersistenceInput,
    PicklePersistence,
    filters,
)
from telegram.request import BaseRequest

from tests.fakes import Rig
from tests.integrations import bot_api
from tests.integrations.test_aiogram import KEY
from tests.integrations.traces import exported, in_files
from tieredmem import EncodeError, StoreError
from tieredmem.integrations import telegram as adapter
from tieredmem.integrations._changes import same
from tieredmem.integrations.aiogram import TieredStorage
from tieredmem.integrations.telegram import TieredPersistence

DATA = ["user_data", "chat_data", "bot_data"]


class Transport(BaseRequest):
    read_timeout = None

    async def initialize(self):
        self.sent = []

    async def shutdown(self):
        self.sent.clear()

    async def do_request(self, url, method, request_data=None, **timeouts):
        if url.endswith("/getMe"):
            result = bot_api.ME
        else:
            self.sent.append(request_data.parameters)
            result = bot_api.message(request_data.parameters["text"])
        return 200, json.dumps({"ok": True, "result": result}).encode()


class Worker:
    """An application on a memory of its own."""

    def __init__(self, memory, **options):
        self.memory = memory
        self.transport = Transport()
        self.errors = []
        builder = ApplicationBuilder().token(bot_api.TOKEN).request(self.transport).get_updates_request(Transport())
        builder.updater(None).job_queue(None).arbitrary_callback_data(True)
        builder.context_types(options.get("context_types", ContextTypes()))
        self.app = builder.persistence(TieredPersistence(memory, **options)).build()
        states = {"item": [MessageHandler(~filters.COMMAND, self.item)]}
        self.app.add_handler(
            ConversationHandler([CommandHandler("order", self.order)], states, [], name="order", persistent=True)
        )
        self.app.add_handler(CommandHandler("do", self.act))
        self.app.add_handler(CallbackQueryHandler(self.pressed))
        self.app.add_error_handler(self.failed)

    async def order(self, update, context):
        return "item"

    async def item(self, update, context):
        await update.message.reply_text(f"One {update.message.text}")
        return ConversationHandler.END

    async def act(self, update, context):
        self.result = self.action(context)

    async def pressed(self, update, context):
        self.result = update.callback_query.data

    async def failed(self, update, context):
        self.errors.append(context.error)

    async def feed(self, update):
        await self.app.process_update(Update.de_json(update, self.app.bot))

    async def say(self, text, **where):
        await self.feed(bot_api.update(text, **where))
        return self.transport.sent.pop()["text"] if self.transport.sent else None

    async def do(self, action, **where):
        """Runs `action(context)` in a handler."""
        self.action, self.result = action, None
        await self.say("/do", **where)
        return self.result

    async def put(self, data, values, **where):
        await self.do(lambda context: getattr(context, data).update(values), **where)

    async def see(self, data, **where):
        return await self.do(lambda context: deepcopy(getattr(context, data)), **where)

    async def save(self):
        await self.app.update_persistence()


@pytest.fixture
async def start(make):
    workers = []

    async def start(memory=None, **options):
        workers.append(worker := Worker(memory or make(flush_interval=3600), **options))
        await stack.enter_async_context(worker.app)
        return worker

    async with AsyncExitStack() as stack:
        yield start
    assert [error for worker in workers for error in worker.errors] == []


@pytest.mark.parametrize("durable", [True, False])
async def test_everything_survives_a_restart(start, durable):
    first = await start(durable=durable)
    await first.app.start()
    await first.memory.namespace("user", "admin").set("unrelated", 1)
    await first.put("user_data", {7: "int", (1, "a"): {2}})
    await first.put("chat_data", {"private": True})
    await first.put("chat_data", {"group": True}, chat=-5)
    await first.put("bot_data", {(0, 0): b"origin"})
    await first.app.update_queue.put(Update.de_json(bot_api.update("/order", chat=-5), first.app.bot))
    await first.app.stop()
    await first.app.shutdown()
    await first.memory.close()

    second = await start()
    assert second.app.user_data == {42: {7: "int", (1, "a"): {2}}}
    assert second.app.chat_data == {42: {"private": True}, -5: {"group": True}}
    assert second.app.bot_data == {(0, 0): b"origin"}
    assert [await second.say("tea"), await second.say("tea", chat=-5)] == [None, "One tea"]
    await second.save()
    assert await (await start()).say("tea", chat=-5) is None


@pytest.mark.parametrize("name", ["user_data", "chat_data"])
async def test_an_empty_dict_is_remembered_as_pickle_persistence_remembers_it(make, tmp_path, name):
    steps = [(1, {}), (2, {"a": 1}), (2, {}), (3, {}), (3, None), (4, {"a": 1}), (4, None), (4, {})]
    restored = []
    for opened in (lambda: TieredPersistence(make()), lambda: PicklePersistence(tmp_path / "pickle")):
        persistence = opened()
        for owner, data in steps:
            if data is None:
                await getattr(persistence, f"drop_{name}")(owner)
            else:
                await getattr(persistence, f"update_{name}")(owner, data)
        restored.append(await getattr(opened(), f"get_{name}")())
    assert restored == [{1: {}, 2: {}, 4: {}}] * 2


async def test_a_user_who_only_wrote_is_known_after_a_restart_and_stored_once(start):
    worker = await start()
    await worker.see("user_data")
    await worker.save()
    commits = Rig.of(worker.memory).calls["commit"]
    await worker.see("user_data")
    await worker.save()
    assert Rig.of(worker.memory).calls["commit"] == commits
    assert (await start()).app.user_data == {42: {}}


async def test_conversations_are_kept_by_name_under_any_key(make):
    keys = [(42, 42), (-5, 42), (-5,), (42,), (-5, 42, 9), (42, "inline"), (-5, "inline"), ("inline",)]
    persistence = TieredPersistence(make())
    await asyncio.gather(*(persistence.update_conversation(n, key, (n, key)) for key in keys for n in "ab"))
    assert await TieredPersistence(make()).get_conversations("a") == {key: ("a", key) for key in keys}


async def test_every_workers_buttons_work_after_a_restart(start):
    buttons = []
    for number, worker in enumerate([await start(), await start()]):
        markup = InlineKeyboardMarkup.from_button(InlineKeyboardButton("Buy", callback_data=("buy", number)))
        await worker.app.bot.send_message(42, "Tea?", reply_markup=markup)
        buttons.append(worker.transport.sent.pop()["reply_markup"]["inline_keyboard"][0][0]["callback_data"])
        await worker.save()
    restarted = await start()
    for number, data in enumerate(buttons):
        query = {"id": str(number), "from": bot_api.message("x")["from"], "chat_instance": "1", "data": data}
        update = Update.de_json({"update_id": 1, "callback_query": query}, restarted.app.bot)
        restarted.app.bot.insert_callback_data(update)
        await restarted.app.process_update(update)
        assert restarted.result == ("buy", number)


@pytest.mark.parametrize("data", DATA)
async def test_a_handler_sees_another_workers_changes_and_keeps_its_own(start, data):
    one, two = await start(), await start()
    await one.put(data, {"a": 1, "gone": 1, "both": 1})
    await one.save()
    await two.put(data, {"b": 2, "both": 2})
    await one.put(data, {"a": True, "both": 3})
    await one.do(lambda context: getattr(context, data).pop("gone"))
    await one.save()
    seen = await two.see(data)
    assert seen == {"a": 1, "b": 2, "both": 2} and seen["a"] is True
    await two.save()
    assert await one.see(data) == seen


@pytest.mark.parametrize("data", DATA)
async def test_workers_that_save_together_keep_each_others_keys(start, data):
    workers = [await start() for _ in range(3)]
    for number, worker in enumerate(workers):
        await worker.put(data, {number: number})
    await asyncio.gather(*(worker.save() for worker in workers))
    assert await workers[0].see(data) == {0: 0, 1: 1, 2: 2}


async def test_a_change_inside_a_value_is_saved_and_no_change_writes_nothing(start):
    worker = await start()
    await worker.put("user_data", {"cart": [], "score": math.nan})
    await worker.save()
    await worker.do(lambda context: context.user_data["cart"].append("tea"))
    await worker.save()
    commits = worker.memory.stats().commits
    await worker.see("user_data")
    await worker.save()
    assert worker.memory.stats().commits == commits
    assert (await start()).app.user_data[42]["cart"] == ["tea"]


@pytest.mark.parametrize("returns_first", [False, True])
async def test_a_worker_does_not_write_back_an_erased_user(start, mem, path, tmp_path, returns_first):
    user = 7654321
    worker = await start()
    await worker.put("user_data", {"name": "secret-saved"}, user=user)
    await worker.put("chat_data", {"topic": "secret-private"}, user=user)
    await worker.put("user_data", {"name": "bystander"})
    await worker.save()
    text = await exported(mem.namespace("user", user), tmp_path)
    assert "secret-saved" in text and "secret-private" in text and "bystander" not in text
    await worker.put("user_data", {"phone": "secret-unsaved"}, user=user)
    await worker.put("chat_data", {"draft": "secret-unsaved"}, user=user)
    await worker.say("/order", user=user, chat=-5)

    await mem.namespace("user", user).erase()
    if returns_first:
        assert await worker.see("user_data", user=user) == {}
    await worker.save()
    assert not in_files(path, "secret")
    assert returns_first or not in_files(path, str(user))

    await worker.put("user_data", {"name": "new"}, user=user)
    await worker.save()
    restarted = await start()
    assert restarted.app.user_data == {user: {"name": "new"}, 42: {"name": "bystander"}}
    assert restarted.app.chat_data == {user: {}, 42: {}, -5: {}}


async def test_an_unsaved_conversation_is_not_written_after_an_erasure_that_the_worker_has_seen(start, mem):
    worker = await start()
    await worker.say("/order")
    await mem.namespace("user", 42).erase()
    await worker.see("user_data")
    await worker.save()
    assert await TieredPersistence(mem).get_conversations("order") == {}
    await worker.say("/order", chat=-5)
    await worker.save()
    assert await TieredPersistence(mem).get_conversations("order") == {(-5, 42): "item"}


async def test_a_copy_taken_just_before_a_refresh_does_not_bring_erased_data_back(make, mem):
    persistence, saves = TieredPersistence(make()), []

    class Watched(dict):
        """Starts a save as the application does, in the last moment before the refresh changes it."""

        def pop(self, *args):
            saves.append(asyncio.create_task(persistence.update_user_data(42, dict(self))))
            return super().pop(*args)

    held = Watched()
    await persistence.refresh_user_data(42, held)
    held["name"] = "secret"
    await mem.namespace("user", 42).erase()
    await persistence.refresh_user_data(42, held)
    await saves[0]
    assert held == {} and await TieredPersistence(mem).get_user_data() == {}


async def test_conversations_are_saved_again_after_an_erasure_without_refreshes(start, mem):
    worker = await start(store_data=PersistenceInput(False, False, False, False))
    await worker.say("/order")
    await worker.save()
    await mem.namespace("user", 42).erase()
    for chat in (-5, -6):
        await worker.say("/order", chat=chat)
        await worker.save()
    assert await TieredPersistence(mem).get_conversations("order") == {(-6, 42): "item"}


async def test_erased_keyboards_stay_erased_and_later_ones_are_saved(make, mem):
    persistence, keyboards = TieredPersistence(make()), [(str(n), float(n), {"button": n}) for n in range(3)]
    await persistence.update_callback_data((keyboards[:1], {}))
    await mem.erase()
    await persistence.update_callback_data((keyboards[:2], {}))
    await persistence.update_callback_data((keyboards, {"query": "2"}))
    assert await TieredPersistence(mem).get_callback_data() == (keyboards[2:], {"query": "2"})


async def test_dropped_and_migrated_data_reach_other_workers(start):
    one, two = await start(), await start()
    await one.put("user_data", {"a": 1})
    await one.put("chat_data", {"b": 2}, chat=-5)
    await one.save()
    assert await two.see("user_data", chat=-5) == {"a": 1}
    one.app.drop_user_data(42)
    one.app.migrate_chat_data(old_chat_id=-5, new_chat_id=-1005)
    await one.save()
    await two.save()
    assert await two.see("user_data") == {}
    assert [await two.see("chat_data", chat=chat) for chat in (-5, -1005)] == [{}, {"b": 2}]


class Basket:
    def __init__(self):
        self.items = []
        self.currency = "EUR"


async def test_a_value_that_cannot_be_stored_is_reported_and_loses_nothing(start):
    worker = await start()
    await worker.put("user_data", {"basket": "old"})
    await worker.save()
    await worker.put("user_data", {"basket": Basket(), "name": "new"})
    await worker.save()
    error = worker.errors.pop()
    assert isinstance(error, EncodeError) and "user_data" in str(error) and "Basket" in str(error)
    assert (await start()).app.user_data[42] == {"basket": "old", "name": "new"}

    worker.memory.register(Basket, encode=vars, decode=lambda _: Basket())
    assert isinstance((await worker.see("user_data"))["basket"], Basket)
    await worker.save()
    stored = await worker.memory.namespace("user", 42, "telegram").get("user_data")
    assert isinstance(stored["basket"], Basket)


async def test_writes_that_the_store_failed_are_made_at_shutdown(start):
    worker = await start()
    await worker.put("user_data", {"a": 1})
    await worker.say("/order")
    Rig.of(worker.memory).failing.add("commit")
    await worker.save()
    assert [isinstance(error, StoreError) for error in worker.errors] == [True] * 3  # the chat's empty dict too
    worker.errors.clear()
    Rig.of(worker.memory).heal()
    await worker.app.shutdown()
    restarted = await start()
    assert restarted.app.user_data == {42: {"a": 1}} and await restarted.say("tea") == "One tea"


async def test_context_types_of_the_programs_own(start, mem):
    types = ContextTypes(user_data=Basket, bot_data=Basket, chat_data=lambda: defaultdict(int))
    one, two = await start(context_types=types), await start(context_types=types)
    await one.do(lambda context: (context.user_data.items.append("tea"), context.chat_data["seen"]))
    await one.save()
    assert vars(await two.see("user_data")) == {"items": ["tea"], "currency": "EUR"}
    restarted = await start(context_types=types)
    assert type(restarted.app.chat_data[42]) is defaultdict and restarted.app.chat_data[42] == {"seen": 0}
    await mem.namespace("user", 42).erase()
    assert vars(await two.see("user_data")) == vars(Basket())


def test_objects_without_equality_are_compared_by_their_state():
    changed = Basket()
    changed.items.append("tea")
    assert same(Basket(), Basket()) and not same(Basket(), changed)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (User(7, "Old", False), User(7, "New", False)),
        (datetime.fromisoformat("2030-01-01T12:00+00:00"), datetime.fromisoformat("2030-01-01T14:00+02:00")),
        (Decimal("1.5"), Decimal("1.50")),
    ],
)
async def test_a_change_that_equality_misses_is_saved_and_reaches_other_workers(start, old, new):
    one, two = await start(), await start()
    for worker in (one, two):
        worker.memory.register(User, encode=User.to_dict, decode=User.de_json)
    assert old == new
    for value in (old, new):
        await one.put("user_data", {"key": value})
        await one.save()
        assert repr(await two.see("user_data")) == repr({"key": value})


def test_an_object_that_refers_to_itself_can_be_compared():
    @dataclass
    class Node:
        links: list = field(default_factory=list, compare=False)

    node = Node()
    node.links.append(node)
    changed = deepcopy(node)
    assert same(node, changed)
    changed.links.append(1)
    assert not same(node, changed)


def test_a_cache_that_a_read_fills_is_no_change():
    path = PurePath("a", "b")
    copy = deepcopy(path)
    assert str(path) and hash(path) and same(copy, path)


@pytest.mark.parametrize("data", DATA)
async def test_the_frameworks_enums_survive_a_restart(start, data):
    public = [getattr(constants, name) for name in constants.__all__]
    members = [member for each in public if isinstance(each, enum.EnumType) for member in each]
    values = {"all": members, constants.ChatType.GROUP: {constants.MessageLimit.MAX_TEXT_LENGTH: (members[0],)}}
    first = await start()
    await first.put(data, values)
    await first.save()
    await first.memory.close()

    assert repr(await (await start()).see(data)) == repr(values)


async def test_the_frameworks_enum_is_a_conversations_state(make):
    await TieredPersistence(make()).update_conversation("order", (42, 42), constants.ChatType.GROUP)
    assert (await TieredPersistence(make()).get_conversations("order"))[42, 42] is constants.ChatType.GROUP


async def test_both_frameworks_keep_their_enums_of_one_name_in_one_memory(make, start):
    first = await start()
    await TieredStorage(first.memory).set_data(KEY, {"type": aiogram.enums.ChatType.PRIVATE})
    await first.put("user_data", {"type": constants.ChatType.PRIVATE})
    await first.save()

    storage = TieredStorage(memory := make())
    assert (await (await start(memory)).see("user_data"))["type"] is constants.ChatType.PRIVATE
    assert (await storage.get_data(KEY))["type"] is aiogram.enums.ChatType.PRIVATE


@pytest.mark.parametrize("change", [{"tzinfo": ZoneInfo("Europe/Paris")}, {"fold": 1}])
async def test_a_change_of_zone_or_fold_alone_is_saved(start, change):
    worker, moment = await start(), datetime(2020, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))
    for value in (moment, moment.replace(**change)):
        await worker.put("user_data", {"at": value})
        await worker.save()
    assert repr(await (await start()).see("user_data")) == repr({"at": value})


async def test_the_three_refreshes_of_an_update_share_a_poll_and_the_next_update_has_its_own(mem, monkeypatch):
    polls, persistence = [], TieredPersistence(mem)
    catch_up = adapter.catch_up
    monkeypatch.setattr(adapter, "catch_up", lambda space: polls.append(1) or catch_up(space))
    monkeypatch.setattr(adapter, "monotonic", lambda: 0.0)
    for _ in range(2):
        await persistence.refresh_bot_data({})
        await persistence.refresh_chat_data(7, {})
        await persistence.refresh_user_data(42, {})
    assert len(polls) == 2
    await persistence.refresh_user_data(42, {})
    assert len(polls) == 3
