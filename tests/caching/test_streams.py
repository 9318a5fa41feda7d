import asyncio
import inspect
import io
import pickle
import threading
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

import pytest

from tests.fakes import listed, until
from tieredmem import EncodeError
from tieredmem._api.caching import streams


@dataclass
class Chunk:
    text: str


class Model:
    """Says each word of a prompt."""

    def __init__(self):
        self.runs = self.said = self.ended = 0

    def cached_in(self, space, **options):
        @space.cached(ignore=["self"], **options)
        async def answer(prompt: str) -> AsyncIterator[Chunk]:
            self.runs += 1
            try:
                for word in prompt.split():
                    if word == "fail":
                        raise ConnectionError
                    self.said += 1
                    yield Chunk(word)
            finally:
                self.ended += 1

        return answer


async def texts(stream):
    return " ".join([chunk.text async for chunk in stream])


@pytest.mark.parametrize("options", [{}, {"serializer": pickle}], ids=["natively", "pickled"])
async def test_a_stream_that_ran_to_its_end_is_replayed_also_after_a_restart(make, options):
    first, model = make(), Model()
    answer = model.cached_in(first, **options)
    assert inspect.isasyncgenfunction(answer)
    for prompt in ["a b c", ""] * 20:
        assert await texts(answer(prompt)) == prompt
    await first.flush()
    assert await texts(model.cached_in(make(), **options)("a b c")) == "a b c"
    assert (model.runs, answer.stats().loads, answer.stats().hits) == (2, 2, 38)


async def test_callers_share_one_run_and_get_each_item_as_it_comes(mem):
    answer = (model := Model()).cached_in(mem)
    first, late = answer("a b c"), answer("a b c")
    mine = await anext(first)
    assert (mine, model.said) == (Chunk("a"), 1)
    mine.text = "changed"
    assert [await anext(late), await anext(late), await anext(first)] == [Chunk("a"), Chunk("b"), Chunk("b")]
    await first.aclose()
    assert await texts(late) == "c"
    assert (await texts(answer("a b c")), model.runs) == ("a b c", 1)


async def test_an_item_is_kept_as_it_was_when_it_was_yielded(mem):
    @mem.cached
    async def growing():
        state = []
        for number in range(3):
            state.append(number)
            yield state

    assert await listed(growing()) == await listed(growing()) == [[0], [0, 1], [0, 1, 2]]


async def test_a_run_that_fails_gives_its_items_and_then_its_error_to_all_and_stores_nothing(mem):
    answer = (model := Model()).cached_in(mem)
    readers = [answer("a b fail") for _ in range(2)]
    for word in "ab":
        assert [await anext(reader) for reader in readers] == [Chunk(word)] * 2
    for reader in readers:
        with pytest.raises(ConnectionError):
            await anext(reader)
    assert (model.runs, await listed(mem.keys())) == (1, [])


@pytest.mark.parametrize("how", ["closed", "dropped", "cancelled"])
async def test_a_run_that_everyone_leaves_is_closed_and_stores_nothing(mem, how):
    answer = (model := Model()).cached_in(mem)

    async def read_one():
        async with aclosing(answer("a b c")) as stream:
            await anext(stream)
            await asyncio.sleep(3600 if how == "cancelled" else 0)

    if how == "dropped":
        await anext(answer("a b c"))
    else:
        reading = asyncio.create_task(read_one())
        await until(lambda: model.said)
        if how == "cancelled":
            reading.cancel()
        await asyncio.wait([reading])
    await until(lambda: model.ended)
    assert (model.said, await listed(mem.keys())) == (1, [])
    assert (await texts(answer("a b c")), model.runs) == ("a b c", 2)


async def test_a_stream_over_the_size_limit_is_passed_on_in_bounded_memory_and_not_stored(mem, monkeypatch):
    monkeypatch.setattr(streams, "MAX_BYTES", 2000)
    held, add = [], streams.Broadcast._add
    monkeypatch.setattr(streams.Broadcast, "_add", lambda run, item: (add(run, item), held.append(len(run._items))))
    answer, prompt = (model := Model()).cached_in(mem), " ".join(map(str, range(500)))
    early = answer(prompt)
    start = [await anext(early) for _ in range(200)]
    assert await texts(answer(prompt)) == prompt  # too late to share that run
    assert " ".join([*(chunk.text for chunk in start), await texts(early)]) == prompt
    assert (model.runs, await listed(mem.keys())) == (2, [])
    assert max(held) < 100


@pytest.mark.sqlite_only
async def test_one_item_over_the_size_limit_is_passed_on_and_one_that_cannot_be_stored_is_refused(mem):
    @mem.cached
    async def sending(size):
        yield bytes(size) if size else object()

    assert [len(item) async for item in sending(2**26 + 1)] == [2**26 + 1]
    with pytest.raises(EncodeError, match="object"):
        await listed(sending(0))
    assert await listed(mem.keys()) == []


@pytest.mark.parametrize("drop", ["invalidate", "clear", "erase"])
async def test_a_run_that_is_under_way_does_not_undo_a_deletion_and_is_not_joined_after_it(mem, drop):
    answer = (model := Model()).cached_in(mem, namespace=lambda prompt: "user")
    early = answer("a b")
    await anext(early)
    await {"invalidate": lambda: answer.invalidate("a b"), "clear": answer.clear, "erase": mem.erase}[drop]()
    async with aclosing(answer("a b")) as late:
        await anext(late)
    assert (await texts(early), model.runs) == ("b", 2)
    assert await listed(mem.namespace("user").keys()) == []


async def test_options_see_the_list_of_items_and_a_stale_stream_is_refreshed(mem, clock):
    options = {"ttl": lambda chunks: 10 * len(chunks), "stale_ttl": 60, "cache_if": lambda chunks: len(chunks) > 1}
    answer = (model := Model()).cached_in(mem, **options)
    assert [await texts(answer(prompt)) for prompt in ("a", "a", "a b", "a b")] == ["a", "a", "a b", "a b"]
    clock.advance(21)
    assert await texts(answer("a b")) == "a b"
    await mem.drain()
    await answer.refresh("a b")
    with mem.bypass():
        assert await texts(answer("a b")) == "a b"
    assert (model.runs, answer.stats().stale_hits) == (6, 1)


@pytest.mark.parametrize("leader", ["finishes", "ends with its loop"])
async def test_a_caller_on_another_loop_shares_the_run_and_never_gets_two_runs_spliced(mem, leader):
    answer, begun, joined = (model := Model()).cached_in(mem), threading.Event(), threading.Event()

    async def lead():
        async with aclosing(answer("a b c")) as stream:
            await anext(stream)
            begun.set()
            await asyncio.to_thread(joined.wait, 30)
            return await texts(stream) if leader == "finishes" else None

    leading = asyncio.create_task(asyncio.to_thread(asyncio.run, lead()))
    await until(begun.is_set)
    follower = answer("a b c")
    assert await anext(follower) == Chunk("a")
    joined.set()
    if leader == "finishes":
        assert await leading == await texts(follower) == "b c"
    else:
        await leading
        with pytest.raises(RuntimeError, match="ended with its event loop"):
            await texts(follower)
    assert model.runs == 1


@pytest.mark.parametrize("joins", ["before", "after"])
async def test_nobody_else_gets_the_items_of_a_run_whose_argument_was_changed(mem, joins):
    @mem.cached
    async def reply(history):
        yield "Hi"
        yield history[-1]

    changed, other = reply(history := ["hello"]), reply(["hello"])
    await anext(changed)
    if joins == "before":
        await anext(other)
    history.append("secret")
    assert await anext(changed) == "secret"
    if joins == "before":
        with pytest.raises(RuntimeError, match="arguments changed"):
            await anext(other)
    else:
        assert await listed(other) == ["Hi", "hello"]
    await changed.aclose()


async def test_callers_share_a_run_only_if_they_share_their_client(mem):
    @mem.cached(ignore=["file"])
    async def lines(file):
        for _ in range(3):
            yield file.readline().strip()

    with io.StringIO("a\nb\nc") as first, io.StringIO("a\nb\nc") as second:
        leaving, with_its_own, with_the_same = lines(first), lines(second), lines(second)
        assert [await anext(each) for each in (leaving, with_its_own, with_the_same)] == ["a"] * 3
        await leaving.aclose()
        first.close()
        assert await listed(with_its_own) == await listed(with_the_same) == ["b", "c"]


async def test_a_slow_caller_does_not_use_up_a_run_s_timeout(mem):
    answer = (model := Model()).cached_in(mem, timeout=30)
    async with aclosing(answer("a b c")) as slow:
        await anext(slow)
        await until(lambda: model.ended)
        assert await texts(slow) == "b c"
