"""Reads that RAM cannot answer alone: they ask the store, and lay the write buffer over its answer."""
