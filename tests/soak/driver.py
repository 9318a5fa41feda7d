"""Keeps workers running on one store, disturbs them, and hands their journal to the oracle.

The seed fixes each actor's calls and each worker's disturbances. How they interleave is up to the scheduler.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from itertools import count
from random import Random

from tests.processes.scripts import HANG, ROOT
from tests.soak import journal
from tests.soak.calls import LEASE
from tests.soak.oracle import Oracle
from tieredmem import TieredMemory

ENDINGS = ["sigterm", "kill", "close", "exit"]


class Stopped(Exception):
    """There is a fault, so going on would only bury it."""


class Worker:
    """One life of a worker process. Each disturbance and each ending is a method."""

    def __init__(self, soak, name):
        self.soak, self.oracle, self.name = soak, soak.oracle, name
        self.random = Random(f"{soak.seed} driver {name}")
        self.process = subprocess.Popen(
            [sys.executable, "-W", "error", "-m", "tests.soak.worker", str(soak.store), name, str(soak.seed)],
            env=os.environ | {"PYTHONPATH": str(ROOT), journal.VARIABLE: str(soak.journal)},
            cwd=ROOT,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[soak.journal],
            start_new_session=True,
        )
        self.output = bytearray()
        self.listener = threading.Thread(target=self.listen)
        self.listener.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.returncode is None or self.listener.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.listener.join()
        self.process.__exit__(*error)
        self.oracle.expect(not self.output, "silent workers", self.name)
        if self.output:
            self.oracle.faults.append(self.output.decode(errors="replace")[:20_000])

    def listen(self):
        while chunk := self.process.stdout.read(4096):
            self.output += chunk

    def order(self, *words):
        self.process.stdin.write(" ".join(words).encode() + b"\n")

    def wait(self, what, happened):
        deadline = time.monotonic() + HANG
        while not happened():
            if self.oracle.faults or (self.process.poll() is not None and self.output):
                raise Stopped
            if time.monotonic() > deadline:
                self.oracle.faults.append(f"{self.name} hangs: waited for {what}")
                with suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGUSR1)  # it prints its stacks
                time.sleep(1)
                raise Stopped
            time.sleep(0.01)

    def let_work(self):
        """Until every call that is under way has ended, and some more."""
        self.order("peers", *self.soak.living.values())
        goal = self.oracle.steps[self.name] + self.random.randrange(50, 250)
        self.wait("progress", lambda: self.oracle.steps[self.name] >= goal)
        for call in [actor.call for actor in self.oracle.processes[self.name]]:
            self.wait(call, lambda call=call: call is None or call.outcome)

    def sigstop(self):
        """If it can, while one of its threads holds a lock, and often for longer than the lease."""
        for _ in range(200):
            calls = [actor.call for actor in self.oracle.processes[self.name] if "task" not in actor.name]
            if any(call and call.entered and not call.left for call in calls):
                break
            time.sleep(0.002)
        self.process.send_signal(signal.SIGSTOP)
        time.sleep(self.random.choice([0.1, 1.2]) * LEASE)
        self.process.send_signal(signal.SIGCONT)

    def sigint(self):
        for _ in range(30):
            self.process.send_signal(signal.SIGINT)
            time.sleep(self.random.uniform(0, 0.02))

    def fork(self):
        child = f"{self.name}-child"
        self.order("fork", child)
        self.wait("its child", lambda: child in self.oracle.gone)

    def full_disk(self):
        """Python ignores SIGXFSZ, so a write past the limit fails as on a full disk."""
        self.soak.note("disk_full", self.name)
        before = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE)
        limit = self.random.choice([0, 50_000, 1_000_000])
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (limit, before[1]))
        time.sleep(self.random.uniform(0.1, 0.6))
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, before)
        self.soak.note("disk_freed", self.name)

    def end(self, how):
        if how in ("close", "exit"):
            self.order(how)
        else:
            self.process.send_signal(signal.SIGKILL if how == "kill" else signal.SIGTERM)
        self.wait(f"its end by {how}", lambda: self.process.poll() is not None)
        self.soak.note("ended", self.name, how, self.process.returncode)


class Soak:
    def __init__(self, store, kind, *, seed, steps, workers=3):
        self.store, self.seed, self.steps, self.workers = store, seed, steps, workers
        self.disturbances = ["sigstop", "sigint", "fork"]
        if kind == "sqlite" and hasattr(resource, "prlimit"):
            self.disturbances.append("full_disk")
        self.oracle = Oracle(one_order=kind != "cluster")
        self.done = Counter()
        self.living = {}
        self.lives = count()

    def note(self, *event):
        journal.write(*event, to=self.journal)

    def run(self):
        began = time.monotonic()
        reading, self.journal = os.pipe()
        reader = threading.Thread(target=self.read_journal, args=[reading])
        keepers = [threading.Thread(target=self.keep_a_worker, args=[place]) for place in range(self.workers)]
        for thread in [reader, *keepers]:
            thread.start()
        try:
            for thread in keepers:
                thread.join()
        except BaseException:
            self.oracle.faults.append("the test was interrupted")  # which stops the keepers
            raise
        finally:
            for thread in keepers:
                thread.join()
            os.close(self.journal)
            reader.join()
        self.seconds = time.monotonic() - began
        if not self.oracle.faults:
            with TieredMemory(self.store, registry=None).sync as mem:
                self.oracle.check_the_end(mem)
        return self.oracle.faults

    def read_journal(self, descriptor):
        with open(descriptor, "rb") as lines:
            for line in lines:
                try:
                    self.oracle.see(*json.loads(line))
                except Exception:
                    self.oracle.faults.append(f"the oracle failed at {line}: {traceback.format_exc()}")

    def keep_a_worker(self, place):
        try:
            while not self.oracle.faults:
                life = next(self.lives)
                if life >= 1.5 * len(ENDINGS) and self.oracle.steps.total() >= self.steps:
                    break
                self.live(place, life)
        except Stopped:
            pass
        except Exception:
            self.oracle.faults.append(f"the driver failed: {traceback.format_exc()}")

    def live(self, place, life):
        self.living[place] = name = f"w{life}"
        with Worker(self, name) as worker:
            worker.let_work()
            for disturbance in worker.random.sample(self.disturbances, len(self.disturbances)):
                getattr(worker, disturbance)()
                self.done[disturbance] += 1
                worker.let_work()
            worker.end(ending := ENDINGS[life % len(ENDINGS)])
            self.done[ending] += 1

    def summary(self):
        def listing(counts):
            return ", ".join(f"{number:,} {what}" for what, number in counts.most_common())

        steps = self.oracle.steps.total()
        return (
            f"Seed {self.seed}: {steps:,} steps in {self.seconds:.0f} s ({steps / self.seconds:.0f} a second) by "
            f"{len(self.oracle.actors):,} threads and tasks in {len(self.oracle.steps)} processes. "
            f"Disturbances and endings: {listing(self.done)}. Outcomes of calls: {listing(self.oracle.outcomes)}. "
            f"Checked: {listing(self.oracle.checked)}. Faults: {len(self.oracle.faults)}."
        )
