"""The `@cached` decorator, and the names that it gives to calls."""
