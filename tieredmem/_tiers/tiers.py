"""L1 and L2 as one cache, with promotion, demotion and invalidation. A key is in at most one of them."""

from collections.abc import Iterator
from sys import getsizeof
from typing import Any

from msgpack import unpackb

from .._codec import paths
from .._codec.copies import copier
from .._codec.values import SCALARS, Codec
from .._stores.protocol import NEVER, Record
from .entry import MAIN, NOWHERE, SHED, UNDECODED, WEAK, WINDOW, Entry, Space, remove_key
from .l1 import L1
from .l2 import L2
from .score import weight

# What CPython spends beyond a key's and a value's own bytes, measured with tracemalloc: the entry, its record, their
# numbers, and their share of the dicts and of a heap and the ghosts (L1) or the LRU's tables (L2).
ENTRY_BYTES = 650
TAG_BYTES = 400
SPACE_BYTES = 700  # for each segment of a path, since its ancestors may exist for its sake alone
_SHED_ABOVE = 128  # a longer string is held once, and encoded again if it is demoted
_UNPACK_UP_TO = 16 * 1024  # walking a larger value would stall the loop
_SAME_WEIGHT = 0.25  # a rewrite that loses no more weight than this keeps its place in L1's heap

NO_VALUE: Any = object()


class Tiers:
    def __init__(self, codec: Codec, l1_bytes: int, l2_bytes: int, l1_entries: int | None, l2_entries: int | None):
        self._codec = codec
        self.l1 = L1(l1_bytes, l1_entries, self._demote)
        self.l2 = L2(l2_bytes, l2_entries, self._forget)
        self.spaces: dict[bytes, Space] = {}
        self.by_digest: dict[bytes, Space] = {}
        self._pinned: object = None  # keeps the weakly held value that was found last from dying before it is used

    def find(self, path: bytes, key: str) -> Entry | None:
        """Does not count as a use. The entry is valid until the tiers next change."""
        space = self.spaces.get(path)
        if space is None:
            return None
        entry = space.hot.get(key) or space.warm.get(key)
        if entry is not None and entry.place is WEAK:
            self._pinned = entry.ref and entry.ref()
            if self._pinned is None:
                self.discard(path, key)
                return None
        return entry

    def record(self, entry: Entry) -> Record | None:
        """With its data, which may mean encoding the value again."""
        record = entry.record
        if record is not None and record.data is SHED:
            value = entry.ref() if entry.ref is not None and entry.place is WEAK else entry.payload
            return record._replace(data=self._codec.encode(value))
        return record

    def take(self, entry: Entry) -> Any:
        """Count a hit on an entry that has a record, promote it, and return its value."""
        record = entry.record
        assert record is not None
        if entry.place is WINDOW or entry.place is MAIN:
            self.l1.use(entry, hit=True)
            if entry.expires != UNDECODED:
                return entry.payload if entry.decode is None else entry.decode(entry.payload)
            value = self._codec.decode(record.data)
            self.l1.resize(entry, self._load(entry, record, value, decoded=True))
            return value
        value = entry.ref and entry.ref()
        if value is None:
            value = self._codec.decode(record.data)
        else:
            record = self.record(entry) or record
            self._pinned = None
        self.l2.remove(entry)
        entry.size = self._load(entry, record, value, decoded=True)
        self._admit(entry, record.importance)
        return value

    def unpack(self, entry: Entry) -> None:
        """Keep a much-read dict or list decoded, so that a hit only copies it. That is for spare room only."""
        l1, data = self.l1, entry.payload
        if len(data) <= _UNPACK_UP_TO and 2 * l1.bytes < l1.max_bytes:
            template = unpackb(data)
            copy, size = copier(template)
            if l1.bytes + size <= l1.max_bytes:
                entry.payload, entry.decode = template, copy
                l1.resize(entry, entry.size + size)

    def put(self, path: bytes, key: str, record: Record, value: Any = NO_VALUE, decoded: bool = False) -> None:
        """`value` is what the record was encoded from, or with `decoded`, what it has just been decoded to."""
        entry = self._claim(path, key)
        size = self._load(entry, record, value, decoded)
        if record.tags:
            tagged = entry.space.tagged
            for tag in record.tags:
                tagged.setdefault(tag, {})[key] = None
        if entry.place is NOWHERE:
            entry.size = size
            self._admit(entry, record.importance)
        else:
            self._place(entry, size, record.importance)

    def put_absent(self, path: bytes, key: str) -> None:
        """Remember that the store has no such key. That is worth a place in L2, but not a value's place in L1."""
        self.discard(path, key)
        if self.l2.max_bytes:
            entry = Entry(self._space(path), key)
            entry.size = ENTRY_BYTES + getsizeof(key)
            self.l2.admit(entry)

    def put_derived(self, path: bytes, key: str, state: object, size: int, importance: float) -> None:
        """Keep state that is built from stored data, or note that it was used and has a new size."""
        entry = self._claim(path, key)
        entry.record, entry.payload, entry.expires = None, state, UNDECODED
        self._place(entry, size + ENTRY_BYTES + getsizeof(key), importance)

    def put_bulky(self, path: bytes, key: str, state: object, size: int) -> None:
        """Like `put_derived`, but in L2 if it fits: by value for each byte, L1 would always give it up first."""
        entry = self._claim(path, key)
        size += ENTRY_BYTES + getsizeof(key)
        entry.payload = state
        if entry.place is NOWHERE and self.l2.max_entries and size + entry.space.cost <= self.l2.max_bytes:
            entry.size = size
            self.l2.admit(entry)
        else:
            self._place(entry, size, 1.0)

    def touch(self, path: bytes, key: str, now: float, expires: float) -> None:
        entry = self.find(path, key)
        if entry is not None and entry.record is not None and entry.record.expires > now:
            entry.record = entry.record._replace(expires=expires)
            if entry.expires != UNDECODED:
                entry.expires = None if expires == NEVER else expires

    def discard(self, path: bytes, key: str) -> None:
        space = self.spaces.get(path)
        if space is not None and (entry := space.hot.get(key) or space.warm.get(key)) is not None:
            self._untag(entry)
            (self.l1 if key in space.hot else self.l2).remove(entry)
            self._prune(space)

    def discard_tag(self, path: bytes, tag: str) -> None:
        if (space := self.spaces.get(path)) is not None:
            for key in list(space.tagged.get(tag, ())):
                self.discard(path, key)

    def discard_space(self, path: bytes) -> None:
        if (space := self.spaces.get(path)) is not None:
            for key in (*space.hot, *space.warm):
                self.discard(path, key)

    def discard_tree(self, top: Space | None) -> None:
        if top is not None:
            for space in list(_walk(top)):
                self.discard_space(space.path)

    def reset(self) -> None:
        for space in self.spaces.values():
            space.hot.clear()  # handles may still point at it
            space.warm.clear()
            space.children.clear()
        self.spaces, self.by_digest, self._pinned = {}, {}, None
        self.l1.reset()
        self.l2.reset()

    def _claim(self, path: bytes, key: str) -> Entry:
        """The key's entry in L1, stripped of its tags, or else a new one that is in no tier."""
        space = self.spaces.get(path) or self._space(path)
        entry = space.hot.get(key)
        if entry is not None:
            if space.tagged:
                self._untag(entry)
            entry.ref = None
            return entry
        entry = space.warm.get(key)
        if entry is not None:
            self._untag(entry)
            self.l2.remove(entry)
        return Entry(space, key)

    def _load(self, entry: Entry, record: Record, value: Any, decoded: bool) -> int:
        """Make the entry ready for the hit path, if `value` shows how. Returns its size."""
        data = record.data
        size = ENTRY_BYTES + getsizeof(entry.key) + len(data)
        if record.tags:
            size += _tags_size(record)
        entry.record = record
        entry.expires = None if record.expires == NEVER else record.expires
        kind = type(value)
        if kind is dict or kind is list:
            entry.payload, entry.decode = data, self._codec.decoder(data)
        elif kind in SCALARS:
            entry.payload, entry.decode = value, None
            size += getsizeof(value)
            if len(data) > _SHED_ABOVE:
                entry.record = Record(SHED, *record[1:])
                size -= len(data)
        elif value is NO_VALUE or not (decoded or self._codec.is_immutable_object(value)):
            # Only a decoded copy is sure to be exactly what the store would give back.
            entry.payload, entry.decode, entry.expires = None, None, UNDECODED
        elif (held := self._codec.shared_size(value)) is None:
            entry.payload, entry.decode = data, self._codec.decode
        else:
            entry.payload, entry.decode = value, None
            size += held
            if self._codec.is_immutable_object(value):
                self.l2.watch(entry, value)
        return size

    def _place(self, entry: Entry, size: int, importance: float) -> None:
        if entry.place is WINDOW or entry.place is MAIN:
            new_weight = weight(importance, size)
            if new_weight > entry.weight - _SAME_WEIGHT and size + entry.space.cost <= self.l1.max_bytes:
                entry.weight = new_weight
                self.l1.use(entry, hit=False)
                self.l1.resize(entry, size)
                return
            # A heap can only correct a priority upwards.
            old, entry = entry, Entry(entry.space, entry.key)
            for field in ("record", "payload", "decode", "expires", "ref", "uses"):
                setattr(entry, field, getattr(old, field))
            self.l1.remove(old)
        entry.size = size
        self._admit(entry, importance)

    def _admit(self, entry: Entry, importance: float) -> None:
        if self.l1.fits(entry):
            entry.weight = weight(importance, entry.size)
            self.l1.admit(entry)
        else:
            self._demote(entry)

    def _demote(self, entry: Entry) -> None:
        record = entry.record
        if record is not None:
            if record.data is SHED and self.l2.max_bytes:
                record = entry.record = Record(self._codec.encode(entry.payload), *record[1:])
            entry.payload, entry.decode, entry.expires = None, None, UNDECODED
            entry.size = ENTRY_BYTES + getsizeof(entry.key) + len(record.data)
            if record.tags:
                entry.size += _tags_size(record)
        entry.uses = 0  # its ghost has them
        self.l2.admit(entry)

    def _forget(self, entry: Entry) -> None:
        space = entry.space
        if space.tagged:
            self._untag(entry)
        if not space.warm:
            self._prune(space)

    def _untag(self, entry: Entry) -> None:
        if entry.record is not None:
            tagged = entry.space.tagged
            for tag in entry.record.tags:
                remove_key(tagged[tag], entry.key)
                if not tagged[tag]:
                    remove_key(tagged, tag)

    def _space(self, path: bytes) -> Space:
        space = self.spaces.get(path)
        if space is None:
            parent = self._space(paths.parent(path)) if path else None
            cost = (SPACE_BYTES + len(path)) * path.count(b"\0")
            space = self.spaces[path] = Space(path, paths.digest(path), parent, cost)
            self.by_digest[space.digest] = space
            if parent is not None:
                parent.children[space] = None
        return space

    def _prune(self, space: Space) -> None:
        while not (space.hot or space.warm or space.children) and space.parent is not None:
            del self.spaces[space.path]
            self.by_digest.pop(space.digest, None)
            remove_key(space.parent.children, space)
            space = space.parent


def _tags_size(record: Record) -> int:
    return sum(TAG_BYTES + getsizeof(tag) for tag in record.tags)


def _walk(space: Space) -> Iterator[Space]:
    yield space
    for child in space.children:
        yield from _walk(child)
