"""Runs each shard's script on the primary that has its slot, and follows a slot or a primary that moves.

redis-py finds a primary through Sentinels, but its clients do not carry our commands. After a broken connection they
send a command again and raise only the last error, which hides that a commit may have been applied. The cluster client
also follows MOVED for one command at a time, while WAIT and WAITAOF vouch only for writes on their own
connection; and on CLUSTERDOWN it sleeps and reloads its map under a lock, where we must fail at once.

A node of a cluster that has failed or hung is *down*: calls to it fail at once, so that they hold up no other shard,
while a probe looks for it or its successor. Any other server is simply tried again, with backoff.

Writes to a node take one connection at a time, and all that are waiting go together. Otherwise its shards, each waiting
for a sync or for replicas, would take every connection from the reads. Those that wait for a sync take a second.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from redis.crc import key_slot
from redis.exceptions import (
    AskError,
    ClusterDownError,
    MovedError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    TryAgainError,
)

from ...errors import ClosedError, OutcomeUnknownError, StoreError
from ..servers.pool import Pool, cause_of
from .connection import HELLO, Command, Connection, NotPrimaryError, is_from_a_primary
from .discovery import Node, Servers, discovery_for
from .scripts import Script, keys_of

Request = tuple[Script, bytes]

_PAUSE = 0.01
_PROBE_EVERY = 0.2
_MOVE = 2.0  # seconds for which calls wait for a slot that is being moved. After that its shard is down
_SYNC = 2.5  # seconds in which a server that syncs once a second must have done so
_HUNG = 1.5  # seconds in which a node must answer a new connection, and a cluster's replicas must confirm a write


class RefusedError(StoreError):
    """The server is up, and has answered with an error."""


class UnsyncedError(StoreError):
    """The server has applied a write, and not put it on its disk in time."""


class FullError(RefusedError):
    """The server has reached its `maxmemory`."""


@dataclass(slots=True)
class _Call:
    """Some requests, and what has become of them so far."""

    requests: Mapping[int, Request]
    writes: bool
    sync: bool
    more_time: float
    replies: dict[int, Any] = field(default_factory=dict)
    unloaded: set[int] = field(default_factory=set)  # their server lacks the script
    doubted: set[int] = field(default_factory=set)  # sent, and never confirmed
    turned_away: set[int] = field(default_factory=set)  # by a replica


@dataclass(slots=True, eq=False)
class _Parcel:
    """Those of a call's requests that go to one node."""

    call: _Call
    shards: list[int]
    replies: dict[int, Any] = field(default_factory=dict)

    def fail(self, error: StoreError) -> None:
        self.replies = dict.fromkeys(self.shards, error)


@dataclass(slots=True)
class _Outbox:
    """The writes for one node that have not been answered."""

    parcels: list[_Parcel] = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def unanswered(self) -> list[_Parcel]:
        return [parcel for parcel in self.parcels if not parcel.replies]


class Router:
    """Knows which server has each shard, and keeps a pool for each server."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._url = servers.url
        self._cluster = servers.kind == "cluster"
        self._discovery = discovery_for(servers)
        self._pools: dict[Node, Pool[Connection]] = {}
        self._outboxes: defaultdict[tuple[Node, bool], _Outbox] = defaultdict(_Outbox)  # by whether they sync
        self._moving: dict[int, float] = {}  # by shard, since when
        self._down: dict[Node, str] = {}  # and why
        self._unreplicated: dict[Node, str] = {}  # down for writes only
        self._tasks: dict[Node | None, asyncio.Task[None]] = {}  # each node's probe, and the search for primaries
        self._look_at = 0.0
        self._closed = False
        self.lazy_shards: set[int] = set()  # on servers that do not sync every write
        self.has_unproven_server = False

    async def open(self) -> None:
        self._map = await self._discovery.owners(self._url.connect_timeout)
        self._look_at = monotonic() + self._discovery.recheck_every
        self.spread(1)

    def spread(self, shards: int) -> None:
        self._keys = [keys_of(self._url.prefix, shard, shards) for shard in range(shards)]
        self._owners = self._owners_by_map()

    def _owners_by_map(self) -> list[Node]:
        """Return each shard's node, going by the map of slots.

        A slot that nobody serves goes to any node, which will say so.
        """
        slots = (key_slot(keys[0]) for keys in self._keys)
        return [next((node for low, high, node in self._map if low <= at <= high), self._map[0][2]) for at in slots]

    def neighbours(self, shard: int) -> int:
        """Return how many shards its server has, with itself."""
        return self._owners.count(self._owners[shard])

    def _pool(self, node: Node) -> Pool[Connection]:
        if self._closed:
            raise ClosedError("the memory was closed during this call")
        if node not in self._pools:
            url = self._url
            self._pools[node] = Pool(lambda: self._connect(node), url.timeout, url.pool_size, self._check_late_nodes)
        return self._pools[node]

    async def _connect(self, node: Node) -> Connection:
        connection = self._discovery.connection(node)
        try:
            async with asyncio.timeout(self._url.connect_timeout):
                await connection.inspect(self._cluster, self._servers.may_evict, self._url.allow_data_loss)
        except BaseException as error:
            connection.drop()
            if isinstance(error, TimeoutError):
                raise StoreError(f"it did not answer within {self._url.connect_timeout:g} s") from None
            raise
        self.has_unproven_server |= connection.is_unproven
        return connection

    async def call(
        self, requests: Mapping[int, Request], writes: bool = False, sync: bool = False, more_time: float = 0
    ) -> dict[int, Any]:
        """Send each shard its request, and return each one's reply, or else its StoreError.

        That is an OutcomeUnknownError if a write may have been made.
        """
        if (now := monotonic()) >= self._look_at:
            self._start(None, self._look)
        more_time += _SYNC * (sync and not self.lazy_shards.isdisjoint(requests))
        call, deadline = _Call(requests, writes, sync, more_time), now + self._url.timeout + more_time
        left = list(requests)
        while left:
            by_node: dict[Node, list[int]] = {}
            for shard in left:
                by_node.setdefault(self._owners[shard], []).append(shard)
            if len(by_node) == 1:
                await self._attempt(call, *by_node.popitem())
            else:
                await asyncio.gather(*(self._attempt(call, *each) for each in by_node.items()))
            left = [shard for shard in left if shard not in call.replies]
            if left and monotonic() > deadline:
                call.replies |= dict.fromkeys(left, StoreError("its servers keep redirecting"))
                break
        for shard in call.doubted if writes else ():
            if isinstance(error := call.replies[shard], StoreError):
                call.replies[shard] = OutcomeUnknownError(*error.args)
        return call.replies

    async def _attempt(self, call: _Call, node: Node, shards: list[int]) -> None:
        """Send these shards' requests to a node, and give each shard its reply, unless it is worth sending again."""
        if why := self._down.get(node) or (call.writes and self._unreplicated.get(node)):
            call.replies |= dict.fromkeys(shards, StoreError(why))
            return
        pool, parcel = self._pool(node), _Parcel(call, shards)
        if call.writes:
            await self._write(node, parcel)
        else:
            try:
                await pool.run(lambda at: self._exchange(node, [parcel], at), False, call.more_time)
            except StoreError as error:
                parcel.fail(error)
        demoted = pause = False
        for shard, reply in parcel.replies.items():
            if not isinstance(reply, Exception):
                call.replies[shard] = reply
                self._moving.pop(shard, None)
            elif isinstance(reply, MovedError):
                self._owners[shard] = reply.host or node[0], reply.port
            elif isinstance(reply, NoScriptError):
                call.unloaded.add(shard)
            elif isinstance(reply, TryAgainError | AskError):
                pause = monotonic() < self._moving.setdefault(shard, monotonic()) + _MOVE
                if not pause:
                    call.replies[shard] = StoreError("its slot is being moved")
            elif isinstance(reply, ReadOnlyError | NotPrimaryError) and shard not in call.turned_away:
                call.turned_away.add(shard)
                demoted = True
            elif self._owners[shard] == node:  # otherwise its successor is already known
                call.replies[shard] = self._failed(node, reply)
        if demoted:
            pool.drop_idle()
            await asyncio.wait([self._start(None, self._look)])
        elif pause:
            await asyncio.sleep(_PAUSE)

    async def _write(self, node: Node, parcel: _Parcel) -> None:
        """Send a parcel of writes to a node, along with the others that wait for it.

        Whoever has the turn sends for all. If that caller is cancelled, the next sends the others' again.
        """
        outbox = self._outboxes[node, parcel.call.sync]
        outbox.parcels.append(parcel)
        try:
            if len(self._keys) > 1:
                await asyncio.sleep(0)  # for the shards that commit in the same turn of the loop
            async with outbox.turn:
                if not parcel.replies:
                    await self._send_all(node, outbox)
        finally:
            outbox.parcels.remove(parcel)

    async def _send_all(self, node: Node, outbox: _Outbox) -> None:
        parcels = outbox.unanswered()
        more_time = sum(parcel.call.more_time for parcel in parcels)
        try:
            await self._pool(node).run(lambda at: self._exchange(node, parcels, at), True, more_time)
        except StoreError as error:
            for parcel in outbox.unanswered():  # also those that came meanwhile, which would wait as long again
                parcel.fail(error)

    async def _exchange(self, node: Node, parcels: Sequence[_Parcel], at: Connection) -> None:
        """Send the parcels in one round trip, and give them their replies. They are all writes, or all reads."""
        commands: list[Command] = []
        stand_in = f"{node} {self._pool(node).breaks}" if at.is_restricted else ""  # see `shard.lua`
        places = [self._add_commands(parcel, commands, stand_in) for parcel in parcels]
        calls = [parcel.call for parcel in parcels]
        syncs, replicas = at.must_wait and any(c.sync for c in calls), self._url.replicas if calls[0].writes else 0
        if syncs:
            commands.append(("WAITAOF", 1, 0, int(1000 * max(_SYNC, 0.4 * self._url.timeout))))
        if replicas:  # for plain commits too: a later durable call could not bring back one that a failover had lost
            patience = min(0.4 * self._url.timeout, _HUNG if self._cluster else 3600) + sum(c.more_time for c in calls)
            commands.append(("WAIT", replicas, max(1, int(1000 * patience))))
        newly_doubted = [set(parcel.shards) - parcel.call.doubted for parcel in parcels]
        for parcel in parcels:
            parcel.call.doubted.update(parcel.shards)
        replies = await at.send(commands + [HELLO] * at.is_restricted)
        unconfirmed: Exception | None = None
        if at.is_restricted and not is_from_a_primary(replies.pop()):
            unconfirmed = NotPrimaryError()
        if replicas and (isinstance(count := replies.pop(), Exception) or count < replicas):
            detail = cause_of(count) if isinstance(count, Exception) else f"only {count} did"
            unconfirmed = OutcomeUnknownError(f"replicas={replicas} must confirm a write, but {detail}")
        if syncs and (isinstance(replies[-1], Exception) or not replies[-1][0]):
            unconfirmed = UnsyncedError("the server did not sync the write")
        if isinstance(unconfirmed, NotPrimaryError) or any(isinstance(reply, ReadOnlyError) for reply in replies):
            at.drop()
        for parcel, own, new in zip(parcels, places, newly_doubted, strict=True):
            if at.must_wait:
                self.lazy_shards.update(own)
            refused = {shard for shard, n in own.items() if isinstance(replies[n], Exception)}
            parcel.call.doubted -= new & refused
            parcel.replies = {s: replies[n] if s in refused else unconfirmed or replies[n] for s, n in own.items()}

    def _add_commands(self, parcel: _Parcel, commands: list[Command], stand_in: str) -> dict[int, int]:
        """Add a command for each of the parcel's shards to `commands`, and return the place of each."""
        places = {}
        for shard in parcel.shards:
            (script, argument), keys, places[shard] = parcel.call.requests[shard], self._keys[shard], len(commands)
            run = (b"EVAL", script.source) if shard in parcel.call.unloaded else (b"EVALSHA", script.digest)
            commands.append((*run, len(keys), *keys, argument, stand_in))
        return places

    def _failed(self, node: Node, error: Exception) -> StoreError:
        if isinstance(error, UnsyncedError):
            return error
        if not isinstance(error, StoreError | ClusterDownError | ReadOnlyError):
            return (FullError if isinstance(error, OutOfMemoryError) else RefusedError)(cause_of(error))
        if self._cluster:
            (self._unreplicated if isinstance(error, OutcomeUnknownError) else self._down)[node] = cause_of(error)
        self._check(node)
        return StoreError(cause_of(error))

    def _check_late_nodes(self) -> None:
        for node in () if self._closed else set(self._owners):
            if self._pool(node).late:
                self._check(node)

    def _check(self, node: Node) -> None:
        if self._cluster:
            self._start(node, lambda: self._probe(node))
        else:
            self._start(None, self._look)

    def _start(self, key: Node | None, work: Callable[[], Coroutine[Any, Any, None]]) -> asyncio.Task[None]:
        if self._closed:
            raise ClosedError("the memory was closed during this call")
        if key not in self._tasks or self._tasks[key].done():
            self._tasks[key] = asyncio.create_task(work())
        return self._tasks[key]

    async def _look(self) -> None:
        """Find the primaries anew, and end the calls to any that has been replaced."""
        with suppress(StoreError):
            self._map = await self._discovery.owners(min(_HUNG, self._url.connect_timeout))
            before, self._owners = set(self._owners), self._owners_by_map()
            for node in before.difference(self._owners):
                self._pool(node).interrupt("another server has taken its place")
            for node in set(self._owners) - before:
                self._pool(node).end_backoff()
        self._look_at = monotonic() + self._discovery.recheck_every

    async def _probe(self, node: Node) -> None:
        pool = self._pool(node)
        while node in self._owners and (node in self._down or node in self._unreplicated or pool.late):
            self._start(None, self._look)
            try:
                async with asyncio.timeout(_HUNG):
                    replicas = await self._replicas_of(pool, self._keys[self._owners.index(node)][0])
            except Exception as error:
                if node in self._down or pool.late:
                    self._down[node] = "it has stopped answering" if type(error) is TimeoutError else cause_of(error)
                    pool.interrupt(self._down[node])
            else:
                pool.end_backoff()
                self._down.pop(node, None)
                if replicas >= self._url.replicas:
                    self._unreplicated.pop(node, None)
                if node not in self._unreplicated and not pool.late:
                    break
            await asyncio.sleep(_PROBE_EVERY)
        self._down.pop(node, None)
        self._unreplicated.pop(node, None)

    async def _replicas_of(self, pool: Pool[Connection], key: bytes) -> int:
        """Return how many replicas keep up with a server.

        Raise if it cannot be reached, or says that the cluster is down.
        """
        connection = await pool.connect()
        try:
            reply, text = await connection.send([("HEXISTS", key, ""), ("INFO", "replication")])
        finally:
            connection.drop()
        if isinstance(reply, ClusterDownError):
            raise reply
        if isinstance(text, Exception):  # the user may not ask, so the next write must find out
            return self._url.replicas
        return sum(b"state=online" in line and (b"lag=0" in line or line.endswith(b"lag=1")) for line in text.split())

    async def close(self) -> None:
        self._closed = True
        try:
            if tasks := [task for task in self._tasks.values() if task.cancel()]:
                await asyncio.wait(tasks)
            for pool in self._pools.values():
                await pool.close()
        finally:
            self._discovery.close()
