"""The `tieredmem` command."""
