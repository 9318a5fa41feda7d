"""A result is served only to the code that made it."""

import asyncio
import functools
import runpy
from dataclasses import dataclass

import pytest

from tests.fakes import Pause
from tests.identity.modules import run

FIRST = """
def tax(n):
    return n // 10

@mem.cached({options})
async def price(n):
    runs.append(n)
    try:
        total = n * 2
    except TypeError:
        return None
    return [total + tax(each) for each in (n,) if each in {{1, 10, "a"}}]
"""
SAME = '''
"""Prices."""


def unused(): ...


@mem.cached({options})
async def price(n):
    """Doubles it."""
    runs.append(n)  # for the test

    try: total = n * 2
    except TypeError: return None
    return [
        total + tax(each) for each in (n,) if each in {{"a", 10, 1}}
    ]

def tax(n):
    """A tenth."""
    return n // 10
'''
OPTIONS = ["", "key='price:{n}'", "key=lambda n: n"]


def deployed(mem, source, options=""):
    return run(source.format(options=options), mem=mem, runs=[])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(("edit", "result"), [(("n * 2", "n * 3"), 31), (("n // 10", "n // 5"), 22)])
async def test_an_edited_function_or_helper_gets_its_own_results(make, options, edit, result):
    old = make()
    assert await deployed(old, FIRST, options).price(10) == [21]
    await old.close()
    new = deployed(make(), FIRST.replace(*edit), options)
    assert [await new.price(10) for _ in range(40)] == [[result]] * 40
    assert new.runs == [10]


@pytest.mark.parametrize("options", OPTIONS)
async def test_comments_docstrings_and_moved_lines_are_no_change(make, options):
    await deployed(old := make(), FIRST, options).price(10)
    await old.close()
    new = deployed(make(), SAME, options)
    assert (await new.price(10), new.runs) == ([21], [])


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(x, n=1): return n", "def f(x, n=2): return n"),
        ("def f(x): return 1", "def f(x): return 1.0"),
        ("def f(x): return (lambda: 1)()", "def f(x): return (lambda: 2)()"),
        ("def f(x): return dict(a=1)", "def f(x): return dict(b=1)"),
        ("def f(x, a=1, b=2): return a", "def f(x, b=1, a=2): return a"),
        ("f = (lambda g: lambda x: g())(lambda: 1)", "f = (lambda g: lambda x: g())(lambda: 2)"),
    ],
)
async def test_any_edit_is_a_change_also_under_a_key(mem, before, after):
    for source in (before, after):
        function = run(source).f
        assert repr(mem.cached(key="k")(function)(0)) == repr(function(0))


@pytest.mark.parametrize("options", OPTIONS)
async def test_two_versions_side_by_side_stay_right_and_invalidate_each_other(make, options):
    memories = make(), make()
    old, new = deployed(memories[0], FIRST, options), deployed(memories[1], FIRST.replace("* 2", "* 3"), options)

    async def settle():
        for memory in memories:
            await memory.flush()
        for memory in memories:
            await memory.catch_up()

    for _ in range(3):
        assert await new.price(10) == [31]
        await settle()
        assert await old.price(10) == [21]
        await settle()
    runs = len(old.runs)
    await old.price(10)
    await new.price.invalidate(10)
    await settle()
    await old.price(10)
    assert len(old.runs) == runs + 1


@pytest.mark.parametrize("options", ["", "key='price:{n}', "])
async def test_a_version_stands_in_for_the_code(mem, options):
    edited = FIRST.replace("* 2", "* 3").replace("// 10", "// 5")
    assert await deployed(mem, FIRST, options + "version=1").price(10) == [21]
    assert await deployed(mem, edited, options + "version=1").price(10) == [21]
    assert await deployed(mem, edited, options + "version=2").price(10) == [32]


@pytest.mark.parametrize("evictable", [False, True])
async def test_what_set_wrote_under_the_key_is_served(make, evictable):
    await make().set("price:10", "by hand", durable=True, evictable=evictable)
    assert await deployed(make(), FIRST, "key='price:{n}'").price(10) == "by hand"


@pytest.mark.parametrize("lock", [False, True])
async def test_two_functions_with_one_key_do_not_share_a_load(mem, lock):
    pause = Pause()

    @mem.cached(key="k", lock=lock, version=1)
    async def slow():
        await pause.hold()
        return "slow"

    @mem.cached(key="k", lock=lock, version=1)
    async def quick():
        return "quick"

    waiting = asyncio.create_task(slow())
    await pause.reached.wait()
    assert await quick() == "quick"
    pause.resume()
    assert await waiting == "slow"


async def test_a_stale_result_of_other_code_is_not_served(mem, clock):
    options = "ttl=1, stale_ttl=100"
    await deployed(mem, FIRST, options).price(10)
    clock.advance(2)
    assert await deployed(mem, FIRST.replace("* 2", "* 3"), options).price(10) == [31]


async def test_an_export_keeps_which_code_made_a_result(mem, make, new_location, tmp_path):
    await deployed(mem, FIRST, "key='k'").price(10)
    await mem.export(tmp_path / "all.jsonl")
    await (restored := make(new_location())).import_(tmp_path / "all.jsonl")
    same = deployed(restored, FIRST, "key='k'")
    assert (await same.price(10), same.runs) == ([21], [])
    assert await deployed(restored, FIRST.replace("* 2", "* 3"), "key='k'").price(10) == [31]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("run_name", ["__main__", None])
async def test_two_files_that_are_run_in_one_process_do_not_share_results(mem, tmp_path, run_name):
    for name in ("tea", "coffee"):
        (tmp_path / f"{name}.py").write_text(f"TABLE = {name!r}\n@mem.cached\nasync def rows(): return TABLE")
    for name in ("tea", "coffee") * 2:
        assert await runpy.run_path(tmp_path / f"{name}.py", {"mem": mem}, run_name)["rows"]() == name
    assert mem.stats().loads == 2


REACHED = {
    "a helper's default": "def h(p='old'): return p\ndef f(): return h()",
    "a partial": "def g(p): return 'old'\nh = functools.partial(g, 1)\ndef f(): return h()",
    "a closure": "h = (lambda p: lambda: p)('old')\ndef f(): return h()",
    "a static method": "class A:\n @staticmethod\n def h(): return 'old'\ndef f(): return A.h()",
    "a property": "class A:\n @property\n def h(self): return 'old'\ndef f(): return A().h",
    "its own class": "class A:\n def h(self): return 'old'\n def f(self): return self.h()\nf = A().f",
    "a dispatch": "h = functools.singledispatch(lambda x: 0)\nh.register(int, lambda x: 'old')\ndef f(): return h(1)",
    "a decorator's argument": "d = lambda p: lambda g: functools.wraps(g)(lambda: p)\n@d('old')\ndef f(): ...",
    "a decorator's class": """
        class D:
            def __init__(self, g): functools.update_wrapper(self, g)
            def __call__(self): return 'old'
        @D
        def f(): ...""",
    "that object's state": """
        class D:
            def __init__(self, g): functools.update_wrapper(self, g).text = 'old'
            def __call__(self): return self.text
        @D
        def f(): ...""",
}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("source", REACHED.values(), ids=REACHED)
async def test_an_edit_of_what_a_function_reaches_in_its_module_is_a_change(mem, source):
    for text in ("old", "old", "new"):
        assert mem.cached(key="k")(run(source.replace("old", text), functools=functools).f)() == text
    assert mem.stats().loads == 2


@pytest.mark.sqlite_only
async def test_an_edit_of_a_class_that_is_passed_is_a_change(mem):
    source = "@dataclass\nclass Answer: {}: int\n@mem.cached\ndef names(cls): return list(cls.__annotations__)"
    for name in ("old", "new"):
        program = run(source.format(name), mem=mem, dataclass=dataclass)
        assert program.names(program.Answer) == [name]
