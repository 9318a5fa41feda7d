"""LangGraph's store interface. An item is one entry, with its vectors, in the child named by its first label."""

import asyncio
import heapq
import math
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, TypedDict

from ... import Batch, ConflictError, Namespace, ReadOnlyError
from ..._extras import needs_extra
from ..._layers import blocking_on_loop, catch_up, checked
from ..._layers.filters import compile_filter
from ._layout import child, children, committed_batch, digest
from ._vectors import Vectors

with needs_extra("langgraph"):
    from langgraph.store.base import (
        BaseStore,
        GetOp,
        IndexConfig,
        Item,
        ListNamespacesOp,
        Op,
        PutOp,
        Result,
        SearchItem,
        SearchOp,
        TTLConfig,
        validate_op_namespace,
    )

Labels = tuple[str, ...]

_KIND = "store"
_LONGEST_PREFIX = 240  # characters, of up to four bytes; a key's digest must fit after them
_SPARE_CANDIDATES = 256  # how many a search collects beyond its page before it drops the worst


class _Record(TypedDict):
    """An item of the store, ready to be written."""

    labels: list[str]  # a tuple would take the codec's slower path
    key: str
    value: dict[str, Any]
    written: float
    ttl: float | None
    vectors: list[bytes]


class TieredStore(BaseStore):
    """Keeps LangGraph's long-term items. Pass it to `compile` as `store`.

    `aput`, `aget`, `asearch` and the other calls are those of LangGraph's `BaseStore`. Patterns and scores are those of
    `InMemoryStore`, and prefixes match whole labels. Results come by score, then newest first, and items without
    vectors follow those with them. A put replaces an item with its vectors and both of its times.

    Args:
        namespace: The memory, or one of its namespaces. An item lies in its child `"store:<first label>"`.
        index: LangGraph's `IndexConfig`, with `embed`, `dims` and `fields`, for search by meaning.
        ttl: LangGraph's `TTLConfig`, such as `{"default_ttl": 60}`, which is in minutes. A get or a search starts an
            item's TTL again, unless the call's `refresh_ttl` or this `refresh_on_read` is false. An expired item is
            never returned, and needs no sweeper.
        durable: Whether a write waits until it is on disk. If false, it is still committed before it returns, so it
            survives a crash of the process, but a power cut may lose the last second.

    Raises:
        TypeError: `namespace` is not a memory or a namespace, or `ttl` is not a dict.
    """

    supports_ttl = True

    def __init__(
        self,
        namespace: Namespace,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        *,
        durable: bool = True,
    ) -> None:
        if ttl is not None and not isinstance(ttl, dict):
            raise TypeError("ttl must be a TTLConfig, such as {'default_ttl': 60}, which is in minutes")
        self._space = checked(namespace)
        self._durable = durable
        self._vectors = Vectors(index) if index else None
        self.index_config = index
        self.embeddings = self._vectors.embeddings if self._vectors else None
        self.ttl_config = ttl

    def label_namespace(self, label: str) -> Namespace:
        """Find the namespace that holds all the items under a first label, to erase or export them.

        Args:
            label: The first label of the items' namespaces, such as `"user-42"` of `("user-42", "facts")`.

        Returns:
            The namespace, whether or not it holds anything.

        Raises:
            TypeError: `label` is not a str.
        """
        if not isinstance(label, str):
            raise TypeError(f"a label must be a str, not {type(label).__name__}")
        return child(self._space, _KIND, label)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return blocking_on_loop(self._space, self.abatch, list(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Run several operations. As in `InMemoryStore`, a batch's reads do not see its writes.

        The writes are atomic for each first label.

        Args:
            ops: The gets, searches, listings and puts.

        Returns:
            A result for each operation, in their order.

        Raises:
            ValueError: A filter misuses an operator, or an offset or limit is negative. Nothing is written.
            EncodeError: A value cannot be stored. Nothing is written.
            StoreError: The store could not be read or written.
        """
        ops = list(ops)
        for op in ops:
            validate_op_namespace(op)
        if any(isinstance(op, GetOp) for op in ops):  # the others scan, which bypasses the tiers
            await catch_up(self._space)
        results = [await self._read(op) for op in ops]
        if puts := {(tuple(op.namespace), op.key): op for op in ops if isinstance(op, PutOp)}:
            await self._write(list(puts.values()))
        return results

    async def _read(self, op: Op) -> Result:
        match op:
            case GetOp():
                return await self._get(op)
            case SearchOp():
                return await self._search(op)
            case ListNamespacesOp():
                return await self._list(op)
            case PutOp():
                return None
        raise ValueError(f"unknown operation: {type(op).__name__}")

    async def _write(self, puts: list[PutOp]) -> None:
        vectors = await self._vectors.of_items(puts) if self._vectors else [[] for _ in puts]
        batches: dict[Labels, Batch] = {}
        async with AsyncExitStack() as stack:  # so that a value which is refused stops all of the batches
            for put, own in zip(puts, vectors, strict=True):
                labels = tuple(map(str.__str__, put.namespace))
                if (batch := batches.get(labels[:1])) is None:
                    batch = await stack.enter_async_context(committed_batch(self._home(labels), self._durable))
                    batches[labels[:1]] = batch
                if put.value is None:
                    batch.delete(_key(labels, put.key))
                    continue
                ttl = None if put.ttl is None else put.ttl * 60
                record = _Record(
                    labels=[*labels], key=put.key, value=dict(put.value), written=time.time(), ttl=ttl, vectors=own
                )
                batch.set(_key(labels, put.key), record, ttl=ttl)

    async def _get(self, op: GetOp) -> Item | None:
        record = await self._home(op.namespace).get(_key(op.namespace, op.key))
        if record is None:
            return None
        if op.refresh_ttl and record["ttl"] is not None:
            await self._refresh(record)
        return Item(**_fields(record))

    async def _search(self, op: SearchOp) -> list[SearchItem]:
        end = _page_end(op.offset, op.limit)
        passes = compile_filter(op.filter) if op.filter else None
        query = await self._vectors.of_query(op.query) if self._vectors and op.query else None
        best: list[tuple[float | None, _Record]] = []
        async for record in self._under(tuple(op.namespace_prefix)):
            if passes is None or passes(record["value"]):
                best.append((None if query is None else Vectors.score(query, record["vectors"]), record))
                if len(best) > 2 * end + _SPARE_CANDIDATES:
                    best = heapq.nsmallest(end, best, key=_rank)
        page = sorted(best, key=_rank)[op.offset : end]
        if op.refresh_ttl and (expiring := [record for _, record in page if record["ttl"] is not None]):
            await asyncio.gather(*map(self._refresh, expiring))
        return [SearchItem(**_fields(record), score=score) for score, record in page]

    async def _list(self, op: ListNamespacesOp) -> list[Labels]:
        end, conditions = _page_end(op.offset, op.limit), op.match_conditions or ()
        pattern = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        found = {
            tuple(record["labels"][: op.max_depth])
            async for record in self._under(tuple(takewhile(lambda label: label != "*", pattern)))
            if all(_follows(record["labels"], *condition) for condition in conditions)
        }
        return sorted(found)[op.offset : end]

    async def _under(self, prefix: Labels) -> AsyncIterator[_Record]:
        homes = [self._home(prefix)] if prefix else [home async for _, home in children(self._space, _KIND)]
        for home in homes:
            async for _, record in home.items(_key_prefix(prefix)):
                if tuple(record["labels"][: len(prefix)]) == prefix:
                    yield record

    async def _refresh(self, record: _Record) -> None:
        """Renew an item's expiry by writing it again.

        It does not use `touch`, which could put this expiry on a newer item that was meant to stay.
        """
        home, key = self._home(record["labels"]), _key(record["labels"], record["key"])
        if (entry := await home.entry(key)) is not None:
            with suppress(ConflictError, ReadOnlyError):  # whoever won a conflict has set the expiry anew
                async with home.batch(durable=False) as batch:
                    batch.require(key, entry.version)
                    batch.set(key, entry.value, ttl=entry.value["ttl"])

    def _home(self, labels: Sequence[str]) -> Namespace:
        return self.label_namespace(labels[0] if labels else "")


def _key_prefix(labels: Sequence[str]) -> str:
    """Return the prefix of the keys of the items under these labels.

    It narrows a scan, and no more: it is cut short if it is long.
    """
    return "".join(label + "." for label in labels[1:])[:_LONGEST_PREFIX]


def _key(labels: Sequence[str], key: str) -> str:
    return f"{_key_prefix(labels)}.{digest(*labels, key)}"


def _page_end(offset: int, limit: int) -> int:
    if offset < 0 or limit < 0:
        raise ValueError("offset and limit must not be negative")
    return offset + limit


def _rank(candidate: tuple[float | None, _Record]) -> tuple[float, float, list[str], str]:
    score, record = candidate
    return math.inf if score is None else -score, -record["written"], record["labels"], record["key"]


def _fields(record: _Record) -> dict[str, Any]:
    written = datetime.fromtimestamp(record["written"], UTC)
    return {
        "namespace": tuple(record["labels"]),
        "key": record["key"],
        "value": record["value"],
        "created_at": written,
        "updated_at": written,
    }


def _follows(labels: Sequence[str], end: str, pattern: Sequence[str]) -> bool:
    if end not in ("prefix", "suffix"):
        raise ValueError(f"unsupported match type: {end}")
    if len(labels) < len(pattern):
        return False
    start = 0 if end == "prefix" else len(labels) - len(pattern)
    return all(wanted in ("*", label) for wanted, label in zip(pattern, labels[start:], strict=False))
