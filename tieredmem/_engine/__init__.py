"""Reads, write-behind, atomics, loads, coherence and upkeep, over the tiers and a store."""
