"""The list of the places where an agent has put a user's words outside the user's namespace, such as a group's chat.

It is kept under the root, so that it outlasts the erasure of the user or the group until the other has been seen to.
"""

from importlib import import_module

from .._codec import paths
from .handle import Handle, scope_of

LAYER = b"members"
_PATH = paths.ROOT + paths.RESERVED + LAYER + b"\0"


def prefix_of(path: bytes) -> str:
    """Return what starts the keys of a namespace's places, and of those below it. It shows no name."""
    return "".join(paths.digest(above).hex() + "/" for above in sorted(paths.lineage(path)) if above)


async def withdraw(erased: Handle) -> None:
    """Remove what the users of an erased namespace have said elsewhere, and what its groups' members have of it.

    Only the agent knows how. This is the one call from the core up to a layer, and is made only if a layer has asked.
    """
    engine, path, _ = scope_of(erased)
    async for page in engine.scans.pages(_PATH, prefix_of(path), values=False):
        if page:
            await import_module("tieredmem.agent._erasing").withdraw(erased)
            return
