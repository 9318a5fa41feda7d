"""Namespace paths as bytes that sort like their segments, so that a subtree is one range.

A segment is its UTF-8 text, with 0x00 and 0x01 escaped, and a closing 0x00. The library's own segments start with a
byte that UTF-8 never contains, so no segment of a user's can collide with one.
"""

from collections.abc import Iterator
from hashlib import blake2b
from zlib import crc32

DIGEST_BYTES = 8

ROOT = b""
RESERVED = b"\xfe"  # starts a segment that holds the user's data on a layer's behalf
BOOKKEEPING = b"\xfd"  # starts a segment that holds none of the user's data
END = b"\xff"  # sorts after everything that shares its prefix

LOGS = RESERVED + b"log\0"
CHAT = RESERVED + b"chat\0"
RANKING, QUEUE = RESERVED + b"ranking\0", RESERVED + b"queue\0"  # a name follows
JOB_VALUES = RESERVED + b"values\0"
PLACES = BOOKKEEPING + b"places\0"  # the order of a ranking or a queue. It is only listed, so never cached
COUNTS = BOOKKEEPING + b"counts\0"  # how many rows they have
INDEXED = RESERVED + b"indexed\0"  # its keys may be mirrored by an index
DERIVED = BOOKKEEPING + b"derived\0"  # in the tiers only
EPOCH = BOOKKEEPING + b"epoch\0"
BELOW = BOOKKEEPING + b"below\0"  # holds nothing. A tag that is invalidated here concerns all loads under its parent
WARM = BOOKKEEPING + b"warm\0"  # under the root: the names of the keys that `warm_start` reads back
LEASES = END + BOOKKEEPING  # starts the paths of locks' leases. They are below no namespace, so no erasure ends them


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def segment(name: str) -> bytes:
    return to_bytes(name).replace(b"\1", b"\1\2").replace(b"\0", b"\1\1") + b"\0"


def segment_name(encoded: bytes) -> str:
    return to_text(encoded[:-1].replace(b"\1\1", b"\0").replace(b"\1\2", b"\1"))


def is_users(encoded: bytes) -> bool:
    return encoded < BOOKKEEPING


def parent(path: bytes) -> bytes:
    return path[: path.rfind(b"\0", 0, -1) + 1]


def child_towards(path: bytes, descendant: bytes) -> bytes:
    """Return the segment that leads from `path` to something below it."""
    return descendant[len(path) : descendant.index(b"\0", len(path)) + 1]


def lineage(path: bytes) -> Iterator[bytes]:
    """Yield the path, then each ancestor up to the root."""
    while path:
        yield path
        if path.startswith(LEASES):
            return
        path = parent(path)
    yield ROOT


def is_within(path: bytes, ancestor: bytes) -> bool:
    return path.startswith(ancestor) and not path.startswith(LEASES)


def lease_address(path: bytes, name: str) -> tuple[bytes, str]:
    """Return where a namespace's lock has its lease: in the namespace's shard, and showing neither name."""
    return LEASES + b"%08x\0" % shard_number(path), blake2b(order((path, name)), digest_size=16).hexdigest()


def shard_number(path: bytes) -> int:
    """Return the number whose remainder picks a path's shard."""
    return int(path[len(LEASES) : -1], 16) if path.startswith(LEASES) else crc32(partition(path))


def order(address: tuple[bytes, str]) -> bytes:
    """Join a path and a key into bytes to sort by.

    No segment is empty, so a namespace's own keys sort together, ahead of its children.
    """
    return address[0] + b"\0" + to_bytes(address[1])


def address_of(ordered: bytes) -> tuple[bytes, str]:
    end = 0 if ordered[0] == 0 else ordered.index(b"\0\0") + 1
    return ordered[:end], to_text(ordered[end + 1 :])


def partition(path: bytes) -> bytes:
    """Return a path's partition: its first two segments, as far as they are the user's.

    So a namespace's logs and layers are in its partition. A lease's path is a partition of its own.
    """
    if path.startswith(LEASES):
        return path
    end = 0
    for _ in range(2):
        if end < len(path) and path[end] < BOOKKEEPING[0]:
            end = path.index(b"\0", end) + 1
    return path[:end]


def spans_partitions(path: bytes) -> bool:
    """Tell whether what is below a path can be in other partitions."""
    return path.count(b"\0") < 2 and partition(path) == path


def split(path: bytes) -> list[bytes]:
    return [part + b"\0" for part in path.split(b"\0")[:-1]]


def digest(path: bytes) -> bytes:
    """Return a hash that names an erased path to other processes without spelling it out."""
    return blake2b(path, digest_size=DIGEST_BYTES).digest()
