"""`TieredMemory.catch_up`, for an adapter that has only a namespace."""

from .._api.namespace import Namespace


async def catch_up(namespace: Namespace) -> None:
    """A user's next message may reach this worker sooner than the feed's next poll."""
    await (await namespace._engine.lifecycle.ready()).feed.poll()
