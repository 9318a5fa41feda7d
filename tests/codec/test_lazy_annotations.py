"""From Python 3.14, an annotation may name a class that is defined later, with no quotes."""

import sys

import pytest

from tests.processes.scripts import output_of

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")

PROGRAM = """
from dataclasses import dataclass
from typing import NamedTuple

mem = TieredMemory("bot.db")

{header}
    first: Item
    rest: list[Item]
    note: OnlyForTypeCheckers = None

mem.register(Order)

@dataclass
class Item:
    name: str

async def main():
    async with mem:
        {body}

asyncio.run(main())
"""


@pytest.mark.parametrize("header", ["@dataclass\nclass Order:", "class Order(NamedTuple):"], ids=["dataclass", "tuple"])
def test_a_field_may_name_a_class_that_is_defined_after_the_registration(header, tmp_path):
    def run(body):
        return output_of(PROGRAM.format(header=header, body=body), cwd=tmp_path)

    run("await mem.set('order', Order(Item('tea'), [Item('milk')]))")
    assert (
        run("print(await mem.get('order'))") == "Order(first=Item(name='tea'), rest=[Item(name='milk')], note=None)\n"
    )
