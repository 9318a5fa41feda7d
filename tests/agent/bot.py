"""A bot in a process of its own, which does what each line of its input says and answers with a line."""

import asyncio
import json
import re
import sys

from tieredmem import TieredMemory
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import LongTermMemory


def markers(text):
    return sorted(set(re.findall(r"\bm\d+x\b", text)))


class Parrot:
    """Repeats what it is shown. A `gossip` also puts the known facts and the other turns into each turn's fact."""

    def __init__(self, gossip):
        self.gossip, self.seen = gossip, set()

    async def __call__(self, prompt):
        self.seen.update(shown := markers(prompt))
        await asyncio.sleep(0.002)
        everything = "topic " + " ".join(shown[:60])
        if "<exchange>" in prompt:
            turns = re.findall(r"^turn (\d+)\n(?:.*\n)*?(user: .*\n.*)", prompt, re.MULTILINE)
            facts = [(int(n), everything if self.gossip else "topic " + " ".join(markers(said))) for n, said in turns]
            return json.dumps([{"fact": fact, "turn": number} for number, fact in facts])
        if "triples" in prompt:
            return json.dumps([{"subject": "topic", "predicate": "has", "object": everything}])
        if "<text>" in prompt:
            return json.dumps([{"name": "topic", "description": everything}])
        return everything


class Bot:
    def __init__(self, path, model):
        self.mem = TieredMemory(path)
        self.llm = None if model == "none" else Parrot(model == "gossip")

    def agent(self, user, place):
        own, group = self.mem.namespace("user", user), self.mem.namespace("group", place)
        settings = {
            "private": {},
            "notes": {"chat": Conversation(own, "notes")},
            "club": {"chat": Conversation(group)},
            "team": {"chat": Conversation(group), "facts": LongTermMemory(group)},
        }[place]
        derived = {"llm": self.llm, "entities": True, "graph": True} if self.llm else {}
        return AgentMemory(own, max_tokens=900, **derived, **settings)

    async def look(self, user, place):
        agent = self.agent(user, place)
        return {
            "context": markers(json.dumps(await agent.context("topic?"))),
            "tool": markers(await agent.call_tool("search_memory", {"query": "topic"})),
            "search": markers(" ".join(hit.text for hit in await agent.search("topic", k=500))),
        }

    async def say(self, user, place, id, question, reply, remember):
        agent, text = self.agent(user, place), f"topic {question}" + " and so on" * 20
        await agent.context(text)
        if remember:
            await agent.call_tool("remember", {"text": f"topic asked {question}"})
        await agent.record(text, f"topic {reply}", id=id)

    async def forget(self, user, place, marker):
        """Returns whether it has forgotten a fact."""
        agent = self.agent(user, place)
        ids = [fact.id for fact in await agent.facts.list() if marker in markers(fact.text)]
        return (await agent.call_tool("forget", {"ids": ids[:1]})).startswith("Forgot 1")

    async def remembered(self, user, place):
        facts = await self.agent(user, place).facts.list()
        return markers(" ".join(fact.text for fact in facts if "asked" in fact.text))

    async def retract(self, user, place, id):
        return await self.agent(user, place).retract(id)

    async def delete(self, user, place, id):
        await self.agent(user, place).chat.delete(id=id)

    async def end_session(self, user, place):
        await self.agent(user, place).end_session()

    async def clear(self, user, place):
        await self.agent(user, place).clear()

    async def erase(self, user, place):
        await self.mem.namespace("user", user).erase(scrub=False)

    async def drain(self):
        """Returns what the model has seen since the last time."""
        await self.mem.drain()
        seen = set() if self.llm is None else self.llm.seen
        found = sorted(seen)
        seen.clear()
        return found

    async def reopen(self):
        await self.mem.close()
        await self.mem.open()


async def main(path, model):
    bot = Bot(path, model)
    async with bot.mem:
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, *arguments = json.loads(line)
            await bot.mem.catch_up()
            answer = await getattr(bot, name)(*arguments)
            await bot.mem.flush()
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
