"""LangGraph's checkpointer interface: configs and serialisation, over `Thread`."""

import random
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ... import Namespace, ReadOnlyError
from ..._extras import needs_extra
from ..._layers import blocking, catch_up, checked
from . import _upkeep as upkeep
from ._epochs import RunEpochs
from ._layout import child, children
from ._serializer import ExactSerializer
from ._thread import Point, Thread, Typed

with needs_extra("langgraph"):
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.base import (
        WRITES_IDX_MAP,
        BaseCheckpointSaver,
        ChannelVersions,
        Checkpoint,
        CheckpointMetadata,
        CheckpointTuple,
        DeltaChannelHistory,
        get_checkpoint_id,
        get_checkpoint_metadata,
    )
    from langgraph.checkpoint.serde.base import SerializerProtocol

_KIND = "thread"


class TieredSaver(BaseCheckpointSaver[str]):
    """Keeps a LangGraph graph's checkpoints. Pass it to `compile` as `checkpointer`.

    A channel's value may take up to 64 MiB. One above 256 bytes is stored once for as long as its channel does not
    change. Each async call has a synchronous twin without the leading `a`.

    Args:
        namespace: The memory, or one of its namespaces. Each thread lies in its child `"thread:<id>"`.
        durable: Whether a write waits until it is on disk. If false, it is still committed before it returns, so it
            survives a crash of the process, but a power cut may lose the last second.
        serde: The serializer for the values. The default stores all that LangGraph's own does, under the same
            allow-list, and returns built-in types as exactly as a memory does.

    Raises:
        TypeError: `namespace` is not a memory or a namespace.
    """

    def __init__(self, namespace: Namespace, *, durable: bool = True, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=ExactSerializer() if serde is None else serde)
        self._space = checked(namespace)
        self._durable = durable
        self._epochs = RunEpochs()

    def thread_namespace(self, thread_id: object) -> Namespace:
        """Find the namespace that holds a thread, to export it, import into it or take a lock in it.

        Import into a new or a deleted thread, or else the two histories mix.

        Args:
            thread_id: The thread's id, which stands for its text.

        Returns:
            The namespace, whether or not the thread exists.
        """
        return child(self._space, _KIND, str(thread_id))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, ns = _place(config)
        thread, wanted = self._thread(thread_id), get_checkpoint_id(config)
        absent = None
        while True:
            await catch_up(self._space)
            id = str(wanted) if wanted else await thread.latest(ns)
            if id is None or id == absent:
                break
            if (point := await thread.point(ns, id)) is None:
                if wanted:
                    break
                absent = id  # pruned since the head was read, which has then moved
                continue
            with suppress(ReadOnlyError):
                self._epochs.begin(str(thread_id), ns, id, await thread.space.epoch())
            if found := await self._tuple(thread, point, thread_id):
                return found
        if not ns:  # a subgraph starts within a run that has begun
            self._epochs.begin_empty(str(thread_id), id)
        return None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        given = (config or {}).get("configurable", {})
        thread_id, ns, only = given.get("thread_id"), given.get("checkpoint_ns"), given.get("checkpoint_id")
        bound = get_checkpoint_id(before) if before else None
        await catch_up(self._space)
        threads = await self._threads() if thread_id is None else [(thread_id, self._thread(thread_id))]
        places = [
            (id, key, name, thread)
            for name, thread in threads
            async for id, key in thread.listing(ns)
            if (not only or id == str(only)) and (not bound or id < str(bound))
        ]
        count = 0
        for _, key, name, thread in sorted(places, key=lambda place: place[0], reverse=True):
            if limit is not None and count >= limit:
                return
            while (point := await thread.space.get(key)) and self._matches(point, filter):
                # An imported point still names the thread that it was exported from.
                if found := await self._tuple(thread, point, point["thread"] if name is None else name):
                    count += 1
                    yield found
                    break

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, ns = _place(config)
        dumps, values, parent = self._dumps, checkpoint["channel_values"], get_checkpoint_id(config)
        metadata = get_checkpoint_metadata(config, metadata)
        point = Point(
            thread=str(thread_id),
            ns=ns,
            id=checkpoint["id"],
            parent=str(parent) if parent else None,
            run=None if metadata.get("run_id") is None else str(metadata["run_id"]),
            checkpoint=dumps({**checkpoint, "channel_values": {}}),
            metadata=dumps(metadata),
            versions={_plain(channel): version for channel, version in checkpoint["channel_versions"].items()},
            values={},
            deltas=[_plain(channel) for channel in metadata.get("counters_since_delta_snapshot") or ()],
        )
        changed = {_plain(channel): dumps(value) for channel, value in values.items() if channel in new_versions}
        others = {_plain(channel): partial(dumps, values[channel]) for channel in values if channel not in changed}
        thread, callers = self._thread(thread_id), metadata.get("parents") or {}
        epoch = self._epochs.inherit(point["thread"], point["id"], point["parent"], callers.values())
        if epoch is None:
            await catch_up(self._space)
            epoch = await thread.space.epoch()
            self._epochs.begin(point["thread"], ns, point["id"], epoch)
        await thread.put(point, changed, others, epoch)
        return _config(thread_id, ns, checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread_id, ns = _place(config)
        rows = [
            [task_path, task_id, WRITES_IDX_MAP.get(channel, index), _plain(channel), self._dumps(value)]
            for index, (channel, value) in enumerate(writes)
        ]
        id = str(config["configurable"]["checkpoint_id"])
        await self._thread(thread_id).put_writes(ns, id, rows, self._epochs.of(str(thread_id), id))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread_id, ns = _place(config)
        thread = self._thread(thread_id)
        while True:
            await catch_up(self._space)
            id = get_checkpoint_id(config) or await thread.latest(ns)
            if (histories := await self._histories(thread, ns, str(id or ""), channels)) is not None:
                return histories

    async def adelete_thread(self, thread_id: str) -> None:
        """Erase a thread. Its traces stay in the files until a scrub.

        A run that has read or saved one of its checkpoints finishes, and saves no more.

        Args:
            thread_id: The thread to erase.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        await self.thread_namespace(thread_id).erase(scrub=False)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove the checkpoints of some runs. This reads every thread.

        As with `aprune`, the state at a checkpoint that stays never changes.

        Args:
            run_ids: A checkpoint is removed if its metadata has one of these as its `run_id`.

        Raises:
            TypeError: `run_ids` is one str, and not a list of them.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        if runs := set(_ids(run_ids)):
            await catch_up(self._space)
            for _, thread in await self._threads():
                await upkeep.retain(thread, lambda points: [point for point in points if point["run"] not in runs])

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread's whole history to another thread, in one commit.

        Args:
            source_thread_id: The thread to copy.
            target_thread_id: The thread that gets the copy.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        await catch_up(self._space)
        await upkeep.copy(self._thread(source_thread_id), self._thread(target_thread_id), str(target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Remove old checkpoints.

        The state at a checkpoint that stays never changes. The writes and the snapshot that a `DeltaChannel` is rebuilt
        from are kept, unlisted, until nothing needs them.

        Args:
            thread_ids: The threads to prune.
            strategy: `"keep_latest"` keeps the latest checkpoint of the graph and of each subgraph run. `"delete"`
                erases the threads, as `adelete_thread` does.

        Raises:
            ValueError: `strategy` is neither of the two.
            TypeError: `thread_ids` is one str, and not a list of them.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}")
        await catch_up(self._space)
        for thread_id in _ids(thread_ids):
            if strategy == "delete":
                await self.adelete_thread(thread_id)
            else:
                await upkeep.retain(self._thread(thread_id), lambda points: [max(points, key=lambda p: p["id"])])

    def get_next_version(self, current: str | int | None, channel: None) -> str:
        # The official savers' format, so that checkpoints can move between them and this one.
        return f"{int(str(current or 0).split('.')[0]) + 1:032}.{random.random():016}"

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return blocking(self._space, self.aget_tuple, config)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return blocking(self._space, self.aput, config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        blocking(self._space, self.aput_writes, config, writes, task_id, task_path)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return blocking(self._space, self.aget_delta_channel_history, config=config, channels=channels)

    def delete_thread(self, thread_id: str) -> None:
        blocking(self._space, self.adelete_thread, thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        blocking(self._space, self.adelete_for_runs, run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        blocking(self._space, self.acopy_thread, source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        blocking(self._space, self.aprune, thread_ids, strategy=strategy)

    def _thread(self, thread_id: object) -> Thread:
        return Thread(self.thread_namespace(thread_id), self._durable)

    async def _threads(self) -> Sequence[tuple[object, Thread]]:
        return [(name, Thread(space, self._durable)) async for name, space in children(self._space, _KIND)]

    def _dumps(self, value: Any) -> Typed:
        return [*self.serde.dumps_typed(value)]

    def _loads(self, typed: Typed) -> Any:
        return self.serde.loads_typed((typed[0], typed[1]))

    def _matches(self, point: Point, filter: dict[str, Any] | None) -> bool:
        if not filter:
            return True
        metadata = self._loads(point["metadata"])
        return all(metadata.get(field) == value for field, value in filter.items())

    async def _tuple(self, thread: Thread, point: Point, thread_id: object) -> CheckpointTuple | None:
        if (contents := await thread.contents(point, point["values"])) is None:
            return None
        (values, writes), loads = contents, self._loads
        checkpoint = loads(point["checkpoint"])
        checkpoint["channel_values"] = {channel: loads(value) for channel, value in values.items()}
        return CheckpointTuple(
            _config(thread_id, point["ns"], point["id"]),
            checkpoint,
            loads(point["metadata"]),
            _config(thread_id, point["ns"], point["parent"]) if point["parent"] else None,
            [(task_id, channel, loads(value)) for _, task_id, _, channel, value in writes],
        )

    async def _histories(
        self, thread: Thread, ns: str, id: str, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory] | None:
        """Collect each channel's seed and writes from a checkpoint's ancestors.

        Returns None if an ancestor was pruned while it was being read.
        """
        histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        unseeded, loads = set(channels), self._loads
        point = await thread.ancestor(ns, id)
        while unseeded and point and point["parent"] and (point := await thread.ancestor(ns, point["parent"])):
            if (contents := await thread.contents(point, unseeded & point["values"].keys())) is None:
                return None
            seeds, writes = contents
            for _, task_id, _, channel, value in reversed(writes):
                if channel in unseeded:
                    histories[channel]["writes"].append((task_id, channel, loads(value)))
            for channel, seed in seeds.items():
                histories[channel]["seed"] = loads(seed)
                unseeded.remove(channel)
        for history in histories.values():
            history["writes"].reverse()
        return histories

    # Last, as its name hides the built-in from the annotations below it.
    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        found = self.alist(config, filter=filter, before=before, limit=limit)

        async def step() -> CheckpointTuple | None:
            return await anext(found, None)

        while (item := blocking(self._space, step)) is not None:
            yield item


def _place(config: RunnableConfig) -> tuple[object, str]:
    given = config["configurable"]
    return given["thread_id"], given.get("checkpoint_ns") or ""


def _config(thread_id: object, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": id}}


def _plain(channel: str) -> str:
    """Return a channel's name as a plain `str`.

    A channel may be named by a `StrEnum`, which a memory stores only if it is registered.
    """
    return str.__str__(channel)


def _ids(ids: Sequence[str]) -> list[str]:
    if isinstance(ids, str):
        raise TypeError("expected a list of ids, not one str")
    return [str(id) for id in ids]
