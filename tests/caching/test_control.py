"""`clear`, `refresh`, `bypass` and `serializer`, and refreshes that need their caller's objects."""

import asyncio
import io
import json
import pickle
import types

import pytest

from tieredmem import DecodeError, EncodeError, FunctionStats, ReadOnlyError


class Source:
    """Answers with its version as it was when asked. It can hold one answer back."""

    def __init__(self):
        self.version, self.calls, self.error = 1, 0, None
        self.asked, self.held = asyncio.Event(), None

    def hold(self):
        self.asked.clear()
        self.held = asyncio.Event()
        return self.held

    async def ask(self):
        version, held, self.held = self.version, self.held, None
        self.calls += 1
        self.asked.set()
        if held is not None:
            await held.wait()
        if self.error is not None:
            raise self.error
        return version


def asking(space, source, **options):
    @space.cached(ignore=["source"], **options)
    async def ask(user):
        return await source.ask()

    return ask


@pytest.mark.parametrize(
    "options",
    [{}, {"key": "ask:{user}"}, {"namespace": lambda user: ("user", user)}],
    ids=["digest", "key", "namespace"],
)
async def test_clear_drops_a_function_s_results_in_every_process_and_nothing_else(make, options):
    here, there, source = make(), make(), Source()
    ours, theirs = asking(here, source, **options), asking(there, source, **options)
    neighbour = here.cached(lambda: object.__name__)
    await here.set("ask:other", "mine")
    assert [await ours(1), await theirs(2), neighbour()] == [1, 1, "object"]
    await there.flush()
    source.version = 2
    await ours.clear()
    await here.flush()
    await there.catch_up()
    assert [await ours(2), await theirs(1), neighbour(), await here.get("ask:other")] == [2, 2, "object", "mine"]
    assert neighbour.stats().loads == 1


@pytest.mark.parametrize("options", [{}, {"namespace": lambda user: ("user", user)}], ids=["digest", "namespace"])
async def test_a_load_that_is_under_way_does_not_undo_clear(mem, options):
    ask = asking(mem, source := Source(), **options)
    held, slow = source.hold(), asyncio.create_task(ask(1))
    await source.asked.wait()
    source.version = 2
    await ask.clear()
    held.set()
    assert (await slow, await ask(1)) == (1, 2)


async def test_refresh_runs_the_function_now_and_a_failure_leaves_the_old_result(mem):
    ask = asking(mem, source := Source())
    await ask(1)
    source.version = 2
    assert (await ask.refresh(1), await ask(1), source.calls) == (2, 2, 2)
    source.error = ConnectionError()
    with pytest.raises(ConnectionError):
        await ask.refresh(1)
    assert await ask(1) == 2


@pytest.mark.parametrize("elsewhere", [False, True], ids=["in this process", "in another"])
async def test_an_earlier_load_that_ends_during_a_refresh_does_not_take_its_place(make, elsewhere):
    here, source = make(), Source()
    there = make() if elsewhere else here
    ours, theirs = asking(here, source), asking(there, source)
    first, early = source.hold(), asyncio.create_task(theirs(1))
    await source.asked.wait()
    source.version = 2
    second, refreshing = source.hold(), asyncio.create_task(ours.refresh(1))
    await source.asked.wait()
    first.set()
    assert await early == 1
    await there.flush()
    await here.catch_up()
    second.set()
    assert await refreshing == 2
    await here.flush()
    source.version = 3
    assert await asking(make(), source)(1) == 2


async def test_a_read_only_handle_neither_clears_nor_refreshes(mem):
    ask = asking(mem.namespace(readonly=True), Source())
    for call in (ask.clear(), ask.refresh(1)):
        with pytest.raises(ReadOnlyError):
            await call


async def test_bypass_calls_through_in_its_own_context_alone_and_leaves_the_cache_as_it_was(mem, make):
    source = Source()
    ask, of_another = asking(mem, source), asking(make().namespace("other"), source)
    plain = mem.cached(key="plain")(lambda: source.version)

    async def everything():
        loaded = await mem.get_or_set("k", source.ask), mem.sync.get_or_set("s", lambda: source.version)
        many = await mem.get_or_set_many(["m"], lambda keys: asyncio.sleep(0, {"m": source.version}))
        return {await ask(1), await asyncio.to_thread(plain), *loaded, many["m"]}

    for _ in range(30):  # until they are plain hits
        assert await everything() == {await of_another(1)} == {1}
    source.version = 2
    go = asyncio.Event()

    async def later():
        await go.wait()
        return await everything()

    outside = asyncio.create_task(later())
    with mem.bypass():
        assert await everything() == await asyncio.create_task(everything()) == {2}
        assert await ask(object()) == 2  # an argument that could be no key, such as a mock
        assert await of_another(1) == 1
        go.set()
        assert await outside == {1}
        outliving = asyncio.create_task(everything())
    assert await outliving == await everything() == {1}


class Point:
    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize("is_plain", [False, True], ids=["async", "plain"])
async def test_a_serializer_stores_what_the_library_cannot_and_each_caller_gets_a_copy(make, is_plain):
    def decorated(mem):
        def plain(x) -> Point:
            return Point([x])

        async def awaited(x) -> Point:
            return Point([x])

        options = {"serializer": pickle, "cache_if": lambda point: point.x != [0], "ttl": lambda point: point.x[0]}
        function = mem.cached(**options)(plain if is_plain else awaited)
        return function, (lambda x: asyncio.to_thread(function, x)) if is_plain else function

    first = make(encryption_key=b"k" * 32)
    function, call = decorated(first)
    for _ in range(40):
        (await call(60)).x.append("changed")
    assert [(await call(x)).x for x in (60, 0, 0)] == [[60], [0], [0]]
    assert function.stats().loads == 3

    await first.export(exported := io.BytesIO())
    await first.erase()
    second = make(encryption_key=b"k" * 32)
    await second.import_(io.BytesIO(exported.getvalue()))
    function, call = decorated(second)
    assert ((await call(60)).x, function.stats().loads) == ([60], 0)


async def test_what_was_set_under_a_function_s_key_never_reaches_its_serializer(mem):
    await mem.set("k", data := pickle.dumps(Point(1)))
    assert mem.cached(key="k", serializer=pickle)(lambda: Point(2))() == data


async def test_a_result_that_the_serializer_can_no_longer_read_is_loaded_again(mem):
    dialect = ["old"]

    def loads(text):
        return json.loads(text)[dialect[0]]

    serializer = types.SimpleNamespace(dumps=lambda value: json.dumps({dialect[0]: value}), loads=loads)
    ask = asking(mem, source := Source(), serializer=serializer)
    await ask(1)
    dialect[0], source.version = "new", 2
    assert (await ask(1), await ask(1), source.calls) == (2, 2, 2)
    source.version = 3
    assert await asking(mem, source, serializer=json)(1) == 3  # nor is it given to another serializer


@pytest.mark.sqlite_only
async def test_a_serializer_that_fails_says_so(mem):
    with pytest.raises(TypeError, match="dumps and loads"):
        mem.cached(serializer=json.dumps)
    with pytest.raises(EncodeError, match="dumps raised TypeError"):
        mem.cached(serializer=json)(lambda: Point(1))()
    with pytest.raises(DecodeError, match="loads raised"):
        mem.cached(serializer=types.SimpleNamespace(dumps=str, loads=json.loads))(lambda: "text")()


async def test_callers_who_share_a_failed_load_count_as_one_load(mem):
    ask = asking(mem, source := Source())
    source.error, held = ConnectionError(), source.hold()
    calls = asyncio.gather(*(ask(1) for _ in range(50)), return_exceptions=True)
    await source.asked.wait()
    await asyncio.sleep(0.2)  # for the last of them to join it
    held.set()
    assert {type(error) for error in await calls} == {ConnectionError}
    assert ask.stats() == FunctionStats(hits=0, stale_hits=0, loads=source.calls)
    assert source.calls < 5


@pytest.mark.parametrize("is_plain", [False, True], ids=["async", "plain"])
async def test_a_refresh_that_failed_with_a_closed_client_is_next_run_while_its_caller_waits(
    mem, clock, caplog, is_plain
):
    closed = asyncio.Event()

    @mem.cached(ttl=10, stale_ttl=600, ignore=["file", "closed"])
    async def awaited(file):
        await closed.wait()
        return file.read()

    @mem.cached(ttl=10, stale_ttl=600, ignore=["file"])
    def plain(file):
        return file.read()

    async def request(text, is_open=True):
        with io.StringIO(text) as file:
            if not is_open:
                file.close()
            return plain(file) if is_plain else await awaited(file)

    closed.set()
    assert await request("first") == "first"
    clock.advance(11)
    assert await request("second", is_open=False) == "first"
    await mem.drain()
    function = plain if is_plain else awaited
    line = function.__wrapped__.__code__.co_firstlineno + (2 if is_plain else 3)
    assert f"{function.__qualname__} raised ValueError at {__file__}:{line}" in caplog.text

    clock.advance(1)
    assert await request("third", is_open=False) == "first"  # it fails again, and the old value is still served
    clock.advance(1)
    assert [await request("fourth"), await request("fifth")] == ["fourth", "fourth"]


async def test_a_caller_loads_with_its_own_client_if_the_first_has_left_and_closed_its_own(mem):
    begun, go = asyncio.Event(), asyncio.Event()

    @mem.cached(ignore=["file", "begun", "go"])
    async def read(file):
        begun.set()
        await go.wait()
        return file.read()

    async def request():
        with io.StringIO("text") as file:
            return await read(file)

    first = asyncio.create_task(request())
    await begun.wait()
    second = asyncio.create_task(request())
    await asyncio.sleep(0.1)  # for it to join
    first.cancel()
    await asyncio.wait([first])
    go.set()
    assert await second == "text"
