"""The one answer to "has this changed since I looked?".

Whatever reads the store, runs a loader or keeps an index works from a state that may change meanwhile. The invariant
is that nothing made from an outdated state enters the tiers or the store. So such work first takes a `Watch`. Every
change, ours or another process's, passes through `Freshness.notify`, and the work looks at its watch under the lock,
as it uses its result. A key that nobody watches costs a write one look-up.
"""

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator

from .._codec import paths
from .._model import Cause, Change, Position
from .delta import Delta, changes_log
from .interest import Interest

ALL_KEYS = ""  # no key is empty
_NO_KEY = "\0" * 2000  # too long for one, so that no write finds the watches that mind only erasures


class Role(enum.Enum):
    """What the watcher is doing, which decides the changes that it minds."""

    READ = enum.auto()  # a store read, whose result may enter the tiers only if nothing has happened to the key
    LOAD = enum.auto()  # a loader's run, which does not mind the old value being swept
    GUARD = enum.auto()  # a loader's queued result: our own later writes follow it in the buffer, so only others' count
    START = enum.auto()  # work that is still catching up, and so minds only this process's erasures
    INDEX = enum.auto()  # an index of all keys, which collects those that change, and breaks only if it cannot know


class Watch:
    """Learns what becomes of one key or log, or of a whole namespace's keys."""

    __slots__ = ("broken", "changed", "committed", "doubtful", "key", "path", "role", "tags", "topics")

    def __init__(self, path: bytes, key: str, role: Role = Role.READ, tags: tuple[str, ...] | None = None) -> None:
        self.path = path
        self.key = _NO_KEY if role is Role.START else key
        self.role = role
        self.tags = tags  # None if they are not known yet, so that any tag may be one
        self.broken = False
        self.doubtful = False  # at the start: another process has erased the path, perhaps before the work began
        self.changed: set[str] | None = None  # for an index
        self.topics: list[Hashable] | None = None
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

    def lose_track(self, guards: bool) -> None:
        """Mark the watch as in doubt, and as broken if its role calls for that, since anything may have changed."""
        self.broken |= self.role is not Role.START and (guards or self.role is not Role.GUARD)
        self.doubtful = True


class Wakeup(Watch):
    """Calls a function at any change to a namespace's keys."""

    __slots__ = ("_wake", "rung")

    def __init__(self, path: bytes, wake: Callable[[], None]) -> None:
        super().__init__(path, ALL_KEYS, Role.INDEX)
        self._wake = wake
        self.rung = False

    def ring(self) -> None:
        self.rung = True
        self._wake()

    def tell(self, change: Change, foreign: bool) -> None:
        self.ring()

    def lose_track(self, guards: bool) -> None:
        self.ring()


class Freshness:
    """The watches that are under way, and how far other processes' changes have been heard."""

    def __init__(self) -> None:
        self.position: Position = 0  # in the feed
        self.by_path: dict[bytes, dict[str, dict[Watch, None]]] = {}
        # Erasures and tags find their watches by topic. Most watches meet neither, so they are listed on demand.
        self._by_topic: dict[Hashable, dict[Watch, None]] = {}
        self._unlisted: dict[Watch, None] = {}
        self.interest: Interest | None = None

    def heard_up_to(self, watches: Iterable[Watch]) -> Position:
        """Return the position up to which all of these watches have been told of other processes' changes."""
        interest = self.interest
        if interest and interest.late and any(paths.partition(watch.path) in interest.late for watch in watches):
            return interest.since
        return self.position

    def add(self, watch: Watch) -> Watch:
        keys = self.by_path.get(watch.path)
        if keys is None:
            if self.interest is not None:
                self.interest.hold(watch.path)
            keys = self.by_path[watch.path] = {}
        keys.setdefault(watch.key, {})[watch] = None
        self._unlisted[watch] = None
        return watch

    def remove(self, watch: Watch) -> None:
        keys = self.by_path[watch.path]
        watches = keys[watch.key]
        del watches[watch]
        if watch.topics is None:
            self._unlisted.pop(watch, None)
        else:
            self._unlist(watch)
        if not watches:
            del keys[watch.key]
            if not keys:
                del self.by_path[watch.path]
                if self.interest is not None:
                    self.interest.release(watch.path)

    def notify(self, change: Change, foreign: bool) -> None:
        for watch in self._concerned(change):
            watch.tell(change, foreign)
            if watch.broken and watch.topics and watch.role is not Role.INDEX:  # it has nothing more to learn
                self._unlist(watch)

    def committed(self, deltas: tuple[Delta, ...], number: int, feed: tuple[int, int] | None) -> None:
        """Note that our own commit has landed.

        `feed` is the stretch of the feed that it took, which we need not read.
        """
        if feed is not None and feed[0] == self.position:
            self.position = feed[1]
        for watch in self._under([path for path in self.by_path if path.endswith(paths.LOGS)]):
            if changes_log(deltas, watch.path, watch.key):
                watch.committed = number

    def break_all(self, guards: bool = True) -> None:
        for watch in self._under(self.by_path):
            watch.lose_track(guards)

    def _concerned(self, change: Change) -> Iterable[Watch]:
        cause, path, names = change
        if cause is Cause.ERASED:
            return self._on_topics([path])
        if path.endswith(paths.BELOW):
            tagged = self._on_topics(names)
            return [watch for watch in tagged if watch.path.startswith(paths.parent(path))]
        keys = self.by_path.get(path)
        if keys is None:
            return ()
        if cause is Cause.INVALIDATED:
            return self._on_topics([(path, tag) for tag in (*names, None)])
        if cause is Cause.CLEARED:
            return self._under([path])
        return [watch for name in (*names, ALL_KEYS) for watch in keys.get(name, ())]

    def _on_topics(self, topics: Iterable[Hashable]) -> list[Watch]:
        """Return the watches on any of these topics.

        A topic is a path's digest, a tag, or a path with a tag or with None for any.
        """
        for watch in self._unlisted:
            watch.topics = list(map(paths.digest, paths.lineage(watch.path)))
            if watch.role is not Role.START:
                tags = (None,) if watch.tags is None else watch.tags
                watch.topics += [*(watch.tags or ()), *((watch.path, tag) for tag in tags)]
            for topic in watch.topics:
                self._by_topic.setdefault(topic, {})[watch] = None
        self._unlisted = {}
        return [watch for topic in topics for watch in self._by_topic.get(topic, ())]

    def _unlist(self, watch: Watch) -> None:
        topics, watch.topics = watch.topics, None
        for topic in topics or ():
            if (watches := self._by_topic.get(topic)) is not None:
                watches.pop(watch, None)
                if not watches:
                    del self._by_topic[topic]

    def _under(self, watched_paths: Iterable[bytes]) -> Iterator[Watch]:
        return (watch for path in watched_paths for watches in self.by_path[path].values() for watch in watches)
