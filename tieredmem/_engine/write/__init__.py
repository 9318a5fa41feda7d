"""The way from a write call into the buffer, and from the buffer into the store."""
