"""LangGraph's checkpointer and long-term store."""

from ._saver import TieredSaver
from ._store import TieredStore

__all__ = ["TieredSaver", "TieredStore"]
