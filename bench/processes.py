"""Runs coroutine functions in fresh interpreters, whose memory and threads are theirs alone."""

import asyncio
import multiprocessing
import os
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from threading import BrokenBarrierError
from typing import Any

Job = Callable[[], Coroutine[Any, Any, Any]]  # a `functools.partial` of a module's function, so that it can be sent

_SPAWN = multiprocessing.get_context("spawn")
_barrier: Barrier


async def together(*jobs: Job) -> list[Any]:
    """Run the jobs at once, a process each. They keep in step with `rendezvous`."""
    loop, barrier = asyncio.get_running_loop(), _SPAWN.Barrier(len(jobs))
    with ProcessPoolExecutor(len(jobs), _SPAWN, _adopt, (barrier,)) as pool:
        try:
            return await asyncio.gather(*(loop.run_in_executor(pool, _run, job) for job in jobs))
        finally:
            barrier.abort()  # or the others would wait for ever for one that failed


async def alone(job: Job) -> Any:
    return (await together(job))[0]


async def on_all_cores(jobs: Iterable[Job]) -> list[Any]:
    """A process each, for jobs whose results don't depend on how fast they run."""
    cores = asyncio.Semaphore(min(os.cpu_count() or 1, 8))

    async def when_free(job: Job) -> Any:
        async with cores:
            return await alone(job)

    return await asyncio.gather(*map(when_free, jobs))


async def rendezvous() -> None:
    """Wait for the other jobs that were started together with this one."""
    try:
        await asyncio.to_thread(_barrier.wait)
    except BrokenBarrierError:
        raise RuntimeError("another process of this case failed") from None


def _adopt(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier


def _run(job: Job) -> Any:
    return asyncio.run(job())
