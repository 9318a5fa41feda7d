"""Random histories, on two instances with tiny tiers and a store that stalls and fails, against plain dicts."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.audit import audit
from tests.fakes import Rig, listed, turns
from tests.model import NEVER, Model
from tieredmem import ConflictError, StoreError, TieredMemory
from tieredmem.testing import FakeClock


@dataclass(frozen=True)
class Badge:
    level: int


PATHS = [(), ("a",), ("a", "b"), ("ab",)]  # each is a partition of its own
KEYS = ["k", "k\0", "é"]
NAMES = ["k", "l"]

paths = st.sampled_from([*PATHS, ("a",), ("a",), ("a",)])
keys = st.sampled_from(KEYS)
names = st.sampled_from(NAMES)
numbers = st.integers(0, 10**6)
values = st.one_of(
    numbers,
    st.none(),
    numbers.map(lambda n: f"{n}" * 50),
    numbers.map(lambda n: {"n": [n]}),
    numbers.map(lambda n: (n, frozenset({n}))),
    numbers.map(Badge),
    numbers.map(lambda n: [n, "x" * 5000]),
)
ttls = st.sampled_from([None, None, 2, 5])
tag = st.sampled_from(["t", "u"])
tags = st.lists(tag, unique=True)


def step(name, *arguments):
    return st.tuples(st.just(name), paths, st.tuples(*arguments))


plain_steps = st.one_of(
    step("set", keys, values, ttls, st.sampled_from([0.05, 0.5, 0.7]), tags),
    step("set", keys, values, ttls),
    step("delete", keys),
    step("touch", keys, ttls),
    step("invalidate", tag),
    step("clear"),
    step("append", names, st.lists(values, min_size=1, max_size=4), ttls),
    step("append", names, st.lists(numbers, min_size=1, max_size=4), st.none()),
    step("trim", names, st.integers(0, 5)),
    step("batch", keys, values, names, keys),
)
waiting_steps = st.one_of(
    step("add", keys, values, ttls, tags),
    step("incr", keys, ttls),
    step("wrap", keys),
    step("pop", keys),
    step("pop_log", names),
    step("batch_if_absent", keys, values, names, keys),
    step("erase"),
)


async def perform(memory, name, path, arguments):
    space = memory.namespace(*path)
    try:
        match name, arguments:
            case "set", (key, value, ttl, importance, tags):
                return await space.set(key, value, ttl=ttl, importance=importance, tags=tags)
            case "set", (key, value, ttl):
                return await space.set(key, value, ttl=ttl)
            case "append", (log, values, ttl):
                return await space.log(log).append(*values, ttl=ttl)
            case "trim", (log, keep):
                return await space.log(log).trim(keep=keep)
            case "add", (key, value, ttl, tags):
                return await space.add(key, value, ttl=ttl, tags=tags, durable=False)
            case "incr", (key, ttl):
                return await space.incr(key, ttl=ttl, durable=False)
            case "wrap", (key,):
                return await space.update(key, lambda old: [type(old).__name__], durable=False)
            case "pop", (key,):
                return await space.pop(key, "absent", durable=False)
            case "pop_log", (log,):
                return await space.log(log).pop("empty", durable=False)
            case "batch" | "batch_if_absent", (key, value, log, other):
                async with space.batch(durable=False) as batch:
                    if name == "batch_if_absent":
                        batch.require(key, None)
                    batch.set(key, value)
                    batch.append(log, value)
                    batch.delete(other)
            case _:
                return await getattr(space, name)(*arguments)
    except ConflictError:
        return "conflict"
    except TypeError:
        return "type error"


class Histories(RuleBasedStateMachine):
    def __init__(self, location):
        super().__init__()
        self.location = location
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.clock = FakeClock()
        self.model = Model(self.clock)
        self.memories = []
        self.flushes = []
        self.held = []  # what the program holds, for the weak tier

    @initialize(
        l1=st.sampled_from([{"l1_entries": 0}, {"l1_entries": 2}, {"l1_bytes": 7000}, {}]),
        l2=st.sampled_from([{"l2_bytes": 0}, {"l2_entries": 2}, {"l2_bytes": 7000}, {}]),
    )
    def start(self, l1, l2):
        for _ in range(2):
            memory = TieredMemory(self.location, clock=self.clock, registry=None, flush_interval=60, **l1, **l2)
            memory.register(Badge, immutable=True)
            Rig.install(memory)
            self.memories.append(memory)
            self.run(memory.open())

    @property
    def memory(self):
        return self.memories[0]

    async def recover(self):
        Rig.of(self.memory).heal()
        while self.flushes:
            with suppress(StoreError):
                await self.flushes.pop()

    def teardown(self):
        async def close():
            await self.recover()
            await self.memory.close()
            await self.memory.open()
            await self.compare_all()

        try:
            if self.memories:
                self.run(close())
        finally:
            for memory in self.memories:
                Rig.of(memory).heal()
                self.run(memory.close())
            self.runner.close()

    @rule(steps=st.lists(plain_steps, min_size=1, max_size=4))
    def write(self, steps):
        for name, path, arguments in steps:
            assert self.run(perform(self.memory, name, path, arguments)) is None
            getattr(self.model, name)(path, *arguments)

    @rule(steps=st.lists(plain_steps | waiting_steps | waiting_steps, min_size=1, max_size=8), lose_reply=st.booleans())
    def issue_together(self, steps, lose_reply):
        async def together():
            await self.recover()
            engine = self.memory._engine
            if engine.store.shards > 1 and any(flusher.failure for flusher in engine.writer.flushers):
                await self.memory.flush()  # an erasure of all shards is refused while one counts as down
            # Losing the reply to a commit that is already being sent again would rightly fail these steps.
            is_settled = all(buffer.sent is None for buffer in engine.cache.buffers)
            Rig.of(self.memory).replies_to_lose = int(lose_reply and is_settled)
            results = await asyncio.gather(*(perform(self.memory, *step) for step in steps))
            Rig.of(self.memory).heal()
            return results

        expected = [getattr(self.model, name)(path, *arguments) for name, path, arguments in steps]
        assert self.run(together()) == expected

    @rule(path=paths, key=keys, value=values, ttl=ttls, tags=tags)
    def load(self, path, key, value, ttl, tags):
        async def loader():
            return value

        self.model.add(path, key, value, ttl, tags)
        loaded = self.run(self.memory.namespace(*path).get_or_set(key, loader, ttl=ttl, tags=tags))
        assert loaded == self.model.rows(path)[key].value

    @rule(path=paths, name=names, index=st.integers(0, 4), through=st.booleans())
    def remove_by_position(self, path, name, index, through):
        self.run(self.recover())
        log, expected = self.memory.namespace(*path).log(name), self.model.values(path, name)
        entries = self.run(listed(log.entries()))
        assert [entry.value for entry in entries] == expected
        assert [entry.position for entry in entries] == sorted({entry.position for entry in entries})
        if index < len(entries):
            position = entries[index].position
            self.run(log.trim(through=position) if through else log.delete(position))
            del expected[0 if through else index : index + 1]

    @rule(path=paths, key=keys)
    def read(self, path, key):
        space, row = self.memory.namespace(*path), self.model.rows(path).get(key)
        assert self.run(space.contains(key)) == (row is not None)
        value = self.run(space.get(key, "absent"))
        assert (value, type(value)) == ((row.value, type(row.value)) if row else ("absent", str))
        self.held = [value, *self.held[:2]]

    @rule(path=paths, name=names, count=st.integers(0, 6))
    def read_log(self, path, name, count):
        expected = self.model.values(path, name)
        assert self.run(self.memory.namespace(*path).log(name).tail(count)) == expected[max(0, len(expected) - count) :]

    @rule()
    def read_everything(self):
        self.run(self.compare_all())

    async def compare_all(self):
        for path in PATHS:
            space, rows = self.memory.namespace(*path), self.model.rows(path)
            assert await listed(space.items()) == [(key, row.value) for key, row in rows.items()]
            assert await space.count("k") == sum(key.startswith("k") for key in rows)
            assert await listed(space.namespaces()) == self.model.children(path)
            assert await space.get_many(KEYS) == {key: row.value for key, row in rows.items()}
            for key, row in rows.items():
                entry = await space.entry(key)
                assert (entry.expires_at or NEVER, entry.importance, entry.tags) == (
                    row.expires,
                    row.importance,
                    row.tags,
                )
            for name in NAMES:
                assert await space.log(name).tail(2) == self.model.values(path, name)[-2:]
                if not self.flushes:  # it may need a commit
                    assert await space.log(name).size() == len(self.model.values(path, name))

    @rule(seconds=st.sampled_from([1, 2, 4]))
    def time_passes(self, seconds):
        self.clock.advance(seconds)

    @rule(fault=st.sampled_from(["stall before", "stall after", "fail", "lose every reply"]))
    def commit_goes_wrong(self, fault):
        async def provoke():
            await self.recover()
            rig = Rig.of(self.memory)
            await self.memory.namespace(*PATHS[0]).delete("so that there is something to commit")
            flush = asyncio.ensure_future(self.memory.flush())
            self.flushes.append(flush)
            if fault.startswith("stall"):
                await rig.pause("commit", after=fault == "stall after").reached.wait()
            else:
                rig.failing.update(["commit"] if fault == "fail" else [])
                rig.replies_to_lose = 0 if fault == "fail" else 10**6
                await asyncio.wait([flush])
                assert isinstance(flush.exception(), StoreError)

        self.run(provoke())

    @rule(then=st.sampled_from(["flush", "sweep", "reopen", "switch", "switch"]))
    def settle(self, then):
        async def settle():
            await self.recover()
            await self.memory.flush()
            if then == "sweep":
                await self.memory.drain()
            elif then == "reopen":
                await self.memory.close()
                await self.memory.open()
            elif then == "switch":
                self.memories.reverse()
                await self.memory.catch_up()
            await turns()

        self.run(settle())

    @invariant()
    def internals_agree(self):
        for memory in self.memories:
            audit(memory)


def test_any_history_matches_the_model(kind, new_location):
    examples = settings().max_examples // (1 if kind == "sqlite" else 3)
    chosen = settings(max_examples=examples, stateful_step_count=40, phases=["generate"])  # shrinking takes minutes
    run_state_machine_as_test(lambda: Histories(new_location()), settings=chosen)
