"""Prometheus metrics. A `TieredMemory` publishes them by itself; `serve` exposes them over HTTP."""

from ._server import Server, serve

__all__ = ["Server", "serve"]
