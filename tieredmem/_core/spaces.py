"""The tree of the namespaces that have entries in RAM, and their tags."""

from collections.abc import Iterator

from .._codec import paths
from .entry import Entry, Space, remove_key
from .interest import Interest


class Spaces:
    """Finds a namespace by its path, or by the digest with which the feed tells of an erasure."""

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
            space = self.by_path[path] = Space(path, paths.digest(path), parent)
            self.by_digest[space.digest] = space
            if parent is not None:
                parent.children = parent.children or {}
                parent.children[space] = None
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
            remove_key(space.parent.children or {}, space)
            space = space.parent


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
    for child in list(space.children or ()) if below else ():
        yield from keys_in(child, True, tag)
