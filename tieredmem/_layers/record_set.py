"""The part of a workspace whose keys an index follows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._api.namespace import Namespace
from .._checks import Key
from .._codec import paths
from .._core.atomics import Snapshot
from .._core.freshness import Role, Watch
from .._core.index import SNAPSHOT, Index
from .._engine.read.indexes import Keeper
from .._model import Clear, Op, Put, Record
from .snapshots import SnapshotStore
from .workspace import Edit, Stored, Workspace

T = TypeVar("T")

_HINT_IMPORTANCE = 0.1


class RecordSet(Workspace):
    """A layer's records, which cached indexes follow."""

    __slots__ = ("on_write",)

    def __init__(self, owner: Namespace, layer: bytes, name: Key) -> None:
        super().__init__(owner, layer, name)
        self._path += paths.INDEXED
        self._find_entries()
        # Set by a layer that keeps snapshots. It is told how many keys were written, and whether by more than a hint.
        self.on_write: Callable[[RecordSet, int, bool], None] | None = None

    @property
    def snapshots(self) -> SnapshotStore:
        return SnapshotStore(self._engine, self._path, self._readonly)

    @property
    def room(self) -> int:
        """The bytes that an index may have if the tiers are to keep it."""
        return max(self._engine.settings.l1_bytes, self._engine.settings.l2_bytes)

    async def query(
        self, name: str, make: Callable[[], Index], query: Callable[[Any], T], keeper: Keeper | None = None
    ) -> T:
        return await self._engine.indexes.query(self._path, name, make, query, keeper)

    async def clear(self, *, durable: bool | None = None) -> None:
        ops = [Clear(self._path), Clear(self._path + paths.LOGS), *self._snapshot_deletion()]
        await self._write("clear", ops, self._is_durable(durable))

    async def transact(
        self, keys: Sequence[str], plan: Callable[[dict[str, Stored], Edit], T], durable: bool, size: int = 0
    ) -> T:
        """Run `plan` atomically, and report its writes to `on_write`.

        A plan that only deletes is forgetting something, so it deletes the snapshot too and is not reported.
        """

        def counted(found: dict[str, Stored], edit: Edit) -> tuple[T, int]:
            result, ops = plan(found, edit), edit.ops
            if ops and all(type(op) is Put and op.record is None for op in ops):
                ops += self._snapshot_deletion()
                return result, 0
            return result, len(ops)

        result, count = await super().transact(keys, counted, durable, size)
        if count and self.on_write is not None:
            self.on_write(self, count, True)
        return result

    def _snapshot_deletion(self) -> list[Op]:
        return [] if self.on_write is None else [Clear(self._path + SNAPSHOT)]

    async def fetch(self, keys: Sequence[str], admit: bool = False) -> dict[str, Stored]:
        """Read those of `keys` that exist. It counts no reads, and without `admit` leaves the tiers as they are."""
        engine = self._engine
        records, now = await engine.keys.peek_many(self._path, keys, admit), engine.cache.now()
        return {
            key: Stored(engine.cache.decode(record.data), record.expires)
            for key, record in records.items()
            if record is not None and record.expires > now
        }

    async def remove(self, keys: Sequence[str], durable: bool) -> list[str]:
        """Delete `keys` atomically, even if their values cannot be decoded. Returns those that existed."""
        path, now = self._path, self.now()

        def compute(state: Snapshot) -> tuple[Sequence[Op], list[str]]:
            found = [key for key in keys if state.get(path, key, now)]
            # Deleting an absent key too stops another process's `hint` for it, but is not for an erased namespace.
            return [*(Put(path, key, None) for key in keys), Clear(path + SNAPSHOT)] if found else [], found

        addresses = [(path, key) for key in keys]
        found: list[str] = await self._atomically("delete", compute, durable, addresses, addresses)
        return found

    async def hint(
        self, keys: Sequence[str], beside: Sequence[str], plan: Callable[[dict[str, Stored]], dict[str, Stored]]
    ) -> dict[str, Stored]:
        """Fetch `keys` and `beside`, and write behind what `plan` makes of them for `keys`. Returns both, merged.

        Like a loader's result, each write gives way to any other change of its key, so it never undoes an erasure.
        """
        engine, path = self._writable(), self._path
        watching = {key: Watch(path, key, Role.LOAD, ()) for key in keys}
        with self._watching(list(watching.values())):
            found = await self.fetch([*keys, *beside], admit=True)
            planned = plan(found)
            for key, (value, expires) in planned.items():
                put = Put(path, key, Record(engine.codec.encode(value), self.serial(), expires, _HINT_IMPORTANCE))
                engine.writer.offer(put, watching[key], value)
            if planned and self.on_write is not None:
                self.on_write(self, len(planned), False)
            return found | planned
