"""The servers that a URL names, and the ways to learn from them which is the primary for each slot."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from redis.asyncio.connection import parse_url
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS

from ...errors import StoreError
from ..servers.pool import cause_of
from ..servers.urls import ServerURL
from .connection import Connection, NotPrimaryError, drop

T = TypeVar("T")
Node = tuple[str, int]
Owners = list[tuple[int, int, Node]]  # the first and last of a run of slots, and their primary

_ASKED_AT_ONCE = 3  # of a cluster's nodes, so that one which hangs holds nothing up
_SENTINEL_TIMEOUT = 1.0  # they are asked in turn, and have nothing slow to do


class Servers:
    """What a URL says of its servers."""

    def __init__(self, url: ServerURL) -> None:
        self.url = url
        scheme, _, self.kind = url.scheme.partition("+")
        if url.flag("ssl") and scheme == "redis":
            scheme = "rediss"
        for name in ("max_connections", "family"):  # other clients' options; `pool_size` is ours
            url.text(name)
        self.may_evict = url.flag("allow_eviction")
        self.sentinel_login = {name: url.text(f"sentinel_{name}") for name in ("username", "password")}
        self.service, self._path = "", url.path
        if self.kind == "sentinel":
            service, slash, database = url.path[1:].partition("/")
            self.service, self._path = unquote(service), slash + database
            if not service:
                raise ValueError("the store's URL must name the Sentinels' service: redis+sentinel://host:port/service")
        if scheme == "unix" and (url.hosts or not url.path):
            raise ValueError("the store's URL must give the socket's whole path: unix:///run/redis.sock")
        self._scheme = scheme

    def parse(self) -> tuple[list[Node], dict[str, Any]]:
        """Return the servers' addresses, and the settings of redis-py's connections."""
        try:
            settings: dict[str, Any] = dict(parse_url(self.url.for_driver(self._scheme, "", self._path)))
            host, port = settings.pop("host", "localhost"), int(settings.pop("port", 26379 if self.service else 6379))
            named = [urlsplit(f"//{each}") for each in self.url.hosts.rstrip(",").split(",")]
            return [(unquote(each.hostname or host), each.port or port) for each in named], settings
        except ValueError:  # it would quote the URL
            raise StoreError("redis-py does not accept its URL") from None


class Discovery:
    """Finds the primary among the servers that the URL lists."""

    recheck_every = float("inf")  # seconds, while nothing is amiss

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self.seeds, self._settings = servers.parse()

    def connection(self, node: Node) -> Connection:
        address = {} if "path" in self._settings else {"host": node[0], "port": node[1]}
        return Connection({**self._settings, **address})

    async def owners(self, patience: float) -> Owners:
        """Return each range of slots with the primary that serves it.

        Raise StoreError if that is not known within `patience` seconds.
        """
        if len(self.seeds) == 1:
            return [(0, SLOTS, self.seeds[0])]
        return [(0, SLOTS, await self._first(self.seeds, self._if_primary, patience))]

    async def _if_primary(self, node: Node, connection: Connection) -> Node:
        if (await connection.info(cluster=False))["role"] != "master":
            raise NotPrimaryError("none of its servers is a primary")
        return node

    async def _first(
        self, nodes: Iterable[Node], question: Callable[[Node, Connection], Awaitable[T]], patience: float
    ) -> T:
        async def ask(node: Node) -> T | StoreError:
            connection = None
            try:
                async with asyncio.timeout(patience):
                    return await question(node, connection := self.connection(node))
            except TimeoutError:
                return StoreError(f"it did not answer within {patience:g} s")
            except Exception as error:
                return StoreError(cause_of(error))
            finally:
                if connection is not None:
                    connection.drop()

        asks, errors = [asyncio.ensure_future(ask(node)) for node in nodes], []
        try:
            left = set(asks)
            while left:
                done, left = await asyncio.wait(left, return_when=asyncio.FIRST_COMPLETED)
                for each in done:
                    if not isinstance(answer := each.result(), StoreError):
                        return answer
                    errors.append(str(answer))
            raise StoreError("; ".join(dict.fromkeys(errors)))
        finally:
            for each in asks:
                each.cancel()
            await asyncio.wait(asks)

    def close(self) -> None:
        """Close any connections that it keeps. It needs no loop."""


class ClusterDiscovery(Discovery):
    """Asks the seeds for the map of slots, and later any node that a map has named."""

    def __init__(self, servers: Servers) -> None:
        super().__init__(servers)
        self._members: list[Node] = []

    async def owners(self, patience: float) -> Owners:
        known = list({*self._members, *self.seeds})
        asked = random.sample(known, min(len(known), _ASKED_AT_ONCE)) if self._members else known
        return await self._first(asked, self._slots, patience)

    async def _slots(self, node: Node, connection: Connection) -> Owners:
        if not self._members:
            await connection.info(cluster=True)
        (runs,) = await connection.send([("CLUSTER", "SLOTS")])
        if isinstance(runs, Exception) or not runs:
            raise StoreError(str(runs or "the cluster serves no slots"))
        groups = [[(each[0].decode() if each[0] else node[0], each[1]) for each in run[2:]] for run in runs]
        self._members = [member for group in groups for member in group]
        return [(run[0], run[1], group[0]) for run, group in zip(runs, groups, strict=True)]


class SentinelDiscovery(Discovery):
    """Asks the Sentinels, through redis-py."""

    recheck_every = 0.5  # a primary that they have replaced goes on answering as one for several seconds

    def __init__(self, servers: Servers) -> None:
        super().__init__(servers)
        self._connections: set[Any] = set()
        timeout = min(servers.url.connect_timeout, _SENTINEL_TIMEOUT)
        options = {name: value for name, value in self._settings.items() if name.startswith("ssl_")}
        options |= {"ssl": "connection_class" in self._settings, "protocol": 2, "retry": None, **servers.sentinel_login}
        options |= {"socket_timeout": timeout, "socket_connect_timeout": timeout, "redis_connect_func": self._connected}
        self._sentinels = Sentinel(self.seeds, sentinel_kwargs=options)

    async def _connected(self, connection: Any) -> None:
        self._connections.add(connection)
        await connection.on_connect()

    async def owners(self, patience: float) -> Owners:
        service = self._servers.service
        try:
            host, port = await self._sentinels.discover_master(service)
        except MasterNotFoundError as error:
            if "Authentication" in str(error):
                raise StoreError("its Sentinels refuse the login; set sentinel_password in the URL") from None
            raise StoreError(f"no Sentinel in reach knows of a working primary for {service!r}") from None
        except Exception as error:
            raise StoreError(cause_of(error)) from None
        return [(0, SLOTS, (host, int(port)))]

    def close(self) -> None:
        while self._connections:
            drop(self._connections.pop())


def discovery_for(servers: Servers) -> Discovery:
    return {"cluster": ClusterDiscovery, "sentinel": SentinelDiscovery}.get(servers.kind, Discovery)(servers)
