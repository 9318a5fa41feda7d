"""Relates the servers' clocks to our monotonic one, to tell the time and to place an erasure among our writes."""

from time import monotonic, time
from typing import NamedTuple

from ..._model import NEVER

MARGIN = 0.025  # seconds. A reading whose round trip is shorter than this is exact enough

_DRIFT = 0.001  # twice what NTP lets a clock be slewed by
_UNREAD = 60.0  # seconds that a commit may be on its way to a server whose clock has not been read


class Reading(NamedTuple):
    """A server's time in microseconds, and when we asked for it and got it."""

    time: int
    asked: float
    answered: float

    @property
    def round_trip(self) -> float:
        return self.answered - self.asked

    def moment_of(self, earlier: int) -> float:
        """Return our time for an earlier one of the server's. It is late by at most the round trip."""
        return self.answered - (self.time - earlier) / 1e6


class ServerClock:
    """The server's time in seconds, which no change to this machine's clock affects. Until it is read, it is ours."""

    __slots__ = ("_offset", "_read_at", "correction")

    def __init__(self) -> None:
        self._offset = time() - monotonic()
        self._read_at = -NEVER
        self.correction: float | None = None  # what the first reading has added

    def __call__(self) -> float:
        return monotonic() + self._offset

    @property
    def age(self) -> float:
        return monotonic() - self._read_at

    def adjust(self, reading: Reading) -> None:
        """Move by as little as agrees with a reading, so that a slow reply moves nothing."""
        least, most = reading.time / 1e6 - reading.answered, reading.time / 1e6 - reading.asked
        before, self._offset, self._read_at = self._offset, min(max(self._offset, least), most), reading.answered
        if self.correction is None:
            self.correction = self._offset - before


def horizon(reading: Reading | None, issued: float) -> tuple[int, int]:
    """Return a time of the server's that is no later than `issued`, and the age of `issued`, both in microseconds.

    The server goes by the earlier of the two. The first holds however long the request is on its way, and the second
    if the server's clock has been set back since the reading.
    """
    if issued == NEVER:
        return 2**53, 0
    age = monotonic() - issued
    if reading is None:
        return 2**53, int((age + _UNREAD) * 1e6)
    later = issued - reading.answered
    return reading.time + int((later - abs(later) * _DRIFT) * 1e6), int(age * 1e6)
