"""A stored name never comes back as another class."""

import dataclasses
import enum
import json
import sys
from itertools import permutations

import pytest

from tests.identity.modules import run
from tieredmem import DecodeError, EncodeError

SOURCE = """
import dataclasses, enum
Status = enum.Enum("Status", {members!r}, module=__name__)

@dataclasses.dataclass
class {owner}:
    status: Status
    history: dict[str, list[Status]] = None
"""


@pytest.fixture
def orders():
    return run(SOURCE.format(owner="Order", members="PAID SENT"), "orders")


@pytest.fixture
def tickets():
    return run(SOURCE.format(owner="Ticket", members="OPEN PAID"), "tickets")


def registering(mem, *classes):
    for cls in classes:
        mem.register(cls)
    return mem


async def test_classes_of_one_short_name_live_side_by_side_in_any_order(make, orders, tickets):
    value = [orders.Order(orders.Status.PAID), tickets.Ticket(tickets.Status.OPEN), *orders.Status, *tickets.Status]
    for written, read in permutations(permutations([orders.Order, tickets.Ticket])):
        await registering(make(), *written).set("k", value, durable=True)
        assert await registering(make(), *read).get("k") == value


@pytest.mark.sqlite_only
@pytest.mark.parametrize("still_imported", [True, False])
async def test_a_namesake_does_not_stand_in_for_a_class_that_is_not_registered(make, orders, tickets, still_imported):
    await registering(make(), orders.Order).set_many(
        {"sent": orders.Status.SENT, "paid": orders.Status.PAID}, durable=True
    )
    if not still_imported:
        del sys.modules["orders"]
    reader = registering(make(), tickets.Ticket)
    for key in ("sent", "paid"):
        with pytest.raises(DecodeError, match="name='orders:Status'"):
            await reader.get(key)


@pytest.mark.sqlite_only
async def test_get_with_a_type_tells_namesakes_apart(mem, orders, tickets):
    await registering(mem, orders.Order).set("k", orders.Status.PAID)
    with pytest.raises(DecodeError, match="is no Status"):
        await mem.get("k", type=tickets.Status)


@pytest.mark.sqlite_only
async def test_a_class_that_was_moved_or_renamed_still_reads(make, orders):
    await registering(make(), orders.Order).set("k", orders.Order(orders.Status.SENT), durable=True)
    del sys.modules["orders"]
    moved = run(SOURCE.format(owner="Order", members="PAID SENT"), "shop")
    assert await registering(make(), moved.Order).get("k") == moved.Order(moved.Status.SENT)
    for name in ("Order", "orders:Order"):
        renamed, reader = run(SOURCE.format(owner="Purchase", members="PAID SENT"), "shop"), make()
        reader.register(renamed.Purchase, name=name)
        assert await reader.get("k") == renamed.Purchase(renamed.Status.SENT)


@pytest.mark.sqlite_only
async def test_a_member_is_found_by_its_name_after_the_enum_was_edited(make, orders):
    await registering(make(), orders.Order).set_many(
        {"paid": orders.Status.PAID, "sent": orders.Status.SENT}, durable=True
    )
    edited = run(SOURCE.format(owner="Order", members="NEW LOST PAID"), "orders")
    reader = registering(make(), edited.Order)
    assert await reader.get("paid") is edited.Status.PAID
    with pytest.raises(DecodeError, match="member that the enum lacks"):
        await reader.get("sent")


async def import_short_names(mem, tmp_path):
    paid = {"$object": {"class": "Status", "version": 1, "state": 1}}
    order = {"$object": {"class": "Order", "version": 1, "state": {"status": paid, "history": {"a": [paid]}}}}
    lines = [{"tieredmem": "export", "format": 1}, {"key": "order", "value": order}, {"key": "bare", "value": paid}]
    (tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, [*lines, {"end": True}])))
    await mem.import_(tmp_path / "old.jsonl")


@pytest.mark.parametrize("step", [1, -1])
async def test_a_short_name_reads_by_its_fields_annotation_or_not_at_all(mem, orders, tickets, tmp_path, step):
    await import_short_names(registering(mem, *[orders.Order, tickets.Ticket][::step]), tmp_path)
    paid = orders.Status.PAID
    assert await mem.get("order") == orders.Order(paid, {"a": [paid]})
    with pytest.raises(DecodeError, match=r"orders:Status or tickets:Status.*name='Status'"):
        await mem.get("bare")
    mem.register(tickets.Status, name="Status")
    assert (await mem.get("bare"), (await mem.get("order")).status) == (tickets.Status.OPEN, paid)


def status_and_owner(name, members):
    status = enum.Enum("Status", members)
    return status, dataclasses.make_dataclass(name, [("status", status)])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("step", [1, -1])
async def test_classes_of_one_factory_are_told_apart_by_annotations_or_refused(mem, step):
    (first, order), (second, ticket) = status_and_owner("Order", "PAID"), status_and_owner("Ticket", "PAID")
    registering(mem, *[order, ticket][::step])
    await mem.set("k", value := [order(first.PAID), ticket(second.PAID)])
    assert await mem.get("k") == value
    with pytest.raises(EncodeError, match="name= of its own"):
        await mem.set("k", [first.PAID, second.PAID])


@pytest.mark.heavy
@pytest.mark.sqlite_only
async def test_openais_completions_and_chunks_are_both_stored(make):
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    common = {"id": "1", "created": 1, "model": "m"}
    said = {"index": 0, "finish_reason": "stop"}
    whole = ChatCompletion(**common, object="chat.completion", choices=[said | {"message": {"role": "assistant"}}])
    chunk = ChatCompletionChunk(**common, object="chat.completion.chunk", choices=[said | {"delta": {"content": "a"}}])
    await registering(make(), ChatCompletion, ChatCompletionChunk).set("k", [whole, chunk], durable=True)
    assert await registering(make(), ChatCompletionChunk, ChatCompletion).get("k") == [whole, chunk]
