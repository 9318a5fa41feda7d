"""Everything that a store holds at and below a path, a page at a time. It is no snapshot, and ignores the buffer."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from .._codec import paths
from .._codec.cipher import Cipher
from .._model import DAMAGED, NEVER, Address, Record
from .._stores.protocol import Backend
from ..errors import StoreError

Progress = Callable[[int], object]  # told how many more values are done

_ITEMS, _ITEM_BYTES = 256, 2**20


class Value(NamedTuple):
    """An entry, or one item of a log."""

    address: Address
    data: bytes
    expires: float
    record: Record | None = None  # of an entry
    position: int | None = None  # of a log's item


async def pages(
    store: Backend, cipher: Cipher | None, path: bytes, salvage: bool = False
) -> AsyncIterator[list[Value]]:
    """Yield the values at or below `path`, a page at a time.

    They come in the order of their addresses, so each namespace's come together, and a log's oldest first.

    Without `cipher`, values are as stored. With `salvage`, what cannot be read of a log is one damaged value.
    """
    async for page in _stored_pages(store, path, salvage):
        if cipher is not None:
            page = [each._replace(data=cipher.decrypt(each.data, paths.order(each.address))) for each in page]
        yield page


async def _stored_pages(store: Backend, path: bytes, salvage: bool) -> AsyncIterator[list[Value]]:
    entries, logs = await store.walk(path, None), await store.walk_logs(path, None)
    entry = log = 0
    page: list[Value] = []
    size = 0
    while entries or logs:
        if entries and (not logs or entries[entry][0][0] <= logs[log][0]):
            address, record = entries[entry]
            page.append(Value(address, record.data, record.expires, record))
            size += len(record.data)
            if (entry := entry + 1) == len(entries):
                entries, entry = await store.walk(path, address), 0
        else:
            async for items in _items(store, logs[log], salvage):
                page += items
                size += sum(len(item.data) for item in items)
                if len(page) >= _ITEMS or size > _ITEM_BYTES:
                    yield page
                    page, size = [], 0
            if (log := log + 1) == len(logs):
                logs, log = await store.walk_logs(path, logs[-1]), 0
        if len(page) >= _ITEMS or size > _ITEM_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


async def _items(store: Backend, address: Address, salvage: bool) -> AsyncIterator[list[Value]]:
    after, before, wanted = 0, None, 32
    while True:
        try:
            page = await store.read_log(address, 0, wanted, after, before, False)
        except StoreError:
            if not salvage:
                raise
            yield [Value(address, DAMAGED, NEVER)]
            return
        yield [Value(address, item.data, page.expires, None, item.position) for item in page.items]
        if len(page.items) < wanted:
            return
        after, before = page.items[-1].position or 0, before or page.issued + 1  # or a busy log would never end
        wanted = max(1, min(_ITEMS, wanted * _ITEM_BYTES // (1 + sum(len(item.data) for item in page.items))))


def is_users(value: Value, now: float) -> bool:
    """Tell whether a value is the user's own and still in use.

    It must not be the library's bookkeeping, nor expired, unless a loader may still serve it.
    """
    stale = 0.0 if value.record is None else value.record.stale
    return value.expires + stale > now and paths.BOOKKEEPING not in value.address[0]
