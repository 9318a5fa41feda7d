"""Work for the model, kept in a log until it is done, so that neither a failure nor a restart loses it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._api.lock import Lease
from .._api.log import LogEntry
from .._layers import Edit, Erased, Withholding, Workspace
from .._text.asking import LLM, ask
from ..errors import ClosedError, ConflictError, LockTimeoutError, StoreError
from ..metrics._calls import metered

Job = list[dict[str, Any]]
Take = Callable[[Workspace], Awaitable[list[LogEntry]]]
Do = Callable[[Workspace, Job, Edit], Awaitable[None]]
Fate = Literal["withheld", "deleted", "replaced"]  # of the turns' messages; the last leaves them as they are

WITHHOLDINGS = "withholdings"  # the log of those that are unfinished

_STRIKES = 3


class Noted(NamedTuple):
    """A withholding as it is stored."""

    turns: list[str]
    since: float
    group: int | None
    fate: Fate
    chat: bytes | None  # the address of the conversation that the turns are deleted from


async def note_withholding(space: Workspace, withholding: Withholding, fate: Fate, chat: bytes | None = None) -> Noted:
    noted = Noted(sorted(withholding.turns), withholding.since, withholding.group, fate, chat)
    async with space.edit(durable=True) as edit:
        edit.append(WITHHOLDINGS, list(noted))
    return noted


class _Divide(Exception):
    """Several entries failed together, perhaps because of one."""


@dataclass(slots=True)
class Worker:
    """Works off one user's queues."""

    space: Workspace
    gate: Workspace
    """Lowering its fence discards the work that is running, in any process. What is still queued is done again."""
    llm: LLM | None

    async def work_off(self, log: str, take: Take, do: Do, salvage: Do | None = None, divisible: bool = False) -> None:
        """Do the jobs in a queue until none is left, in one process at a time.

        What `do` puts in its edit is committed together with the job's removal.
        A `divisible` job that fails is done an entry at a time. A hopeless one goes to `salvage`, and is then dropped.
        """
        space, most = self.space, None
        with suppress(LockTimeoutError):  # the holder looks again once it has let go
            while True:
                await space.catch_up()
                if not await take(space):  # and so nothing, not even a lease, is written after an erasure
                    return
                with suppress(Erased):
                    fenced = space.within((await self.gate.fenced()).fence)
                    if await space.log(WITHHOLDINGS).tail(1):  # whoever finishes it starts the work again
                        return
                    async with space.lock(log, timeout=0) as lease:
                        while entries := (await take(fenced))[:most]:
                            try:
                                await self._do(fenced, log, entries, lease, do, salvage, divisible)
                            except _Divide:
                                most = 1

    async def _do(
        self, space: Workspace, log: str, entries: list[LogEntry], lease: Lease, do: Do, salvage: Do | None,
        divisible: bool,
    ) -> None:  # fmt: skip
        async with space.edit(durable=False) as edit:
            edit.require(lease=lease)
            edit.trim(log, through=entries[-1].position)
            edit.delete(log + " strikes")
            try:
                await do(space, [entry.value for entry in entries], edit)
            except (Erased, StoreError, ClosedError, ConflictError):
                raise
            except Exception:
                if divisible and len(entries) > 1:
                    raise _Divide from None
                if not await self._is_hopeless(space, log + " strikes"):
                    raise
                if salvage is not None:
                    await salvage(space, [entry.value for entry in entries], edit)

    async def _is_hopeless(self, space: Workspace, key: str) -> bool:
        """Count a job's failure, and tell whether to give it up.

        A job that keeps failing while the model answers other prompts would hold up all that follow it.
        """
        strikes = ((await space.peek(key))[0] or 0) + 1
        async with space.edit(durable=False) as edit:
            edit.set(key, strikes)
        if strikes >= _STRIKES and self.llm is not None:
            with suppress(Exception):
                return bool(
                    await ask(metered(self.llm, "probe", space.counts.observe_call), "Answer with the word OK.")
                )
        return False
