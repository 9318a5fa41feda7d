"""The forms in which an entry holds its value, so that each reader gets a value of its own at the least cost.

An immutable value is held as it is, and shared. Any other is held encoded, and decoded for each hit; or if it is read
often, it is held as a decoded template, and copied. In L2 every value is encoded.
"""

from sys import getsizeof
from typing import Any, Final

from msgpack import unpackb

from .._codec.copies import NotCopyable, copier
from .._codec.kinds import SCALARS
from .._codec.values import RICH, Codec
from .._model import ANYONE, FUNCTION_TAG, NEVER
from ..errors import DecodeError
from .entry import ENTRY_BYTES, NOT_READY, Entry, Extra
from .held import EXPIRES, MAKER, STALE, TAGS, VERSION

NO_VALUE: Final[Any] = object()

_TAG_BYTES: Final = 400  # it may be the only entry with that tag
_SHARED_TAG_BYTES: Final = 100
EXTRA_BYTES: Final = 150
_TEMPLATE_UP_TO: Final = 16 * 1024  # walking a larger value would stall the loop


def load(codec: Codec, entry: Entry, data: bytes, value: Any, decoded: bool) -> int:
    """Make the entry ready for hits, if `value` shows how. Returns its size.

    `value` is what `data` was encoded from, or with `decoded`, what it has just been decoded to.
    """
    kind = type(value)
    size = (
        encoded_size(entry.key, data, (), False)
        if entry.extra is None
        else encoded_size(entry.key, data, entry.extra.tags, True)
    )
    entry.data = data
    if kind is dict or kind is list:
        entry.payload, entry.decode = data, codec.decode if data[0] == RICH else unpackb
    elif kind in SCALARS:
        entry.data, entry.payload, entry.decode = None, value, None
        size += getsizeof(value) - len(data)
    elif value is NO_VALUE or not (decoded or codec.is_immutable_object(value)):
        entry.payload = entry.decode = None  # only a decoded copy is sure to be exactly what the store would give back
        return size
    elif (held := codec.shared_size(value)) is None:
        entry.payload, entry.decode = data, codec.decode
    else:
        entry.payload, entry.decode = value, None
        size += held
    entry.deadline = None if entry.expires == NEVER else entry.expires
    return size


def take_fields(entry: Entry, record: tuple[Any, ...]) -> None:
    """Give an entry all of a record but its value and importance."""
    entry.version = record[VERSION]
    entry.expires = NEVER if record[EXPIRES] == NEVER else record[EXPIRES]  # one object for all
    if record[STALE] or record[TAGS] or record[MAKER]:
        entry.extra = Extra(record[STALE], record[TAGS], record[MAKER])


def fields(entry: Entry, data: Any) -> tuple[Any, ...]:
    """Return the fields of an entry's record."""
    extra = entry.extra
    if extra is None:
        return data, entry.version, entry.expires, entry.importance, 0.0, (), None, ANYONE
    return data, entry.version, entry.expires, entry.importance, extra.stale, extra.tags, None, extra.maker


def make_template(codec: Codec, entry: Entry, used: int, budget: int) -> int:
    """Give an entry of L1 a decoded value for hits to copy, if that pays, and return the bytes that this adds.

    A template saves a rich value nine tenths of a hit, and is worth other entries' room. A plain value's is not.
    """
    data = entry.payload
    if len(data) > _TEMPLATE_UP_TO or (entry.decode is unpackb and 2 * used > budget):
        return 0
    try:
        template = codec.decode(data)
        copy, size = copier(template, codec)
    except (DecodeError, NotCopyable):
        return 0
    if entry.size + size > budget // 16:
        return 0
    deadline, entry.deadline = entry.deadline, NOT_READY  # another thread may be looking
    entry.payload, entry.decode = template, copy
    entry.deadline = deadline
    return size


def encoded_size(key: str, data: bytes, tags: tuple[str, ...], has_extra: bool) -> int:
    size = ENTRY_BYTES + key.__sizeof__() + len(data)
    if has_extra:
        size += EXTRA_BYTES
        for tag in tags:
            size += getsizeof(tag) + (_SHARED_TAG_BYTES if tag.startswith(FUNCTION_TAG) else _TAG_BYTES)
    return size
