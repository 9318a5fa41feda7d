import asyncio
import json

import pytest

from tests.engine.test_erase import traces
from tests.recall.models import Scripted
from tieredmem.recall import EntityMemory

ACME = {"name": "Acme", "description": "A maker of anvils"}


def names(entities):
    return [entity.name for entity in entities]


async def test_entities_are_found_by_whole_names_in_any_case_and_script(mem):
    entities = EntityMemory(mem)
    for name in ("New York", "Al", "C++", "北京", "Bank of the North Sea"):
        await entities.set(name, "first")
    await entities.set("new  york", "second")
    assert (await entities.get("NEW YORK")).description == "second"
    assert names(await entities.mentioned_in("Also, C in 北京市 or NEW York's bank of the north")) == [
        "北京",
        "new  york",
    ]
    assert names(await entities.mentioned_in("al writes c++")) == ["Al", "C++"]
    assert (await entities.forget("AL"), await entities.forget("AL"), len(await entities.list())) == (True, False, 4)


async def test_two_instances_that_set_one_name_leave_one_record(make):
    memories = make(), make()
    await asyncio.gather(*(EntityMemory(memories[n % 2]).set("Acme", f"text {n}") for n in range(10)))
    await memories[0].catch_up()
    assert await EntityMemory(memories[0])._records.count() == 2  # with the revision


@pytest.mark.parametrize(
    "answer",
    [
        [ACME],
        ACME,
        {"entities": [ACME]},
        f"Sure [see below]!\n```json\n{json.dumps([ACME])}\n```\nAnything else?",
        f'<think>[{{"name": "Acme", "description": "wrong"}}]</think>{json.dumps([ACME])}',
        f'[{json.dumps(ACME)}, {{"name": "Acme", "description": "cut o',
        [ACME, {"name": "Globex", "description": "Not in the text"}, 7],
    ],
)
async def test_a_wrapped_answer_is_understood(mem, answer):
    entities = EntityMemory(mem, llm=Scripted(answer))
    await entities.observe("Acme makes anvils")
    assert [(each.name, each.description) for each in await entities.list()] == [tuple(ACME.values())]
    assert (mem.stats().extractions, mem.stats().extraction_failures) == (1, 0)


@pytest.mark.parametrize(
    "answer",
    ["", "I cannot help.", '[{"name": "Acme"', "[" * 40_000, [{"name": "Acme", "description": "<description>"}],
     [{"name": "Acme", "description": None}], [{"name": ["Acme"], "description": "x"}], ["Acme"]],
    ids=lambda answer: str(answer)[:30],
)  # fmt: skip
async def test_a_broken_answer_is_counted_and_never_stored(mem, answer):
    entities = EntityMemory(mem, llm=Scripted(answer))
    assert (await entities.observe("Acme makes anvils"), await entities.list()) == ([], [])
    assert (mem.stats().extractions, mem.stats().extraction_failures) == (0, 1)


async def test_a_description_that_changed_meanwhile_is_shown_to_the_model_again(mem):
    llm = Scripted([ACME])
    entities, pause = EntityMemory(mem, llm=llm), llm.hold_next()
    observing = asyncio.create_task(entities.observe("Acme makes anvils"))
    await pause.reached.wait()
    await entities.set("Acme", "Based in Lima")
    pause.resume()
    await observing
    assert ["Lima" in prompt for prompt in llm.prompts] == [False, True]


async def test_an_extraction_begun_before_an_erase_writes_nothing(make, path):
    mem, other, llm = make(), make(), Scripted([ACME])
    pause = llm.hold_next()
    observing = asyncio.create_task(EntityMemory(mem.namespace("MARKER"), llm=llm).observe("Acme"))
    await pause.reached.wait()
    await other.namespace("MARKER").erase()
    pause.resume()
    assert await observing == []
    await mem.flush()
    assert traces(path, "MARKER") == 0
