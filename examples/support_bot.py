"""A support bot for many users, which remembers each one's preference across a restart.

Run it with `python examples/support_bot.py` after `pip install ".[recall]"`. It needs no model: `answer` stands in for
one. To use a real one, send it the messages, and give `AgentMemory` an `llm=` such as `tieredmem.models.OpenAILLM`.
"""

import asyncio
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tieredmem import TieredMemory
from tieredmem.agent import AgentMemory

PREFERENCES = {1: "email", 2: "phone", 3: "post"}


async def answer(messages: list[dict[str, Any]]) -> str:
    """Like a model, it knows only what the messages tell it."""
    if "contact" not in messages[-1]["content"]:
        return "Thank you, I will look into it."
    preference = re.search(r"contact me by (\w+)", " ".join(message["content"] for message in messages))
    return f"We will contact you by {preference[1]}." if preference else "How should we contact you?"


async def handle(mem: TieredMemory, user: int, text: str) -> str:
    agent = AgentMemory(mem.namespace("user", user), system="You are a support agent.", max_tokens=400)
    async with agent.chat.turn():
        reply = await answer(await agent.context(text))
        await agent.record(text, reply)
    return reply


async def first_visit(mem: TieredMemory, user: int) -> None:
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


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder) / "bot.db"))
