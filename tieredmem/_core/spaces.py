"""The tree of the namespaces that have entries in RAM, and their tags."""

import re
from collections.abc import Iterator

from .._codec import paths
from .entry import Space, remove_key, shrink
from .interest import Interest

_NUMBER = re.compile(rb"(?:0|-?[1-9][0-9]{0,18})\0").fullmatch  # longer ones could be chosen to share a hash


class Spaces:
    """Finds a namespace by its path, by its names, or by the digest with which the feed tells of an erasure."""

    def __init__(self) -> None:
        self.by_path: dict[bytes, Space] = {}
        self.by_digest: dict[bytes, Space] = {}
        self.interest: Interest | None = None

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

    def enlist(self, space: Space, key: str, tags: tuple[str, ...]) -> None:
        """Note that a key is about to enter a tier."""
        if not space.followed:
            space.followed = True
            if self.interest is not None:
                self.interest.hold(space.path)
        if tags:
            tagged = space.tagged = space.tagged or {}
            for tag in tags:
                tagged.setdefault(tag, {})[key] = None

    def untag(self, space: Space, key: str, tags: tuple[str, ...]) -> None:
        for tag in tags:
            assert space.tagged is not None
            remove_key(space.tagged[tag], key)
            if not space.tagged[tag]:
                remove_key(space.tagged, tag)

    def unlist(self, space: Space, key: str, tags: tuple[str, ...]) -> None:
        """Note that a key has left the tiers, and drop the namespaces that this leaves empty."""
        if tags:
            self.untag(space, key, tags)
        shrink(space.warm)
        while not (space.entries or space.warm or space.children) and space.parent is not None:
            if space.followed and self.interest is not None:
                self.interest.release(space.path)
            del self.by_path[space.path]
            self.by_digest.pop(space.digest, None)
            remove_key(space.parent.children, space.name)
            space = space.parent


def _name(segment: bytes) -> int | str | bytes:
    """Return a segment's name as a program would most likely write it.

    That lets a handle find its namespace without building the path.
    """
    if _NUMBER(segment):
        return int(segment[:-1])
    return paths.segment_name(segment) if paths.is_users(segment) else segment


def keys_in(space: Space, below: bool, tag: str | None) -> Iterator[tuple[bytes, str]]:
    """Yield the path and key of a namespace's cached entries, or of those with a tag; with `below`, also under it.

    The tree may change while this is read.
    """
    for key in [*space.entries, *space.warm] if tag is None else list((space.tagged or {}).get(tag, ())):
        yield space.path, key
    for child in list(space.children.values()) if below else ():
        yield from keys_in(child, True, tag)
