"""All that knows of an earlier format: a migration for each store, and an upgrade for each kind of record."""
