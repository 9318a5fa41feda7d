"""Checks a memory's internal invariants."""

from collections import Counter

from tieredmem._codec import paths
from tieredmem._core.delta import UNKNOWN, overlay
from tieredmem._core.entry import LRU, MAIN, NOT_READY, NOWHERE, WEAK, WINDOW
from tieredmem._core.l1 import VACANCY_BYTES
from tieredmem._core.l2 import LRU_BYTES


def audit_tiers(tiers):
    l1, l2, spaces = tiers.l1, tiers.l2, tiers.spaces.by_path.values()
    entries = [entry for space in spaces for entry in space.entries.values()]
    hot = [entry for entry in entries if entry.place in (WINDOW, MAIN)]
    warm = [entry for entry in entries if entry.place in (LRU, WEAK)]
    in_lru = [entry for entry in warm if entry.place is LRU]
    window = [entry for entry in hot if entry.place is WINDOW]

    assert len(hot) + len(warm) == len(entries)
    assert sorted(map(id, hot)) == sorted(map(id, l1))
    assert sorted(map(id, warm)) == sorted(map(id, l2))
    assert all(entry.place in (WINDOW, NOWHERE) for entry in l1._window)
    assert all(entry.place in (MAIN, NOWHERE) for entry in l1._main)
    assert all(entry.deadline == NOT_READY for entry in warm), "an entry of L2 could be taken for an L1 hit"
    assert l1._vacancies == len([*l1._window, *l1._main]) - len(hot)
    assert (l1._window_count, l1._window_bytes) == (len(window), sum(entry.size for entry in window))
    assert not (tiers.purges and tiers.open)

    assert l1.count == len(hot) <= l1.max_entries
    assert l2.count == len(in_lru) <= l2.max_entries
    overhead = sum(space.cost for space in spaces if space.in_l1) + l1._vacancies * VACANCY_BYTES
    assert l1.bytes == sum(entry.size for entry in hot) + overhead <= l1.max_bytes
    overhead = sum(space.cost for space in spaces if space.in_l2)
    assert l2.bytes == sum(entry.size + LRU_BYTES for entry in in_lru) + overhead <= l2.max_bytes

    assert set(tiers.spaces.by_digest.values()) == set(spaces)
    for path, space in tiers.spaces.by_path.items():
        own = space.entries
        assert all(entry.key == key and entry.space is space for key, entry in own.items())
        assert space.in_l1 == sum(entry.place in (WINDOW, MAIN) for entry in own.values())
        assert space.in_l2 == sum(entry.place is LRU for entry in own.values())
        tagged = {(tag, key) for key, entry in own.items() for tag in entry.tags}
        assert {(tag, key) for tag, keys in (space.tagged or {}).items() for key in keys} == tagged
        assert all((space.tagged or {}).values())
        if path:
            assert own or space.children, "an empty namespace was kept"
            assert tiers.spaces.by_path[paths.parent(path)].children[space.name] is space


def audit_cache(cache):
    tiers = cache.tiers
    audit_tiers(tiers)
    if (interest := cache.freshness.interest) is not None:
        assert all(space.followed for space in tiers.spaces.by_path.values() if space.entries)
        held = [*(path for path, space in tiers.spaces.by_path.items() if space.followed), *cache.freshness.by_path]
        assert interest._held == Counter(map(paths.partition, held))
    for buffer in cache.buffers:
        audit_buffer(buffer)
    for entry in (*tiers.l1, *tiers.l2):
        queued = overlay(cache.deltas(entry.space.path), entry.space.path, entry.key)
        if queued is not UNKNOWN and not entry.space.path.endswith((paths.LOGS, paths.DERIVED)):
            held = (entry.version, entry.expires, entry.importance, entry.stale, entry.tags) if entry.version else None
            assert held == (queued and queued[1:6]) or tiers._is_purged(entry), "a tier disagrees with the buffer"


def audit_buffer(buffer):
    segments = [segment for segment in (buffer.sealed, buffer.open) if segment]
    assert buffer.deltas == tuple(delta for segment in segments for delta in segment.deltas)
    assert set(buffer.contested) == {at for segment in segments for atomic in segment.atomics for at in atomic.writes}
    for delta in buffer.deltas:
        assert delta.bytes >= 0 and delta.count >= 0
        assert delta.count or not delta.ops(), "a queued write is not counted, so nothing would flush it"


def audit(memory):
    with memory._engine.runtime.lock:
        audit_cache(memory._engine.cache)
