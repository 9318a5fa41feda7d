"""Work for the model, kept in a log until it is done, so that neither a failure nor a restart loses it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from .._api.log import LogEntry
from .._layers import Edit, Erased, Workspace
from .._text.asking import LLM, ask
from ..errors import ClosedError, ConflictError, LockTimeoutError, StoreError
from ..metrics._calls import metered

Job = list[dict[str, Any]]
Take = Callable[[Workspace], Awaitable[list[LogEntry]]]
Do = Callable[[Workspace, Job, Edit], Awaitable[None]]

_STRIKES = 3


async def work_off(space: Workspace, log: str, take: Take, do: Do, llm: LLM, salvage: Do | None = None) -> None:
    """In one process at a time. What `do` puts in its edit is committed together with the job's removal.

    A hopeless job goes to `salvage`, and is then dropped.
    """
    with suppress(LockTimeoutError):  # the holder looks again once it has let go
        while True:
            await space.catch_up()
            if not await take(space):  # and so nothing, not even a lease, is written after an erasure
                return
            fenced = await space.fenced()
            async with space.lock(log, timeout=0) as lease:
                while entries := await take(fenced):
                    async with fenced.edit(durable=False) as edit:
                        edit.require(lease=lease)
                        edit.trim(log, through=entries[-1].position)
                        edit.delete(log + " strikes")
                        try:
                            await do(fenced, [entry.value for entry in entries], edit)
                        except (Erased, StoreError, ClosedError, ConflictError):
                            raise
                        except Exception:
                            if not await _is_hopeless(fenced, log + " strikes", llm):
                                raise
                            if salvage is not None:
                                await salvage(fenced, [entry.value for entry in entries], edit)


async def _is_hopeless(space: Workspace, key: str, llm: LLM) -> bool:
    """A job that keeps failing while the model answers other prompts would hold up all that follow it."""
    strikes = ((await space.peek(key))[0] or 0) + 1
    async with space.edit(durable=False) as edit:
        edit.set(key, strikes)
    if strikes >= _STRIKES:
        with suppress(Exception):
            return bool(await ask(metered(llm, "probe", space.counts.observe_call), "Answer with the word OK."))
    return False
