"""One object for a bot's turn: what to send to the model, and what to keep of the exchange."""

from .._extras import needs_extra

with needs_extra("recall"):
    from ._agent import AgentMemory
    from ._recalling import SearchHit
    from ._sessions import SessionSummary

__all__ = ["AgentMemory", "SearchHit", "SessionSummary"]
