"""The steps in the life of a queue's job, each computed by an atomic.

A worker *claims* a job, which moves it to the time when it should come back if that worker dies. The worker then holds
a lock in the job's name, whose lease is renewed like any other. The invariant is that nobody claims a job while that
lease is live, and that a worker begins only if its claim still stands once it has the lock.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._codec import paths
from .._model import Address, Clear, Op, Put, Record, versions
from .atomics import Snapshot
from .cache import Cache
from .ordered import Ordered, Row

Due = Callable[[float], float]  # from the time now to when a job falls due

_LONGEST_PAUSE = 3600.0  # seconds, unless the first is longer
_DIED = "its worker died or stalled"


class Policy(NamedTuple):
    """The options of `Namespace.queue`."""

    max_attempts: int
    backoff: float
    lease: float

    def pause_after(self, attempts: int) -> float:
        return min(self.backoff * 2.0 ** min(attempts - 1, 64), max(self.backoff, _LONGEST_PAUSE))


class Claim(NamedTuple):
    """A job that one worker may begin."""

    name: str
    row: Row


class Round(NamedTuple):
    """What came of a look at the jobs that were due."""

    claims: list[Claim]
    retried: int  # of those whose worker had died
    failed: int


def _new_row(id: Any, due: float, put: list[Any]) -> Row:
    return {"id": id, "due": due, "next": due, "put": put, "attempts": 0, "claim": None, "error": None, "failed": False}


def lock_name(name: str) -> str:
    return "job " + name


class Jobs:
    """One queue's jobs. Their values lie apart from their rows, so that no step decodes or rewrites one."""

    def __init__(self, cache: Cache, path: bytes, policy: Policy) -> None:
        self.rows = Ordered(cache, path)
        self.values = path + paths.JOB_VALUES
        self.policy = policy
        self._cache = cache

    def now(self) -> float:
        return self._cache.time.shared()

    def lease_of(self, name: str) -> Address:
        return paths.lease_address(self.rows.path, "=" + lock_name(name))

    def put(self, state: Snapshot, id: Any, name: str, value: Record, due: float, put: list[Any]) -> list[Op]:
        row = _new_row(id, due, put)
        return [*self.rows.change(state, [(name, self.rows.get(state, name), row)]), Put(self.values, name, value)]

    def remove(self, state: Snapshot, name: str, row: Row) -> list[Op]:
        return [*self.rows.change(state, [(name, row, None)]), Put(self.values, name, None)]

    def clear(self) -> list[Op]:
        return [*self.rows.clear(), Clear(self.values)]

    def claim(self, state: Snapshot, names: Sequence[str], wanted: int) -> tuple[list[Op], Round]:
        """Claim the first of these jobs that are still due."""
        now, policy = self.now(), self.policy
        changes: list[tuple[str, Row, Row]] = []
        claims: list[Claim] = []
        retried = failed = 0
        for name in names:
            if len(claims) == wanted:
                break
            old = self.rows.get(state, name)
            if old is None or old["failed"] or old["next"] > now:
                continue
            has_died = old["claim"] is not None
            if (lease := state.get(*self.lease_of(name), now)) is not None:  # a long job, or one that replaces it
                new = old | {"next": lease.expires + (policy.pause_after(old["attempts"]) if has_died else 0)}
            elif has_died and old["attempts"] >= policy.max_attempts:
                new, failed = old | {"next": now, "claim": None, "error": _DIED, "failed": True}, failed + 1
            else:
                attempts, retried = old["attempts"] + 1, retried + has_died
                back = now + policy.lease + policy.pause_after(attempts)
                new = old | {"next": back, "attempts": attempts, "claim": versions.next()}
                if has_died:
                    new |= {"due": old["next"], "error": _DIED}
                claims.append(Claim(name, new))
            changes.append((name, old, new))
        return self.rows.change(state, changes), Round(claims, retried, failed)

    def give_back(self, state: Snapshot, claim: Claim) -> tuple[list[Op], bool]:
        """Undo a claim whose job has not begun."""
        undone = {"next": claim.row["due"], "attempts": claim.row["attempts"] - 1, "claim": None}
        return self._end(state, claim, claim.row | undone)

    def finish(self, state: Snapshot, claim: Claim, again: Due | None) -> tuple[list[Op], bool]:
        """Remove a job that is done, or start it afresh."""
        if again is None:
            return self._end(state, claim, None)
        now = self.now()
        return self._end(state, claim, _new_row(claim.row["id"], again(now), [now, versions.next()]))

    def fail(self, state: Snapshot, claim: Claim, error: str) -> tuple[list[Op], bool]:
        """Have a job whose block has raised come back later, or after its last attempt, wait among the failed."""
        failed = claim.row["attempts"] >= self.policy.max_attempts
        due = self.now() + (0 if failed else self.policy.pause_after(claim.row["attempts"]))
        return self._end(
            state, claim, claim.row | {"due": due, "next": due, "claim": None, "error": error, "failed": failed}
        )

    def _end(self, state: Snapshot, claim: Claim, new: Row | None) -> tuple[list[Op], bool]:
        """Return the writes that end a claim, and whether it still stood."""
        name, old = claim.name, self.rows.get(state, claim.name)
        if old is None:
            return [], False
        if old["claim"] == claim.row["claim"]:
            return self.remove(state, name, old) if new is None else self.rows.change(state, [(name, old, new)]), True
        has_waited = old["claim"] is None and not old["failed"] and old["next"] != old["due"]  # for our lease
        return self.rows.change(state, [(name, old, old | {"next": old["due"]})]) if has_waited else [], False
