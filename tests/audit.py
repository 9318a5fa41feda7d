"""Checks a memory's internal invariants."""

from collections import Counter

from tieredmem._codec import paths
from tieredmem._core.delta import UNKNOWN, overlay
from tieredmem._core.entry import MAIN, NOWHERE, WINDOW
from tieredmem._core.held import DATA, LRU_BYTES, REF, SIZE, TAGS
from tieredmem._core.l1 import VACANCY_BYTES


def audit_tiers(tiers):
    l1, l2, spaces = tiers.l1, tiers.l2, tiers.spaces.by_path.values()
    hot = [entry for space in spaces for entry in space.entries.values()]
    warm = {(space.path, key): held for space in spaces for key, held in space.warm.items()}
    in_lru = [warm[address] for address in l2._order]
    window = [entry for entry in hot if entry.place == WINDOW]

    assert sorted(map(id, hot)) == sorted(map(id, l1))
    assert sorted(warm) == sorted(l2)
    assert all(type(held) is tuple for held in warm.values()), "the collector would keep walking it"
    assert all(warm[address][DATA] is None and warm[address][REF] for address in l2._weak.values())
    assert all(entry.place in (WINDOW, NOWHERE) for entry in l1._window)
    assert all(entry.place in (MAIN, NOWHERE) for entry in l1._main)
    assert l1._vacancies == len([*l1._window, *l1._main]) - len(hot)
    assert (l1._window_count, l1._window_bytes) == (len(window), sum(entry.size for entry in window))
    assert not (tiers.purges and tiers.open)

    assert l1.count == len(hot) <= l1.max_entries
    assert l2.count == len(in_lru) <= l2.max_entries
    overhead = sum(space.cost for space in spaces if space.in_l1) + l1._vacancies * VACANCY_BYTES
    assert l1.bytes == sum(entry.size for entry in hot) + overhead <= l1.max_bytes
    overhead = sum(space.cost for space in spaces if space.in_l2)
    assert l2.bytes == sum(held[SIZE] + LRU_BYTES for held in in_lru) + overhead <= l2.max_bytes

    assert set(tiers.spaces.by_digest.values()) == set(spaces)
    for path, space in tiers.spaces.by_path.items():
        own = space.entries
        assert all(entry.key == key and entry.space is space for key, entry in own.items())
        assert not own.keys() & space.warm.keys()
        assert space.in_l1 == len(own)
        assert space.in_l2 == sum((path, key) in l2._order for key in space.warm)
        tagged = {(tag, key) for key, entry in own.items() for tag in entry.tags}
        tagged |= {(tag, key) for key, held in space.warm.items() for tag in held[TAGS]}
        assert {(tag, key) for tag, keys in (space.tagged or {}).items() for key in keys} == tagged
        assert all((space.tagged or {}).values())
        if path:
            assert own or space.warm or space.children, "an empty namespace was kept"
            assert tiers.spaces.by_path[paths.parent(path)].children[space.name] is space


def audit_cache(cache):
    tiers = cache.tiers
    audit_tiers(tiers)
    if (interest := cache.freshness.interest) is not None:
        assert all(space.followed for space in tiers.spaces.by_path.values() if space.entries or space.warm)
        held = [*(path for path, space in tiers.spaces.by_path.items() if space.followed), *cache.freshness.by_path]
        assert interest._held == Counter(map(paths.partition, held))
    for buffer in cache.buffers:
        audit_buffer(buffer)
    for path, key in [*((entry.space.path, entry.key) for entry in tiers.l1), *tiers.l2]:
        queued = overlay(cache.deltas(path), path, key)
        if queued is not UNKNOWN and not path.endswith((paths.LOGS, paths.DERIVED)):
            held = tiers.record(path, key, False)
            assert held is UNKNOWN or (held and held[1:6]) == (queued and queued[1:6]), (
                "a tier disagrees with the buffer"
            )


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
