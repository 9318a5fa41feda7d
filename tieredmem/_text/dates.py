"""Times as a model reads and writes them: local to the user, and with the weekday."""

from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

Timezone = str | tzinfo

HOUR, DAY = 3600.0, 86_400.0
LONG_SILENCE = HOUR  # after which a transcript or a prompt gives the time again


@dataclass(frozen=True, slots=True)
class Calendar:
    """Dates in one time zone, which is the machine's if it is None."""

    zone: tzinfo | None = None

    @classmethod
    def of(cls, timezone: Timezone | None) -> "Calendar":
        if timezone is None or isinstance(timezone, tzinfo):
            return cls(timezone)
        if not isinstance(timezone, str):
            raise TypeError(f"timezone must be a name or a tzinfo, not {type(timezone).__name__}")
        try:
            return cls(ZoneInfo(timezone))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"timezone must be a name such as 'Europe/Oslo', and {timezone!r} is unknown") from None

    def day(self, at: float) -> str:
        return self._written(at, "%a %Y-%m-%d")

    def moment(self, at: float) -> str:
        return self._written(at, "%A %Y-%m-%d %H:%M %Z")

    def _written(self, at: float, pattern: str) -> str:
        try:
            local = datetime.fromtimestamp(at, self.zone)
            return (local.astimezone() if self.zone is None and "%Z" in pattern else local).strftime(pattern).strip()
        except (OverflowError, OSError, ValueError):  # a program may give any finite time
            return "undated"

    def parse(self, text: str) -> float:
        """Read an ISO date or time, which is local unless it has a zone. Raises `ValueError` for anything else."""
        return self._timestamp(datetime.fromisoformat(text))

    def end_of_day(self, text: str) -> float:
        return self._timestamp(datetime.combine(date.fromisoformat(text[:10]), time.max))

    def _timestamp(self, moment: datetime) -> float:
        try:
            return moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()
        except (OverflowError, OSError):
            raise ValueError("the date is out of range") from None


def span(seconds: float) -> str:
    """Say how long a silence was, in whole hours or days."""
    count, unit = (round(seconds / DAY), "day") if seconds >= 2 * DAY else (round(seconds / HOUR), "hour")
    return f"{count} {unit}{'s' * (count != 1)}"
