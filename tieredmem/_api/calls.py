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
        """Delete this namespace's own keys and logs. The namespaces below it stay.

        Args:
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        await self._write("clear", (Clear(self._path), Clear(self._path + paths.LOGS)), self._is_durable(durable))

    async def erase(self, *, scrub: bool = True) -> None:
        """Delete this namespace and all below it, durably, and keep work that is under way from writing there.

        Args:
            scrub: Whether to also remove every trace from a SQLite store's files, which rewrites the whole store. With
                False the cost depends on the erased data alone, and a later `TieredMemory.scrub` removes the traces.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed, or has no room for the scrub. After a failed scrub the data stays unreadable.
        """
        await erasing.erase(self._writable(), self._path, scrub)

    async def epoch(self) -> int:
        """Take a token by which a later batch can require that this namespace has not been erased.

        Returns:
            A number for `Batch.require(epoch=...)`. It holds until this namespace, or one above it, is erased.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return await epochs.current(self._writable(), self._path)
