"""Vector indexes outside the store, kept in step with it."""
