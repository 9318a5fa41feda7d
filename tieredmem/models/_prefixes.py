"""The prefixes by which models such as E5 tell a query from a document."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any


class Prefixed:
    """The base of the ready embedders, whose calls take `query=`."""

    _query_prefix = _document_prefix = ""

    def __init__(self, name: str, query_prefix: str, document_prefix: str) -> None:
        for what, prefix in (("query_prefix", query_prefix), ("document_prefix", document_prefix)):
            if not isinstance(prefix, str):
                raise TypeError(f"{what} must be a str, not {type(prefix).__name__}")
        self._query_prefix, self._document_prefix = query_prefix, document_prefix
        # Only documents' vectors are stored, so only their prefix can put stored vectors out of date.
        self.name = f"{name}:{document_prefix}" if document_prefix else name
        """Tells its vectors from another model's. When it changes, stored memories are embedded again."""

    def _prefixed(self, texts: list[str], query: bool) -> list[str]:
        if isinstance(texts, str):
            texts = [texts]
        prefix = self._query_prefix if query else self._document_prefix
        return [(prefix + text).encode(errors="replace").decode() for text in texts]  # no lone surrogates


def for_queries(embedder: Callable[..., Awaitable[Any]]) -> Callable[[list[str]], Awaitable[Any]]:
    """Return the function that embeds queries. A user's function, or subclass, need not know of `query=`."""
    if isinstance(embedder, Prefixed) and embedder._query_prefix != embedder._document_prefix:  # noqa: SLF001
        return partial(embedder, query=True)
    return embedder
