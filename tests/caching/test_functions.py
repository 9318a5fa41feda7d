import asyncio
import contextvars
import functools
import gc
import inspect
import itertools
import sys
from dataclasses import dataclass

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from tests.metrics.scrapes import sample
from tests.processes.scripts import output_of
from tieredmem import EncodeError, FunctionStats


async def test_arguments_that_only_look_alike_get_their_own_results(mem):
    @mem.cached()
    async def describe(*arguments):
        return repr(arguments)

    calls = [(1,), ("1",), (True,), (1.0,), (["a:b"],), (["a", "b"],), ("a", "b"), ((1,),), ()]
    assert [await describe(*arguments) for arguments in calls * 2] == [repr(arguments) for arguments in calls * 2]
    assert mem.stats().loads == len(calls)


async def test_one_call_spelled_in_several_ways_is_one_key(mem):
    counter, sentinel = itertools.count(), object()

    @mem.cached(ignore=["counter"])
    async def search(query, limit=10, *, client=sentinel, **filters):
        return next(counter)

    first = await search("q", a=1, b=2)
    assert first == await search("q", 10, a=1, b=2) == await search(a=1, limit=10, query="q", b=2, client=sentinel)
    await search.invalidate("q", limit=10, b=2, a=1)
    assert await search("q", a=1, b=2) != first


async def test_functions_from_one_factory_do_not_share_results(mem):
    def logged(function):
        @functools.wraps(function)
        async def wrapper(*arguments):
            return await function(*arguments)

        return wrapper

    def translator(language):
        @mem.cached()
        @logged
        async def translate(text):
            return language, text

        return translate

    assert [await translator(language)("hi") for language in ("de", "fr", "de")] == [
        ("de", "hi"),
        ("fr", "hi"),
        ("de", "hi"),
    ]
    assert mem.stats().loads == 2


async def test_an_argument_that_cannot_be_encoded_needs_a_key(mem):
    async def fetch(client, user):
        return user

    with pytest.raises(EncodeError, match=r"key=.*'client'"):
        await mem.cached()(fetch)(object(), 1)
    keyed = mem.cached(key=lambda client, user: f"user:{user}", tags=lambda client, user: [user])(fetch)
    assert await keyed(object(), 1) == await mem.get("user:1") == 1
    await mem.invalidate(1)
    assert not await mem.contains("user:1")


async def test_a_method_is_cached_for_each_instance(mem):
    counter = itertools.count()

    @mem.register
    @dataclass
    class Shop:
        city: str

        @mem.cached(ignore=["counter"])
        async def price(self, item):
            """Its documentation."""
            return self.city, item, next(counter)

    oslo, rome = Shop("Oslo"), Shop("Rome")
    assert [await shop.price("tea") for shop in (oslo, rome, oslo)] == [
        ("Oslo", "tea", 0),
        ("Rome", "tea", 1),
        ("Oslo", "tea", 0),
    ]
    await oslo.price.invalidate("tea")
    assert (await Shop.price(oslo, "tea"), await rome.price("tea")) == (("Oslo", "tea", 2), ("Rome", "tea", 1))
    assert inspect.iscoroutinefunction(oslo.price)
    assert (str(inspect.signature(oslo.price)), oslo.price.__doc__) == ("(item)", "Its documentation.")


async def test_frameworks_see_the_function_that_was_decorated(mem):
    async def handler(user: int, verbose: bool = False) -> str: ...

    cached = mem.cached()(handler)
    assert inspect.iscoroutinefunction(cached)
    assert (cached.__name__, inspect.signature(cached)) == ("handler", inspect.signature(handler))


async def test_arguments_are_bound_through_another_decorator(mem):
    def supplying(**supplied):
        def decorate(function):
            @functools.wraps(function)
            async def wrapper(*args, **kwargs):
                return await function(*args, **kwargs, **supplied)

            return wrapper

        return decorate

    async def add(x, y):
        return x + y

    plain, injected = mem.cached()(supplying()(add)), mem.namespace("other").cached()(supplying(y=5)(add))
    assert [await plain(1, 2), await plain(y=2, x=1), await injected(1)] == [3, 3, 6]
    assert mem.stats().loads == 2


async def test_a_user_s_erasure_covers_the_results_that_live_in_their_namespace(mem):
    calls = []

    @mem.cached(namespace=lambda user_id, detail=False: ("user", user_id), key="plan:{detail}", tags="plans:{user_id}")
    async def plan(user_id, detail=False):
        calls.append(user_id)
        return user_id, len(calls)

    for _ in range(30):
        assert [await plan(1), await plan(user_id=2)] == [(1, 1), (2, 2)]
    assert (await mem.namespace("user", 1).entry("plan:False")).tags == ("plans:1",)
    await mem.namespace("user", 1).erase()
    assert [await plan(1), await plan(2)] == [(1, 3), (2, 2)]
    await plan.invalidate(2)
    assert await plan(2) == (2, 4)


async def test_a_namespace_that_comes_from_the_context_is_asked_on_every_hit(mem):
    tenant = contextvars.ContextVar("tenant")

    @mem.cached(namespace=lambda n: tenant.get(), ignore=["tenant"])
    async def secret(n):
        return tenant.get()

    for name in "ab" * 30:
        tenant.set(name)
        assert await secret(1) == name


async def test_each_call_is_counted_once_in_stats_and_in_prometheus(make, clock):
    mem = make(registry=(registry := CollectorRegistry()))

    @mem.cached(ttl=1, stale_ttl=9)
    async def double(n):
        return 2 * n

    await asyncio.gather(double(1), double(1), double(2))
    for _ in range(40):
        await double(1)
    clock.advance(2)
    await double(1)
    assert double.stats() == FunctionStats(hits=41, stale_hits=1, loads=2)
    name = f"{__name__}.{double.__qualname__}"
    await mem.drain()
    del double
    gc.collect()
    await mem.close()
    page = generate_latest(registry).decode()
    counts = [sample(page, "function_calls_total", function=name, result=each) for each in ("hit", "stale", "load")]
    assert counts == [41, 1, 2]


def test_two_scripts_do_not_share_the_results_of_a_function_of_one_name(tmp_path):
    for name in ("tea", "coffee"):
        (tmp_path / f"{name}.py").write_text(
            f"import tieredmem, os\n@tieredmem.TieredMemory('m.db').cached\n"
            f"def price(n): return {name!r}, os.getpid()\nprint(*price(1))"
        )
    tea, coffee, again = (output_of(tmp_path / f"{name}.py", cwd=tmp_path) for name in ("tea", "coffee", "tea"))
    assert tea == again and coffee.startswith("coffee")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")
async def test_an_annotation_may_name_what_is_defined_later(mem):
    @mem.cached(tags=["{n}"])
    async def make_one(n: Later) -> Later:  # noqa: F821
        return n

    class Later: ...

    assert await make_one(1) == 1


@pytest.mark.sqlite_only
async def test_functions_of_one_name_that_differ_do_not_share_results(mem):
    def factory(rate):
        @mem.cached
        def price(n):
            return n * factor

        @mem.cached
        def through_another(n):
            return price(n)

        factor = 2 * rate
        return price, through_another

    functions = [mem.cached(lambda n: n + 1), mem.cached(lambda n: n + 2), *factory(1), *factory(5)]
    assert [function(10) for function in functions] == [11, 12, 20, 20, 100, 100]
