"""Adapters for other frameworks, a module each. Importing this package imports none of them."""
