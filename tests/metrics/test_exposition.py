import asyncio

from prometheus_client import CollectorRegistry

import tieredmem
from tests.metrics.scrapes import families, fetch, promtool


async def test_promtool_accepts_a_page_with_every_family(make):
    registry = CollectorRegistry()
    mem = make(registry=registry, name='a "quoted" \\ 名字')
    await mem.get_or_set("k", lambda: asyncio.sleep(0, 1), durable=True)
    with tieredmem.metrics.serve(0, registry=registry) as server:
        page = await asyncio.to_thread(fetch, server.port)
    for name, (kind, _) in families().items():
        assert f"\n{name}{'_bucket' * (kind == 'histogram')}{{" in page
    promtool("check", "metrics", page=page)
