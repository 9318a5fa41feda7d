"""Records that are looked up by what they say. Their keys are serial numbers, so only the index can find them.

Each change rewrites the key `revision` and requires it to be as it was, so no two processes decide on the same state.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Generic, TypeVar

from ... import _checks as checks
from ..._api.namespace import Namespace
from ..._checks import Key
from ..._formats.records import upgrade_named
from ..._layers import NO_ORIGIN, Edit, Fence, Origin, RecordSet, Row, Withholding, until_it_lands
from ..._text.asking import LLM, check_prompt
from ._names import Names

T = TypeVar("T")
_REVISION = "revision"
_TURN_BYTES = 120


class Listing:
    """An index that holds its records whole. A subclass files them."""

    needs_rebuild = untidy = False

    def __init__(self) -> None:
        self.size = 1000
        self.names = Names()
        self.origins: dict[str, tuple[Origin, float]] = {}  # by key, each with the time of its record
        self.programs: set[str] = set()  # the keys of those that the program has stored

    def apply(self, rows: Iterable[Row]) -> None:
        for key, value, _ in rows:
            if key != _REVISION:
                self.unfile(key)
                self.programs.discard(key)
                self.size -= _TURN_BYTES * len(self.origins.pop(key, (NO_ORIGIN,))[0].turns)
                if value is not None:
                    self._add(key, upgrade_named(value))

    def _add(self, key: str, record: dict[str, Any]) -> None:
        self.file(key, record)
        origin = Origin.unpack(record["origin"])
        self.origins[key] = origin, record["at"]
        self.size += _TURN_BYTES * len(origin.turns)
        if record["set"]:
            self.programs.add(key)

    def origin_of_all(self, keys: Iterable[str]) -> Origin:
        return reduce(Origin.joined, [self.origins[key][0] for key in keys] or [NO_ORIGIN])

    def tidy(self) -> None:
        """Do nothing, since filing leaves nothing to tidy."""

    def file(self, key: str, record: dict[str, Any]) -> None:
        raise NotImplementedError

    def unfile(self, key: str) -> None:
        raise NotImplementedError


L = TypeVar("L", bound=Listing)


class NamedRecords(Generic[L]):
    """The base of the entity memory and the graph."""

    __slots__ = ("_listing", "_llm", "_prompt", "_records")

    def __init__(
        self, namespace: Namespace, layer: bytes, name: Key, listing: Callable[[], L], llm: LLM | None, prompt: str
    ) -> None:
        if llm is not None:
            checks.function(llm, "llm")
        check_prompt(prompt, "prompt", "text")
        self._records = RecordSet(namespace, layer, name)
        self._listing = listing
        self._llm = llm
        self._prompt = prompt

    async def clear(self) -> None:
        """Remove all that it holds, durably.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        await self._records.clear(durable=True)

    def _model(self) -> LLM:
        if self._llm is None:
            raise ValueError(f"observe needs the {type(self).__name__} to be made with llm=")
        return self._llm

    def _new_key(self) -> str:
        return f"{self._records.serial():016x}"

    async def _look(self, query: Callable[[L], T]) -> T:
        return await self._records.query("listing", self._listing, query)

    async def _change(self, plan: Callable[[L, Edit], T], fence: Fence | None = None) -> T:
        """Run `plan` on the current listing and commit its edit durably, trying again if another writer came first.

        Raises `Erased` if the namespace is erased first.
        """
        records = await self._records.within(fence or self._records.fence).fenced()

        async def attempt() -> T:
            version = (await records.peek(_REVISION))[1]
            await records.catch_up()  # so that the index is at least as new as that revision
            async with records.edit(durable=True) as edit:
                edit.require(_REVISION, version)
                edit.set(_REVISION, 0)
                return await self._look(lambda listing: plan(listing, edit))

        async with records.in_line("change"):
            return await until_it_lands(attempt)

    async def _withhold(self, withholding: Withholding) -> None:
        def doomed(listing: L) -> list[str]:
            return [key for key, noted in listing.origins.items() if withholding.left_of(*noted) is None]

        await self._records.catch_up()
        if await self._look(doomed):
            await self._change(lambda listing, edit: edit.delete(*doomed(listing)))
