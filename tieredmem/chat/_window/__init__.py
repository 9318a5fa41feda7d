"""Chooses the messages of a window."""
