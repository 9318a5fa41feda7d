"""A discord.py bot that keeps notes for each user: `!note <text>`, `!notes` and `!forget`.

    pip install . discord.py
    DISCORD_TOKEN=... python examples/discord_bot.py

The bot needs the Message Content intent, which is switched on in Discord's developer portal.
"""

import asyncio
import os

import discord
from discord.ext import commands

from tieredmem import TieredMemory

KEPT = 10
LONGEST = 190  # so that all of a user's notes fit in one message of 2,000 characters


class Notes(commands.Cog):
    def __init__(self, mem: TieredMemory) -> None:
        self.users = mem.namespace("user")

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
        await self.users.namespace(ctx.author.id).erase()
        await ctx.send("Forgotten.")


async def make_bot(mem: TieredMemory) -> commands.Bot:
    intents = discord.Intents.default()
    intents.message_content = True
    bot = commands.Bot("!", intents=intents, allowed_mentions=discord.AllowedMentions.none())
    await bot.add_cog(Notes(mem))
    return bot


async def main() -> None:
    async with TieredMemory("bot.db") as mem, await make_bot(mem) as bot:
        await bot.start(os.environ["DISCORD_TOKEN"])


if __name__ == "__main__":
    discord.utils.setup_logging()
    asyncio.run(main())
