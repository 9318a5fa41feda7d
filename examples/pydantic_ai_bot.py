"""A pydantic-ai agent that remembers each user's conversation across a restart.

    pip install . pydantic-ai-slim
    python examples/pydantic_ai_bot.py

It needs no model: `count_messages` stands in for one. To use a real one, give `Agent` its name.
"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, TextPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from tieredmem import Namespace, TieredMemory

RUNS_RECALLED = 20


async def count_messages(messages: list[ModelMessage], _info: AgentInfo) -> ModelResponse:
    return ModelResponse([TextPart(f"I see {len(messages) - 1} earlier messages.")])


agent = Agent(FunctionModel(count_messages), instructions="Be brief.")


async def reply(user: Namespace, text: str) -> str:
    # A log entry is a whole run, so the window never parts a tool's call from its result.
    runs = user.log("runs")
    async with user.lock("turn") as lease:
        history = [m for run in await runs.tail(RUNS_RECALLED) for m in ModelMessagesTypeAdapter.validate_json(run)]
        result = await agent.run(text, message_history=history)
        async with user.batch() as batch:
            batch.require(lease=lease)  # an erasure during the run ends the lease, and nothing is stored
            batch.append("runs", result.new_messages_json())
    return result.output


async def main(path: Path) -> None:
    for user_ids in ([1], [1, 2]):
        async with TieredMemory(path) as mem:
            for user_id in user_ids:
                print(f"user {user_id}: {await reply(mem.namespace('user', user_id), 'Hello')}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder) / "bot.db"))
