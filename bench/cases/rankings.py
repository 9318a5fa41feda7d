"""A ranking of 1,000 members against one of 1,000,000, and `incr` from 64 tasks against redis-py's `ZINCRBY`.

Members are picked at random, so in the large ranking nearly every `incr` reads the file. Ours is on SQLite, and Redis
is local. Both sync each write before they answer, and redis-py has a connection for each task.
"""

import random
from collections.abc import Awaitable, Callable
from functools import partial

from tieredmem import Ranking, TieredMemory

from .. import servers
from ..case import Check, Plan, Report, Skipped, Table, by_row
from ..timing import awaited_cost, interleaved, per_second, share_out

_TASKS = 64


async def measure(plan: Plan) -> Report:
    small, large, calls = plan.pick((1_000, 1_000_000, 300), (100, 1_000, 5))
    choose = random.Random(0)

    def members(size: int, count: int) -> list[int]:
        return [choose.randrange(size) for _ in range(count)]

    async def each_size(cost: Callable[[Ranking, int], Awaitable[float]]) -> dict[str, float]:
        contenders = {f"{size:,}": partial(cost, board, size) for size, board in boards.items()}
        return {size: 1e6 * seconds for size, seconds in (await interleaved(contenders, plan.rounds)).items()}

    async with TieredMemory(plan.file()) as one, TieredMemory(plan.file()) as other:
        boards = {small: one.ranking("xp"), large: other.ranking("xp")}
        for size, board in boards.items():
            await share_out(range(size), lambda member, board=board: board.set(member, member, durable=False), 2000)
        costs = {
            "incr": await each_size(lambda board, size: awaited_cost(board.incr, members(size, calls))),
            "top(10)": await each_size(lambda board, size: awaited_cost(board.top, [10] * calls)),
        }
        finders = {
            f"{rank:,}": partial(awaited_cost, boards[large].rank, [large - rank], plan.pick(0.5, 0))
            for rank in (1, large // 1000, large // 100, large // 10)
        }
        ranks = {rank: 1e6 * seconds for rank, seconds in (await interleaved(finders, plan.rounds)).items()}
        rates = await _beside_redis(plan, boards[small], small, partial(members, small, calls * _TASKS // 4))
    *_, lower, lowest = ranks.values()
    return Report(
        [
            Table("A call, by the number of members, µs", costs),
            Table("rank, by its answer", by_row({"µs": ranks})),
            Table("Increments from 64 tasks", by_row({"per second": rates})),
        ],
        [
            *(
                Check(f"growth of {call}", us[f"{large:,}"] / us[f"{small:,}"], "<=", 1.5, "x")
                for call, us in costs.items()
            ),
            Check("growth of rank, for ten times the rank", lowest / lower, "<=", 12, "x"),
            Check("incr against ZINCRBY", rates["tieredmem"] / rates["redis-py"], ">=", 1, "x"),
        ],
        {"calls": calls, "rounds": plan.rounds},
    )


async def _beside_redis(plan: Plan, board: Ranking, size: int, members: Callable[[], list[int]]) -> dict[str, float]:
    from redis.asyncio import Redis

    try:
        with servers.Redis() as redis:
            async with Redis.from_url(redis.url) as client:
                await client.zadd("xp", {member: member for member in range(size)})
                contenders = {
                    "tieredmem": lambda: per_second(members(), board.incr, _TASKS),
                    "redis-py": lambda: per_second(members(), partial(client.zincrby, "xp", 1), _TASKS),
                }
                return await interleaved(contenders, plan.rounds)
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
