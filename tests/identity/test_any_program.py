"""Generated programs share one store across restarts and edits. No call may get what running it would not give.

Each program defines classes of clashing names, registers them in some order, and caches generated functions: plain
ones, closures, partials and decorated ones. Each cached function has an uncached twin, which says what is right.
"""

import asyncio
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.identity.modules import run
from tieredmem import EncodeError, TieredMemory

PRELUDE = """
import dataclasses, enum, functools, typing

def local_class(number):
    class Rate:
        value = number
        def __repr__(self): return f"Rate({self.value})"
    return Rate

def supplying(extra):
    def decorate(function):
        @functools.wraps(function)
        async def wrapper(*args, **kwargs):
            return await function(*args, **kwargs), show(extra)
        return wrapper
    return decorate

def show(value):
    if isinstance(value, type):
        return value.__qualname__, getattr(value, "value", None)
    return ("call", show(value())) if callable(value) else repr(value)
"""
OWNER = """
@dataclasses.dataclass(frozen=True)
class {name}:
    Status = enum.Enum("Status", {members!r}, qualname="{name}.Status", module=__name__)
    status: Status
    anything: typing.Any = None
"""
FACTORY = """
def make_{name}(cache, held, extra):
    {decorator}
    async def {name}(a, b={default}, **more):
        return {body}
    def rebind(value):
        nonlocal held
        held = value
    return cache({wrapped}), rebind
"""
OWNERS = ("Order", "Ticket")
MEMBERS = ["PAID", "OPEN", "LOST"]
SCALARS = ["0", "1", "True", "1.0", "-0.0", "0.0", "'1'", "b'1'", "None", "'a:b'", "2**70"]
OBJECTS = [f"{owner}.Status.{member}" for owner in OWNERS for member in MEMBERS[:2]]
OBJECTS += ["Order(Order.Status.PAID)", "Ticket(Ticket.Status.PAID)", "Order(Order.Status.PAID, Ticket.Status.OPEN)"]
CALLABLES = ["lambda: 1", "lambda: 2", "functools.partial(str, 1)", "functools.partial(str, 2)", "int", "str"]
CALLABLES += ["local_class(1)", "local_class(2)", "(lambda n: lambda: n)(1)", "(lambda n: lambda: n)(2)"]
MUTABLE = ["[1]", "[2]", "{'k': 1}", "{'k': 2}"]
CONTAINERS = ["[1, 2]", "(1, 2)", "[[1], 2]", "{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}", "{1: 0}", "{True: 0}", "{1}"]
TERMS = ["a", "b", "more", "show(held)", "helper()", "1", "2", "Order.Status.PAID", "Ticket(Ticket.Status.OPEN)"]

arguments = st.sampled_from(SCALARS + OBJECTS + CONTAINERS)
held = st.sampled_from(SCALARS + OBJECTS + CALLABLES + MUTABLE)
functions = st.fixed_dictionaries(
    {
        "body": st.lists(st.sampled_from(TERMS), min_size=1, max_size=3).map(lambda terms: f"[{', '.join(terms)}, a]"),
        "default": st.sampled_from(SCALARS[:3]),
        "decorator": st.sampled_from(["", "@supplying(extra)"]),
        "wrapped": st.sampled_from(["{name}", "functools.partial({name}, c=extra)"]),
    }
)


@st.composite
def histories(draw):
    """A few values are used again and again, in a few versions of one program, so that wrong hits would happen."""
    some_held = st.sampled_from(draw(st.lists(held, min_size=1, max_size=3)))
    some_arguments = st.sampled_from(draw(st.lists(arguments, min_size=1, max_size=3)))
    calls = st.tuples(some_arguments, st.sampled_from(["", "1", "x=1, y=2", "y=2, x=1"]), st.none() | some_held)
    uses = st.tuples(st.sampled_from("fg"), some_held, some_held, st.lists(calls, min_size=1, max_size=3))
    some_functions = st.sampled_from(draw(st.lists(functions, min_size=1, max_size=2)))
    version = st.fixed_dictionaries(
        {
            "members": st.tuples(st.permutations(MEMBERS), st.permutations(MEMBERS)),
            "registered": st.permutations(OWNERS),
            "helper": st.integers(1, 2),
            "functions": st.fixed_dictionaries({"f": some_functions, "g": some_functions}),
            "uses": st.lists(uses, min_size=1, max_size=3),
        }
    )
    versions = draw(st.lists(version, min_size=1, max_size=3))
    return [*versions, versions[0] | {"registered": versions[0]["registered"][::-1]}]


def source_of(version):
    parts = [PRELUDE, f"def helper(): return {version['helper']}"]
    parts += [OWNER.format(name=name, members=each) for name, each in zip(OWNERS, version["members"], strict=True)]
    for name, function in version["functions"].items():
        parts.append(FACTORY.format(name=name, **function | {"wrapped": function["wrapped"].format(name=name)}))
    return "\n".join(parts)


def spelled(value):
    """Equal only if the very classes are."""
    if isinstance(value, dict):
        return [(spelled(key), spelled(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [spelled(item) for item in value]
    return type(value), spelled(vars(value)) if hasattr(value, "anything") else repr(value)


async def play(version, path, outcomes):
    async with TieredMemory(path, registry=None) as mem:
        program = vars(run(source_of(version), "generated_bot"))
        for owner in version["registered"]:
            mem.register(program[owner])
        for name, first, extra, calls in version["uses"]:
            given = eval(first, program), eval(extra, program)
            plain, rebind_plain = program[f"make_{name}"](lambda function: function, *given)
            now_held = {first, extra}
            try:
                cached, rebind = program[f"make_{name}"](mem.cached, *given)
                for argument, rest, rebound in calls:
                    if rebound is not None:
                        now_held.add(rebound)
                        rebind(value := eval(rebound, program))
                        rebind_plain(value)
                    call = f"function({argument}, {rest})"
                    expected = await eval(call, program | {"function": plain})
                    assert spelled(await eval(call, program | {"function": cached})) == spelled(expected)
                outcomes["hits"] += cached.stats().hits
            except EncodeError as error:
                unstorable = "partial" in version["functions"][name]["wrapped"] and extra in CALLABLES
                assert now_held.intersection(MUTABLE) or unstorable, error
                outcomes["refusals"] += 1


def test_no_call_gets_a_value_that_running_it_would_not_give():
    outcomes = Counter()

    @settings(max_examples=max(200, settings().max_examples))
    @given(histories())
    def check(history):
        with tempfile.TemporaryDirectory() as folder:
            for version in history:
                asyncio.run(play(version, Path(folder, "bot.db"), outcomes))

    check()
    assert outcomes["hits"] > 200 and outcomes["refusals"] > 10, outcomes
