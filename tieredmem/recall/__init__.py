"""Long-term memory: searchable facts, descriptions of entities, and a knowledge graph."""

from importlib import import_module
from typing import TYPE_CHECKING

from .._extras import needs_extra

with needs_extra("recall"):
    from ._external._protocol import VectorIndex
    from ._external._sweeping import sweep_index
    from ._memory._handle import LongTermMemory, RecallStats
    from ._memory._store import Memory
    from ._named._entities import Entity, EntityMemory
    from ._named._graph import KnowledgeGraph, Triple

if TYPE_CHECKING:
    from ._external._faiss import FaissIndex as FaissIndex
    from ._external._pgvector import PgvectorIndex as PgvectorIndex
else:

    def __getattr__(name):
        """Import a vector index's class when it is asked for.

        Each index needs an extra of its own, which is also why `*` leaves it out.
        """
        if (module := {"FaissIndex": "._external._faiss", "PgvectorIndex": "._external._pgvector"}.get(name)) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(module, __name__), name)


__all__ = [
    "Entity",
    "EntityMemory",
    "KnowledgeGraph",
    "LongTermMemory",
    "Memory",
    "RecallStats",
    "Triple",
    "VectorIndex",
    "sweep_index",
]
