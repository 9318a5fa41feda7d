import inspect
import pickle
import sys
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from tieredmem import EncodeError, TieredMemory

memory = TieredMemory(registry=None)
calls = []


@dataclass
class Shop:
    city: str

    @memory.cached
    async def price(self, item: str) -> str:
        """What it costs."""
        calls.append(item)
        return f"{item} in {self.city}, {len(calls)}"

    @memory.cached
    @classmethod
    def above(cls, item="tea"):
        calls.append(item)
        return f"{cls.__name__} {len(calls)}"

    @classmethod
    @memory.cached
    def below(cls, item="tea"):
        calls.append(item)
        return f"{cls.__name__} {len(calls)}"

    @memory.cached
    @staticmethod
    def static_above(item):
        return item

    @staticmethod
    @memory.cached
    def static_below(item):
        return item


class Branch(Shop):
    @memory.cached
    async def price(self, item: str) -> str:
        return await super().price(item) + " at the branch"


@memory.cached
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@pytest.fixture(autouse=True)
async def opened(location):
    calls.clear()
    await memory.open(location)
    yield
    await memory.close()


async def test_a_method_s_helpers_are_bound_to_its_instance():
    lima, oslo = Shop("Lima"), Shop("Oslo")
    assert [await shop.price("tea") for shop in (lima, oslo, lima)] == [
        "tea in Lima, 1",
        "tea in Oslo, 2",
        "tea in Lima, 1",
    ]
    assert await lima.price.refresh("tea") == await lima.price("tea") == "tea in Lima, 3"
    await oslo.price.invalidate("tea")
    assert (await oslo.price("tea"), await lima.price("tea")) == ("tea in Oslo, 4", "tea in Lima, 3")
    await Shop.price.clear()
    assert await lima.price("tea") == "tea in Lima, 5"


async def test_an_override_and_the_method_that_it_calls_keep_their_own_results():
    assert await Branch("Lima").price("tea") == await Branch("Lima").price("tea") == "tea in Lima, 1 at the branch"
    assert await Shop.price(Branch("Lima"), "tea") == "tea in Lima, 1"


def test_a_bound_method_looks_like_any_other():
    bound = Shop("Lima").price
    assert (bound.__name__, bound.__doc__, list(inspect.signature(bound).parameters)) == (
        "price",
        "What it costs.",
        ["item"],
    )
    assert inspect.iscoroutinefunction(bound)
    assert not hasattr(bound, "absent")


@pytest.mark.parametrize("name", ["above", "below"])
def test_a_class_method_has_results_for_each_class(name):
    assert [getattr(holder, name)() for holder in (Shop, Branch, Shop("Lima"))] == ["Shop 1", "Branch 2", "Shop 1"]
    if name == "below" and sys.version_info >= (3, 13):
        with pytest.raises(TypeError, match="above @classmethod"):
            Shop.below.invalidate("tea")
    else:
        getattr(Shop, name).invalidate("tea")
        assert [getattr(holder, name)() for holder in (Shop, Branch)] == ["Shop 3", "Branch 2"]


async def test_cached_functions_and_methods_can_be_pickled():
    def again(function):
        return pickle.loads(pickle.dumps(function))

    assert again(fibonacci) is fibonacci
    assert again(Shop.price) is Shop.price
    assert await again(Shop("Lima").price)("tea") == "tea in Lima, 1"
    assert (again(Branch.above)(), again(Branch.below)()) == ("Branch 2", "Branch 3")
    assert again(Shop.static_above)(1) == again(Shop("Lima").static_below)(1) == 1


def test_a_plain_function_may_call_itself_250_deep():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000 + len(inspect.stack(0)) - 50)  # as for a program that is not under a test runner
    try:
        assert fibonacci(250) == 7896325826131730509282738943634332893686268675876375
    finally:
        sys.setrecursionlimit(limit)


def test_a_method_of_a_model_or_of_a_class_with_no_state_needs_no_option():
    class Plan(BaseModel):
        name: str

        @memory.cached
        def title(self):
            return self.name.title()

    class Users:
        @memory.cached
        def table(self):
            return type(self).__name__

    class Orders(Users):
        pass

    assert [Plan(name=name).title() for name in ("free", "paid", "free")] == ["Free", "Paid", "Free"]
    assert [each().table() for each in (Users, Orders, Users)] == ["Users", "Orders", "Users"]
    assert Plan.title.stats().loads == Users.table.stats().loads == 2
    (changed := Users()).tenant = 7
    with pytest.raises(EncodeError, match="ignore="):
        changed.table()
