"""A TCP proxy on 127.0.0.1 that counts what passes between workers and their server."""

import asyncio
from contextlib import suppress
from typing import Any, Self

from .servers import Server


class Wire:
    """A round trip is counted whenever a client speaks first, or after the server has."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._tasks: set[asyncio.Task[Any]] = set()
        self.sent = self.received = self.round_trips = 0

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        port = self._listener.sockets[0].getsockname()[1]
        self.url = self._server.url.replace(f":{self._server.port}", f":{port}")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._listener.wait_closed()

    def _accept(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._tasks.add(asyncio.create_task(self._serve(requests, client)))

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answered = True

        async def pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
            nonlocal answered
            try:
                with suppress(OSError):
                    while data := await source.read(2**16):
                        if source is requests:
                            self.sent += len(data)
                            self.round_trips += answered
                        else:
                            self.received += len(data)
                        answered = source is not requests
                        target.write(data)
            finally:
                target.close()

        replies, server = await asyncio.open_connection("127.0.0.1", self._server.port)
        await asyncio.gather(pump(requests, server), pump(replies, client))
