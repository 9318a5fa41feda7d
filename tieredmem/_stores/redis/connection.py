"""One connection to one server, which is first checked to be a primary that keeps what it is given."""

import asyncio
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from redis.asyncio.connection import Connection as Plain
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from ...errors import StoreError

Command = tuple[Any, ...]

HELLO: Command = ("HELLO", 2)  # which any user may send
NOT_DURABLE = (
    "the server cannot make a write durable; set its appendonly to yes, its appendfsync to always and its"
    " no-appendfsync-on-rewrite to no, or from Redis 7.2 allow this user WAITAOF, or add allow_data_loss=1 to the URL"
)


class NotPrimaryError(StoreError):
    """The server is a replica, and has done nothing."""

    def __init__(self, message: str = "the server is a replica; connect to the primary") -> None:
        super().__init__(message)


def drop(connection: Any) -> None:
    """Close one of redis-py's connections without waiting, and perhaps without a loop."""
    with closing(connection.disconnect(nowait=True)) as call, suppress(RuntimeError, StopIteration):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            with closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(call)
        else:
            call.send(None)  # with `nowait` it ends in one step, or raises because the connection's loop is closed


def _as_info(greeting: Any) -> dict[str, str]:
    """Return the part of INFO that a reply to HELLO has too."""
    if isinstance(greeting, Exception):
        raise StoreError(str(greeting))
    said = {name.decode(): value for name, value in zip(greeting[::2], greeting[1::2], strict=True)}
    info = {"redis_version": said["version"].decode(), "role": said["role"].decode()}
    return info | {"cluster_enabled": str(int(said["mode"] == b"cluster"))}


def is_from_a_primary(greeting: Any) -> bool:
    return _as_info(greeting)["role"] == "master"


class Connection:
    """A redis-py connection that never sends anything twice. It connects when it is first used."""

    def __init__(self, settings: dict[str, Any]) -> None:
        settings = {**settings, "protocol": 2, "retry": Retry(NoBackoff(), 0), "decode_responses": False}
        settings |= {"socket_timeout": None, "socket_connect_timeout": None}
        if "path" not in settings:
            settings["socket_keepalive"] = True
        self._connection = settings.pop("connection_class", Plain)(**settings)
        self.must_wait = False  # the server may sync a write only later, so a durable one has to wait for that
        self.is_unproven = False  # the user may not read whether it ever does
        self.is_restricted = False  # the user may not run INFO

    async def info(self, cluster: bool) -> dict[str, str]:
        """Return what the server says of itself, or raise StoreError if it is of the wrong kind or too old."""
        (text,) = await self.send([("INFO",)])
        self.is_restricted = isinstance(text, ResponseError)
        if self.is_restricted:
            info = _as_info((await self.send([HELLO]))[0])
        else:
            info = dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)
        if int(info["redis_version"].partition(".")[0]) < 7:
            raise StoreError("it needs Redis 7.0 or newer, or Valkey")
        if "sentinel_masters" in info:
            raise StoreError("it is a Sentinel; use redis+sentinel://host:port/service")
        if (info.get("cluster_enabled") == "1") != cluster:
            raise StoreError(
                "it is not a cluster; use redis://" if cluster else "it is a cluster; use redis+cluster://"
            )
        return info

    async def inspect(self, cluster: bool, may_evict: bool, may_lose: bool) -> None:
        info = await self.info(cluster)
        if info["role"] != "master":  # it cannot be asked about WAITAOF, so it is of no use even once it is promoted
            raise NotPrimaryError
        # No key of ours has an expiry, so the volatile policies leave them alone.
        if info.get("maxmemory_policy", "").startswith("allkeys") and not may_evict:
            raise StoreError(
                "the server evicts keys; set its maxmemory-policy to noeviction, or add allow_eviction=1 to the URL"
            )
        if not may_lose:
            await self._inspect_syncs(info.get("aof_enabled") != "0")

    async def _inspect_syncs(self, may_log: bool) -> None:
        asked = ("CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite")
        found, waits = await self.send([asked, ("WAITAOF", 0, 0, 1)])
        settings = dict(zip(found[::2], found[1::2], strict=True)) if isinstance(found, list) else {}
        fsync, pauses = settings.get(b"appendfsync"), settings.get(b"no-appendfsync-on-rewrite") == b"yes"
        if may_log and fsync == b"always" and not pauses and not self.is_restricted:
            return
        self.must_wait = may_log and fsync != b"no" and not isinstance(waits, Exception)
        self.is_unproven = fsync is None or self.is_restricted
        if not self.must_wait and may_log and self.is_unproven:
            raise StoreError(
                "this user may not read whether the server syncs its writes, which is too old to be asked; allow it"
                " INFO and CONFIG GET, or if its appendfsync is always, add allow_data_loss=1 to the URL"
            )
        if not self.must_wait:
            raise StoreError(NOT_DURABLE)

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        """Send the commands in one round trip, and return their replies.

        The server's refusal of a command is returned in place of its reply.
        """
        await self._connection.send_packed_command(self._connection.pack_commands(commands), check_health=False)
        replies = []
        for _ in commands:
            try:
                replies.append(await self._connection.read_response())
            except ResponseError as error:
                replies.append(error)
        return replies

    async def is_open(self) -> bool:
        with suppress(RedisError, OSError):  # an idle connection has nothing to read, unless that is its end
            return self._connection.is_connected and not await self._connection.can_read()
        return False

    async def close(self) -> None:
        with suppress(RedisError, OSError):
            await self._connection.disconnect()

    def drop(self) -> None:
        drop(self._connection)
