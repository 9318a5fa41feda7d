"""The calls of a namespace that also have a blocking form."""

from .._admin import erasing
from .._codec import paths
from .._model import Clear
from . import epochs
from .atomics import Atomics
from .loading import Loading
from .rates import Rates


class Calls(Loading, Atomics, Rates):
    """Adds those on the namespace as a whole."""

    __slots__ = ()

    async def clear(self, *, durable: bool | None = None) -> None:
        """Delete this namespace's own keys and logs. The namespaces below it stay."""
        await self._write("clear", (Clear(self._path), Clear(self._path + paths.LOGS)), self._is_durable(durable))

    async def erase(self, *, scrub: bool = True) -> None:
        """Delete this namespace and all below it, durably, and keep work that is under way from writing there.

        By default it also removes every trace of them from the store's files, which rewrites the whole store. With
        `scrub=False` the cost depends on the erased data alone, and a later `TieredMemory.scrub()` removes the traces.
        """
        await erasing.erase(self._writable(), self._path, scrub)

    async def epoch(self) -> int:
        """A token that `Batch.require(epoch=...)` accepts until this namespace, or one above it, is erased."""
        return await epochs.current(self._writable(), self._path)
