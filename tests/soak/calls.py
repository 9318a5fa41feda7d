"""The calls that an actor makes. Each is written once, and takes either the async handles or the blocking ones.

An actor is a thread or a task, with one call at a time. Only it writes to its own namespace, which `model` follows.
What it writes is the number of its step, so that no two writes look alike.
"""

import asyncio
import inspect
import time

from tests.soak import journal

KEYS = "abcde"
TAIL = 6
RATE = 5
LEASE = 1.0
DAY = 86400


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def listed(listing):
    return [each async for each in listing] if hasattr(listing, "__aiter__") else list(listing)


async def within(block, body):
    if hasattr(block, "__aenter__"):
        async with block as entered:
            return await body(entered)
    with block as entered:
        return await body(entered)


def cached_functions(mem):
    def plain(key, value):
        time.sleep(0.001)
        return value

    async def awaited(key, value):
        return await asyncio.sleep(0.001, value)

    return [
        mem.namespace("cached", function.__name__).cached(function, key="{key}", ttl=2, refresh_at=0.3)
        for function in (plain, awaited)
    ]


def choose(random, step, peers):
    """The name of a call, and its arguments."""
    key, other = random.sample(KEYS, 2)
    durable, flag = random.random() < 0.1, random.random() < 0.5
    weighted = [
        (10, "set", key, step, flag, durable),
        (3, "set_many", key, other, step, durable),
        (2, "delete", key, durable),
        (2, "touch", key, flag, durable),
        (1, "invalidate", durable),
        (3, "batch", key, other, step, durable),
        (5, "append", step, durable),
        (1, "trim", random.randrange(TAIL), durable),
        (1, "add", key, step),
        (1, "incr", key),
        (1, "update", key, step),
        (1, "pop", key),
        (1, "pop_log", flag),
        (0.3, "erase", random.random() < 0.05),
        (0.5, "flush"),
        (10, "get", key),
        (3, "get_many"),
        (3, "entry", key),
        (1, "keys"),
        (2, "items"),
        (1, "count"),
        (4, "tail"),
        (1, "size"),
        (1, "entries"),
        (4, "peek", random.choice(peers), random.choice([*KEYS, None])),
        (2, "count_up", flag, random.choice([None, False])),
        (3, "enqueue", durable),
        (1, "dequeue"),
        (1, "offer"),
        (1, "take"),
        (1, "rate_limit", int(time.monotonic())),
        (1.5, "lock", random.randrange(3), random.choice([None, 0, 0.05]), flag),
        (3, "get_or_set", random.randrange(8), random.random() < 0.2),
        (3, "cached", random.randrange(8)),
        (1, "reload", step),
        (0.5, "drop_loads"),
        (1, "ballast", random.randrange(20), random.randrange(30_000)),
    ]
    return random.choices(weighted, [each[0] for each in weighted])[0][1:]


class Calls:
    def __init__(self, mem, functions, actor, blocking):
        self.actor, self.blocking = actor, blocking
        self.token = None  # names the current step
        self.mem = mem.sync if blocking else mem
        self.function = functions[0 if blocking else 1]
        self.own = self.mem.namespace("actor", actor)
        self.log = self.own.log("log")
        self.shared = self.mem.namespace("shared")

    def set(self, key, value, tagged, durable):
        return self.own.set(key, value, tags=["tag"] if tagged else [], durable=durable)

    def set_many(self, key, other, value, durable):
        return self.own.set_many({key: value, other: value}, durable=durable)

    def delete(self, key, durable):
        return self.own.delete(key, durable=durable)

    def touch(self, key, expires, durable):
        return self.own.touch(key, DAY if expires else None, durable=durable)

    def invalidate(self, durable):
        return self.own.invalidate("tag", durable=durable)

    def batch(self, key, other, value, durable):
        async def collect(batch):
            batch.set(key, value)
            batch.delete(other)
            batch.append("log", value)

        return within(self.own.batch(durable), collect)

    def append(self, value, durable):
        return self.log.append(value, -value, durable=durable)

    def trim(self, keep, durable):
        return self.log.trim(keep=keep, durable=durable)

    def add(self, key, value):
        return self.own.add(key, value)

    def incr(self, key):
        return self.own.incr(key)

    def update(self, key, by):
        return self.own.update(key, lambda value: value + by, default=0)

    def pop(self, key):
        return self.own.pop(key)

    def pop_log(self, oldest):
        return self.log.pop(oldest=oldest)

    def erase(self, scrub):
        return self.own.erase(scrub=scrub)

    def flush(self):
        return self.mem.flush()

    def get(self, key):
        return self.own.get(key)

    def get_many(self):
        return self.own.get_many(list(KEYS))

    async def entry(self, key):
        entry = await done(self.own.entry(key))
        return entry and [entry.value, bool(entry.tags), entry.expires_at is not None]

    def keys(self):
        return listed(self.own.keys())

    async def items(self):
        return dict(await listed(self.own.items()))

    def count(self):
        return self.own.count()

    def tail(self):
        return self.log.tail(TAIL)

    def size(self):
        return self.log.size()

    async def entries(self):
        return [entry.value for entry in await listed(self.log.entries(limit=TAIL))]

    async def peek(self, peer, key):
        await done(self.mem.catch_up())
        theirs = self.mem.namespace("actor", peer)
        return await done(theirs.get(key) if key else theirs.log("log").tail(TAIL))

    def count_up(self, by_update, durable):
        if by_update:
            return self.shared.update("counter", lambda value: value + 1, default=0, durable=durable)
        return self.shared.incr("counter", durable=durable)

    def enqueue(self, durable):
        return self.shared.log("queue").append(self.token, durable=durable)

    def dequeue(self):
        return self.shared.log("queue").pop(oldest=True)

    def offer(self):
        return self.shared.add("slot", self.token)

    def take(self):
        return self.shared.pop("slot")

    async def rate_limit(self, key):
        return bool(await done(self.mem.namespace("rates").rate_limit(key, RATE, per=100 * DAY)))

    def lock(self, name, timeout, fenced):
        """Gives the token of the holder before."""
        guarded = self.mem.namespace("guarded", name)

        async def body(lease):
            async def collect(batch):
                batch.require(lease=lease)
                batch.set("holder", self.token)

            journal.write("enter", self.actor)
            before = await done(guarded.get("holder"))
            await done((time.sleep if self.blocking else asyncio.sleep)(0.01))
            await done(within(guarded.batch(), collect) if fenced else guarded.set("holder", self.token))
            journal.write("leave", self.actor)
            return before

        return within(guarded.lock("lock", ttl=LEASE, timeout=timeout), body)

    def get_or_set(self, key, lock):
        loader = (lambda: key) if self.blocking else (lambda: asyncio.sleep(0.002, key))
        # A worker that dies with a load's lock keeps it for 30 s, so such keys soon change, and waits are short.
        name, timeout = (f"{key} {time.monotonic():.0f}", 0.5) if lock else (key, None)
        return self.mem.namespace("loads").get_or_set(name, loader, ttl=0.5, tags=["tag"], lock=lock, timeout=timeout)

    def cached(self, key):
        return self.function(key, key)

    async def reload(self, value):
        await done(self.function.invalidate(self.actor, value))
        return await done(self.function(self.actor, value))

    def drop_loads(self):
        return self.mem.namespace("loads").invalidate("tag")

    def ballast(self, key, size):
        return self.mem.namespace("ballast").set(key, bytes(size), ttl=1)
