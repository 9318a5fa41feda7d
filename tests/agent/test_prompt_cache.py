import json
import re
from itertools import pairwise, takewhile
from statistics import fmean

import pytest

from tests.agent.test_agent import recalled
from tests.chat.messages import FORMATS, paragraphs, user
from tests.chat.rules import assert_valid
from tieredmem import TieredMemory
from tieredmem._text.tokens import ESTIMATE
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.chat._providers import _content

BUDGET = 2000
TOPICS = ("assam", "sencha", "oolong", "rooibos", "matcha")


@pytest.fixture
async def mem():
    async with TieredMemory(":memory:", registry=None) as mem:
        yield mem


async def model(prompt):
    asked = re.search(r"at most (\d+) words", prompt)
    return f"{len(prompt)} " + "tea " * int(asked[1]) if asked else "[]"


async def broken(_prompt):
    raise RuntimeError


def tokens(messages):
    return sum(_content.tokens(message, ESTIMATE) for message in messages)


async def converse(mem, agent_for, turns=80):
    """The prompts of the last half, which are all past the budget. Each turn has a handle of its own."""
    for number in range(50):
        await agent_for(0).facts.remember(f"Bought {TOPICS[number % 5]} in week {number}, and thought it rather good")
    prompts = []
    for number in range(turns):
        agent, question = agent_for(number), f"question {number} on {TOPICS[number % 5]}"
        prompts.append(await agent.context(question))
        await agent.record(question, "well " * (15 + number * 7 % 30))
        await mem.drain()
    return prompts[turns // 2 :]


def repeated(prompts):
    return fmean(
        tokens(one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(prompt, last, strict=False)))
        / tokens(prompt)
        for last, prompt in pairwise(prompts)
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("llm", [None, model])
async def test_a_prompt_mostly_starts_as_the_last_did_and_uses_most_of_its_budget(mem, format, llm):
    prompts = await converse(mem, lambda _: AgentMemory(mem, max_tokens=BUDGET, format=format, llm=llm))
    for last, prompt in pairwise(prompts):
        assert_valid(prompt, format)
        assert tokens(prompt) <= BUDGET
        assert "Bought" in recalled(prompt[-1:]) != recalled(last[-1:])
    assert repeated(prompts) >= 0.7
    assert fmean(map(tokens, prompts)) >= 0.6 * BUDGET


async def test_the_start_holds_while_the_model_is_down(mem):
    assert repeated(await converse(mem, lambda _: AgentMemory(mem, max_tokens=BUDGET, llm=broken))) >= 0.7


@pytest.mark.parametrize("limit", [{}, {"max_messages": 60}])
async def test_the_members_of_a_group_share_a_start(mem, limit):
    group = Conversation(mem.namespace("group"), **limit)
    prompts = await converse(mem, lambda n: AgentMemory(mem.namespace(n % 3), chat=group, max_tokens=BUDGET))
    assert repeated(prompts) >= 0.7


async def test_the_profile_leads_and_no_turn_falls_between_the_summary_and_the_window(mem):
    async def lists_questions(prompt):
        if "<messages>" not in prompt:
            return await model(prompt)
        return "through question " + re.findall(r"question (\d+)", prompt)[-1]

    agent = AgentMemory(mem, system="Be brief.", max_tokens=BUDGET, llm=lists_questions)
    await agent.record("hello", "Hello")
    await agent.end_session()
    await mem.drain()
    prompts = await converse(mem, lambda _: agent)
    for prompt in prompts:
        assert prompt[1]["role"] == "user" and "profile: " in prompt[1]["content"]
        assert tokens(prompt) + 10 <= BUDGET
        numbers = list(map(int, re.findall(r"question (\d+)", json.dumps(prompt))))
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert repeated(prompts) >= 0.7


async def test_a_long_message_that_was_never_recorded_does_not_shorten_later_windows(mem):
    agent = AgentMemory(mem, max_tokens=BUDGET)
    await converse(mem, lambda _: agent, turns=50)
    assert tokens(await agent.context("long " * 1200)) <= BUDGET
    assert tokens(await agent.context("hi")) >= 0.45 * BUDGET


async def test_an_important_turn_outlasts_the_moves_of_the_start(mem):
    agent = AgentMemory(mem, max_tokens=600)
    await agent.chat.add(user("Call me Ada"), importance=0.9)
    assert all("Call me Ada" in paragraphs(prompt) for prompt in await converse(mem, lambda _: agent, turns=20))


async def test_readers_take_the_writers_start_and_write_nothing(mem):
    agent, readonly = AgentMemory(mem, max_tokens=600), mem.namespace(readonly=True)
    await converse(mem, lambda _: agent, turns=20)
    assert (await agent.context("hi"))[:-1] == (await AgentMemory(readonly, max_tokens=600).context("hi"))[:-1]
    guest = AgentMemory(mem.namespace("guest"), chat=Conversation(readonly), max_tokens=500)
    assert paragraphs(await guest.context("hi"))[-1] == "hi"


async def test_recall_tokens_trades_the_cache_for_more_recalled_text(mem):
    await converse(mem, lambda _: AgentMemory(mem, max_tokens=600), turns=20)
    agents = (AgentMemory(mem, max_tokens=600, recall_tokens=n) for n in (None, 300))
    usual, more = [user(recalled(await agent.context("assam"))) for agent in agents]
    assert tokens([usual]) <= 120 < 200 < tokens([more]) <= 300
    with pytest.raises(ValueError, match="recall_tokens"):
        AgentMemory(mem, max_tokens=600, recall_tokens=600)
