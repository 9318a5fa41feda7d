"""The one answer to "has this changed since I looked?".

Whatever reads the store, runs a loader or keeps an index works from a state that may change meanwhile. The invariant
is that nothing made from an outdated state enters the tiers or the store. So such work first takes a `Watch`. Every
change, ours or another process's, passes through `Freshness.notify`, and the work looks at its watch in the same turn
of the loop in which it uses its result. A key that nobody watches costs a write one look-up.
"""

import enum
from collections.abc import Iterable, Iterator

from .._codec import paths
from .._model import Cause, Change, Position
from .delta import Delta, log_ops
from .interest import Interest

ALL_KEYS = ""  # no key is empty


class Role(enum.Enum):
    """What the watcher is doing, which decides the changes that it minds."""

    READ = enum.auto()  # a store read, whose result may enter the tiers only if nothing has happened to the key
    LOAD = enum.auto()  # a loader's run, which does not mind the old value being swept
    GUARD = enum.auto()  # a loader's queued result: our own later writes follow it in the buffer, so only others' count
    START = enum.auto()  # work that is still catching up, and so minds only this process's erasures
    INDEX = enum.auto()  # an index of all keys, which collects those that change, and breaks only if it cannot know


class Watch:
    """Learns what becomes of one key or log, or of a whole namespace's keys."""

    __slots__ = ("broken", "changed", "committed", "doubtful", "key", "path", "role", "tags")

    def __init__(self, path: bytes, key: str, role: Role = Role.READ, tags: tuple[str, ...] | None = None) -> None:
        self.path = path
        self.key = key
        self.role = role
        self.tags = tags  # None if they are not known yet, so that any tag may be one
        self.broken = False
        self.doubtful = False  # at the start: another process has erased the path, perhaps before the work began
        self.changed: set[str] | None = None  # for an index
        self.committed = 0  # for a log: our last commit that has changed it

    def tell(self, change: Change, foreign: bool) -> None:
        cause, role = change.cause, self.role
        if role is Role.START:
            self.broken |= cause is Cause.ERASED and not foreign
            self.doubtful |= cause is Cause.ERASED and foreign
        elif self.changed is not None and (cause is Cause.WRITTEN or cause is Cause.DROPPED):
            self.changed.update(change.names)
        elif cause is Cause.INVALIDATED and self.tags is not None and not set(self.tags).intersection(change.names):
            return
        elif (foreign or role is not Role.GUARD) and (cause is not Cause.DROPPED or role is Role.READ):
            self.broken = True


class Freshness:
    """The watches that are under way, and how far other processes' changes have been heard."""

    def __init__(self) -> None:
        self.position: Position = 0  # in the feed
        self.by_path: dict[bytes, dict[str, list[Watch]]] = {}
        self.interest: Interest | None = None

    def heard_up_to(self, watches: Iterable[Watch]) -> Position:
        """The position up to which all of these have been told of other processes' changes."""
        interest = self.interest
        if interest and interest.late and any(paths.partition(watch.path) in interest.late for watch in watches):
            return interest.since
        return self.position

    def add(self, watch: Watch) -> Watch:
        if self.interest is not None and watch.path not in self.by_path:
            self.interest.hold(watch.path)
        self.by_path.setdefault(watch.path, {}).setdefault(watch.key, []).append(watch)
        return watch

    def remove(self, watch: Watch) -> None:
        keys = self.by_path[watch.path]
        keys[watch.key].remove(watch)
        if not keys[watch.key]:
            del keys[watch.key]
            if not keys:
                del self.by_path[watch.path]
                if self.interest is not None:
                    self.interest.release(watch.path)

    def notify(self, change: Change, foreign: bool) -> None:
        for watch in self._concerned(change):
            watch.tell(change, foreign)

    def committed(self, deltas: tuple[Delta, ...], number: int, feed: tuple[int, int] | None) -> None:
        """Our own commit has landed. `feed` is the stretch of the feed that it took, which we need not read."""
        if feed is not None and feed[0] == self.position:
            self.position = feed[1]
        for watch in self._under([path for path in self.by_path if path.endswith(paths.LOGS)]):
            if log_ops(deltas, watch.path, watch.key):
                watch.committed = number

    def break_all(self) -> None:
        for watch in self._under(self.by_path):
            watch.broken |= watch.role is not Role.START
            watch.doubtful = True

    def _concerned(self, change: Change) -> Iterable[Watch]:
        cause, path, names = change
        if cause is Cause.ERASED:
            return self._under([at for at in self.by_path if path in map(paths.digest, paths.lineage(at))])
        if path.endswith(paths.BELOW):
            below = [at for at in self.by_path if at.startswith(paths.parent(path))]
            return [watch for watch in self._under(below) if watch.tags]
        keys = self.by_path.get(path)
        if keys is None:
            return ()
        if cause is Cause.CLEARED or cause is Cause.INVALIDATED:
            return self._under([path])
        return [watch for name in (*names, ALL_KEYS) for watch in keys.get(name, ())]

    def _under(self, watched_paths: Iterable[bytes]) -> Iterator[Watch]:
        return (watch for path in watched_paths for watches in self.by_path[path].values() for watch in watches)
