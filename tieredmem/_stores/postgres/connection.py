"""One connection. Every call is a single statement that leaves no state behind, so a pooler may stand in between.

A statement has no name on the server. asyncpg asks for its types once for each connection, and from then on sends its
text and its arguments together, in one round trip.
"""

import asyncio
from contextlib import suppress
from typing import Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from ...errors import StoreError

_CONNECTION_TROUBLE = ("08", "57P", "58", "XX")  # SQLSTATEs after which a statement's outcome is not known
_READ_ONLY, _CANCELLED = "25006", "57014"

_cancelling: set[asyncio.Task[None]] = set()


def _as_argument(value: Any) -> Any:
    """Turn a list or a tuple into the text of an array, and return any other value as it is.

    For an array that is not sent as text, asyncpg would query the catalogs, and change a setting to do so.
    """
    if type(value) is not list and type(value) is not tuple:
        return value
    items = ["NULL" if x is None else f"\\\\x{x.hex()}" if type(x) is bytes else str(x) for x in value]
    return "{" + ",".join(items) + "}"


class NotPrimaryError(ConnectionError):
    """The server has done nothing, and its connection is of no more use."""


class CancelledStatementError(StoreError):
    """The server has ended a statement, as it does one that outlasts `statement_timeout`."""


class Connection:
    """An asyncpg connection, as the pool needs it."""

    def __init__(self, connection: "asyncpg.Connection[Any]") -> None:
        self._connection = connection
        self._statements: dict[str, PreparedStatement[Any]] = {}
        self._read_given_up = False

    async def fetch(self, sql: str, arguments: tuple[Any, ...] | None, writes: bool) -> list[Any]:
        """Run `sql` and return its rows. Without `arguments`, `sql` is a script, which runs as one transaction."""
        try:
            if arguments is None:
                await self._connection.execute(sql)
                return []
            if (statement := self._statements.get(sql)) is None:
                statement = self._statements[sql] = await self._connection.prepare(sql, name="")
            return await statement.fetch(*map(_as_argument, arguments))
        except asyncio.CancelledError:
            self._read_given_up = not writes
            raise
        except asyncpg.PostgresError as error:
            state = getattr(error, "sqlstate", None) or "XX"
            message = f"{getattr(error, 'message', None) or type(error).__name__} ({state})"  # its detail quotes rows
            if state == _READ_ONLY:
                raise NotPrimaryError(message) from None
            if state == _CANCELLED:
                raise CancelledStatementError(message) from None
            raise (ConnectionError if state.startswith(_CONNECTION_TROUBLE) else StoreError)(message) from None

    async def fetch_within(self, seconds: float, sql: str, arguments: tuple[Any, ...]) -> list[Any]:
        """Run a write with that much time in place of the role's `statement_timeout`."""
        limits = ("statement_timeout", "idle_in_transaction_session_timeout")
        await self.fetch(
            "BEGIN;" + "".join(f"SET LOCAL {each} = {int(1000 * seconds)};" for each in limits), None, True
        )
        try:
            rows = await self.fetch(sql, arguments, True)
        except StoreError:
            await self.fetch("ROLLBACK", None, True)
            raise
        await self.fetch("COMMIT", None, True)
        return rows

    async def is_open(self) -> bool:
        return not self._connection.is_closed()

    async def close(self) -> None:
        with suppress(Exception):
            await self._connection.close(timeout=1)

    def drop(self) -> None:
        """Close the connection without waiting.

        A read is first cancelled on the server, which would not notice its client's going. A commit may finish.
        """
        if self._read_given_up:
            self._read_given_up = False
            _cancelling.add(task := asyncio.ensure_future(self.close()))
            task.add_done_callback(_cancelling.discard)
            task.add_done_callback(lambda _: self.drop())
            return
        with suppress(RuntimeError):  # its loop may be closed
            self._connection.terminate()

    @staticmethod
    async def finish_cancelling() -> None:
        if tasks := [task for task in list(_cancelling) if task.get_loop() is asyncio.get_running_loop()]:
            await asyncio.wait(tasks)
