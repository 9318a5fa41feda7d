import asyncio
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as AiohttpServer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tests.metrics.scrapes import eventually, fetch, sample
from tests.processes.scripts import Script
from tieredmem import TieredMemory

UVICORN = """
    import uvicorn

    uvicorn.run("tests.metrics.asgi_app:app", host="127.0.0.1", port=0, workers=int(sys.argv[1]), access_log=False)
"""


def figures(port, cache):
    page = fetch(port)
    return [
        sample(page, "hits_total", cache=cache, tier="l1"),
        sample(page, "misses_total", cache=cache),
        sample(page, "tier_entries", cache=cache, tier="l1"),
        sample(page, "budget_bytes", cache=cache, tier="l1"),
    ]


def port_once_started(uvicorn, workers):
    log = ""
    for line in uvicorn.process.stderr:
        log += line
        if log.count("startup complete") == workers and (address := re.search(r"http://127.0.0.1:(\d+)", log)):
            return int(address[1])
    pytest.fail(log)


@pytest.mark.parametrize("workers", [1, 2])
def test_mounted_in_an_asgi_app_under_uvicorn(workers, tmp_path):
    env = {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)} if workers > 1 else {}
    with Script(UVICORN, str(workers), cwd=tmp_path, env=env) as uvicorn:
        port = port_once_started(uvicorn, workers)
        eventually(lambda: accepts(port), True)
        assert [fetch(port, f"/visit/{n}") for n in range(20)] == ["hello"] * 20
        eventually(lambda: figures(port, "default"), [20, workers, 20, workers * 1_000_000])
        assert "\napp_requests_total 20.0\n" in fetch(port)


def accepts(port):
    """A worker reports that it has started just before it listens."""
    try:
        return bool(fetch(port))
    except OSError:
        return False


async def test_mounted_in_an_aiohttp_app(path):
    mem = TieredMemory(path, name="aiohttp", l1_bytes=1_000_000)

    async def lifespan(_app):
        async with mem:
            await mem.get("absent")
            yield

    async def visit(request):
        await mem.set(request.match_info["name"], "hello")
        return web.Response(text=await mem.get(request.match_info["name"]))

    async def metrics(_request):
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.cleanup_ctx.append(lifespan)
    app.add_routes([web.get("/visit/{name}", visit), web.get("/metrics", metrics)])
    async with AiohttpServer(app, host="127.0.0.1") as server:
        assert [await asyncio.to_thread(fetch, server.port, f"/visit/{n}") for n in range(20)] == ["hello"] * 20
        await asyncio.to_thread(eventually, lambda: figures(server.port, "aiohttp"), [20, 1, 20, 1_000_000])
