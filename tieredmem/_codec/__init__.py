"""Values, keys and paths as bytes."""
