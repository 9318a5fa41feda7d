"""L1 and L2 as one cache: hits, promotion, demotion and invalidation. A key is in at most one of the two.

A hit only adds its entry to a list, and the policy hears of it later, before it next has to decide anything. As in
Caffeine, that read buffer is lossy: of thousands of hits in a row, only the newest count as uses.

A hit takes no lock, and all else here needs it. So an entry is marked as not ready while it is changed, and a hit
reads its parts with no call between them, where no other thread can come in. Writes that belong together are put
without their values, and so are not ready until a reader has taken the lock.

Dropping very many entries at once would hold the lock for long, so a large invalidation becomes a *purge*. It notes
the tick, and `find` drops any entry that it covers and that has not been written since. While one lasts, the gate stays
shut, so every read goes through `find`; and `purge_some` works through the rest.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Final, NamedTuple, Protocol

from .._codec.kinds import SCALARS
from .._codec.values import Codec
from .._model import NEVER, Record
from . import payloads
from .curve import FETCHED, HIT, WRITTEN, HitCurve
from .entry import MAIN, NO_SPACE, NOT_READY, NOWHERE, WEAK, WINDOW, Entry, Extra, Space, remove_key
from .interest import Interest
from .l1 import L1
from .l2 import L2, held_object
from .payloads import NO_VALUE
from .spaces import Spaces, keys_in, tag, untag
from .tuning import SAMPLE_MASK, SHARES, Tuner

MISS: Final[Any] = object()

_READS_COUNTED: Final = 2048  # of a run of hits
_TEMPLATE_AFTER: Final = 16  # uses: making a template costs about as much as that many hits then save
_TEMPLATE_BYTES: Final = 8 * 1024  # of values, at a time: well under a millisecond
_BUSY: Final = 4  # times as soon and as many, after a run so long that most of its uses go uncounted
_PURGE_STEP: Final = 512  # entries: a millisecond or two
_TUNE_EVERY: Final = 16  # admissions
_SAME_WORTH: Final = 0.78  # a rewrite that keeps this share of its importance for each byte keeps its place in L1
_ALIAS_BYTES: Final = 250
_MOST_ALIASES: Final = 4
_ANY_SPACE: Final = 2**19  # no namespace costs more


class View(Protocol):
    """State that is derived from stored data, and that the tiers hold like a value: a log's tail, or an index."""

    @property
    def bytes(self) -> int: ...

    @property
    def importance(self) -> float | None:
        """None puts it in L2 if it fits there: by value for each byte, L1 would always give a large one up first."""


class _Purge(NamedTuple):
    """An invalidation that has taken effect, though its entries are still being dropped."""

    tick: float
    path: bytes
    below: bool
    tag: str | None
    keys: Iterator[tuple[bytes, str]]
    where: Callable[[bytes], bool] | None

    def covers(self, entry: Entry) -> bool:
        at = entry.space.path
        there = at.startswith(self.path) if self.below else at == self.path
        there = there and (self.where is None or self.where(at))
        return there and entry.last <= self.tick and (self.tag is None or self.tag in entry.tags)


class Tiers:
    """The entries in RAM."""

    def __init__(
        self, codec: Codec, clock: Callable[[], float], l1: tuple[int, int | None], l2: tuple[int, int | None]
    ) -> None:
        """A tier's budgets are bytes, and perhaps entries."""
        self.clock = clock
        self.open = False  # the gate: hits need no further check
        self.reads: list[Entry] = []  # the read buffer. Handles keep a reference to it, so it is never replaced
        self._hits = 0  # those that have left it
        self.tick = 0.0  # requests so far. A float, because CPython allocates those faster than large ints
        self._codec = codec
        self._budgets = l1, l2
        self._make_empty()

    def _make_empty(self) -> None:
        l1, l2 = self._budgets
        self.l1 = L1(l1[0], 2**62 if l1[1] is None else l1[1], self._evicted, SHARES[-1])
        self.l2 = L2(l2[0], 2**62 if l2[1] is None else l2[1], self._forget)
        self.spaces = Spaces()
        self.purges: list[_Purge] = []
        self._tuner = Tuner(self.l1)
        self.curve = HitCurve(self.l1, self.l2)
        self._threshold = max(self._tuner.threshold, self.curve.threshold)  # of the larger of their samples
        self._until_tuning = 0
        self._pinned: object = None  # keeps the weakly held value that was found last from dying before it is used

    def start_afresh(self, interest: Interest | None) -> None:
        """Forget every entry, without relying on any of the bookkeeping."""
        self.open = False
        for space in self.spaces.by_path.values():
            for entry in space.entries.values():
                entry.deadline = NOT_READY
                for table, name in entry.extra.aliases if entry.extra is not None else ():
                    table.pop(name, None)
            space.entries.clear()
            if space.followed and self.spaces.interest is not None:
                self.spaces.interest.release(space.path)
        self._hits += len(self.reads)
        self.reads.clear()
        evictions = self.l1.evictions, self.l2.evictions
        self._make_empty()
        self.l1.evictions, self.l2.evictions = evictions
        self.spaces.interest = interest

    @property
    def l1_hits(self) -> int:
        """Safe from another thread: it may be short, and is never over."""
        return self._hits + len(self.reads)

    def hit(self, entry: Entry, checked: bool = False) -> Any:
        """Answer a read from L1, or return MISS if it needs the long way. `checked` stands in for the gate."""
        if self.open or checked:
            deadline, payload, decode = entry.deadline, entry.payload, entry.decode
            if deadline is None or deadline > self.clock():
                self.reads.append(entry)
                return payload if decode is None else decode(payload)
        return MISS

    def hit_all(self, entries: dict[str, Entry], keys: list[Any]) -> dict[str, Any] | None:
        """`hit` for all of these keys, or for none. The caller holds the lock."""
        if not self.open:
            return None
        try:
            hits = {key: entries[key if type(key) is not int else f"{key}"] for key in keys}
        except (KeyError, TypeError, ValueError):
            return None
        found, now = {}, None
        for key, entry in hits.items():
            if entry.deadline is not None and entry.deadline <= (now := now or self.clock()):
                return None
            found[key] = entry.payload if entry.decode is None else entry.decode(entry.payload)
        self.reads += hits.values()
        return found

    def count_reads(self, templates: bool = False) -> None:
        """Empty the read buffer. With `templates` it may make some, and so may evict."""
        count, l1 = len(self.reads), self.l1
        busy = _BUSY if count > _READS_COUNTED else 1
        spare, enough = _TEMPLATE_BYTES * templates * busy, _TEMPLATE_AFTER // busy
        entries = self.reads[max(0, count - _READS_COUNTED) : count]
        del self.reads[:count]
        self._hits += count
        tick = self.tick + (count - len(entries))
        for entry in [entry for entry in entries if not self._is_purged(entry)] if self.purges else entries:
            entry.last = tick = tick + 1.0
            entry.uses += 1
            if entry.sampled:
                self._sample(entry, _hash(entry), entry.size, entry.importance, HIT)
            if spare > 0 and entry.payload is entry.data and entry.uses >= enough and entry.data:
                spare -= len(entry.data)
                l1.resize(entry, entry.size + payloads.make_template(self._codec, entry, l1.bytes, l1.max_bytes))
        self.tick = tick

    def find(self, path: bytes, key: str) -> Entry | None:
        """Does not count as a use. The entry is valid until the tiers next change."""
        space = self.spaces.by_path.get(path)
        entry = None if space is None else space.entries.get(key)
        if entry is None:
            return None
        if entry.place is WEAK:
            self._pinned = held_object(entry)
        if (entry.place is WEAK and self._pinned is None) or (self.purges and self._is_purged(entry)):
            self._remove(entry)
            return None
        return entry

    def record(self, entry: Entry) -> Record | None:
        return payloads.record_of(self._codec, entry)

    def promote(self, entry: Entry) -> Any:
        """Return the value of a live entry that was not ready for `hit`, and make it so."""
        value = held_object(entry)
        data = entry.data or self._codec.encode(entry.payload if value is None else value)
        if value is None:
            value = self._codec.decode(data)
        self._pinned = None
        self.l2.remove(entry)
        self._hits += entry.place is not NOWHERE
        if self.reads:
            self.count_reads()
        self.tick = entry.last = self.tick + 1.0
        self._place(entry, data, value, True, entry.importance, HIT)
        return value

    def put(self, path: bytes, key: str, record: Record, value: Any = NO_VALUE, decoded: bool = False) -> None:
        """`value` is what the record was encoded from, or with `decoded`, what it has just been decoded to."""
        entry = self._claim(path, key)
        data, entry.version, expires, importance, stale, tags, _, maker = record
        entry.expires = NEVER if expires == NEVER else expires  # one object for all
        if stale or tags or maker:
            entry.extra = Extra(stale, tags, maker)
            tag(entry)
        self._place(entry, data, value, decoded, importance, FETCHED if decoded else WRITTEN)

    def restore(self, path: bytes, key: str, record: Record, uses: int) -> None:
        """Put back an entry from before a restart, with the uses that it had."""
        if self.find(path, key) is None:
            self._claim(path, key).uses = max(0, uses - 1)
            self.put(path, key, record)

    def put_absent(self, path: bytes, key: str) -> None:
        """Remember that the store has no such key. That is worth a place in L2, but not a value's place in L1."""
        self.discard(path, key)
        if self.l2.max_bytes:
            entry = self._claim(path, key)
            entry.size = payloads.encoded_size(entry, b"")
            self.l2.admit(entry)

    def put_view(self, path: bytes, key: str, view: View, outcome: int = WRITTEN) -> None:
        """Keep a view, or note that it was used and has a new size. `outcome` is for the hit curve."""
        entry = self._claim(path, key)
        size, importance = view.bytes + payloads.encoded_size(entry, b""), view.importance
        entry.payload = view
        if (key_hash := hash(key) ^ hash(path)) & SAMPLE_MASK < self.curve.threshold:
            self.curve.use(key_hash, size + entry.space.cost // len(entry.space.entries), outcome)
        if entry.place is not NOWHERE:
            self._update(entry, size, importance or 1.0)
            return
        entry.size, entry.importance = size, importance or 1.0
        if importance is None and self.l2.fits(entry):
            self.l2.admit(entry)
        else:
            self._admit(entry)

    def alias(self, entry: Entry, table: dict[Any, Entry], name: Any, size: int) -> None:
        """List the entry in `table` too, for as long as it stays as it is in L1. `name` takes `size` bytes."""
        if entry.deadline == NOT_READY or name in table:
            return
        extra = entry.extra = entry.extra or Extra()
        if len(extra.aliases) == _MOST_ALIASES:  # the oldest is likely to be of a function that is gone
            remove_key(*extra.aliases[0])
            extra.aliases = (*extra.aliases[1:], (table, name))
            table[name] = entry
        elif self._fits(entry.space, entry.size + size + _ALIAS_BYTES):
            extra.aliases += ((table, name),)
            table[name] = entry
            self.l1.resize(entry, entry.size + size + _ALIAS_BYTES)

    def note_lifetime(self, path: bytes, key: str, lifetime: float) -> None:
        entry = self.find(path, key)
        if entry is not None and entry.version:
            new = entry.extra is None
            entry.extra = entry.extra or Extra()
            entry.extra.lifetime = lifetime
            if new and (entry.place is WINDOW or entry.place is MAIN):
                self.l1.resize(entry, entry.size + payloads.EXTRA_BYTES)

    def touch(self, path: bytes, key: str, now: float, expires: float) -> None:
        entry = self.find(path, key)
        if entry is not None and entry.version and entry.expires > now:
            entry.expires = expires
            if entry.deadline != NOT_READY:
                entry.deadline = None if expires == NEVER else expires

    def discard(self, path: bytes, key: str) -> None:
        space = self.spaces.by_path.get(path)
        if space is not None and (entry := space.entries.get(key)) is not None:
            if entry.sampled:
                self.curve.forget(_hash(entry))
            self._remove(entry)

    def discard_all(
        self,
        space: Space | None,
        below: bool = False,
        tag: str | None = None,
        where: Callable[[bytes], bool] | None = None,
    ) -> None:
        """A namespace's entries, or those with a tag; with `below`, also in the namespaces under it."""
        if space is not None:
            self.open = False
            self.purges.append(_Purge(self.tick, space.path, below, tag, keys_in(space, below, tag), where))
            self.purge_some()

    def purge_some(self) -> None:
        if self.purges:
            keys = list(islice(self.purges[-1].keys, _PURGE_STEP))
            for path, key in keys:
                self.find(path, key)
            if len(keys) < _PURGE_STEP:
                self.purges.pop()
            self._pinned = None

    def _is_purged(self, entry: Entry) -> bool:
        return any(purge.covers(entry) for purge in self.purges)

    def _claim(self, path: bytes, key: str) -> Entry:
        """The key's entry, used just now, without its extras, not ready for hits, and in L1 or else in no tier."""
        if self.reads:
            self.count_reads()
        space = self.spaces.by_path.get(path) or self.spaces.make(path)
        entry = space.entries.get(key)
        if entry is None:
            entry = space.entries[key] = Entry(space, key)
            if not space.followed:
                self.spaces.follow(space)
        else:
            entry.deadline = NOT_READY
            self.l2.remove(entry)
            if entry.extra is not None:
                self._strip(entry)
        self.tick = entry.last = self.tick + 1.0
        return entry

    def _place(self, entry: Entry, data: bytes, value: Any, decoded: bool, importance: float, outcome: int) -> None:
        size = payloads.load(self._codec, entry, data, value, decoded)
        if entry.payload is value and type(value) not in SCALARS and self._codec.is_immutable_object(value):
            self.l2.watch(entry, value)
        key_hash = hash(entry.key) ^ hash(entry.space.path)
        entry.sampled = key_hash & SAMPLE_MASK < self._threshold
        if entry.sampled:
            self._sample(entry, key_hash, size, importance, outcome)
        if entry.place is NOWHERE:
            entry.size, entry.importance = size, importance
            self._admit(entry)
        else:
            self._update(entry, size, importance)

    def _sample(self, entry: Entry, key_hash: int, size: int, importance: float, outcome: int) -> None:
        if key_hash & SAMPLE_MASK < self._tuner.threshold:
            self._tuner.uses.append((key_hash, size, importance))
        if key_hash & SAMPLE_MASK < self.curve.threshold:
            self.curve.use(key_hash, size + entry.space.cost // (len(entry.space.entries) or 1), outcome)

    def _update(self, entry: Entry, size: int, importance: float) -> None:
        """For an entry in L1."""
        kept = entry.place is WINDOW or importance / size > _SAME_WORTH * entry.importance / entry.size
        if kept and (size <= entry.size or self._fits(entry.space, size)):
            entry.importance = importance
            entry.uses += 1
            self.l1.resize(entry, size)
            return
        new = entry.space.entries[entry.key] = Entry(entry.space, entry.key)  # a queue can only correct upwards
        new.data, new.version, new.expires, new.extra = entry.data, entry.version, entry.expires, entry.extra
        new.payload, new.decode, new.sampled, new.uses = entry.payload, entry.decode, entry.sampled, entry.uses
        new.size, new.importance, new.last, new.deadline = size, importance, entry.last, entry.deadline
        self._leave_l1(entry)
        self._admit(new)

    def _fits(self, space: Space, size: int) -> bool:
        return self.l1.max_entries > 0 and size + space.cost <= self.l1.max_bytes

    def _admit(self, entry: Entry) -> None:
        l1, space = self.l1, entry.space
        if not (l1.max_entries and l1.max_bytes - entry.size > _ANY_SPACE) and not self._fits(space, entry.size):
            self._demote(entry)
            self._tune()
            return
        entry.uses = (entry.uses or (l1.ghosts.uses_of(_hash(entry)) if l1.evictions else 0)) + 1
        if not space.in_l1:
            l1.bytes += space.cost
        space.in_l1 += 1
        l1.admit(entry)
        self._until_tuning -= 1
        if self._until_tuning < 0:
            self._tune()

    def _tune(self) -> None:
        self._until_tuning = _TUNE_EVERY
        self._tuner.tune()
        self.curve.adapt()
        self._threshold = max(self._tuner.threshold, self.curve.threshold)

    def _evicted(self, entry: Entry) -> None:
        self.l1.ghosts.remember(_hash(entry), entry.uses)
        self._uncharge(entry.space)
        self._demote(entry)

    def _uncharge(self, space: Space) -> None:
        space.in_l1 -= 1
        if not space.in_l1:
            self.l1.bytes -= space.cost

    def _demote(self, entry: Entry) -> None:
        if entry.extra is not None:
            _unalias(entry.extra)
        if entry.version:
            payloads.unload(self._codec, entry)
        entry.uses = 0  # its ghost has them
        self.l2.admit(entry)

    def _remove(self, entry: Entry) -> None:
        self.l2.remove(entry)
        self._forget(entry)
        if entry.place is not NOWHERE:
            self._leave_l1(entry)

    def _leave_l1(self, entry: Entry) -> None:
        entry.deadline = NOT_READY
        self._uncharge(entry.space)
        self.l1.remove(entry)
        entry.data = entry.payload = entry.decode = entry.extra = None
        entry.space, entry.key, entry.sampled = NO_SPACE, "", False

    def _forget(self, entry: Entry) -> None:
        if entry.extra is not None:
            self._strip(entry)
        self.spaces.unlist(entry)

    def _strip(self, entry: Entry) -> None:
        assert entry.extra is not None
        untag(entry)
        _unalias(entry.extra)
        entry.extra = None


def _unalias(extra: Extra) -> None:
    for table, name in extra.aliases:
        remove_key(table, name)
    extra.aliases = ()


def _hash(entry: Entry) -> int:
    return hash(entry.key) ^ hash(entry.space.path)
