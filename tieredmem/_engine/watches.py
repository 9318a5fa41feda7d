"""Lets slow work find out that what it started from has changed, at no cost to keys that nobody is waiting on."""

import enum
from collections.abc import Iterable, Iterator, Sequence

from .._codec import paths
from .._stores.changes import Cause, Change


class Role(enum.Enum):
    READ = enum.auto()  # a store read, whose result may enter the tiers only if nothing has happened to the key
    LOAD = enum.auto()  # a loader's run, which does not mind the old value being swept
    GUARD = enum.auto()  # a loader's queued result: our own later writes follow it in the buffer, so only others' count
    START = enum.auto()  # work that is still catching up, and so minds only this process's erasures


class Watch:
    __slots__ = ("broken", "key", "path", "role", "tags")

    def __init__(self, path: bytes, key: str, role: Role, tags: tuple[str, ...] | None) -> None:
        self.path = path
        self.key = key
        self.role = role
        self.tags = tags  # None if they are not known yet, so that any tag may be one
        self.broken = False


class Watches:
    def __init__(self) -> None:
        self.by_path: dict[bytes, dict[str, list[Watch]]] = {}

    def add(self, path: bytes, key: str, role: Role = Role.READ, tags: tuple[str, ...] | None = None) -> Watch:
        watch = Watch(path, key, role, tags)
        self.by_path.setdefault(path, {}).setdefault(key, []).append(watch)
        return watch

    def remove(self, watch: Watch) -> None:
        keys = self.by_path[watch.path]
        keys[watch.key].remove(watch)
        if not keys[watch.key]:
            del keys[watch.key]
            if not keys:
                del self.by_path[watch.path]

    def notify(self, change: Change, foreign: bool) -> None:
        spared = Role.GUARD if not foreign else None
        for watch in self._concerned(change):
            if watch.role is Role.START:
                watch.broken |= change.cause is Cause.ERASED and not foreign
            elif watch.role is not spared and (change.cause is not Cause.DROPPED or watch.role is Role.READ):
                watch.broken = True

    def break_all(self) -> None:
        for watch in self._under(self.by_path):
            watch.broken |= watch.role is not Role.START

    def _concerned(self, change: Change) -> Iterable[Watch]:
        cause, path, names = change
        if cause is Cause.ERASED:
            return self._under([at for at in self.by_path if path in map(paths.digest, paths.lineage(at))])
        keys = self.by_path.get(path)
        if keys is None:
            return ()
        if cause is Cause.CLEARED:
            return self._under([path])
        if cause is Cause.INVALIDATED:
            return (watch for watch in self._under([path]) if _may_have(watch.tags, names))
        return (watch for name in names for watch in keys.get(name, ()))

    def _under(self, watched_paths: Iterable[bytes]) -> Iterator[Watch]:
        return (watch for path in watched_paths for watches in self.by_path[path].values() for watch in watches)


def _may_have(tags: tuple[str, ...] | None, names: Sequence[str]) -> bool:
    return tags is None or any(tag in names for tag in tags)
