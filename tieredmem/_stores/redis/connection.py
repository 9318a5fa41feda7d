"""One connection to one server, which is first checked to keep what it is given."""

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


class Connection:
    """A redis-py connection, as the pool needs it."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.must_wait = False  # the server syncs only once a second, so a durable write has to wait for that

    @classmethod
    async def open(cls, settings: dict[str, Any], cluster: bool, may_evict: bool, may_lose: bool) -> "Connection":
        settings = {**settings, "protocol": 2, "retry": Retry(NoBackoff(), 0), "decode_responses": False}
        settings |= {"socket_timeout": None, "socket_connect_timeout": None, "socket_keepalive": True}
        made = cls(settings.pop("connection_class", Plain)(**settings))
        try:
            await made._connection.connect()
            await made._inspect(cluster, may_evict, may_lose)
        except BaseException:
            made.drop()
            raise
        return made

    async def _inspect(self, cluster: bool, may_evict: bool, may_lose: bool) -> None:
        text, policy, waits = await self.send([("INFO",), ("CONFIG", "GET", "appendfsync"), ("WAITAOF", 0, 0, 1)])
        if isinstance(text, Exception):
            raise StoreError(str(text))
        info = dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)
        fsync = policy[1].decode() if isinstance(policy, list) and policy else None  # a host may forbid CONFIG
        if int(info["redis_version"].partition(".")[0]) < 7:
            raise StoreError("it needs Redis 7.0 or newer, or Valkey")
        if (info.get("cluster_enabled") == "1") != cluster:
            raise StoreError(
                "it is not a cluster; use redis://" if cluster else "it is a cluster; use redis+cluster://"
            )
        if info["role"] != "master":
            if cluster:  # it redirects every command
                return
            raise StoreError("the server is a replica; connect to the primary")
        # No key of ours has an expiry, so the volatile policies leave them alone.
        if info.get("maxmemory_policy", "").startswith("allkeys") and not may_evict:
            raise StoreError(
                "the server evicts keys; set its maxmemory-policy to noeviction, or add allow_eviction=1 to the URL"
            )
        if may_lose or (info.get("aof_enabled") == "1" and fsync == "always"):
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
        with closing(self._connection.disconnect(nowait=True)) as call, suppress(RuntimeError, StopIteration):
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                with closing(asyncio.new_event_loop()) as loop:
                    loop.run_until_complete(call)
            else:
                call.send(None)  # with `nowait` it ends in one step, or raises because the connection's loop is closed
