"""Waits for a store that syncs commits only some time after it has applied them, so that later ones need not."""

from typing import Any, NamedTuple

from ..._core.buffer import Buffer
from ..._stores.protocol import Store
from ..._threads.waiting import Waiter, fail, wake
from ...errors import OutcomeUnknownError, StoreError
from ..runtime import Runtime


class Answer(NamedTuple):
    """What a caller is to be told."""

    waiter: Waiter[Any]
    result: Any = None
    error: BaseException | None = None


def tell(answers: list[Answer]) -> None:
    for waiter, result, error in answers:
        waiter.give(result, error)
    wake([each.waiter for each in answers])


class Syncer:
    """Holds one shard's answers back until their commits are on disk. All that gather meanwhile share the next sync."""

    def __init__(self, runtime: Runtime, store: Store, buffer: Buffer, shard: int) -> None:
        self._runtime = runtime
        self._store = store
        self._buffer = buffer
        self._shard = shard
        self._held: list[tuple[object, list[Answer]]] = []  # each with its commit's receipt

    @property
    def is_busy(self) -> bool:
        return bool(self._held)

    def hold(self, receipt: object, answers: list[Answer]) -> None:
        """Hold answers back until their commit is on disk. The caller holds the lock."""
        self._held.append((receipt, answers))
        if len(self._held) == 1:
            self._runtime.spawn(self._run)

    async def finish(self) -> None:
        """Wait for all that is held. Raises if the last of it could not be synced."""
        if self._held:
            self._held[-1][1].append(Answer(done := Waiter[None]()))
            await done

    def stop(self, error: Exception) -> None:
        held, self._held = self._held, []
        fail([answer.waiter for _, answers in held for answer in answers], error)

    async def _run(self) -> None:
        while count := len(self._held):
            number, cause = self._buffer.settled, "the server has been restarted or replaced"
            try:
                synced = await self._store.sync(self._shard)
            except StoreError as error:
                synced, cause = None, str(error)
            with self._runtime.lock:
                done, self._held = self._held[:count], self._held[count:]
                if synced is not None:
                    self._buffer.synced(number)
                for receipt, answers in done:
                    if receipt == synced:
                        tell(answers)
                    else:
                        unknown = OutcomeUnknownError(f"the write was made, and may not be on disk: {cause}")
                        fail([answer.waiter for answer in answers], unknown)
