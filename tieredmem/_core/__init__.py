"""What a memory knows in RAM: tiers, policy, write buffer and freshness. Nothing here awaits, or does any I/O."""
