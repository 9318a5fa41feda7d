"""Aids for testing programs that use tieredmem."""

from datetime import timedelta

__all__ = ["FakeClock"]


class FakeClock:
    """A clock that moves only when told to. Pass it as `clock=`, or assign it to `memory.clock`.

    Args:
        now: The time at which it starts, in seconds since 1970.

    Examples:
        >>> clock = FakeClock(100)
        >>> clock.advance(timedelta(minutes=1))
        >>> clock()
        160.0
    """

    def __init__(self, now: float = 1_700_000_000.0) -> None:
        self.now = float(now)

    def __call__(self) -> float:
        return self.now

    def advance(self, by: float | timedelta) -> None:
        """Move the clock.

        Args:
            by: Seconds or a `timedelta`. A negative amount moves it back.
        """
        self.now += by.total_seconds() if isinstance(by, timedelta) else by
