"""L1, L2 and the score: synchronous data structures that do no I/O."""
