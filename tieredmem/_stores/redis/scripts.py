"""The Lua scripts, and the keys that they run on."""

from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import count
from typing import NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

from ..._formats.redis import SCRIPT
from ..._model import FORMAT

_KEYS = ("meta", "lists", "commits", "bounds", "page-ids", "absent")


class Script(NamedTuple):
    """A Lua script, and the digest by which a server knows it."""

    source: bytes
    digest: str


def _script_of(source: bytes, flags: str) -> Script:
    source = f"#!lua flags={flags}\nlocal FORMAT = {FORMAT}\n".encode() + source
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


def _source(*names: str) -> bytes:
    return b"\n".join((files(__package__) / f"{name}.lua").read_bytes() for name in names)


_READING = ("layout", "shard", "pages", "rows")
_WRITING = (*_READING, "paging", "storing", "deleting")

MIGRATION = _script_of(_source("layout", "pages", "rows", "paging", "storing") + SCRIPT, "allow-oom")
DESCRIBE = _script_of(_source("describe"), "no-writes")
COMMIT = _script_of(_source(*_WRITING, "publishing", "commit"), "")
REMOVING_COMMIT = _script_of(_source(*_WRITING, "publishing", "commit"), "allow-oom")
QUERY = _script_of(_source(*_READING, "news", "queries", "dispatch"), "no-writes")
UPKEEP = _script_of(_source(*_WRITING, "news", "following", "upkeep", "dispatch"), "allow-oom")


@cache
def _tag(shard: int, shards: int) -> str:
    """Return the hash tag for a shard's keys.

    Its slot lies in the shard's own stretch of the slots, so that shards spread evenly. The first is fixed.
    """
    return next(
        tag for n in count() if key_slot((tag := str(n)).encode()) * (256 if not shard else shards) // SLOTS == shard
    )


def keys_of(prefix: str, shard: int, shards: int) -> tuple[bytes, ...]:
    return tuple(f"{prefix}:{{{_tag(shard, shards)}}}:{key}".encode() for key in _KEYS)
