"""Connecting to whichever of a URL's hosts is the primary."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import asyncpg

from ...errors import StoreError
from ..servers.urls import ServerURL
from .connection import Connection

_NO_PRIMARY = "the server is a standby, or read-only; the URL must lead to the primary"
_IS_READ_ONLY = "SELECT current_setting('transaction_read_only')::boolean"
_UNFIT = (OSError, asyncpg.OperatorInterventionError, asyncpg.PostgresConnectionError)  # another host may do
# libpq's and other drivers' own, which asyncpg would send to the server. `timeout` finds a dead connection sooner.
_IGNORED = (
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni", "pgbouncer", "supa"),
    *("statement_cache_size", "prepared_statement_cache_size", "command_timeout", "connection_limit", "pool_timeout"),
)
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


def _take_client_options(url: ServerURL) -> Callable[[], ssl.SSLContext | None]:
    """Rewrite the options that asyncpg does not know. Returns what makes the context that they ask for."""
    for name in _IGNORED:
        url.text(name)
    if url.text("gssencmode") == "require":
        raise ValueError("gssencmode=require is not supported; use sslmode")
    given, mode = url.text("ssl"), url.text("sslmode")
    mode = mode or (given and _SSL_MODES.get(given.lower(), given))
    roots = url.text("sslrootcert")
    # asyncpg has no channel binding. Checking the server's certificate keeps out a man in the middle as well.
    if url.text("channel_binding") == "require" or roots == "system":
        mode, roots = "verify-full", roots or "system"
    url.restore(sslmode=mode, sslrootcert=None if roots == "system" else roots)
    return cache(ssl.create_default_context) if roots == "system" else lambda: None


class Hosts:
    """asyncpg picks the primary from the list. If it cannot, or picks wrongly, each host is asked by itself.

    That is needed because asyncpg spends all its time on a host that is silent, and believes what a server says of
    itself on greeting, which PgBouncer goes on repeating after the server has died or been promoted.
    """

    def __init__(self, url: ServerURL) -> None:
        self._url = url
        self._tls = _take_client_options(url)
        self._hosts = url.hosts.split(",")
        self._found: str | None = None  # by asking, so asyncpg would miss it again
        share = url.timeout / (len(self._hosts) + 2) if len(self._hosts) > 1 else url.timeout + 1
        self._patience = share if url.connect_timeout == url.timeout else url.connect_timeout

    async def connect(self) -> Connection:
        return Connection(await self._find_primary())

    async def _find_primary(self) -> "asyncpg.Connection[Any]":
        if (found := self._found) is not None:
            with suppress(*_UNFIT):
                return await self._connect(found, "any")
            self._found = None
        try:
            return await self._connect(self._url.hosts, "read-write")
        except asyncpg.TargetServerAttributeNotMatched:
            failure: Exception = StoreError(_NO_PRIMARY)
        except _UNFIT as error:
            if len(self._hosts) == 1:
                raise
            failure = error
        for host in self._hosts[::-1]:  # the first is the likeliest to have been the silent one
            with suppress(*_UNFIT):
                made = await self._connect(host, "any")
                self._found = host
                return made
        raise failure

    async def _connect(self, hosts: str, wanted: Any) -> "asyncpg.Connection[Any]":
        address = self._url.for_driver("postgresql", hosts)
        try:
            async with asyncio.timeout(self._patience):
                made: asyncpg.Connection[Any] = await asyncpg.connect(
                    address, statement_cache_size=0, timeout=3600, target_session_attrs=wanted, ssl=self._tls()
                )
                try:
                    if (wanted == "any" or len(self._hosts) > 1) and await made.fetchval(_IS_READ_ONLY):
                        raise ConnectionError(_NO_PRIMARY)
                except BaseException:
                    made.terminate()
                    raise
                return made
        except TimeoutError:
            raise ConnectionError(f"it did not accept a connection within {self._patience:.3g} s") from None
        except ValueError:  # it would quote the URL
            raise StoreError("asyncpg does not accept its URL") from None
