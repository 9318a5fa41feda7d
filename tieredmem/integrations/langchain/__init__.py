"""For LangChain: long-term memory for an agent, and a cache of model responses."""

from typing import TYPE_CHECKING, Any

from ._cache import TieredCache

if TYPE_CHECKING:
    from ._middleware import MemoryMiddleware

__all__ = ["MemoryMiddleware", "TieredCache"]


def __getattr__(name: str) -> Any:
    """Import the middleware only when it is wanted, since it loads LangGraph and NumPy."""
    if name != "MemoryMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._middleware import MemoryMiddleware

    return MemoryMiddleware
