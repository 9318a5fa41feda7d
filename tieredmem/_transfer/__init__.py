"""Data into and out of a store as files: exports, imports and backups."""
