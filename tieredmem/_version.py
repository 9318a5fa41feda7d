"""The build reads this too, so a clone that is not installed knows it."""

__version__ = "0.3.0"
