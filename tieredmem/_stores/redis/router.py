"""Sends each shard's command to the server that has its slot, and follows a slot that moves.

redis-py's cluster client is not used, because it retries commands by itself, and cannot promise that WAITAOF goes down
the same connection as the write that it waits for.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

from redis.asyncio.connection import parse_url
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError, NoScriptError, TryAgainError

from ...errors import ClosedError, OutcomeUnknownError, StoreError
from ..servers.pool import Pool, cause_of
from ..servers.urls import ServerURL
from .connection import Command, Connection

Node = tuple[str, int]

_KEYS = ("meta", "data", "names", "expiry", "rank", "writers")
_PAUSE = 0.01
_REMAP_EVERY = 0.2


class Script(NamedTuple):
    """A Lua script, and the digest by which a server knows it."""

    source: bytes
    digest: str


@cache
def script(name: str, flags: str) -> Script:
    here = files(__package__)
    source = b"\n".join(
        (f"#!lua flags={flags}".encode(), *((here / each).read_bytes() for each in ("layout.lua", name)))
    )
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


@cache
def _tag(shard: int, shards: int) -> str:
    """One whose slot lies in the shard's own stretch of the slots, so that shards spread evenly. The first is fixed."""
    return next(
        tag for n in count() if key_slot((tag := str(n)).encode()) * (256 if not shard else shards) // SLOTS == shard
    )


Request = Command | tuple[Script, bytes]


class Router:
    """Knows which server has each shard, and keeps a pool for each server."""

    def __init__(self, url: ServerURL, may_evict: bool) -> None:
        self._url = url
        self._cluster = url.scheme.endswith("+cluster")
        self._may_evict = may_evict
        try:
            self._settings: dict[str, Any] = dict(parse_url(url.for_driver(url.scheme.removesuffix("+cluster"))))
        except ValueError:  # it would quote the URL
            raise StoreError("redis-py does not accept its URL") from None
        self._seed: Node = self._settings.get("host", "localhost"), self._settings.get("port", 6379)
        self._pools: dict[Node, Pool[Connection]] = {}
        self._owners: dict[int, Node] = {}
        self._remap_at: float | None = None
        self._closed = False
        self.lazy_shards: set[int] = set()  # on servers that do not sync every write
        self.keys: list[tuple[str, ...]] = []
        self.spread(1)

    def spread(self, shards: int) -> None:
        self.keys = [tuple(f"{self._url.prefix}:{{{_tag(n, shards)}}}:{key}" for key in _KEYS) for n in range(shards)]
        self._remap_at = 0.0 if self._cluster else None

    def _pool(self, node: Node) -> Pool[Connection]:
        if self._closed:
            raise ClosedError("the memory was closed during this call")
        if node not in self._pools:
            settings, url = {**self._settings, "host": node[0], "port": node[1]}, self._url
            self._pools[node] = Pool(
                lambda: Connection.open(settings, self._cluster, self._may_evict, url.allow_data_loss), url.timeout
            )
        return self._pools[node]

    async def call(
        self, requests: Mapping[int, Request], replies: dict[int, Any], writes: bool, sync: bool, more_time: float = 0
    ) -> None:
        """Fills in the replies that it gets, also if it raises."""
        if self._remap_at is not None and monotonic() >= self._remap_at:
            await self._remap()
        deadline = monotonic() + self._url.timeout + more_time
        asking: dict[int, Node] = {}
        unloaded: set[int] = set()
        while left := [shard for shard in requests if shard not in replies]:
            by_node: dict[Node, list[int]] = {}
            for shard in left:
                by_node.setdefault(asking.get(shard) or self._owners.get(shard, self._seed), []).append(shard)
            sending = [
                self._send(
                    node, {shard: requests[shard] for shard in shards}, asking, unloaded, writes, sync, more_time
                )
                for node, shards in by_node.items()
            ]
            answers = [await sending[0]] if len(sending) == 1 else await asyncio.gather(*sending)
            errors, later, asking = [], None, {}
            for node, answer in zip(by_node, answers, strict=True):
                for shard, reply in answer.items():
                    if isinstance(reply, AskError):
                        (self._owners if isinstance(reply, MovedError) else asking)[shard] = (
                            reply.host or node[0],
                            reply.port,
                        )
                    elif isinstance(reply, NoScriptError):
                        unloaded.add(shard)
                    elif isinstance(reply, TryAgainError | ClusterDownError):
                        later = reply
                    elif isinstance(reply, Exception):
                        errors.append(reply)
                    else:
                        replies[shard] = reply
            if monotonic() > deadline and len(replies) < len(requests):
                errors.append(later or StoreError("the cluster keeps redirecting"))
            if errors:
                error = max(errors, key=lambda each: isinstance(each, OutcomeUnknownError))
                raise error if isinstance(error, StoreError | ClosedError) else StoreError(cause_of(error))
            if later is not None:
                await asyncio.sleep(_PAUSE)

    async def _send(
        self,
        node: Node,
        requests: dict[int, Request],
        asking: dict[int, Node],
        unloaded: set[int],
        writes: bool,
        sync: bool,
        more_time: float,
    ) -> dict[int, Any]:
        commands: list[Command] = []
        places = {}
        for shard, request in requests.items():
            if shard in asking:
                commands.append(("ASKING",))
            places[shard] = len(commands)
            if isinstance(first := request[0], Script):
                run = ("EVAL", first.source) if shard in unloaded else ("EVALSHA", first.digest)
                request = (*run, len(_KEYS), *self.keys[shard], request[1])
            commands.append(request)

        async def exchange(connection: Connection) -> dict[int, Any]:
            wait = sync and connection.must_wait
            replies = await connection.send([*commands, ("WAITAOF", 1, 0, 0)] if wait else commands)
            if wait and (isinstance(replies[-1], Exception) or not replies[-1][0]):
                raise ConnectionError("the server did not sync the write")
            if connection.must_wait:
                self.lazy_shards.update(requests)
            return {shard: replies[at] for shard, at in places.items()}

        try:
            return await self._pool(node).run(exchange, writes, more_time)
        except (StoreError, ClosedError) as error:
            if self._cluster and self._remap_at is None:  # a replica may take its place
                self._remap_at = monotonic()
            return dict.fromkeys(requests, error)

    async def _remap(self) -> None:
        self._remap_at = monotonic() + _REMAP_EVERY
        nodes = dict.fromkeys((*self._owners.values(), self._seed, *self._pools))
        asks = [asyncio.ensure_future(self._slots(node)) for node in nodes]
        try:
            for ask in asyncio.as_completed(asks):
                if owners := await ask:
                    self._owners, self._remap_at = owners, None
                    return
        finally:
            for each in asks:
                each.cancel()

    async def _slots(self, node: Node) -> dict[int, Node]:
        with suppress(StoreError, ClosedError):
            (ranges,) = await self._pool(node).run(lambda connection: connection.send([("CLUSTER", "SLOTS")]))
            slots = [key_slot(keys[0].encode()) for keys in self.keys]
            return {
                shard: (owner[0].decode() if owner[0] else node[0], owner[1])
                for first, last, owner, *_ in (ranges if isinstance(ranges, list) else ())
                for shard, slot in enumerate(slots)
                if first <= slot <= last
            }
        return {}

    async def close(self) -> None:
        self._closed = True
        for pool in self._pools.values():
            await pool.close()

    def abandon(self) -> None:
        self._closed = True
        for pool in self._pools.values():
            pool.abandon()
