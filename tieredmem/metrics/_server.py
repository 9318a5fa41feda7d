import os
from typing import Self

from prometheus_client import REGISTRY, CollectorRegistry, multiprocess, start_http_server

from ._publisher import publish_all


class Server:
    """A running `/metrics` endpoint, as returned by `serve`. Also a context manager."""

    def __init__(self, port: int, host: str, registry: CollectorRegistry) -> None:
        self._server, self._thread = start_http_server(port, host, registry)
        self.port: int = self._server.server_port

    def close(self) -> None:
        """Stop serving and free the port."""
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(port: int, host: str = "127.0.0.1", *, registry: CollectorRegistry | None = None) -> Server:
    """Serve `/metrics` from a background thread. Port 0 picks a free one, which is then `server.port`.

    With `PROMETHEUS_MULTIPROC_DIR` set and no `registry` given, it serves the metrics of all workers together.
    """
    if registry is None and "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    publish_all()
    return Server(port, host, registry or REGISTRY)
