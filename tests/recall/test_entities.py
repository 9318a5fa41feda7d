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
        '[{"name": "Acme", "description": "A maker of anvils",},]',
        'Here [as asked]: {"entities": [{"name": "Acme", "description": "A maker of anvils",}],} It\'s all.',
        '[{"name": "Acme", "description": "A maker of anvils",}, {"name": "Acme", "description": "cut ] } o',
        str([ACME]),
        '[{name: "Acme", // the firm\n description: "A maker of anvils"}]',
        {"entities": [ACME], "others": [], "note": "one found"},
        {"result": {"entities": [ACME]}},
        {"entity": ACME},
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
     [{"name": "Acme", "description": None}], [{"name": ["Acme"], "description": "x"}], ["Acme"],
     '[{"name": "Acme", "description": "Not a', "[{'name': 'Acme', 'description': 'Not a", '{"a":' * 9000,
     "[{," * 9000],
    ids=lambda answer: str(answer)[:30],
)  # fmt: skip
async def test_a_broken_answer_is_counted_and_never_stored(mem, answer):
    entities = EntityMemory(mem, llm=Scripted(answer))
    assert (await entities.observe("Acme makes anvils"), await entities.list()) == ([], [])
    assert (mem.stats().extractions, mem.stats().extraction_failures) == (0, 1)


async def test_a_description_that_changed_meanwhile_is_shown_to_the_model_again(make):
    mem, llm = make(), Scripted([ACME])
    entities, pause = EntityMemory(mem, llm=llm), llm.hold_next()
    observing = asyncio.create_task(entities.observe("Acme makes anvils"))
    await pause.reached.wait()
    await EntityMemory(make(), llm=Scripted([ACME | {"description": "Based in Lima"}])).observe("Acme")
    pause.resume()
    await observing
    assert ["Lima" in prompt for prompt in llm.prompts] == [False, True]


async def test_a_model_leaves_what_the_program_set_even_while_it_was_answering(mem):
    llm = Scripted([ACME, {"name": "Globex", "description": "A rival"}])
    entities, pause = EntityMemory(mem, llm=llm), llm.hold_next()
    observing = asyncio.create_task(entities.observe("Acme and Globex"))
    await pause.reached.wait()
    await entities.set("ACME", "In debt")
    pause.resume()
    assert names(await observing) == names(await entities.observe("Acme and Globex")) == ["Globex"]
    assert ((await entities.get("Acme")).description, mem.stats().extraction_failures) == ("In debt", 0)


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


@pytest.mark.parametrize("answer", [[], {"entities": []}, {"result": {"entities": []}, "note": "none"}])
async def test_an_empty_list_is_no_failure(mem, answer):
    assert await EntityMemory(mem, llm=Scripted(answer)).observe("Hello") == []
    assert (mem.stats().extractions, mem.stats().extraction_failures) == (1, 0)


async def test_the_base_form_of_an_inflected_name_is_kept_and_an_absent_name_is_not(mem):
    cases = {
        "Я живу в Москве с Анной и Олей": ("Москва, Анна, Оля", "Минск, Андрей, Олег"),
        "Видел Павла, Петра и Льва в Нижнем Новгороде": ("Павел, Пётр, Лев, Нижний Новгород", "Нижний Тагил"),
        "mieszkam w warszawie, a Marka znam z Krakowa": ("Warszawa, Marek, Kraków", "Wrocław, Maria"),
        "Bydlím v Praze": ("Praha", "Brno"),
        "Asun Helsingissä Pekan kanssa": ("Helsinki, Pekka", "Turku"),
        "Annas Bruder fährt Bus 1234": ("Anna", "Bus 123"),
        "Το σπίτι του Γιώργου": ("Γιώργος", "Γιάννης"),
        "אני גר בירושלים": ("ירושלים", "חיפה"),
        "The Smiths also saw the market in Australia, in C": ("Smith", "Al, Mark, Austria, C++"),
    }
    for number, (text, (present, absent)) in enumerate(cases.items()):
        llm = Scripted([{"name": name, "description": "x"} for name in f"{present}, {absent}".split(", ")])
        assert names(await EntityMemory(mem, number, llm=llm).observe(text)) == present.split(", ")


async def test_what_is_known_of_an_inflected_name_is_shown_before_it_is_replaced(mem):
    llm = Scripted([{"name": "Анна", "description": "Врач"}], [{"name": "Анна", "description": "Сестра, врач"}])
    entities = EntityMemory(mem, llm=llm)
    await EntityMemory(mem, llm=Scripted([{"name": "Анна", "description": "Сестра"}])).observe("Анна")
    await entities.observe("Лечусь у Анны")
    assert "Сестра" in llm.prompts[-1]
    assert (await entities.get("Анна")).description == "Сестра, врач"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("바다 연구소는 어디에 있어요?", ["바다연구소"]),
        ("Who is Tom?", ["Tom Baker"]),
        ("who is baker", ["Tom Baker"]),
        ("铁三角是谁?", ["盗墓铁三角"]),
        ("Is Tom Baker here?", ["Tom Baker"]),
        ("I asked the baker", []),
        ("Ask Tom", ["Tom Baker"]),
        ("Tom Hanks called", []),
        ("I met Mary Baker", []),
        ("anything new?", []),
        ("Lopez", ["Ana López"]),
        ("三角形", []),
    ],
)
async def test_a_name_is_found_by_a_part_of_it_or_with_other_spaces(mem, text, found):
    entities = EntityMemory(mem)
    for name in ("바다연구소", "Tom Baker", "盗墓铁三角", "New York", "Ana López"):
        await entities.set(name, "Known")
    assert [each.name for each in await entities.mentioned_in(text)] == found
