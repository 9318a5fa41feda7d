"""A worker process: `python -m tests.soak.worker STORE NAME SEED`. It takes the driver's orders from its input."""

import asyncio
import faulthandler
import gc
import logging
import os
import queue
import signal
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from random import Random

from tests.soak import calls, journal
from tieredmem import TieredMemError, TieredMemory

THREADS, LOOPS, TASKS = 2, 2, 3
ROLES = ["main", *(f"thread{n}" for n in range(THREADS)), *(f"task{n}.{m}" for n in range(LOOPS) for m in range(TASKS))]
MAY_BLOCK_A_LOOP = {"get", "items", "tail", "peek", "incr", "count_up", "flush"}
PATIENCE = 30


class CtrlC:
    """Raises `KeyboardInterrupt` only during a call, so that the journal stays whole."""

    armed = False

    @classmethod
    def handle(cls, *_):
        if cls.armed:
            cls.armed = False
            raise KeyboardInterrupt


class Complaints(logging.Handler):
    def __init__(self, process):
        super().__init__(logging.WARNING)
        self.process = process

    def emit(self, record):
        journal.write("logged", self.process, self.format(record)[:3000])


class Actor:
    def __init__(self, worker, role):
        self.worker, self.name = worker, f"{worker.name}/{role}"
        self.is_main, self.is_task = role == "main", role.startswith("task")
        self.random = Random(f"{worker.seed} {self.name}")
        self.forms = [calls.Calls(worker.mem, worker.functions, self.name, blocking) for blocking in (False, True)]
        self.steps = 0
        self.must_erase = False

    async def step(self):
        self.steps += 1
        name, *arguments = calls.choose(self.random, self.steps, self.worker.peers)
        if self.must_erase:  # an erasure may beat any write until one has returned
            name, arguments = "erase", [False]
        form = self.forms[(self.random.random() < 0.03 and name in MAY_BLOCK_A_LOOP) or not self.is_task]
        form.token = f"{self.name}#{self.steps}"
        journal.write("begin", self.name, name, arguments)
        began = time.time()  # the clock that leases follow
        try:
            outcome, result = "ok", await self.call(getattr(form, name), arguments)
        except (KeyboardInterrupt, asyncio.CancelledError) as error:
            outcome, result = type(error).__name__, None
        except TieredMemError as error:
            outcome, result = type(error).__name__, str(error)[:500]
        except Exception as error:
            outcome, result = type(error).__name__, traceback.format_exc()[-3000:]
        journal.write("end", self.name, outcome, result, time.time() - began)
        self.must_erase = name == "erase" and outcome != "ok"
        if outcome == "CancelledError" and asyncio.current_task().cancelling():
            raise asyncio.CancelledError
        assert outcome != "CancelledError", f"{name} was cancelled, but its task was not"

    async def call(self, function, arguments):
        if not self.is_main:
            return await calls.done(function(*arguments))
        try:
            CtrlC.armed = True
            return await calls.done(function(*arguments))
        finally:
            CtrlC.armed = False

    def step_blocking(self):
        with suppress(StopIteration):
            self.step().send(None)

    async def work(self):
        while True:
            await self.step()
            await asyncio.sleep(0)


class Worker:
    def __init__(self, mem, functions, name, seed):
        self.mem, self.functions, self.name, self.seed = mem, functions, name, seed
        self.peers = [f"{name}/main"]
        self.stopping = False
        self.threads = []
        self.actors = {role: Actor(self, role) for role in ROLES}

    def spawn(self, target, *arguments):
        self.threads.append(thread := threading.Thread(target=target, args=arguments))
        thread.start()

    def start(self):
        logging.getLogger("tieredmem").handlers = [Complaints(self.name)]
        for number in range(THREADS):
            self.spawn(self.run_thread, self.actors[f"thread{number}"])
        for number in range(LOOPS):
            self.spawn(self.run_loops, [self.actors[f"task{number}.{each}"] for each in range(TASKS)])

    def stop(self):
        self.stopping = True
        for thread in self.threads:
            thread.join()

    def run_thread(self, actor):
        while not self.stopping:
            actor.step_blocking()

    def run_loops(self, actors):
        random = Random(f"{self.seed} loops {actors[0].name}")
        while not self.stopping:
            asyncio.run(self.live_briefly(actors, random))
            journal.write("loop_ended", [actor.name for actor in actors])

    async def live_briefly(self, actors, random):
        """It cancels tasks at random, and leaves the last ones for `asyncio.run` to cancel."""
        tasks = {actor: asyncio.create_task(actor.work()) for actor in actors}
        for _ in range(random.randrange(1, 8)):
            await asyncio.sleep(random.uniform(0, 0.15))
            actor = random.choice(actors)
            tasks[actor].cancel()
            with suppress(asyncio.CancelledError):
                await tasks[actor]
            tasks[actor] = asyncio.create_task(actor.work())

    def fork(self, name):
        if pid := os.fork():
            self.spawn(lambda: journal.write("ended", name, "child", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
            return
        child = Worker(self.mem, self.functions, name, self.seed)
        child.peers = self.peers
        child.start()
        for _ in range(15):
            child.actors["main"].step_blocking()
        child.stop()
        sys.exit()


def resources():
    gc.collect()
    held = [f"thread {thread.name}" for thread in threading.enumerate()]
    with suppress(FileNotFoundError):
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):  # the listing's own
                held.append(f"descriptor {descriptor} {os.readlink(f'/proc/self/fd/{descriptor}')}")
    return set(held)


def check_leftovers(before):
    deadline = time.monotonic() + PATIENCE
    while (left := resources() - before) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left, f"left over after close: {sorted(left)}"


def read_orders(worker, orders):
    for line in open(0, "rb", buffering=0, closefd=False):  # noqa: SIM115  a buffer's lock would stay taken in a child
        order, *words = line.decode().split()
        if order == "peers":
            worker.peers = [f"{name}/{role}" for name in words for role in ROLES]
        else:
            orders.put((order, *words))
    os._exit(1)  # the driver is gone


def report_unraisable(event):
    """Ctrl-C can land in a finalizer, or between making a coroutine and starting it, in any program."""
    never_started = isinstance(event.exc_value, RuntimeWarning) and "never awaited" in str(event.exc_value)
    if not (isinstance(event.exc_value, KeyboardInterrupt) or never_started):
        sys.__unraisablehook__(event)


def main(store, name, seed):
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    signal.signal(signal.SIGINT, CtrlC.handle)
    sys.unraisablehook = report_unraisable
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    random = Random(f"{seed} {name}")
    entries = random.choice([10, 50, None])
    mem = TieredMemory(store, l1_entries=entries, l2_entries=entries, flush_interval=random.choice([0.005, 0.05, 0.5]))
    worker, orders = Worker(mem, calls.cached_functions(mem), name, seed), queue.SimpleQueue()
    threading.Thread(target=read_orders, args=(worker, orders), daemon=True).start()
    before = resources()
    worker.start()
    while True:
        while orders.empty():
            worker.actors["main"].step_blocking()
        order, *words = orders.get()
        if order != "fork":
            break
        worker.fork(*words)
    worker.stop()
    if order == "close":
        mem.sync.close()
        check_leftovers(before)


if __name__ == "__main__":
    main(*sys.argv[1:])
