"""Runs the scripts' queries on some shards, and settles what the failure of one means."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgpack import unpackb

from ...errors import OutcomeUnknownError, StoreError
from .fields import pack
from .router import Router
from .scripts import QUERY, Script

Queries = Mapping[int, tuple[Any, ...]]  # for each shard, a query's name and its arguments


async def ask(router: Router, queries: Queries, script: Script = QUERY, durably: bool = False) -> dict[int, Any]:
    """Send each shard its query, and return each one's answer, or else its StoreError."""
    replies = await router.call({shard: (script, pack(*each)) for shard, each in queries.items()}, durably, durably)
    return {shard: unpacked(reply) for shard, reply in replies.items()}


def unpacked(reply: bytes | StoreError) -> Any:
    return reply if isinstance(reply, StoreError) else unpackb(reply, raw=True)


def worst(errors: Iterable[StoreError]) -> StoreError:
    """Return the worst of these errors, as one of the public classes. An unknown outcome is the worst."""
    error = max(errors, key=lambda each: isinstance(each, OutcomeUnknownError))
    return (OutcomeUnknownError if isinstance(error, OutcomeUnknownError) else StoreError)(*error.args)


def of_all(answers: dict[int, Any]) -> dict[int, Any]:
    """Return the shards' answers, or raise if any shard has failed."""
    if errors := [each for each in answers.values() if isinstance(each, StoreError)]:
        raise worst(errors)
    return answers


def of_live(answers: dict[int, Any]) -> dict[int, Any]:
    """Return the answers of the shards that have not failed, and raise only if all have."""
    return {shard: each for shard, each in answers.items() if not isinstance(each, StoreError)} or of_all(answers)
