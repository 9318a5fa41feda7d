"""L1 and L2 as one cache: hits, promotion, demotion and invalidation. A key is in at most one of the two.

A hit in L1 only adds its entry to a list, and the policy hears of it later, before it next has to decide anything.
As in Caffeine, that read buffer is lossy: of thousands of hits in a row, only the newest count as uses.

Such a hit takes no lock, and all else here needs it. So an entry is marked as not ready while it is changed, and a hit
reads its parts with no call between them, where no other thread can come in. Writes that belong together are put
without their values, and so are not ready until a reader has taken the lock.

Once L1 is full, a write of an ordinary key that nobody has asked for starts in L2. `admission.py` decides about keys
that are read.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any, Final, Protocol

from .._codec.kinds import SCALARS
from .._codec.values import Codec
from .._model import ANYONE, NEVER, Record
from . import payloads
from .admission import Admission
from .curve import FETCHED, HIT, WRITTEN, HitCurve
from .delta import UNKNOWN
from .entry import ENTRY_BYTES, NO_SPACE, NOT_READY, NOWHERE, WINDOW, Entry, Extra, Space, remove_key
from .held import ABSENT, CAME, DATA, EXPIRES, IMPORTANCE, MAKER, REF, SIZE, STALE, TAGS, VERSION, Held
from .interest import Interest
from .l1 import L1
from .l2 import L2
from .payloads import NO_VALUE
from .purges import Purge, is_purged
from .spaces import Spaces, keys_in
from .tuning import SAMPLE_MASK, SHARES, Tuner

MISS: Final[Any] = object()

_READS_COUNTED: Final = 2048  # of a run of hits
_TEMPLATE_AFTER: Final = 16  # uses: making a template costs about as much as that many hits then save
_TEMPLATE_BYTES: Final = 8 * 1024  # of values, at a time: well under a millisecond
_BUSY: Final = 4  # times as soon and as many, after a run so long that most of its uses go uncounted
_PURGE_STEP: Final = 512  # entries: a millisecond or two
_ADMISSION_WORK: Final = 16  # times that of a write into L2
_TUNE_EVERY: Final = 16 * _ADMISSION_WORK
_SAME_WORTH: Final = 0.78  # a rewrite that keeps this share of its importance for each byte keeps its place in L1
_ALIAS_BYTES: Final = 250
_MOST_ALIASES: Final = 4
_ORDINARY: Final = 0.5  # the default importance


class View(Protocol):
    """State that is derived from stored data, and that the tiers hold like a value: a log's tail, or an index."""

    @property
    def bytes(self) -> int: ...

    @property
    def importance(self) -> float | None:
        """Return the view's importance, or None to put it in L2 if it fits there.

        By value for each byte, L1 would always give a large one up first.
        """


class Tiers:
    """The entries in RAM."""

    def __init__(
        self, codec: Codec, clock: Callable[[], float], l1: tuple[int, int | None], l2: tuple[int, int | None]
    ) -> None:
        """Set up empty tiers. A tier's budgets are bytes, and perhaps entries."""
        self.clock = clock
        self.open = False  # the gate: hits need no further check
        self.reads: list[Entry] = []  # the read buffer. Handles keep a reference to it, so it is never replaced
        self._hits = 0  # those that have left it
        self.l2_hits = 0
        self.tick = 0.0  # requests so far. A float, because CPython allocates those faster than large ints
        self._codec = codec
        self._budgets = l1, l2
        self._make_empty()

    def _make_empty(self) -> None:
        l1, l2 = self._budgets
        self.spaces = Spaces()
        self.l1 = L1(min(l1[0], 2**62), 2**62 if l1[1] is None else min(l1[1], 2**62), self._evicted, SHARES[-1])
        self.l2 = L2(min(l2[0], 2**62), 2**62 if l2[1] is None else min(l2[1], 2**62), self.spaces)
        self.purges: list[Purge] = []
        self._tuner = Tuner(self.l1)
        self.curve = HitCurve(self.l1, self.l2)
        self._note_thresholds()
        self._until_tuning = 0
        self._admission = Admission(self.l1, self.l2, self._hits, self.l2_hits)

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

    # Reading

    @property
    def l1_hits(self) -> int:
        """Return the number of hits in L1. Safe without the lock: it may be short, and is never over."""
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
        """Answer all of these keys from L1, or else return None. The caller holds the lock."""
        if not self.open:
            return None
        hits, found, now = [], {}, 0.0
        for key in keys:
            try:
                entry = entries[key if type(key) is not int else f"{key}"]
            except (KeyError, TypeError, ValueError):
                return None
            if entry.deadline is not None:
                now = now or self.clock()
                if entry.deadline <= now:
                    return None
            if key not in found:
                found[key] = entry.payload if entry.decode is None else entry.decode(entry.payload)
                hits.append(entry)
        self.reads += hits
        return found

    def hit_l2(self, path: bytes, key: str) -> Any:
        """Answer a read from L2, or return MISS if that has no live value."""
        space = self.spaces.by_path.get(path)
        if space is None:
            return MISS
        held = space.warm.get(key)
        if held is None or not held[VERSION] or (self.purges and self._held(space, key) is None):
            return MISS
        if held[EXPIRES] != NEVER and held[EXPIRES] <= self.clock():
            return MISS
        data, value = held[DATA], None if held[REF] is None else held[REF]()
        if value is not None:
            data = data or self._codec.encode(value)
        elif data is None:
            return MISS
        else:
            value = self._codec.decode(data)
        self.l2_hits += 1
        if held[REF] is None and not self._admission.admits(self._hits + len(self.reads), self.l2_hits):
            self.tick = tick = self.tick + 1.0
            if tick - self.l2.use(space, key, tick) > self.l1.count:
                self._count_for_curve(space, key, held[SIZE], HIT)
                return value
            self._admission.would_have_hit()  # had L1 taken the key the last time
        if self.reads:
            self.count_reads(False)
        self.l2.take(space, key)
        self._add(space, key, held, data, value, HIT)
        return value

    def ready(self, entry: Entry) -> Any:
        """Return the value of a live entry of L1 that was not ready for `hit`, and make it so."""
        data = entry.data or self._codec.encode(entry.payload)
        value = self._codec.decode(data)
        self._hits += 1
        if self.reads:
            self.count_reads(False)
        self.tick = entry.last = self.tick + 1.0
        self._update(entry, self._load(entry, data, value, entry.importance, HIT), entry.importance)
        return value

    def count_reads(self, templates: bool = False) -> None:
        """Empty the read buffer. With `templates` it may make some, and so may evict."""
        count, l1 = len(self.reads), self.l1
        busy = _BUSY if count > _READS_COUNTED else 1
        spare, enough = _TEMPLATE_BYTES * templates * busy, _TEMPLATE_AFTER // busy
        entries = self.reads[max(0, count - _READS_COUNTED) : count]
        del self.reads[:count]
        self._hits += count
        tick = self.tick + (count - len(entries))
        for entry in entries:
            if self.purges and is_purged(self.purges, entry.space.path, entry.last, entry.tags):
                continue
            entry.last = tick = tick + 1.0
            entry.uses += 1
            if entry.sampled:
                self._sample(entry, _hash(entry), entry.size, entry.importance, HIT)
            if spare > 0 and entry.payload is entry.data and entry.uses >= enough and entry.data:
                spare -= len(entry.data)
                l1.resize(entry, entry.size + payloads.make_template(self._codec, entry, l1.bytes, l1.max_bytes))
        self.tick = tick

    # Looking, which counts as no use

    def find(self, path: bytes, key: str) -> Entry | None:
        """Return the key's entry in L1. It is valid until the tiers next change."""
        space = self.spaces.by_path.get(path)
        entry = None if space is None else space.entries.get(key)
        if entry is not None and self.purges and is_purged(self.purges, path, entry.last, entry.tags):
            self._remove(entry)
            return None
        return entry

    def find_in_l2(self, path: bytes, key: str) -> Held | None:
        space = self.spaces.by_path.get(path)
        return None if space is None else self._held(space, key)

    def _held(self, space: Space, key: str) -> Held | None:
        held = space.warm.get(key)
        if held is not None and self.purges and is_purged(self.purges, space.path, held[CAME], held[TAGS]):
            self._remove_from_l2(space, key)
            return None
        return held

    def record(self, path: bytes, key: str, with_data: bool = True) -> Any:
        """Return the key's record, even if expired, or None if it is absent, or UNKNOWN."""
        entry = self.find(path, key)
        if entry is not None:
            data = (entry.data or self._codec.encode(entry.payload)) if with_data and entry.version else b""
            return _new(Record, payloads.fields(entry, data)) if entry.version else None
        held = self.find_in_l2(path, key)
        if held is None or not held[VERSION]:
            return UNKNOWN if held is None else None
        if held[DATA] is not None:
            return _new(Record, held[:SIZE])
        if (value := held[REF]()) is None:
            return UNKNOWN
        return _new(Record, (self._codec.encode(value) if with_data else b"", *held[VERSION:SIZE]))

    def view(self, path: bytes, key: str) -> Any:
        entry = self.find(path, key)
        if entry is not None:
            return entry.payload
        held = self.find_in_l2(path, key)
        return None if held is None else held[DATA]

    # Writing

    def put(self, path: bytes, key: str, record: Held, value: Any = NO_VALUE, decoded: bool = False) -> None:
        """Cache a key's record, in place of any that the tiers hold.

        `value` is what the record was encoded from, or with `decoded`, what it has just been decoded to.
        """
        if self.reads:
            self.count_reads(False)
        space = self.spaces.by_path.get(path) or self.spaces.make(path)
        outcome = FETCHED if decoded else WRITTEN
        entry = space.entries.get(key)
        if entry is not None:
            self._replace(entry, record, value, outcome)
            return
        held = space.warm.get(key)
        if held is not None:
            self.l2.take(space, key)
            self.spaces.untag(space, key, held[TAGS])
        data, tags = record[DATA], record[TAGS]
        if tags or not space.followed:
            self.spaces.enlist(space, key, tags)
        l1 = self.l1
        if l1.count < l1.max_entries and l1.bytes + 2 * (ENTRY_BYTES + len(data)) <= l1.max_bytes:
            self._add(space, key, record, data, value, outcome)
            return
        is_asked_for = decoded or (held is not None and not held[VERSION])
        size = payloads.encoded_size(key, data, tags, bool(tags or record[MAKER] or record[STALE]))
        if self._starts_in_l2(space, size, record[IMPORTANCE], value, is_asked_for):
            self.tick += 1.0
            self._count_for_curve(space, key, size, outcome)
            self.l2.add(space, key, record, size, self.tick, None)
            self._count_work(1)
        else:
            self._add(space, key, record, data, value, outcome)

    def _starts_in_l2(self, space: Space, size: int, importance: float, value: Any, is_asked_for: bool) -> bool:
        """Decide for a key that finds L1 full."""
        if importance > _ORDINARY or not self.l2.fits(space, size) or self._codec.is_immutable_object(value):
            return False
        return not (is_asked_for and self._admission.admits(self.l1_hits, self.l2_hits))

    def restore(self, path: bytes, key: str, record: Record, uses: int) -> None:
        """Put back an entry from before a restart, with the uses that it had. With none it was in L2."""
        if self.record(path, key, False) is not UNKNOWN:
            return
        if not uses:
            self.put(path, key, record)
            return
        self.discard(path, key)
        space = self.spaces.make(path)
        self.spaces.enlist(space, key, record.tags)
        self._add(space, key, record, record.data, NO_VALUE, WRITTEN, uses - 1)

    def put_absent(self, path: bytes, key: str) -> None:
        """Remember that the store has no such key. That is worth a place in L2, but not a value's place in L1."""
        self.discard(path, key)
        if self.l2.max_bytes:
            space = self.spaces.make(path)
            self.spaces.enlist(space, key, ())
            self.tick += 1.0
            self.l2.add(space, key, ABSENT, payloads.encoded_size(key, b"", (), False), self.tick, None)

    def put_view(self, path: bytes, key: str, view: View, outcome: int = WRITTEN) -> None:
        """Keep a view, or note that it was used and has a new size. `outcome` is for the hit curve."""
        if self.reads:
            self.count_reads(False)
        space = self.spaces.by_path.get(path) or self.spaces.make(path)
        size, importance = view.bytes + payloads.encoded_size(key, b"", (), False), view.importance
        self.tick += 1.0
        self._count_for_curve(space, key, size, outcome)
        entry = space.entries.get(key)
        if entry is not None:
            entry.payload, entry.last = view, self.tick
            self._update(entry, size, importance or 1.0)
            return
        if key in space.warm:
            self.l2.take(space, key)
        self.spaces.enlist(space, key, ())
        if importance is None and self.l2.fits(space, size):
            self.l2.add(space, key, (view, *ABSENT[VERSION:]), size, self.tick, None)
            return
        entry = space.entries[key] = Entry(space, key)
        entry.payload, entry.last, entry.size, entry.importance = view, self.tick, size, importance or 1.0
        self._admit(entry)

    def alias(self, entry: Entry, table: dict[Any, Entry], name: Any, size: int) -> None:
        """List the entry in `table` too, for as long as it stays as it is in L1. `name` takes `size` bytes."""
        if entry.deadline == NOT_READY or name in table:
            return
        extra = entry.extra = entry.extra or Extra(0.0, (), ANYONE)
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
            entry.extra = entry.extra or Extra(0.0, (), ANYONE)
            entry.extra.lifetime = lifetime
            if new:
                self.l1.resize(entry, entry.size + payloads.EXTRA_BYTES)

    def touch(self, path: bytes, key: str, now: float, expires: float) -> None:
        entry = self.find(path, key)
        if entry is not None and entry.version and entry.expires > now:
            entry.expires = expires
            if entry.deadline != NOT_READY:
                entry.deadline = None if expires == NEVER else expires
        held = self.find_in_l2(path, key)
        if held is not None and held[VERSION] and held[EXPIRES] > now:
            self.spaces.by_path[path].warm[key] = (*held[:EXPIRES], expires, *held[EXPIRES + 1 :])

    # Dropping

    def discard(self, path: bytes, key: str) -> None:
        space = self.spaces.by_path.get(path)
        if space is None:
            return
        entry = space.entries.get(key)
        if entry is not None:
            self._remove(entry)
        elif key in space.warm:
            self._remove_from_l2(space, key)
        else:
            return
        self.curve.forget(hash(key) ^ hash(path))

    def discard_all(
        self,
        space: Space | None,
        below: bool = False,
        tag: str | None = None,
        where: Callable[[bytes], bool] | None = None,
    ) -> None:
        """Drop a namespace's entries, or those with a tag; with `below`, also in the namespaces under it."""
        if space is not None:
            self.open = False
            self.purges.append(Purge(self.tick, space.path, below, tag, keys_in(space, below, tag), where))
            self.purge_some()

    def purge_some(self) -> None:
        if self.purges:
            keys = list(islice(self.purges[-1].keys, _PURGE_STEP))
            for path, key in keys:
                if self.find(path, key) is None:
                    self.find_in_l2(path, key)
            if len(keys) < _PURGE_STEP:
                self.purges.pop()

    def _remove(self, entry: Entry) -> None:
        space, key, tags = entry.space, entry.key, entry.tags
        remove_key(space.entries, key)
        self._leave_l1(entry)
        self.spaces.unlist(space, key, tags)

    def _remove_from_l2(self, space: Space, key: str) -> None:
        tags = space.warm[key][TAGS]
        self.l2.take(space, key)
        self.spaces.unlist(space, key, tags)

    # Into L1, and out of it

    def _add(self, space: Space, key: str, record: Held, data: bytes, value: Any, outcome: int, uses: int = 0) -> None:
        """Give L1 a key that is in neither tier, and whose tags are listed."""
        entry = Entry(space, key)
        space.entries[key] = entry
        self.tick = entry.last = self.tick + 1.0
        payloads.take_fields(entry, record)
        entry.uses = uses
        entry.importance = record[IMPORTANCE]
        entry.size = self._load(entry, data, value, entry.importance, outcome)
        self._admit(entry)

    def _replace(self, entry: Entry, record: Held, value: Any, outcome: int) -> None:
        entry.deadline = NOT_READY
        if entry.extra is not None:
            self.spaces.untag(entry.space, entry.key, entry.extra.tags)
            _unalias(entry.extra)
            entry.extra = None
        self.tick = entry.last = self.tick + 1.0
        payloads.take_fields(entry, record)
        if entry.extra is not None:
            self.spaces.enlist(entry.space, entry.key, entry.extra.tags)
        importance = record[IMPORTANCE]
        self._update(entry, self._load(entry, record[DATA], value, importance, outcome), importance)

    def _load(self, entry: Entry, data: bytes, value: Any, importance: float, outcome: int) -> int:
        """Give an entry its value, and return its size."""
        size = payloads.load(self._codec, entry, data, value, outcome != WRITTEN)
        if entry.payload is value and type(value) not in SCALARS and self._codec.is_immutable_object(value):
            entry.extra = entry.extra or Extra(0.0, (), ANYONE)
            entry.extra.ref = self.l2.refer_to(value)
        key_hash = _hash(entry)
        entry.sampled = key_hash & SAMPLE_MASK < self._threshold
        if entry.sampled:
            self._sample(entry, key_hash, size, importance, outcome)
        return size

    def _sample(self, entry: Entry, key_hash: int, size: int, importance: float, outcome: int) -> None:
        if key_hash & SAMPLE_MASK < self._tuner.threshold:
            self._tuner.uses.append((key_hash, size, importance))
        self._count_for_curve(entry.space, entry.key, size, outcome)

    def _count_for_curve(self, space: Space, key: str, size: int, outcome: int) -> None:
        key_hash = hash(key) ^ hash(space.path)
        if key_hash & SAMPLE_MASK < self._curve_threshold:
            self.curve.use(key_hash, size + space.cost // (len(space.entries) + len(space.warm) or 1), outcome)

    def _update(self, entry: Entry, size: int, importance: float) -> None:
        """Give an entry of L1 its new size and importance."""
        kept = entry.place == WINDOW or importance / size > _SAME_WORTH * entry.importance / entry.size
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
        if not self._fits(space, entry.size):
            self._demote(entry)
            self._tune()
            return
        entry.uses = (entry.uses or (l1.ghosts.uses_of(_hash(entry)) if l1.evictions else 0)) + 1
        if not space.in_l1:
            l1.bytes += space.cost
        space.in_l1 += 1
        l1.admit(entry)
        self._count_work(_ADMISSION_WORK)

    def _count_work(self, work: int) -> None:
        self._until_tuning -= work
        if self._until_tuning < 0:
            self._tune()

    def _tune(self) -> None:
        self._until_tuning = _TUNE_EVERY
        self._tuner.tune()
        self.curve.adapt()
        self._note_thresholds()

    def _note_thresholds(self) -> None:
        self._curve_threshold = self.curve.threshold
        self._threshold = max(self._tuner.threshold, self._curve_threshold)  # of the larger of their samples

    def _evicted(self, entry: Entry) -> None:
        self.l1.ghosts.remember(_hash(entry), entry.uses)
        self._uncharge(entry.space)
        self._demote(entry)

    def _uncharge(self, space: Space) -> None:
        space.in_l1 -= 1
        if not space.in_l1:
            self.l1.bytes -= space.cost

    def _demote(self, entry: Entry) -> None:
        space, key, extra, tick = entry.space, entry.key, entry.extra, entry.last
        if entry.version:
            data = entry.data or self._codec.encode(entry.payload)
            size = payloads.encoded_size(key, data, entry.tags, extra is not None)
        else:
            data, size = entry.payload, entry.size
        record = payloads.fields(entry, data)
        remove_key(space.entries, key)
        _empty(entry)
        self.l2.add(space, key, record, size, tick, None if extra is None else extra.ref)

    def _leave_l1(self, entry: Entry) -> None:
        self._uncharge(entry.space)
        self.l1.remove(entry)
        _empty(entry)


def _empty(entry: Entry) -> None:
    """Leave nothing in an entry that has left L1, since a queue or the read buffer may still have it."""
    entry.deadline = NOT_READY
    if entry.extra is not None:
        _unalias(entry.extra)
    entry.data = entry.payload = entry.decode = entry.extra = None
    entry.space, entry.key, entry.sampled, entry.version, entry.place = NO_SPACE, "", False, 0, NOWHERE


def _unalias(extra: Extra) -> None:
    for table, name in extra.aliases:
        remove_key(table, name)
    extra.aliases = ()


def _hash(entry: Entry) -> int:
    return hash(entry.key) ^ hash(entry.space.path)


_new: Any = tuple.__new__  # makes a record twice as fast as calling its class
