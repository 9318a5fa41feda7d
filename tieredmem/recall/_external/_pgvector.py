"""A vector index in one PostgreSQL table, which any number of processes share."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

import numpy as np

from ... import _checks as checks
from ..._extras import needs_extra
from ...errors import ClosedError
from ._protocol import Floats

with needs_extra("pgvector"):
    import asyncpg

_EXACT_UP_TO = 5000  # vectors of a scope: the graph spans all scopes, and is a poor way to find a small one's
_GRAPH_DIMENSIONS = 2000  # the most that pgvector's HNSW takes
_LEAST_EFFORT, _MOST_EFFORT = 100, 1000  # hnsw.ef_search; the latter is pgvector's limit
_SCHEMA_LOCK = 0x746D_7665_6374  # IF NOT EXISTS alone fails when two processes race


class PgvectorIndex:
    """A `VectorIndex` in PostgreSQL with pgvector 0.8 or later. Close it, or use it in `async with`.

    It needs the `pgvector` extra. It connects on first use, and then creates the extension, its table and an HNSW index
    if they are missing. The errors of asyncpg pass through its methods, but never reach a caller of `LongTermMemory`.

    Args:
        url: The server, as `postgresql://user:password@host/database`.
        table: The table's name. Give each store a table of its own.
        connections: The most connections that it opens.

    Raises:
        TypeError: `connections` is not an integer.
        ValueError: `url` is not PostgreSQL's, `table` is not a plain name, or `connections` is below 1.
    """

    def __init__(self, url: str, *, table: str = "tieredmem_vectors", connections: int = 4) -> None:
        if not isinstance(url, str) or not url.startswith(("postgresql://", "postgres://")):
            raise ValueError("url must start with postgresql://")
        if not isinstance(table, str) or not re.fullmatch(r"[a-z_][a-z0-9_]{0,47}", table):
            raise ValueError("table must be up to 48 lower-case letters, digits and underscores, not led by a digit")
        self._url, self._name, self._table = url, table, f'"{table}"'
        self._connections = checks.count(connections, "connections", least=1)
        self._pool: asyncpg.Pool[Any] | None = None
        self._closed = False
        self._made: set[str] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close its connections. Later calls raise `ClosedError`."""
        self._closed, pool, self._pool = True, self._pool, None
        if pool is not None:
            await pool.close()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        if self._closed:
            raise ClosedError("the PgvectorIndex is closed")
        if self._pool is None:
            # With no connection to open this does not yield. Without cached statements each query is planned for its
            # own scope's size.
            self._pool = await asyncpg.create_pool(
                self._url, min_size=0, max_size=self._connections, statement_cache_size=0
            )
        async with self._pool.acquire() as connection:
            try:
                await self._make(
                    connection,
                    self._name,
                    "CREATE EXTENSION IF NOT EXISTS vector;"
                    f"CREATE TABLE {self._table} "
                    '(scope text COLLATE "C", id bigint, embedding vector NOT NULL, PRIMARY KEY (scope, id))',
                )
                yield connection
            except asyncpg.UndefinedTableError:  # somebody dropped it, so the next call makes it again
                self._made.clear()
                raise

    async def _make(self, connection: Any, name: str, statement: str) -> None:
        """Create a table or an index with `statement`, unless it exists.

        It looks first, so that a role without the right to create can use what another has made.
        """
        if name not in self._made:
            async with connection.transaction():
                await connection.execute("SELECT pg_advisory_xact_lock($1)", _SCHEMA_LOCK)
                known = "SELECT 1 FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid)"
                if not await connection.fetchval(known, name):
                    await connection.execute(statement)
            self._made.add(name)

    async def add(self, scope: str, ids: Sequence[int], vectors: Floats) -> None:
        """Hold some vectors. An id that the scope already has is held once.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            ids: Their ids.
            vectors: A NumPy array with one row for each id.

        Raises:
            ValueError: There is not one row for each id.
            ClosedError: The index is closed.
        """
        rows = np.asarray(vectors, np.float32)
        if not len(ids):
            return
        if rows.ndim != 2 or len(rows) != len(ids):
            raise ValueError("vectors must have one row for each id")
        async with self._connection() as connection:
            if (length := rows.shape[1]) <= _GRAPH_DIMENSIONS:
                await self._make(
                    connection,
                    graph := f"{self._name}_hnsw_{length}",
                    f'CREATE INDEX "{graph}" ON {self._table} USING hnsw ((embedding::vector({length})) vector_ip_ops) '
                    f"WHERE vector_dims(embedding) = {length}",
                )
            await connection.executemany(
                f"INSERT INTO {self._table} VALUES ($1, $2, $3::real[]::vector) ON CONFLICT DO NOTHING",
                # In one order, so that two processes that add the same ids cannot deadlock.
                ((scope, int(ids[row]), rows[row].tolist()) for row in np.argsort(ids).tolist()),
            )

    async def remove(self, scope: str, ids: Sequence[int]) -> None:
        """Delete some vectors. An unknown id or scope is no error.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            ids: Their ids.

        Raises:
            ClosedError: The index is closed.
        """
        async with self._connection() as connection:
            await connection.execute(f"DELETE FROM {self._table} WHERE scope = $1 AND id = ANY($2)", scope, list(ids))

    async def search(self, scope: str, vector: Floats, k: int) -> list[int]:
        """Find the vectors that have the highest inner product with a query's.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            vector: The query's vector.
            k: How many to find.

        Returns:
            The ids of the best `k`, or of all if there are fewer, best first.

        Raises:
            ClosedError: The index is closed.
        """
        length, arguments = len(vector), (scope, np.asarray(vector, np.float32).tolist(), k)
        nearest = (
            f"SELECT id FROM {self._table} WHERE scope = $1 AND vector_dims(embedding) = {length} "
            "ORDER BY {} <#> $2::real[]::vector LIMIT $3"
        )
        large = f"SELECT 1 FROM {self._table} WHERE scope = $1 OFFSET {_EXACT_UP_TO} LIMIT 1"
        async with self._connection() as connection:
            found = []
            if length <= _GRAPH_DIMENSIONS and await connection.fetchval(large, scope):
                async with connection.transaction():
                    await connection.execute(
                        "SET LOCAL hnsw.iterative_scan = strict_order;"
                        f"SET LOCAL hnsw.ef_search = {min(max(2 * k, _LEAST_EFFORT), _MOST_EFFORT):d}"
                    )
                    found = await connection.fetch(nearest.format(f"embedding::vector({length})"), *arguments)
            if len(found) < k:  # the scope is small, or the walk gave up among other scopes' vectors
                found = await connection.fetch(nearest.format("embedding"), *arguments)
        return [id for (id,) in found]

    async def ids(self, scope: str) -> list[int]:
        """List what a scope holds.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.

        Returns:
            Every id in it, in any order. An unknown scope has none.

        Raises:
            ClosedError: The index is closed.
        """
        async with self._connection() as connection:
            return await connection.fetchval(f"SELECT array_agg(id) FROM {self._table} WHERE scope = $1", scope) or []

    async def scopes(self) -> list[str]:
        """List the scopes.

        Returns:
            Every scope that holds a vector, in any order.

        Raises:
            ClosedError: The index is closed.
        """
        async with self._connection() as connection:
            return [scope for (scope,) in await connection.fetch(f"SELECT DISTINCT scope FROM {self._table}")]
