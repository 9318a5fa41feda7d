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

from fastapi import Body, Depends, FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest, multiprocess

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


@mem.register
@dataclass
class Plan:
    name: str
    checked_at: float


async def ask_billing(user_id: int) -> Plan:
    """Stands in for the upstream. It is down while there is a file called `billing-is-down`."""
    await asyncio.sleep(0.3)
    if os.path.exists("billing-is-down"):
        raise ConnectionError("billing is down")
    return Plan("premium" if user_id % 2 else "free", time.time())


@mem.cached(
    ttl=600,
    jitter=0.1,  # plans that were loaded together do not expire together
    refresh_at=0.8,  # an active user never waits for billing
    stale_ttl=86_400,  # and gets the last answer while billing is down
    timeout=5,
    lock=True,  # one call for all workers
    on_store_error="load",
    namespace=lambda user_id: ("user", user_id),  # so that erasing the user covers it
)
async def plan_of(user_id: int) -> Plan:
    return await ask_billing(user_id)


@mem.cached(ttl=3600, namespace=lambda user_id, texts: ("user", user_id))
def word_count(user_id: int, texts: list[str]) -> int:
    """Stands in for blocking work."""
    return sum(len(text.split()) for text in texts)


async def within_limit(user_id: int) -> Namespace:
    user = mem.namespace("user", user_id)
    if not (verdict := await user.rate_limit("messages", PER_HOUR, per=3600)):
        raise HTTPException(429, "too many messages", {"Retry-After": str(math.ceil(verdict.retry_after))})
    return user


@app.get("/users/{user_id}/plan")
async def plan(user_id: int) -> Plan:
    try:
        return await plan_of(user_id)
    except (ConnectionError, TimeoutError):
        raise HTTPException(503, "billing is not answering") from None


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
