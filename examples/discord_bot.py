"""A discord.py bot with notes, XP and reminders.

    pip install . discord.py
    DISCORD_TOKEN=... python examples/discord_bot.py

Its commands are `!note <text>`, `!notes`, `!top`, `!remind <minutes> <text>` and `!forget`.
The bot needs the Message Content intent, which is switched on in Discord's developer portal.
"""

import asyncio
import logging
import os

import discord
from discord.ext import commands

from tieredmem import ClosedError, Job, TieredMemory

KEPT = 10
LONGEST = 190  # so that all of a user's notes fit in one message of 2,000 characters
A_YEAR = 366 * 24 * 60  # minutes


class Notes(commands.Cog):
    def __init__(self, mem: TieredMemory) -> None:
        self.users, self.xp = mem.namespace("user"), mem.ranking("xp")

    @commands.command()
    async def note(self, ctx: commands.Context, *, text: str) -> None:
        if len(text) > LONGEST:
            await ctx.send(f"A note can have at most {LONGEST} characters.")
            return
        async with self.users.namespace(ctx.author.id).batch(durable=True) as batch:
            batch.append("notes", text)
            batch.trim("notes", keep=KEPT)
        await ctx.send("Noted.")

    @commands.command()
    async def notes(self, ctx: commands.Context) -> None:
        notes = await self.users.namespace(ctx.author.id).log("notes").tail(KEPT)
        await ctx.send("\n".join(notes) or "You have no notes.")

    @commands.command()
    async def forget(self, ctx: commands.Context) -> None:
        await self.xp.remove(ctx.author.id)
        await self.users.namespace(ctx.author.id).erase()
        await ctx.send("Forgotten.")


class XP(commands.Cog):
    def __init__(self, mem: TieredMemory) -> None:
        self.xp = mem.ranking("xp")

    @commands.Cog.listener()
    async def on_message(self, message: discord.Message) -> None:
        if not message.author.bot and not message.content.startswith("!"):
            await self.xp.incr(message.author.id, 5)

    @commands.command()
    async def top(self, ctx: commands.Context) -> None:
        lines = [f"{place}. <@{user}> {score} XP" for place, (user, score) in enumerate(await self.xp.top(10), 1)]
        rank = await self.xp.rank(ctx.author.id)
        await ctx.send("\n".join([*lines, f"You are number {rank}." if rank else "You have no XP yet."]))


class Reminders(commands.Cog):
    """A reminder's text stays in its user's namespace, so that `!forget` covers it. The job only points there."""

    def __init__(self, mem: TieredMemory, bot: commands.Bot) -> None:
        self.users, self.due, self.bot = mem.namespace("user"), mem.queue("reminders"), bot
        self.worker: asyncio.Task[None] | None = None

    @commands.Cog.listener()
    async def on_ready(self) -> None:
        self.worker = self.worker or asyncio.create_task(self.work())

    async def cog_unload(self) -> None:
        if self.worker is not None:
            self.worker.cancel()
            await asyncio.wait([self.worker])

    @commands.command()
    async def remind(self, ctx: commands.Context, minutes: float, *, text: str) -> None:
        if not 0 <= minutes <= A_YEAR or len(text) > LONGEST:
            await ctx.send(f"A reminder can be up to a year away, and have at most {LONGEST} characters.")
            return
        await self.users.namespace(ctx.author.id, "reminders").set(ctx.message.id, text)
        await self.due.put({"user": ctx.author.id, "channel": ctx.channel.id}, delay=60 * minutes, id=ctx.message.id)
        await ctx.send("I will.")

    async def work(self) -> None:
        while True:
            try:
                async with self.due.take() as job:
                    await self.deliver(job)
            except ClosedError:
                return
            except Exception:
                logging.exception("a reminder failed, and will be tried again")
                await asyncio.sleep(1)

    async def deliver(self, job: Job) -> None:
        texts = self.users.namespace(job.value["user"], "reminders")
        if (text := await texts.get(job.id)) is not None:
            user = discord.Object(job.value["user"])
            channel = self.bot.get_partial_messageable(job.value["channel"])
            await channel.send(f"<@{user.id}> {text}", allowed_mentions=discord.AllowedMentions(users=[user]))
            await texts.delete(job.id)


async def make_bot(mem: TieredMemory) -> commands.Bot:
    intents = discord.Intents.default()
    intents.message_content = True
    bot = commands.Bot("!", intents=intents, allowed_mentions=discord.AllowedMentions.none())
    for cog in (Notes(mem), XP(mem), Reminders(mem, bot)):
        await bot.add_cog(cog)
    return bot


async def main() -> None:
    async with TieredMemory("bot.db") as mem, await make_bot(mem) as bot:
        await bot.start(os.environ["DISCORD_TOKEN"])


if __name__ == "__main__":
    discord.utils.setup_logging()
    asyncio.run(main())
