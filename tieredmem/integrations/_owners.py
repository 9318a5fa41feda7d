"""Where a Telegram user's or group's data lies, so that one namespace holds all of it."""

import re
from collections.abc import AsyncIterator

from .._api.namespace import Namespace


def owned_by(namespace: Namespace, owner: int) -> Namespace:
    """Return the namespace of the user or chat with this id.

    Groups and channels have negative ids. A private chat has its user's id, and so lies with the user.
    """
    return namespace.namespace("chat" if owner < 0 else "user", owner)


async def owners(namespace: Namespace) -> AsyncIterator[int]:
    # The program may keep namespaces of its own beside these.
    for kind, pattern in (("user", "0|[1-9][0-9]*"), ("chat", "-[1-9][0-9]*")):
        async for segment in namespace.namespace(kind).namespaces():
            if re.fullmatch(pattern, segment):
                yield int(segment)
