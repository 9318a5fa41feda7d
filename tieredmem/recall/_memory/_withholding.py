"""Takes out of a long-term memory what rests on some turns, or what one author has said."""

from collections.abc import Callable
from math import inf

from ..._layers import Edit, Origin, Stored
from ..._layers.copies import HISTORY, MEMORY, keys_of
from ._store import PER_COMMIT, FactStore
from ._writing import Change, Draft, Fields, history_in, origin_of

Judgement = Callable[[Fields], Origin | None]  # what a memory still rests on, or None if it must go

_BOOKKEEPING = ("text", "created", "updated", "serial", "after")


async def sift(store: FactStore, judge: Judgement) -> None:
    """Judge every memory and every earlier version. One that goes gives way to what it had replaced."""
    records = store.records
    await records.catch_up()
    gone, changed = [], set[str]()
    async for key, memory in records.items(MEMORY):
        if (left := judge(memory)) is None:
            gone.append(key[1:])
        elif left != origin_of(memory):
            changed.add(key[1:])
    async for key, history in records.items(HISTORY):
        if any(judge(memory) != origin_of(memory) for _, memory, _ in history):
            changed.add(key[1:])
    ids = sorted(changed.difference(gone))
    for start in range(0, len(ids), PER_COMMIT):
        await _rewrite(store, ids[start : start + PER_COMMIT], judge)
    restored = [draft for id in gone if (draft := await _predecessor(store, id, judge))]
    await store.forget(gone)
    if restored:
        await store.remember(restored)


async def _rewrite(store: FactStore, ids: list[str], judge: Judgement) -> None:
    records = store.records

    def sifted(memory: Fields) -> Fields | None:
        return None if (left := judge(memory)) is None else memory | {"origin": left.pack()}

    def plan(found: dict[str, Stored], edit: Edit) -> None:
        change = Change(found, edit, records.now(), records.serial)
        for id in ids:
            if (current := found.get(MEMORY + id)) is None:
                continue
            if HISTORY + id in found:
                versions = ([old, sifted(memory), expires] for old, memory, expires in history_in(found, id, -inf))
                found[HISTORY + id] = Stored([each for each in versions if each[1]], current.expires)
            if (memory := sifted(current.value)) is None:
                change.remove(id)
            else:
                change.put(id, memory, current.expires)

    await records.transact(keys_of(ids), plan, durable=True)


async def _predecessor(store: FactStore, id: str, judge: Judgement) -> Draft | None:
    now = store.records.now()
    for _, memory, expires in reversed(history_in(await store.records.fetch([MEMORY + id, HISTORY + id]), id, now)):
        if (left := judge(memory)) is not None:
            fields = {name: value for name, value in memory.items() if name not in _BOOKKEEPING}
            return Draft(memory["text"], {"at": memory["created"], **fields, "origin": left.pack()}, ttl=expires - now)
    return None
