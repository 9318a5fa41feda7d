"""Counting, cutting and showing text, and asking models about it."""
