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
    """Serve `/metrics` from a background thread, with no authentication.

    Args:
        port: The port. With 0 a free one is picked, which is then `server.port`.
        host: The address to listen on.
        registry: By default Prometheus's own, or with `PROMETHEUS_MULTIPROC_DIR` set, the metrics of all workers
            together.

    Returns:
        The server, which runs until it is closed.

    Raises:
        OSError: The port is taken.
    """
    if registry is None and "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    publish_all()
    return Server(port, host, registry or REGISTRY)
