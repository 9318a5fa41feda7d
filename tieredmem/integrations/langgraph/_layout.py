"""Fits LangGraph's names, which may be empty or of any length, into segments and keys."""

from collections.abc import AsyncIterator
from hashlib import blake2b

from ... import Batch, Namespace

DIGESTED = "#"
_LONGEST_NAME = 128  # bytes; it leaves most of a path to the namespace that the adapter was given


def digest(*texts: str) -> str:
    joined = "".join(f"{len(text)}:{text}" for text in map(str.__str__, texts))
    return blake2b(joined.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def name(text: str) -> str:
    if len(text.encode("utf-8", "surrogatepass")) > _LONGEST_NAME or text.startswith(DIGESTED):
        return DIGESTED + digest(text)
    return str.__str__(text)  # an f-string would give the name of a `(str, Enum)` member, and not its value


def child(namespace: Namespace, kind: str, text: str) -> Namespace:
    """Return the child namespace for `text` of this kind.

    The kind keeps threads, items and the program's own namespaces apart under one parent.
    """
    return namespace.namespace(f"{kind}:{name(text)}")


async def children(namespace: Namespace, kind: str) -> AsyncIterator[tuple[str | None, Namespace]]:
    """Yield each child namespace of this kind, with the text that it was named for, or None if that was digested."""
    async for segment in namespace.namespaces():
        if segment.startswith(f"{kind}:"):
            text = segment.removeprefix(f"{kind}:")
            yield None if text.startswith(DIGESTED) else text, namespace.namespace(segment)


def committed_batch(namespace: Namespace, durable: bool) -> Batch:
    """Return a batch whose writes other workers can read once it ends, synced or not."""
    batch = namespace.batch(durable)
    if not durable:
        batch.require("never set", None)  # without a requirement it would be written behind
    return batch
