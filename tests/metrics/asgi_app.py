"""An application with routes and a metric of its own, for uvicorn to serve."""

import os
from contextlib import asynccontextmanager

from prometheus_client import REGISTRY, CollectorRegistry, Counter, make_asgi_app, multiprocess
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from tieredmem import TieredMemory

requests = Counter("app_requests", "Requests served.")
mem = TieredMemory("app.db", l1_bytes=1_000_000)

registry = REGISTRY
if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)


@asynccontextmanager
async def lifespan(_app):
    async with mem:
        await mem.get("absent")
        yield


async def visit(request):
    requests.inc()
    await mem.set(request.path_params["name"], "hello")
    return PlainTextResponse(await mem.get(request.path_params["name"]))


app = Starlette(routes=[Route("/visit/{name}", visit), Mount("/metrics", make_asgi_app(registry))], lifespan=lifespan)
