"""The index of a long-term memory, and how it ranks."""
