"""Runs a test module's async function in another process, with a pipe to the test.

Workers are forked from a server that has only done the imports, which makes dozens of them affordable.
"""

import asyncio
import multiprocessing
import os
import sys
import traceback
import warnings

from tests.processes.scripts import HANG

if sys.platform == "win32":
    _context = multiprocessing.get_context("spawn")
else:
    _context = multiprocessing.get_context("forkserver")
    _context.set_forkserver_preload(["pytest", "tieredmem"])


class Pipe:
    def __init__(self, connection):
        self.connection = connection

    def send(self, message=None):
        self.connection.send(message)

    @property
    def has_message(self):
        return self.connection.poll()

    async def receive(self):
        async with asyncio.timeout(HANG):
            while not self.has_message:
                await asyncio.sleep(0.003)
        message = self.connection.recv()
        if isinstance(message, Exception):
            raise message
        return message

    async def ask(self, message=None):
        """Sends, and waits for the answer."""
        self.send(message)
        return await self.receive()


class Worker(Pipe):
    """Runs `await job(pipe, *args)`. What that returns or raises is the last message."""

    def __init__(self, job, *args):
        ours, theirs = _context.Pipe()
        super().__init__(ours)
        self._process = _context.Process(target=_main, args=(theirs, job, args), daemon=True)
        with theirs:
            self._process.start()
        self.pid = self._process.pid

    def signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self._process.kill()
        self._process.join(HANG)

    def last_words(self):
        """The messages that a dead worker left unread."""
        messages = []
        while True:
            try:
                messages.append(self.connection.recv())
            except (EOFError, ConnectionResetError, BrokenPipeError):
                return messages
            if isinstance(messages[-1], Exception):
                raise messages[-1]

    def close(self):
        self.kill()
        self._process.close()
        self.connection.close()


def _main(connection, job, args):
    warnings.simplefilter("error")
    try:
        connection.send(asyncio.run(job(Pipe(connection), *args)))
    except BaseException:
        connection.send(AssertionError(f"a worker failed:\n{traceback.format_exc()}"))


async def gather(workers):
    """The next message of each."""
    return [await worker.receive() for worker in workers]


async def race(workers, message=None):
    """Lets workers that wait in `ask` go at the same moment, and gives the next message of each."""
    await gather(workers)
    for worker in workers:
        worker.send(message)
    return await gather(workers)
