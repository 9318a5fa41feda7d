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


class NotPrimaryError(StoreError):
    """The server is a replica, and has done nothing."""

    def __init__(self, message: str = "the server is a replica; connect to the primary") -> None:
        super().__init__(message)


def cause_of(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def drop(connection: Any) -> None:
    """Closes one of redis-py's connections without waiting, and perhaps without a loop."""
    with closing(connection.disconnect(nowait=True)) as call, suppress(RuntimeError, StopIteration):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            with closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(call)
        else:
            call.send(None)  # with `nowait` it ends in one step, or raises because the connection's loop is closed


class Connection:
    """A redis-py connection that never sends anything twice. It connects when it is first used."""

    def __init__(self, settings: dict[str, Any]) -> None:
        settings = {**settings, "protocol": 2, "retry": Retry(NoBackoff(), 0), "decode_responses": False}
        settings |= {"socket_timeout": None, "socket_connect_timeout": None}
        if "path" not in settings:
            settings["socket_keepalive"] = True
        self._connection = settings.pop("connection_class", Plain)(**settings)
        self.must_wait = False  # the server syncs only once a second, so a durable write has to wait for that

    async def info(self, cluster: bool) -> dict[str, str]:
        """What the server says of itself, if it is of the right kind."""
        (text,) = await self.send([("INFO",)])
        if isinstance(text, Exception):
            raise StoreError(str(text))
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
        if may_lose:
            return
        policy, waits = await self.send([("CONFIG", "GET", "appendfsync"), ("WAITAOF", 0, 0, 1)])
        fsync = policy[1].decode() if isinstance(policy, list) and policy else None  # a host may forbid CONFIG
        if info.get("aof_enabled") == "1" and fsync == "always":
            return
        self.must_wait = info.get("aof_enabled") == "1" and fsync != "no" and not isinstance(waits, Exception)
        if not self.must_wait and info.get("aof_enabled") == "1" and fsync is None:
            raise StoreError(
                "this user may not read the server's appendfsync; allow it CONFIG GET,"
                " or if that setting is always, add allow_data_loss=1 to the URL"
            )
        if not self.must_wait:
            raise StoreError(
                "the server cannot make a write durable; set its appendonly to yes and its appendfsync to always,"
                " or add allow_data_loss=1 to the URL"
            )

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        """In one round trip. The server's refusal of a command is returned in place of its reply."""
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
