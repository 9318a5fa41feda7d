"""All that awaits: it moves data between the core and a store. Start at `engine.py`, which wires the parts."""
