"""One thread's checkpoints, already serialised, in one namespace so that every change is atomic.

A scope is a digest of a `checkpoint_ns`: the graph itself, or one run of a subgraph.

    head:<scope>          the greatest checkpoint id; each change to the scope's points requires and rewrites it
    point:<scope>:<id>    a `Point`, and under the same name a log of its tasks' writes
    past:<scope>:<id>     what a delta channel still needs of a point that was removed
    blob:<scope>:<token>  a large value, shared by the points through which its channel did not change
"""

import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NotRequired, TypedDict

from ... import ConflictError, DecodeError, Namespace
from ..._layers import catch_up, is_erased_since
from ._layout import DIGESTED, committed_batch, digest, name

# Lists, since a value with a tuple in it takes the codec's slower path.
Typed = list[Any]  # the serializer's type and bytes
Write = list[Any]  # task path, task id, index, channel, value

_LARGEST_INLINE = 256  # bytes; below this, repeating a value costs less than an entry of its own
_ALL = 2**31


class Point(TypedDict):
    """A stored checkpoint, and its place in its thread."""

    thread: str
    ns: str
    id: str
    parent: str | None
    run: str | None
    checkpoint: Typed
    metadata: Typed
    versions: dict[str, Any]
    values: dict[str, Typed | str]  # a str is a blob's key
    deltas: list[str]  # channels known to be rebuilt from ancestors' writes
    writes: NotRequired[list[Write]]  # only in the past


def key_of(kind: str, ns: str, id: str) -> str:
    return f"{kind}:{digest(ns)}:{name(id)}"


def head_of(ns: str) -> str:
    return f"head:{digest(ns)}"


def blobs_of(points: Iterable[Point]) -> set[str]:
    return {value for point in points for value in point["values"].values() if isinstance(value, str)}


class Thread:
    """One thread's checkpoints and pending writes."""

    def __init__(self, space: Namespace, durable: bool) -> None:
        self.space = space
        self.durable = durable

    async def put(
        self, point: Point, changed: Mapping[str, Typed], others: Mapping[str, Callable[[], Typed]], epoch: int
    ) -> None:
        """Store a checkpoint with its channels' values, and make it the head if it is the newest.

        `others` are serialised only if the parent does not hold them at the same version. Nothing is stored if the
        thread has been erased since `epoch`.
        """
        ns, versions = point["ns"], point["versions"]
        head_key, parent_key = head_of(ns), key_of("point", ns, point["parent"] or "")
        while True:
            head = await self.space.entry(head_key)
            parent = await self.space.entry(parent_key) if others and point["parent"] else None
            values: dict[str, Typed | str] = {}
            fresh = dict(changed)
            for channel, serialise in others.items():
                if (
                    parent is not None
                    and channel in parent.value["values"]
                    and channel in versions
                    and versions[channel] == parent.value["versions"].get(channel)
                ):
                    values[channel] = parent.value["values"][channel]
                else:
                    fresh[channel] = serialise()
            try:
                async with self.space.batch(self.durable) as batch:
                    batch.require(epoch=epoch)
                    batch.require(head_key, head.version if head else None)
                    if parent is not None:  # its blobs go when it does
                        batch.require(parent_key, parent.version)
                    for channel, value in fresh.items():
                        if len(value[1]) <= _LARGEST_INLINE:
                            values[channel] = value
                        else:
                            blob = values[channel] = key_of("blob", ns, secrets.token_hex(12))
                            batch.set(blob, value)
                    batch.set(key_of("point", ns, point["id"]), {**point, "values": values})
                    batch.set(head_key, max(head.value, point["id"]) if head else point["id"])
                return
            except ConflictError:
                await catch_up(self.space)
                if await is_erased_since(self.space, epoch):
                    return

    async def put_writes(self, ns: str, id: str, writes: list[Write], epoch: int | None) -> None:
        with suppress(ConflictError):
            async with committed_batch(self.space, self.durable) as batch:
                if epoch is not None:
                    batch.require(epoch=epoch)
                batch.append(key_of("point", ns, id), *writes)

    async def point(self, ns: str, id: str, kind: str = "point") -> Point | None:
        point: Point | None = await self.space.get(key_of(kind, ns, id))
        return point

    async def ancestor(self, ns: str, id: str) -> Point | None:
        return await self.point(ns, id) or await self.point(ns, id, "past")

    async def latest(self, ns: str) -> str | None:
        id: str | None = await self.space.get(head_of(ns))
        return id

    async def writes(self, point: Point) -> list[Write]:
        """Return a checkpoint's writes in the order that LangGraph applies them.

        A repeat is dropped, but replaces an error or an interrupt.
        """
        if "writes" in point:
            return point["writes"]
        kept: dict[tuple[str, int], Write] = {}
        for write in await self.space.log(key_of("point", point["ns"], point["id"])).tail(_ALL):
            _, task_id, index, *_ = write
            if index < 0 or (task_id, index) not in kept:
                kept[task_id, index] = write
        return sorted(kept.values(), key=lambda write: write[:3])

    async def contents(self, point: Point, channels: Iterable[str]) -> tuple[dict[str, Typed], list[Write]] | None:
        """Return the channels' values and all writes, or None if the point has changed or gone since it was read."""
        held = {channel: point["values"][channel] for channel in channels}
        keys = [value for value in held.values() if isinstance(value, str)]
        blobs = await self.space.get_many(keys) if keys else {}
        writes = await self.writes(point)
        if len(blobs) < len(keys):
            await catch_up(self.space)
        if await self.point(point["ns"], point["id"], "past" if "writes" in point else "point") != point:
            return None
        if len(blobs) < len(keys):
            raise DecodeError("a checkpoint's value is missing from the store")
        return {channel: blobs[value] if isinstance(value, str) else value for channel, value in held.items()}, writes

    async def listing(self, ns: str | None) -> AsyncIterator[tuple[str, str]]:
        """Yield each point's id and key, mostly without reading the point."""
        async for key in self.space.keys("point:" if ns is None else key_of("point", ns, "")):
            id = key.split(":", 2)[2]
            if not id.startswith(DIGESTED):
                yield id, key
            elif point := await self.space.get(key):
                yield point["id"], key

    async def scan(self, kind: str, ns: str | None = None) -> list[Point]:
        return [point async for _, point in self.space.items(f"{kind}:" if ns is None else key_of(kind, ns, ""))]
