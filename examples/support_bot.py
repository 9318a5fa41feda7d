"""A support bot for many users, which remembers across a restart, and forgets when it is asked to.

Run it with `python examples/support_bot.py` after `pip install ".[recall]"`. It needs no model: `answer` stands in for
one. To use a real one, send it the messages and the tools, and give `AgentMemory` an `llm=` such as
`tieredmem.models.OpenAILLM`.
"""

import asyncio
import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from tieredmem import TieredMemory
from tieredmem.agent import AgentMemory

PREFERENCES = {1: "email", 2: "phone", 3: "post"}

Message = dict[str, Any]


def call(name: str, **arguments: Any) -> Message:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": uuid4().hex, "type": "function", "function": function}]}


def say(text: str) -> Message:
    return {"role": "assistant", "content": text}


async def answer(messages: list[Message], tools: list[dict[str, Any]]) -> Message:
    """Like a model, it knows only what the messages tell it."""
    last, known = messages[-1]["content"], " ".join(message.get("content") or "" for message in messages)
    if messages[-1]["role"] == "tool":
        found = [json.loads(line) for line in last.splitlines()[1:]]
        if ids := [each["id"] for each in found if "id" in each and " by " in each["text"]]:
            return call("forget", ids=ids)
        return say("I have forgotten it." if last.startswith("Forgot") else "Noted.")
    last = last.rpartition("</now>")[2]  # the recalled text and the time come before the user's words
    if wish := re.search(r"always (contact me by \w+)", last):
        return call("remember", text=f"Asked: {wish[1]}")
    if "forget that" in last.lower():
        return call("search_memory", query="contact")
    if "plan" in last and (plan := re.search(r'pinned .*?"Plan: (\w+)"', known)):
        return say(f"You are on the {plan[1]} plan.")
    if "contact" in last:
        preference = re.search(r"contact me by (\w+)", known)
        return say(f"We will contact you by {preference[1]}." if preference else "How should we contact you?")
    return say("Thank you, I will look into it.")


def agent_of(mem: TieredMemory, user: int) -> AgentMemory:
    return AgentMemory(mem.namespace("user", user), system="You are a support agent.", max_tokens=700)


async def handle(mem: TieredMemory, user: int, text: str) -> str:
    agent = agent_of(mem, user)
    async with agent.chat.turn():
        window = await agent.context(text)
        replies = [await answer(window, agent.tools())]
        while calls := replies[-1].get("tool_calls"):
            for each in calls:
                result = await agent.call_tool(each["function"]["name"], each["function"]["arguments"])
                replies.append({"role": "tool", "tool_call_id": each["id"], "content": result})
            replies.append(await answer([*window, *replies], agent.tools()))
        await agent.record(text, replies)
    return str(replies[-1]["content"])


async def first_visit(mem: TieredMemory, user: int) -> None:
    await agent_of(mem, user).facts.remember("Plan: free", id="plan", pinned=True)  # from the billing system
    await handle(mem, user, f"Please always contact me by {PREFERENCES[user]}.")
    for order in range(30):  # far more than fits in the window
        await handle(mem, user, f"Order {order} has not arrived.")


async def main(path: Path) -> None:
    async with TieredMemory(path) as mem:
        await asyncio.gather(*(first_visit(mem, user) for user in PREFERENCES))
    print("-- restart --")
    async with TieredMemory(path) as mem:
        for user in (*PREFERENCES, 4):
            print(f"user {user}: {await handle(mem, user, 'How will you contact me?')}")
        print(f"user 2: {await handle(mem, 2, 'My plan is premium, is it not?')}")
        print(f"user 3: {await handle(mem, 3, 'Forget that, please.')}")
        print(f"user 3: {await handle(mem, 3, 'How will you contact me?')}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder) / "bot.db"))
