"""The cost of `AgentMemory.context` with 1,000 facts, with and without 20 pinned ones beside them.

There is no model and no embedder. The conversation has ten turns, and each question shares words with many facts.
"""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from random import Random

from tieredmem import TieredMemory
from tieredmem.agent import AgentMemory

from ..case import Check, Plan, Report, Table
from ..timing import awaited_cost, interleaved

_FACTS, _PINNED = 1000, 20
_WORDS = [f"word{number}" for number in range(400)]


async def _cost(agent: AgentMemory, questions: Iterator[str]) -> float:
    """Short rounds, so that a busy machine slows both alike."""
    return await awaited_cost(agent.context, list(islice(questions, 10)))


async def measure(plan: Plan) -> Report:
    random = Random(0)

    def texts(count: int, words: int) -> list[str]:
        return [" ".join(random.choices(_WORDS, k=words)) for _ in range(count)]

    facts, turns, questions = texts(_FACTS, 10), texts(10, 8), texts(plan.pick(300, 40), 6)
    async with TieredMemory(plan.file(), registry=None) as memory:
        contenders = {}
        for name, pinned in (("none pinned", 0), (f"{_PINNED} pinned", _PINNED)):
            agent = AgentMemory(memory.namespace(name), system="You sell tea.")
            await agent.facts.remember_many([*facts, *({"text": text, "pinned": True} for text in texts(pinned, 10))])
            for text in turns:
                await agent.chat.add({"role": "user", "content": text}, {"role": "assistant", "content": text})
            await awaited_cost(agent.context, questions)
            contenders[name] = partial(_cost, agent, cycle(questions))
        costs = await interleaved(contenders, plan.pick(60, 6))
    return Report(
        [Table("A call of context, us", {name: {"context": 1e6 * cost} for name, cost in costs.items()})],
        [
            Check(
                "context with pinned facts against none",
                costs[f"{_PINNED} pinned"] / costs["none pinned"],
                "<=",
                1.5,
                "x",
            )
        ],
        {"facts": _FACTS, "pinned": _PINNED},
    )
