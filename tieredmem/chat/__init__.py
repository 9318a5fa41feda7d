"""Conversations: a lossless history, windows of it that providers accept, and rolling summaries."""

from ._conversation import ChatStats, Conversation, MessageEntry
from ._duplicates import drop_near_duplicates
from ._window._building import Window

__all__ = ["ChatStats", "Conversation", "MessageEntry", "Window", "drop_near_duplicates"]
