import subprocess
import sys

import mypy.api
import pytest

from tests.processes.scripts import ROOT

PROGRAM = """
import pickle
from collections.abc import AsyncIterator
from typing import assert_type
from tieredmem import TieredMemory
mem = TieredMemory(":memory:")

@mem.cached(ttl=1)
async def name(user: int) -> str: return ""

@mem.cached
def parse(text: str) -> int: return 0

@mem.cached
async def bare(text: str) -> bytes: return b""

@mem.cached(serializer=pickle)
async def story(n: int) -> AsyncIterator[str]: yield ""

class Base:
    async def price(self, item: str) -> float: return 0

class Shop(Base):
    @mem.cached()
    async def price(self, item: str) -> float: return 0  # pyright: ignore[reportIncompatibleMethodOverride]
    @classmethod
    @mem.cached(ttl=1)
    async def find(cls, name: str) -> int: return 0
    @mem.cached
    @classmethod
    def count(cls, name: str) -> int: return 0
    @staticmethod
    @mem.cached
    def weigh(item: str) -> int: return 0
    @staticmethod
    @mem.cached
    def nothing() -> int: return 0
    @mem.cached
    async def tell(self, n: int) -> AsyncIterator[str]: yield ""

class Branch(Shop):
    @mem.cached()
    async def price(self, item: str) -> float:  # pyright: ignore[reportIncompatibleVariableOverride]
        return await super().price(item)

assert_type(parse("a"), int)
assert_type(parse.refresh("a"), int)
assert_type(Shop.count("a"), int)
assert_type(Shop.weigh(item="a"), int)
assert_type(Shop().weigh("a"), int)
assert_type(Shop().nothing(), int)
assert_type(mem.sync.namespace("user", 1).get("k", type=Shop), Shop | None)
assert_type(mem.sync.get_or_set("k", lambda: 1, ttl=1), int)
assert_type(mem.sync.rate_limit("k", 1, per=1).retry_after, float)
mem.sync.set("k", 1, tll=1)  # type: ignore[call-arg]

async def main() -> None:
    assert_type(await bare("a"), bytes)
    assert_type(await mem.get("k", type=Shop), Shop | None)
    assert_type(await mem.get("k", 0, type=str), str | int)
    assert_type(await name(1), str)
    assert_type(await name.refresh(1), str)
    assert_type(await Branch().price("tea"), float)
    assert_type(await Shop.price(Shop(), "tea"), float)
    assert_type(await Shop.find("a"), int)
    assert_type(await Branch().find.refresh("a"), int)
    async for word in story(1): assert_type(word, str)
    async for word in Shop().tell(1): assert_type(word, str)
    with mem.bypass():
        await Shop().price.invalidate("tea")
        await Shop.price.clear()
    await name("wrong")  # type: ignore[arg-type]
    await name.invalidate()  # type: ignore[call-arg]
    await Shop().price(1)  # type: ignore[call-overload]
    await Shop.find(1)  # type: ignore[call-overload]
"""


def test_mypy_keeps_the_signatures():
    report, _, status = mypy.api.run(["--strict", "--config-file=", "-c", PROGRAM])
    assert status == 0, report


@pytest.mark.heavy
def test_pyright_keeps_the_signatures(tmp_path):
    """It refuses the two overrides' definitions, as it does the first under `functools.cache`."""
    (tmp_path / "program.py").write_text(PROGRAM)
    settings = f'{{"extraPaths": ["{ROOT.as_posix()}"], "reportUnnecessaryTypeIgnoreComment": "error"}}'
    (tmp_path / "pyrightconfig.json").write_text(settings)
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]  # no look for updates
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
