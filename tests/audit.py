"""Checks a memory's internal invariants."""

from tieredmem._codec import paths
from tieredmem._engine.delta import UNKNOWN, overlay
from tieredmem._tiers.entry import LRU, MAIN, NOWHERE, WEAK, WINDOW
from tieredmem._tiers.l1 import _VACANCY_BYTES


def audit_tiers(tiers):
    l1, l2, spaces = tiers.l1, tiers.l2, tiers.spaces.values()
    hot = [entry for space in spaces for entry in space.hot.values()]
    warm = [entry for space in spaces for entry in space.warm.values()]
    in_lru = [entry for entry in warm if entry.place is LRU]
    window = [entry for entry in hot if entry.place is WINDOW]

    assert sorted(map(id, hot)) == sorted(map(id, l1))
    assert sorted(map(id, warm)) == sorted(map(id, l2))
    assert all(entry.place in (WINDOW, NOWHERE) for _, entry in l1._window)
    assert all(entry.place in (MAIN, NOWHERE) for _, entry in l1._main)
    assert all(entry.place in (LRU, WEAK) for entry in warm)
    assert l1._vacancies == len(l1._window) + len(l1._main) - len(hot)
    assert (l1._window_count, l1._window_bytes) == (len(window), sum(entry.size for entry in window))

    assert l1.count == len(hot) <= l1.max_entries
    assert l2.count == len(in_lru) <= l2.max_entries
    overhead = sum(space.cost for space in spaces if space.hot) + l1._vacancies * _VACANCY_BYTES
    assert l1.bytes == sum(entry.size for entry in hot) + overhead <= l1.max_bytes
    overhead = sum(space.cost for space in spaces if space.in_lru)
    assert l2.bytes == sum(entry.size for entry in in_lru) + overhead <= l2.max_bytes

    assert set(tiers.by_digest.values()) == set(spaces)
    for path, space in tiers.spaces.items():
        entries = space.hot | space.warm
        assert len(entries) == len(space.hot) + len(space.warm), "a key is in both tiers"
        assert all(entry.key == key and entry.space is space for key, entry in entries.items())
        assert space.in_lru == sum(entry.place is LRU for entry in space.warm.values())
        tagged = {(tag, key) for key, entry in entries.items() if entry.record for tag in entry.record.tags}
        assert {(tag, key) for tag, keys in space.tagged.items() for key in keys} == tagged
        assert all(space.tagged.values())
        if path:
            assert entries or space.children, "an empty namespace was kept"
            assert space in tiers.spaces[paths.parent(path)].children


def audit(memory):
    engine = memory._engine
    audit_tiers(engine.tiers)
    buffer = engine.buffer
    stretches = [stretch for stretch in (buffer.sealed, buffer.open) if stretch]
    assert buffer.deltas == tuple(delta for stretch in stretches for delta in stretch.deltas)
    assert set(buffer.contested) == {at for stretch in stretches for atomic in stretch.atomics for at in atomic.writes}
    for delta in buffer.deltas:
        assert delta.bytes >= 0 and delta.count >= 0
        assert delta.count or not delta.ops(), "a queued write is not counted, so nothing would flush it"
    for entry in (*engine.tiers.l1, *engine.tiers.l2):
        queued = overlay(buffer.deltas, entry.space.path, entry.key)
        if queued is not UNKNOWN and not entry.space.path.endswith(paths.LOGS):
            assert (entry.record and entry.record[1:]) == (queued and queued[1:]), "a tier disagrees with the buffer"
