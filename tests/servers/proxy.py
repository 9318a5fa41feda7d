"""A TCP proxy on 127.0.0.1 that can cut a connection just after a request has gone through."""

import asyncio
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target = port
        self._tasks = set()
        self.cuts = lambda request: False
        self.alters = bytes  # what a request becomes on its way
        self.cut = 0
        self.silent = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut_all()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._server.wait_closed()

    def cut_all(self):
        for task in self._tasks:
            task.cancel()

    def url(self, direct):
        return direct.replace(f":{self._target}", f":{self.port}")

    async def _serve(self, client_reader, client):
        self._tasks.add(asyncio.current_task())
        doomed, pumps, server = False, [], None

        async def upstream():
            nonlocal doomed
            while request := await client_reader.read(2**16):
                doomed = doomed or self.cuts(request)
                if not self.silent:
                    server.write(self.alters(request))

        async def downstream():
            while reply := await server_reader.read(2**16):
                if doomed:  # the server has done it, and the client will never hear so
                    self.cut += 1
                    return
                client.write(reply)

        with suppress(OSError, asyncio.CancelledError):
            server_reader, server = await asyncio.open_connection("127.0.0.1", self._target)
            pumps = [asyncio.create_task(upstream()), asyncio.create_task(downstream())]
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        for pump in pumps:
            pump.cancel()
        for writer in filter(None, (client, server)):
            writer.transport.abort()
        await asyncio.gather(*pumps, return_exceptions=True)
