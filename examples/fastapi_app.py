"""A FastAPI service in front of a slow upstream that sometimes fails. Any number of workers share the store.

    pip install . fastapi uvicorn
    PROMETHEUS_MULTIPROC_DIR=$(mktemp -d) uvicorn examples.fastapi_app:app --workers 4

It has no authentication: in a real service, take the user from a verified token, not from the path.
"""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest, multiprocess
from pydantic import BaseModel, HttpUrl

from tieredmem import Namespace, TieredMemory

PER_HOUR = 20

mem = TieredMemory(warm_start=True)  # does no I/O; each worker gives it its store as it starts

registry = REGISTRY
if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
    await mem.open(os.environ.get("STORE", "app.db"))
    async with mem:
        yield


app = FastAPI(lifespan=lifespan)


class Plan(BaseModel):
    name: str
    terms: HttpUrl
    checked_at: float


class Billing:
    """Stands in for the upstream's client. It is down while there is a file called `billing-is-down`."""

    def __init__(self) -> None:
        self.is_open = True

    async def plan(self, user_id: int) -> Plan:
        await asyncio.sleep(0.3)
        if not self.is_open or os.path.exists("billing-is-down"):
            raise ConnectionError("billing is down")
        name = "premium" if user_id % 2 else "free"
        return Plan(name=name, terms=HttpUrl(f"https://example.com/terms/{name}"), checked_at=time.time())


async def billing_client() -> AsyncIterator[Billing]:
    """Each request has a client of its own, which is closed afterwards."""
    client = Billing()
    try:
        yield client
    finally:
        client.is_open = False


@dataclass
class Assistant:
    """Stands in for a model. It is a dataclass, so its fields are part of each key."""

    opening: str

    @mem.cached(ttl=3600, namespace=lambda self, user_id, question: ("user", user_id))
    async def answer(self, user_id: int, question: str) -> AsyncIterator[str]:
        for word in f"{self.opening} {question}".split():
            await asyncio.sleep(0.05)
            yield word + " "


@mem.cached(ttl=3600, namespace=lambda user_id, texts: ("user", user_id))
def word_count(user_id: int, texts: list[str]) -> int:
    """Stands in for blocking work."""
    return sum(len(text.split()) for text in texts)


async def within_limit(user_id: int) -> Namespace:
    user = mem.namespace("user", user_id)
    if not (verdict := await user.rate_limit("messages", PER_HOUR, per=3600)):
        raise HTTPException(429, "too many messages", {"Retry-After": str(math.ceil(verdict.retry_after))})
    return user


@app.exception_handler(ConnectionError)
@app.exception_handler(TimeoutError)
async def billing_is_down(_request: Request, _error: Exception) -> Response:
    return Response("billing is not answering", 503)


@app.get("/users/{user_id}/plan")
@mem.cached(
    ttl=600,
    jitter=0.1,  # plans that were loaded together do not expire together
    stale_ttl=86_400,  # the last answer is served while billing is down
    timeout=5,
    lock=True,  # one call for all workers
    on_store_error="load",
    ignore=["billing"],  # the result does not depend on which client asks
    namespace=lambda user_id, billing: ("user", user_id),  # so that erasing the user covers it
)
async def plan(user_id: int, billing: Annotated[Billing, Depends(billing_client)]) -> Plan:
    return await billing.plan(user_id)


@app.get("/users/{user_id}/answer")
async def answer(user_id: int, question: str) -> StreamingResponse:
    return StreamingResponse(Assistant("You asked:").answer(user_id, question), media_type="text/plain")


@app.post("/users/{user_id}/messages", status_code=204)
async def say(
    user: Annotated[Namespace, Depends(within_limit)], text: Annotated[str, Body(embed=True, max_length=4000)]
) -> None:
    await user.log("messages").append(text, durable=True)


@app.get("/users/{user_id}/messages")
def history(user_id: int) -> dict[str, object]:
    """A plain endpoint runs on a thread, so it uses the blocking calls."""
    mem.sync.catch_up()  # another worker may have taken the last message a moment ago
    texts = mem.sync.namespace("user", user_id).log("messages").tail(50)
    return {"texts": texts, "words": word_count(user_id, texts)}


@app.delete("/users/{user_id}", status_code=204)
async def forget(user_id: int) -> None:
    await mem.namespace("user", user_id).erase()


@app.get("/metrics")
def metrics() -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
