"""A long-term memory: its handle, its records and its queries."""
