"""The public handle on searchable memories."""

import builtins
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from ... import _checks as checks
from ..._api.namespace import Namespace
from ..._checks import Duration, Key
from ..._layers import RecordSet, Workspace
from ..._layers.copies import MEMORY
from ...errors import EncodeError, LimitError
from .. import _checks, _models
from .._external._protocol import VectorIndex
from .._external._replica import Replica
from .._external._sweeping import check_index
from .._search import _terms
from .._search._filters import Filter
from .._search._index import FactIndex
from ._search import Search
from ._store import PER_COMMIT, Draft, FactStore, Memory

_RERANKED = 4  # times k
_FIELDS: dict[str, Callable[[Any], Any] | None] = {  # each with its check, or None if it can be any storable value
    "importance": checks.importance,
    "category": _checks.category,
    "metadata": None,
    "at": _checks.at,
    "until": lambda value: _checks.at(value, "until"),
    "pinned": lambda value: _checks.flag(value, "pinned") or None,  # it is not stored if it is false
    "protected": lambda value: _checks.flag(value, "protected"),
    "source": None,
    "author": _checks.author,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class RecallStats:
    """The size of a long-term memory."""

    entries: int
    """How many memories there are, without those that have expired."""
    by_category: dict[str | None, int]
    """How many each category has. Those without a category are under None."""
    unembedded: int
    """Entries that this handle's embedder, if it has one, has yet to embed."""
    index_bytes: int
    """About how much RAM the search index takes in this process."""


class LongTermMemory:
    """Texts to find again by keyword and, with an embedder, by meaning.

    It is cheap enough to make for every message, and its writes are durable. The namespace's `erase` removes its
    memories, but the namespace's `clear` does not.

    Args:
        namespace: Whose memory it is. A `TieredMemory` is a namespace too.
        name: Tells several memories of one namespace apart.
        embedder: An async function from a list of texts to their vectors. Without one, search is by keyword alone.
        embedder_name: Tells the embedder's vectors from another model's. By default it is the embedder's `name`
            attribute, and one of the two is needed.
        max_entries: After each write, the memories of lowest value beyond this many are forgotten. Pinned ones count,
            but never go. By default there is no limit.
        half_life: How long an unused memory takes to lose half of its value, in seconds or as a `timedelta`. With
            `math.inf` it loses none, so that age cannot prune an important one.
        language: The name of a Snowball stemmer, such as `"russian"`. Chinese, Japanese, Korean and Thai text needs
            none.
        index: A vector index, such as `FaissIndex`, for a very large memory. It needs an embedder.

    Raises:
        TypeError: A setting has the wrong type, the embedder has no name, or `index` has no embedder.
        ValueError: The language is unknown, or a number is out of range.
    """

    __slots__ = ("_facts",)

    def __init__(
        self,
        namespace: Namespace,
        name: Key = "default",
        *,
        embedder: _models.Embed | None = None,
        embedder_name: str | None = None,
        max_entries: int | None = None,
        half_life: Duration = timedelta(days=90),
        language: str = "english",
        index: VectorIndex | None = None,
    ) -> None:
        space = Workspace(namespace, b"recall", name)
        records = RecordSet(namespace, b"recall", name)
        max_entries = None if max_entries is None else checks.count(max_entries, "max_entries", least=1)
        if not isinstance(language, str) or language not in _terms.LANGUAGES:
            raise ValueError(f"language must be one of: {', '.join(sorted(_terms.LANGUAGES))}")
        model = None
        if embedder is not None:
            checks.function(embedder, "embedder")
            known_as = getattr(embedder, "name", None) if embedder_name is None else embedder_name
            if not isinstance(known_as, str) or not known_as:
                raise TypeError(
                    "an embedder needs a `name` attribute or embedder_name=, to tell its vectors from others"
                )
            model = _models.Embedder(embedder, known_as, space.counts)
        search = Search(records, language, model, checks.seconds(half_life, "half_life"))
        if index is not None:
            check_index(index)
            if model is None:
                raise TypeError("index= needs embedder=, which makes the vectors that it holds")
            search.replica = Replica(index, records, name, model.name, search.index)
        self._facts = FactStore(space, records, search, max_entries)

    async def remember(
        self,
        text: str,
        *,
        id: Key | None = None,
        importance: float = 0.5,
        category: str | None = None,
        metadata: Any = None,
        ttl: Duration | None = None,
        at: float | datetime | None = None,
        until: float | datetime | None = None,
        pinned: bool = False,
        protected: bool = True,
        source: Any = None,
        author: Key | None = None,
        replaces: Key | Iterable[Key] | None = None,
    ) -> str:
        """Store a text durably.

        Without `id`, a repeat is merged with the stored memory. A repeat is the same text but for case, spacing and a
        full stop. The result has the higher importance, the later expiry and any other field that the repeat gives, and
        it stays pinned. The same words by two authors are two memories. A memory is not merged into if it was stored
        under an `id` of yours, or if `update` changed its text.

        Args:
            text: What to remember, in up to 100,000 characters.
            id: The memory with this id is replaced. If its text differs, the old one moves to its `history`.
            importance: Above 0 and at most 1. It weighs in ranking and in pruning.
            category: A label to filter by, of up to 500 characters.
            metadata: Any storable value. The items of a dict can be filtered by.
            ttl: How long to keep it, in seconds or as a `timedelta`. By default it is kept for good.
            at: When it was true or said, as a datetime or seconds since 1970. By default that is now. A datetime
                without a time zone is local time.
            until: When it stops being true, given as `at` is. From then on it ranks lower, and an agent shows it as
                past.
            protected: With False, an agent's model may replace or remove it, as it may the facts that it has found
                itself. Give that for facts that you bring in from another memory system.
            pinned: Whether it is in every context of an agent, and safe from pruning. It still obeys its `ttl`. A
                memory that takes a pinned one's place, through `replaces` or `id`, is pinned only if you say so again.
            source: Any storable value that says where it came from.
            author: Who said it.
            replaces: The id or ids of memories that it makes out of date. They move to its `history` in the same
                transaction. Ids that do not exist are ignored.

        Returns:
            The memory's id.

        Raises:
            TypeError: An argument has the wrong type, or cannot be stored.
            ValueError: The text is blank or too long, or a number is out of range.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        fields = self._fields(
            importance=importance,
            category=category,
            metadata=metadata,
            at=at,
            until=until,
            pinned=pinned,
            protected=protected,
            source=source,
            author=author,
        )
        draft = Draft(_checks.text(text, "text"), _given(fields), _id(id), checks.ttl(ttl))
        draft.replaces = _checks.replaces(replaces)
        return (await self._facts.remember([draft]))[0]

    async def remember_many(
        self,
        texts: Iterable[str | Mapping[str, Any]],
        sequence: bool = False,
        *,
        importance: float = 0.5,
        category: str | None = None,
        metadata: Any = None,
        ttl: Duration | None = None,
    ) -> builtins.list[str]:
        """Store many memories durably. If any item is refused, none is stored.

        Once all are checked, they are committed 128 at a time.

        Args:
            texts: Each item is a text, or a dict of the arguments of `remember`.
            sequence: Whether they are a dialogue's turns, so that a match also lifts its neighbours.
            importance: For the items that do not give their own.
            category: For the items that do not give their own.
            metadata: For the items that do not give their own.
            ttl: For the items that do not give their own.

        Returns:
            Their ids, in order.

        Raises:
            TypeError: An item has an unknown key, no text, or a value of the wrong type. The message gives its number.
            ValueError: An item's text is blank or too long, or a number is out of range.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit them all. It is safe to repeat the call.
        """
        if isinstance(texts, str | bytes | Mapping):
            raise TypeError("texts must be a collection, such as a list, not one text")
        fields = _given(self._fields(importance=importance, category=category, metadata=metadata))
        lifetime = checks.ttl(ttl)
        drafts = [
            self._item(item, n, Draft("", fields, None, lifetime, sequence))
            if not isinstance(item, str) and isinstance(item, Mapping)
            else Draft(_checks.text(item, f"text {n}"), fields, None, lifetime, sequence)
            for n, item in enumerate(texts, 1)
        ]
        return await self._facts.remember(drafts)

    def _item(self, item: Mapping[str, Any], number: int, defaults: Draft) -> Draft:
        rest = dict(item)
        try:
            if "text" not in rest:
                raise TypeError('it has no "text"')
            return replace(
                defaults,
                text=_checks.text(rest.pop("text"), "text"),
                id=_id(rest.pop("id", None)),
                ttl=checks.ttl(rest.pop("ttl")) if "ttl" in rest else defaults.ttl,
                replaces=_checks.replaces(rest.pop("replaces", None)),
                fields=_given(defaults.fields | self._fields(**{str(name): value for name, value in rest.items()})),
            )
        except (TypeError, ValueError) as error:
            if type(error) in (TypeError, ValueError, EncodeError, LimitError):
                raise type(error)(f"item {number}: {error}") from None
            raise

    def _fields(self, /, **given: Any) -> dict[str, Any]:
        """Check the given fields, and return them as they are stored. None stands for one that is not stored."""
        space = self._facts.space
        space.check_writable()
        fields = {}
        for name, value in given.items():
            if name not in _FIELDS:
                raise TypeError(f"{name[:40]!r} is not one of: text, ttl, {', '.join(_FIELDS)}")
            check = _FIELDS[name]
            fields[name] = check(value) if check else None if value is None else space.snapshot(value)
        if "protected" in fields:
            fields["judged"] = not fields.pop("protected")
        return fields

    async def update(self, id: Key, **fields: Any) -> Memory | None:
        """Change some of a memory's fields durably, and keep its id and the others.

        From then on no model's judgement can replace or remove it, unless you give `protected=False`.

        Args:
            id: The memory's id.
            **fields: Any of `text`, `importance`, `category`, `metadata`, `ttl`, `at`, `until`, `pinned`, `protected`,
                `source` and `author`, as for `remember`.
                None removes an optional one, and `pinned=False` unpins. A new text moves the old one
                to `history` and resets `uses`. It keeps `at`, unless you give that too.

        Returns:
            The memory as it now is, or None if there is none with this id.

        Raises:
            TypeError: A field is unknown or has the wrong type.
            ValueError: The text is blank or too long, or a number is out of range.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        text = {"text": _checks.text(fields.pop("text"), "text")} if "text" in fields else {}
        ttl = checks.ttl(fields.pop("ttl")) if "ttl" in fields else None
        return await self._facts.update(checks.key(id, "memory's id"), text | self._fields(**fields), ttl)

    async def history(self, id: Key) -> builtins.list[Memory]:
        """Read what a memory replaced, through `replaces`, `update` or a write to the same id.

        A history keeps the last 100 versions, or fewer if they exceed 500,000 characters. A version whose own `ttl` has
        passed is no longer returned, and leaves the store when the memory is next written or removed.

        Args:
            id: The memory's id.

        Returns:
            The earlier versions, oldest first, each with the id that it had. The memory itself is not
            among them. The list is empty if there is no such memory.

        Raises:
            StoreError: The store failed.
        """
        return await self._facts.history(checks.key(id, "memory's id"))

    async def recall(
        self,
        query: str,
        k: int = 5,
        *,
        min_score: float = 0.0,
        category: str | None = None,
        after: float | datetime | None = None,
        before: float | datetime | None = None,
        where: Mapping[Any, Any] | None = None,
        rerank: _models.Rerank | None = None,
    ) -> builtins.list[Memory]:
        """Find the memories that bear on a query.

        Filters apply before the best `k` are chosen, and only those that are returned count as used. Earlier versions
        in a `history` are not searched.

        Args:
            query: A question or some words, as plain text.
            k: The most to return.
            min_score: Leave out those that score less, on a scale from 0 to 1.
            category: Only memories of this category.
            after: Only memories whose `at` is this time or later, as a datetime or seconds since 1970.
            before: Only memories whose `at` is earlier than this time.
            where: Only memories whose metadata passes this filter, such as `{"topic": "tea", "year": {"$gte": 2025}}`.
                The operators are `$eq`, `$ne`, `$gt`, `$gte`, `$lt`, `$lte`, `$and` and `$or`.
            rerank: Scores the best 20 again, or four times `k` if that is more. It is either a cross-encoder, `async
                (query, texts) -> scores`, or an `llm`, `async (prompt) -> str`. Its scores replace the first ones,
                through a sigmoid unless they all lie from 0 to 1. If it fails, the first order stands.

        Returns:
            Up to `k` memories, best first.

        Raises:
            TypeError: An argument has the wrong type, or the embedder or `rerank` is not async.
            ValueError: A number is out of range, the query is too long, or `where` has an unknown operator.
            StoreError: The store failed.
        """
        query, k = _checks.text(query, "query", may_be_blank=True), checks.count(k, "k")
        if not isinstance(min_score, Real) or not 0 <= float(min_score) <= 1:
            raise ValueError("min_score must be a number from 0 to 1")
        if rerank is not None:
            checks.function(rerank, "rerank")
        filter = Filter(
            _checks.category(category),
            None if after is None else checks.moment(after, "after"),
            None if before is None else checks.moment(before, "before"),
            _checks.where(where),
        )
        if not (k and query.strip()):
            return []
        ranked = await self._facts.search.find(query, k if rerank is None else max(20, _RERANKED * k), filter)
        if rerank is not None and (found := await self._facts.read(ranked)):
            scores = await _models.rerank(self._facts.space.counts, rerank, query, [memory.text for memory in found])
            if scores is not None:
                ranked = sorted(zip((memory.id for memory in found), scores, strict=True), key=lambda hit: -hit[1])
        return await self._facts.read([hit for hit in ranked[:k] if hit[1] >= min_score], use=True)

    async def get(self, id: Key) -> Memory | None:
        """Read one memory. This does not count as a use.

        Args:
            id: The memory's id.

        Returns:
            The memory, or None if it is absent or has expired.

        Raises:
            StoreError: The store failed.
        """
        return next(iter(await self._facts.read([(checks.key(id, "memory's id"), 0.0)])), None)

    async def list(self, *, category: str | None = None, limit: int | None = None) -> builtins.list[Memory]:
        """Read the memories without a query. This does not count as a use.

        Args:
            category: Only memories of this category.
            limit: The most to return. By default all are.

        Returns:
            The memories, the most recently written first.

        Raises:
            ValueError: `limit` is negative.
            StoreError: The store failed.
        """
        category, now = _checks.category(category), self._facts.records.now()
        limit = None if limit is None else checks.count(limit, "limit")

        def newest(index: FactIndex) -> builtins.list[tuple[str, float]]:
            rows = index.live(now, category)
            order = np.lexsort((index["serial"][rows], index["updated"][rows]))[::-1][:limit]
            return [(index.ids[row], 0.0) for row in rows[order].tolist()]

        ids = await self._facts.search.index(newest)
        pages = (ids[start : start + PER_COMMIT] for start in range(0, len(ids), PER_COMMIT))
        return [memory for page in pages for memory in await self._facts.read(page)]

    async def forget(self, *ids: Key) -> int:
        """Remove memories durably, with their history, whether or not they are pinned.

        Args:
            *ids: Their ids. Those that do not exist are ignored.

        Returns:
            How many there were.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        return len(await self._facts.forget(checks.keys(ids, "memory's id")))

    async def prune(self, keep: int | None = None) -> int:
        """Forget the least valuable memories. Pinned ones count towards `keep`, but never go.

        A memory's value grows with its importance and its uses, and decays from its last use or write.

        Args:
            keep: How many to leave, by default `max_entries`.

        Returns:
            How many went.

        Raises:
            TypeError: There is neither `keep` nor `max_entries`.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        keep = self._facts.max_entries if keep is None else checks.count(keep, "keep")
        if keep is None:
            raise TypeError("prune needs keep=, or a LongTermMemory made with max_entries=")
        return await self._facts.prune(keep)

    async def clear(self) -> None:
        """Remove all the memories durably, with their history, pinned ones too.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        async with self._facts.search.removing():
            await self._facts.records.clear(durable=True)

    async def stats(self) -> RecallStats:
        """Measure the memory.

        Returns:
            The counts of its entries, and the size of its index.

        Raises:
            StoreError: The store failed.
        """
        now = self._facts.records.now()

        def count(index: FactIndex) -> RecallStats:
            rows = index.live(now)
            counts = np.bincount(index["category"][rows], minlength=len(index.categories)).tolist()
            return RecallStats(
                entries=len(rows),
                by_category={name: counts[code] for name, code in index.categories.items() if counts[code]},
                unembedded=0 if self._facts.search.embedder is None else int((~index["embedded"][rows]).sum()),
                index_bytes=index.size,
            )

        return await self._facts.search.index(count)


def _id(value: Any) -> str | None:
    return None if value is None else checks.key(MEMORY + checks.key(value, "memory's id"), "memory's id")[1:]


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
