import asyncio
import signal
import sys


def exit_on_sigterm() -> None:
    """Make SIGTERM end the program as `sys.exit` does, so that memories are closed and their writes flushed.

    By default SIGTERM runs neither `finally` nor `atexit`. Call this once, from the main thread of a program whose
    framework does not already handle the signal.
    """

    def leave(number: int, _frame: object) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            sys.exit(128 + number)
        loop.call_soon_threadsafe(sys.exit, 128 + number)  # between callbacks, not in the middle of one

    signal.signal(signal.SIGTERM, leave)
