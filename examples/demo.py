"""A small bot serves many users at once, restarts as a new process, and still knows them. Run it with `make demo`."""

import asyncio
import os
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path

import tieredmem
from tieredmem import TieredMemory

USERS = 500
SHOWN_USER = 17
DRINKS = ("tea", "coffee", "cocoa", "lemonade", "water")
CITIES = ("Lima", "Oslo", "Seoul")
SHOWN_METRICS = ("tieredmem_hits_total", "tieredmem_misses_total", "tieredmem_tier_entries", "tieredmem_pending_writes")


class Bot:
    def __init__(self, memory: TieredMemory) -> None:
        self.memory = memory
        self.forecasts_fetched = 0

    async def reply(self, user_id: int, message: str) -> str:
        user = self.memory.namespace("user", user_id)
        await user.log("messages").append(message)  # returns at once, and is on disk a moment later
        match message.split():
            case ["I", "like", drink]:
                await user.set("drink", drink, importance=0.9)  # important, so it returns once it is on disk
                return "Noted."
            case ["The", "usual"]:
                drink = await user.get("drink")
                if drink is None:
                    return "What do you like?"
                return f"One {drink}. That is your order number {await user.incr('orders')}."
            case ["Weather", "in", city]:
                forecasts = self.memory.namespace("forecasts")
                return await forecasts.get_or_set(city, lambda: self.fetch_forecast(city), ttl=600)
            case _:
                return "Sorry?"

    async def fetch_forecast(self, city: str) -> str:
        """Stands for a slow, paid call. However many users ask at once, it runs once for a city."""
        self.forecasts_fetched += 1
        await asyncio.sleep(0.2)
        return f"Sunny in {city}."


def favourite(user_id: int) -> str:
    return DRINKS[user_id % len(DRINKS)]


async def converse(bot: Bot, user_id: int, introduce: bool) -> list[str]:
    messages = [f"I like {favourite(user_id)}"] if introduce else []
    messages += ["The usual", f"Weather in {CITIES[user_id % len(CITIES)]}", "The usual"]
    replies = [await bot.reply(user_id, message) for message in messages]
    if user_id == SHOWN_USER:
        for message, reply in zip(messages, replies, strict=True):
            print(f"  user {user_id}: {message:<18} bot: {reply}")
    return replies


def scrape(port: int) -> str:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


async def serve(path: str, restarted: bool) -> None:
    print(f"{'After a restart' if restarted else 'First run'} (process {os.getpid()}): {USERS} users at once")
    # L1 is too small for everyone, so that all three tiers have work to do.
    async with TieredMemory(path, name="demo", l1_entries=USERS // 2) as memory:
        bot = Bot(memory)
        chats = await asyncio.gather(*(converse(bot, user_id, not restarted) for user_id in range(USERS)))
        print(f"  {USERS} users asked for the weather; {bot.forecasts_fetched} forecasts were fetched.")
        if not restarted:
            print()
            return
        known = sum(replies[0].startswith(f"One {favourite(user_id)}.") for user_id, replies in enumerate(chats))
        print(f"  It remembered what {known} of {USERS} users like.")

        await memory.flush()
        with tieredmem.metrics.serve(0) as server:
            page = await asyncio.to_thread(scrape, server.port)
        print(f"\nFrom its own http://127.0.0.1:{server.port}/metrics")
        for line in page.splitlines():
            if line.startswith(SHOWN_METRICS):
                series, value = line.rsplit(" ", 1)
                print(f"  {series:<52}{float(value):>8,.0f}")


def main() -> None:
    match sys.argv[1:]:
        case [path, run]:
            asyncio.run(serve(path, restarted=run == "second"))
        case _:
            with tempfile.TemporaryDirectory() as folder:
                for run in ("first", "second"):
                    subprocess.run([sys.executable, __file__, str(Path(folder, "bot.db")), run], check=True)


if __name__ == "__main__":
    main()
