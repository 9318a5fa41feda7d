"""Brings a Redis store to format 3, in short steps that any number of workers may take at once."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files

SCRIPT = (files(__package__) / "redis.lua").read_bytes()

Run = Callable[[str, Sequence[int]], Awaitable[dict[int, bool]]]  # a step on some shards, and each one's answer


async def migrate(run: Run, shards: int) -> None:
    """Bring every shard to the present format.

    Workers look at the first shard when they open, so it is the first to begin and the last to finish.
    """
    others = range(1, shards)
    for some in ([0], others):
        await run("begin", some)
    left = list(range(shards))
    while left:
        left = [shard for shard, more in (await run("advance", left)).items() if more]
    for some in (others, [0]):
        await run("finish", some)
