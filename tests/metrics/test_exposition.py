import asyncio

import pytest
from prometheus_client import CollectorRegistry

import tieredmem
from tests.metrics.scrapes import families, fetch, promtool
from tests.recall.models import Embedder
from tieredmem.recall import LongTermMemory


async def square(number):
    return number**2


@pytest.mark.heavy
async def test_promtool_accepts_a_page_with_every_family(make):
    registry = CollectorRegistry()
    mem = make(registry=registry, name='a "quoted" \\ 名字')
    await mem.get_or_set("k", lambda: asyncio.sleep(0, 1), durable=True)
    await mem.cached()(square)(2)
    await LongTermMemory(mem, embedder=Embedder()).remember("tea")
    for number in range(3000):  # enough for a hit curve
        if await mem.get(number % 500) is None:
            await mem.set(number % 500, 1)
    with tieredmem.metrics.serve(0, registry=registry) as server:
        page = await asyncio.to_thread(fetch, server.port)
    for name, (kind, _) in families().items():
        assert f"\n{name}{'_bucket' * (kind == 'histogram')}{{" in page
    promtool("check", "metrics", page=page)
