"""Long-term memory: searchable facts, descriptions of entities, and a knowledge graph."""

from .._extras import needs_extra

with needs_extra("recall"):
    from ._entities import Entity, EntityMemory
    from ._fact_store import Memory
    from ._facts import LongTermMemory, RecallStats
    from ._graph import KnowledgeGraph, Triple

__all__ = ["Entity", "EntityMemory", "KnowledgeGraph", "LongTermMemory", "Memory", "RecallStats", "Triple"]
