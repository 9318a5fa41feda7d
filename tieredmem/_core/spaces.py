"""The tree of the namespaces that have entries in RAM, and their tags."""

import re
from collections.abc import Iterator

from .._codec import paths
from .entry import Entry, Space, remove_key
from .interest import Interest

_NUMBER = re.compile(rb"(?:0|-?[1-9][0-9]{0,18})\0").fullmatch  # longer ones could be chosen to share a hash


class Spaces:
    """Finds a namespace by its path, by its names, or by the digest with which the feed tells of an erasure."""

    def __init__(self) -> None:
        self.by_path: dict[bytes, Space] = {}
        self.by_digest: dict[bytes, Space] = {}
        self.interest: Interest | None = None

    def follow(self, space: Space) -> None:
        space.followed = True
        if self.interest is not None:
            self.interest.hold(space.path)

    def make(self, path: bytes) -> Space:
        space = self.by_path.get(path)
        if space is None:
            parent = self.make(paths.parent(path)) if path else None
            name = None if parent is None else _name(path[len(parent.path) :])
            space = self.by_path[path] = Space(path, paths.digest(path), parent, name)
            self.by_digest[space.digest] = space
            if parent is not None:
                parent.children = parent.children or {}
                parent.children[name] = space
        return space

    def unlist(self, entry: Entry) -> None:
        """Also drops the namespaces that this leaves empty."""
        space = entry.space
        remove_key(space.entries, entry.key)
        while not (space.entries or space.children) and space.parent is not None:
            if space.followed and self.interest is not None:
                self.interest.release(space.path)
            del self.by_path[space.path]
            self.by_digest.pop(space.digest, None)
            remove_key(space.parent.children, space.name)
            space = space.parent


def _name(segment: bytes) -> int | str | bytes:
    """As a program would most likely write it, so that a handle finds its namespace without building the path."""
    if _NUMBER(segment):
        return int(segment[:-1])
    return paths.segment_name(segment) if paths.is_users(segment) else segment


def tag(entry: Entry) -> None:
    tagged = entry.space.tagged = entry.space.tagged or {}
    for name in entry.tags:
        tagged.setdefault(name, {})[entry.key] = None


def untag(entry: Entry) -> None:
    tagged = entry.space.tagged or {}
    for name in entry.tags:
        remove_key(tagged[name], entry.key)
        if not tagged[name]:
            remove_key(tagged, name)


def keys_in(space: Space, below: bool, tag: str | None) -> Iterator[tuple[bytes, str]]:
    """The tree may change while this is read."""
    for key in list(space.entries if tag is None else (space.tagged or {}).get(tag, ())):
        yield space.path, key
    for child in list(space.children.values()) if below else ():
        yield from keys_in(child, True, tag)
