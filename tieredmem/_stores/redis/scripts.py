"""The Lua scripts, and the keys that they run on."""

from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import count
from typing import NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

_KEYS = ("meta", "data", "names", "expiry", "rank", "writers")


class Script(NamedTuple):
    """A Lua script, and the digest by which a server knows it."""

    source: bytes
    digest: str


def _script(flags: str, *names: str) -> Script:
    parts = [(files(__package__) / f"{name}.lua").read_bytes() for name in ("layout", *names)]
    source = b"\n".join((f"#!lua flags={flags}".encode(), *parts))
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


COMMIT = _script("", "deleting", "publishing", "commit")
REMOVING_COMMIT = _script("allow-oom", "deleting", "publishing", "commit")
QUERY = _script("no-writes", "news", "queries", "dispatch")
UPKEEP = _script("allow-oom", "deleting", "publishing", "news", "following", "upkeep", "dispatch")


@cache
def _tag(shard: int, shards: int) -> str:
    """One whose slot lies in the shard's own stretch of the slots, so that shards spread evenly. The first is fixed."""
    return next(
        tag for n in count() if key_slot((tag := str(n)).encode()) * (256 if not shard else shards) // SLOTS == shard
    )


def keys_of(prefix: str, shard: int, shards: int) -> tuple[bytes, ...]:
    return tuple(f"{prefix}:{{{_tag(shard, shards)}}}:{key}".encode() for key in _KEYS)
