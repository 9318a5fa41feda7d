"""The public classes. They check their arguments and call the engine."""
