"""Removes checkpoints from a thread, and copies them to another."""

from collections.abc import Callable

from ... import ConflictError
from ..._layers import catch_up
from ._thread import Point, Thread, blobs_of, head_of, key_of

Choice = Callable[[list[Point]], list[Point]]


async def retain(thread: Thread, choose: Choice) -> None:
    """Remove the points that `choose` does not return, in each scope."""
    scopes: dict[str, list[Point]] = {}
    for point in await thread.scan("point"):
        scopes.setdefault(point["ns"], []).append(point)
    for ns, points in scopes.items():
        if len(choose(points)) < len(points):
            while not await _try_to_retain(thread, ns, choose):
                await catch_up(thread.space)


async def _try_to_retain(thread: Thread, ns: str, choose: Choice) -> bool:
    head = await thread.space.entry(head_of(ns))
    points, old_past = await thread.scan("point", ns), await thread.scan("past", ns)
    if head is None or not points:
        return True
    kept = {point["id"]: point for point in choose(points)}
    known = {point["id"]: point for point in (*old_past, *points)}
    past = [await _reduced(thread, known[id], channels) for id, channels in _needed(kept, known).items()]
    blobs = {key async for key in thread.space.keys(key_of("blob", ns, ""))}
    try:
        async with thread.space.batch(thread.durable) as batch:
            batch.require(head_of(ns), head.version)
            for key in (key_of("point", ns, point["id"]) for point in points if point["id"] not in kept):
                batch.delete(key)
                batch.trim(key, keep=0)
            batch.delete(*(key_of("past", ns, point["id"]) for point in old_past))
            batch.delete(*(blobs - blobs_of([*kept.values(), *past])))
            for point in past:
                batch.set(key_of("past", ns, point["id"]), point)
            if kept:
                batch.set(head_of(ns), max(kept))
            else:
                batch.delete(head_of(ns))
    except ConflictError:
        return False
    return True


def _needed(kept: dict[str, Point], known: dict[str, Point]) -> dict[str, set[str]]:
    """Return the removed ancestors from which kept points rebuild delta channels, with those channels."""
    # Not every checkpoint's metadata names the delta channels, so one that any names counts for all.
    deltas = {channel for point in known.values() for channel in point["deltas"]}
    visited: dict[str, set[str]] = {}
    for point in kept.values():
        channels = deltas - point["values"].keys()
        while channels and (parent := known.get(point["parent"] or "")):
            seen = visited.setdefault(parent["id"], set())
            channels -= seen
            seen |= channels
            channels -= parent["values"].keys()
            point = parent
    return {id: channels for id, channels in visited.items() if id not in kept}


async def _reduced(thread: Thread, point: Point, channels: set[str]) -> Point:
    return {
        **point,
        "checkpoint": [],
        "metadata": [],
        "versions": {},
        "values": {channel: value for channel, value in point["values"].items() if channel in channels},
        "writes": [write for write in await thread.writes(point) if write[3] in channels],
    }


async def copy(source: Thread, target: Thread, thread_id: str) -> None:
    while not await _try_to_copy(source, target, thread_id):
        await catch_up(source.space)


async def _try_to_copy(source: Thread, target: Thread, thread_id: str) -> bool:
    # Points first: one that is pruned meanwhile is then found twice, never not at all.
    points = await source.scan("point") + await source.scan("past")
    latest: dict[str, str] = {}
    try:
        async with target.space.batch(target.durable) as batch:
            copied: set[str] = set()
            for point in points:
                new = {c: blob for c, blob in point["values"].items() if isinstance(blob, str) and blob not in copied}
                if (contents := await source.contents(point, new)) is None:
                    raise ConflictError("the source has changed")
                values, writes = contents
                for channel, blob in new.items():
                    batch.set(blob, values[channel])
                    copied.add(blob)
                key = key_of("past" if "writes" in point else "point", point["ns"], point["id"])
                batch.set(key, {**point, "thread": thread_id})
                if "writes" not in point:
                    batch.append(key, *writes)
                    latest[point["ns"]] = max(latest.get(point["ns"], ""), point["id"])
            for ns, id in latest.items():
                head = await target.space.entry(head_of(ns))
                batch.require(head_of(ns), head.version if head else None)
                batch.set(head_of(ns), max(head.value, id) if head else id)
    except ConflictError:
        return False
    return True
