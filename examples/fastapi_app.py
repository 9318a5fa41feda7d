"""A FastAPI service with a history and a rate limit for each user, and /metrics. Any number of workers share the file.

    pip install . fastapi uvicorn
    PROMETHEUS_MULTIPROC_DIR=$(mktemp -d) uvicorn examples.fastapi_app:app --workers 4

It has no authentication: in a real service, take the user from a verified token, not from the path.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest, multiprocess

from tieredmem import TieredMemory

PER_MINUTE = 20

mem = TieredMemory("app.db")  # does no I/O, so each worker opens it for itself

registry = REGISTRY
if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
    async with mem:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/users/{user_id}/messages", status_code=204)
async def say(user_id: int, text: Annotated[str, Body(embed=True, max_length=4000)]) -> None:
    user = mem.namespace("user", user_id)
    if await user.incr("recent", ttl=60, durable=False) > PER_MINUTE:
        raise HTTPException(429, "too many messages in a minute")
    await user.log("messages").append(text, durable=True)


@app.get("/users/{user_id}/messages")
async def history(user_id: int) -> list[str]:
    await mem.catch_up()  # another worker may have taken the last message a moment ago
    return await mem.namespace("user", user_id).log("messages").tail(50)


@app.delete("/users/{user_id}", status_code=204)
async def forget(user_id: int) -> None:
    await mem.namespace("user", user_id).erase()


@app.get("/metrics")
def metrics() -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
