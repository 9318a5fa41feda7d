"""How much of an `AgentMemory` prompt starts as the last one did, which is what a provider's prompt cache can reuse.

A generated conversation runs until it has outgrown the default budget, and the turns after that are measured. Each turn
is about another topic, with more stored facts than are recalled, so recalled text differs every time. Only whole
messages count as repeated, and tokens are the library's estimate. The model is a stand-in that answers at once, with
summaries of the full length that it is asked for. No provider is called. "Sliding" is a `Conversation` with the same
budget and its defaults, which recalls nothing.
"""

import re
from dataclasses import dataclass
from itertools import takewhile
from random import Random
from statistics import fmean
from typing import Any

from tieredmem import TieredMemory
from tieredmem._text.tokens import ESTIMATE
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation, Window
from tieredmem.chat._providers import _content

from ..case import Check, Plan, Report, Table

_BUDGET = 4000
_SYSTEM = "You are the assistant of a tea shop. Answer briefly, and say so when you do not know."
_TOPICS = ["assam", "sencha", "oolong", "rooibos", "jasmine", "matcha", "ceylon", "keemun", "chamomile", "darjeeling"]
_WORDS = ["order", "leaf", "water", "cup", "price", "parcel", "taste", "morning", "strong", "brew", "shop", "gift"]


@dataclass(frozen=True)
class Bot:
    """One way to run the conversation."""

    turn_tokens: int = 120
    llm: bool = False
    sessions: int = 0
    """Earlier ones, which leave a profile and summaries."""
    format: Any = "openai"
    sliding: bool = False


async def measure(plan: Plan) -> Report:
    turns = plan.pick(200, 40)
    usual = {"no llm": Bot(), "llm": Bot(llm=True)}
    others = {"sliding": Bot(sliding=True)}
    if not plan.quick:
        usual["llm, profile and 3 sessions"] = Bot(llm=True, sessions=3)
        for format in ("openai-responses", "anthropic", "gemini"):
            usual |= {f"no llm, {format}": Bot(format=format), f"llm, {format}": Bot(llm=True, format=format)}
        for size in (40, 250, 500):
            others |= {f"no llm, turns of {size}": Bot(size), f"llm, turns of {size}": Bot(size, llm=True)}
    rows = {}
    for name, bot in (usual | others).items():
        async with TieredMemory(":memory:", registry=None) as mem:
            rows[name] = await _converse(mem, bot, turns)
    return Report(
        [Table("A prompt past its budget, % (higher is better)", rows, ["repeats the last", "budget used"])],
        [
            Check(
                "A prompt repeats the last one's start", min(rows[n]["repeats the last"] for n in usual), ">=", 70, "%"
            ),
            Check("A prompt uses its budget", min(rows[n]["budget used"] for n in usual), ">=", 50, "%"),
        ],
        {"max_tokens": _BUDGET, "turns measured": turns, "tokens of a turn, unless named": Bot.turn_tokens},
    )


def _text(random: Random, topic: str, tokens: float) -> str:
    words = [topic]
    while ESTIMATE(" ".join(words)) < tokens:
        words.append(random.choice(_WORDS))
    return " ".join(words)


def _prompt(window: Window) -> list[dict[str, Any]]:
    return [{"role": "system", "content": window.system}, *window] if window.system else window


def _tokens(messages: Any) -> int:
    return sum(_content.tokens(message, ESTIMATE) for message in messages)


async def _converse(mem: TieredMemory, bot: Bot, turns: int) -> dict[str, float]:
    random = Random(0)

    async def llm(prompt: str) -> str:
        asked = re.search(r"at most (\d+) words", prompt)
        return " ".join(random.choices(_WORDS, k=int(asked[1]))) if asked else "[]"

    agent = AgentMemory(mem, system=_SYSTEM, llm=llm if bot.llm else None, format=bot.format)
    for topic in _TOPICS * 10:
        await agent.facts.remember(_text(random, topic, 25))
    for topic in _TOPICS[: bot.sessions]:
        await agent.record(topic, "Noted")
        await agent.end_session()
    await mem.drain()
    last: list[dict[str, Any]] = []
    repeated, used, spoken = [], [], 0.0
    while len(used) < turns:
        topic, size = random.choice(_TOPICS), bot.turn_tokens * random.uniform(0.5, 1.5)
        question, answer = _text(random, topic, size / 4), _text(random, topic, 3 * size / 4)
        if bot.sliding:
            chat = Conversation(mem, system=_SYSTEM, max_tokens=_BUDGET)
            await chat.add({"role": "user", "content": question})
            prompt = _prompt(await chat.window())
            await chat.add({"role": "assistant", "content": answer})
        else:
            prompt = _prompt(await agent.context(question))
            await agent.record(question, answer)
            await mem.drain()
        if spoken > _BUDGET:
            same = takewhile(lambda pair: pair[0] == pair[1], zip(prompt, last, strict=False))
            repeated.append(_tokens(message for message, _ in same) / _tokens(prompt))
            used.append(_tokens(prompt) / _BUDGET)
        last, spoken = prompt, spoken + size
    return {"repeats the last": 100 * fmean(repeated), "budget used": 100 * fmean(used)}
