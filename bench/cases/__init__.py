"""The suite's cases, in the order that they run.

To add one, write a module here with `async def measure(plan: Plan) -> Report` and list it. Its docstring goes into the
results as the method. They are listed by name so that a case's child processes import no other case's peers.
"""

CASES = (
    "hits",
    "idioms",
    "writes",
    "important_writes",
    "cold_reads",
    "incr",
    "everyday",
    "visibility",
    "idle",
    "logs",
    "hit_ratio",
    "hit_curve",
    "warm_start",
    "miss_cost",
    "workloads",
    "write_delay",
    "scaling",
    "entry_memory",
    "flat_memory",
    "stalls",
    "file_growth",
    "value_sizes",
    "chat",
    "prompt_cache",
    "context",
    "recall",
    "vector_index",
    "encryption",
    "erase",
    "scrub",
    "transfer",
    "frameworks",
    "langgraph",
    "server_mix",
    "server_costs",
)
