import functools
import inspect
import itertools
import textwrap
from dataclasses import dataclass
from pathlib import Path

import mypy.api
import pytest

from tieredmem import EncodeError


async def test_arguments_that_only_look_alike_get_their_own_results(mem):
    @mem.cached()
    async def describe(*arguments):
        return repr(arguments)

    calls = [(1,), ("1",), (True,), (1.0,), (["a:b"],), (["a", "b"],), ("a", "b"), ((1,),), ()]
    assert [await describe(*arguments) for arguments in calls * 2] == [repr(arguments) for arguments in calls * 2]
    assert mem.stats().loads == len(calls)


async def test_one_call_spelled_in_several_ways_is_one_key(mem):
    counter, sentinel = itertools.count(), object()

    @mem.cached()
    async def search(query, limit=10, *, client=sentinel, **filters):
        return next(counter)

    first = await search("q", a=1, b=2)
    assert first == await search("q", 10, b=2, a=1) == await search(a=1, limit=10, query="q", b=2, client=sentinel)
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

        @mem.cached()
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


async def test_a_synchronous_function_is_refused(mem):
    with pytest.raises(TypeError, match="async"):
        mem.cached()(lambda: 1)


def test_type_checkers_keep_the_signature():
    program = """
        from typing import assert_type
        from tieredmem import TieredMemory
        mem = TieredMemory(":memory:")

        @mem.cached(ttl=1)
        async def name(user: int) -> str: return ""

        class Shop:
            @mem.cached()
            async def price(self, item: str) -> float: return 0

        async def main() -> None:
            assert_type(await name(1), str)
            assert_type(await Shop().price("tea"), float)
            await Shop().price.invalidate("tea")
            await name("wrong")  # type: ignore[arg-type]
            await name.invalidate()  # type: ignore[call-arg]
            await Shop().price(1)  # type: ignore[arg-type]
    """
    report, _, status = mypy.api.run(["--strict", "--config-file=", "-c", textwrap.dedent(program)])
    assert status == 0, report


@dataclass(frozen=True)
class Tenant:
    name: str
    notes: list


@pytest.mark.parametrize("wrap", [Path, lambda name: Tenant(name, []), lambda name: (Path(name), []), "namespace"])
async def test_a_factorys_functions_differ_by_any_immutable_value(mem, wrap):
    def make(name):
        owner = mem.namespace(name) if wrap == "namespace" else wrap(name)
        answers = [name]

        @mem.cached()
        async def whose():
            return owner and answers[0]

        return whose

    assert [await make("a")(), await make("b")(), await make("a")()] == ["a", "b", "a"]
    assert mem.stats().loads == 2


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
