"""Benchmarks: `python -m bench load` and `python -m bench suite`."""
