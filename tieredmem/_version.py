"""The build reads this too, so a clone that is not installed knows it."""

VERSION = "0.2.0"
