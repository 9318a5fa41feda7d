import asyncio
import socket
import time
import urllib.request

import pytest
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

import tieredmem
from tests.fakes import Rig
from tieredmem import StoreError, TieredMemory


@pytest.fixture
def registry():
    return CollectorRegistry()


def sample(registry, name, cache="default", **labels):
    return registry.get_sample_value(f"tieredmem_{name}", {"cache": cache, **labels})


async def test_counters_are_exact(make, registry):
    mem = make(registry=registry, l1_entries=1, l2_entries=1)
    for key in "abc":
        await mem.set(key, 1, durable=True)
    for key in ["c", "b", *["b"] * 5000, "x", "y"]:
        await mem.get(key)
    Rig.of(mem).failing.add("read")
    with pytest.raises(StoreError):
        await mem.get("z")
    await mem.close()
    assert [sample(registry, "hits_total", tier=tier) for tier in ("l1", "l2", "l3")] == [5000, 1, 1]
    assert [sample(registry, f"{name}_total") for name in ("misses", "writes", "commits")] == [2, 3, 3]
    assert (sample(registry, "evictions_total", tier="l1"), sample(registry, "errors_total", kind="read")) == (2, 1)
    assert sample(registry, "commit_size_count") == sample(registry, "commit_seconds_count") == 3
    assert sample(registry, "operation_seconds_count", operation="set", tier="l3") == 3
    assert 5 <= sample(registry, "operation_seconds_count", operation="get", tier="l1") < 500


async def test_metrics_move_while_the_loop_is_blocked(make, registry):
    mem = make(registry=registry, flush_interval=60)
    await mem.set("k", 1)
    await mem.get("k")
    give_up = time.monotonic() + 20
    while not (sample(registry, "hits_total", tier="l1") and sample(registry, "oldest_pending_seconds")):
        assert time.monotonic() < give_up
        time.sleep(0.01)
    assert sample(registry, "pending_writes") == sample(registry, "tier_entries", tier="l1") == 1
    assert sample(registry, "tier_bytes", tier="l1") == mem.stats().l1_bytes


async def test_instances_that_share_a_name_add_up(make, registry):
    first, second, apart = make(registry=registry), make(registry=registry), make(registry=registry, name='a "b"')
    for mem in (first, second, apart):
        await mem.get("k")
    assert sample(registry, "budget_bytes", tier="l1") == 2 * 64 * 2**20
    await first.close()
    assert sample(registry, "budget_bytes", tier="l1") == 64 * 2**20
    await first.open()
    for mem in (first, second, apart):
        await mem.close()
    assert (sample(registry, "misses_total"), sample(registry, "misses_total", cache='a "b"')) == (2, 1)


async def test_no_key_namespace_or_value_reaches_the_metrics(make, registry):
    mem = make(registry=registry)
    await mem.namespace("secret").set("secret", "secret", tags=["secret"], durable=True)
    await mem.namespace("secret").get("secret")
    await mem.close()
    assert b"tieredmem_hits_total" in generate_latest(registry)
    assert b"secret" not in generate_latest(registry)


async def test_the_default_registry_is_used_unless_metrics_are_off():
    async with TieredMemory(":memory:", name="on"), TieredMemory(":memory:", name="off", registry=None):
        assert (sample(REGISTRY, "misses_total", "on"), sample(REGISTRY, "misses_total", "off")) == (0, None)


async def test_serve_binds_the_loopback_only_and_frees_its_port():
    def scrape(port):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return response.read().decode()

    async with TieredMemory(":memory:", name="served") as mem:
        await mem.get("k")
        with tieredmem.metrics.serve(0) as server:
            assert server._server.server_address[0] == "127.0.0.1"
            assert 'tieredmem_misses_total{cache="served"} 1.0' in await asyncio.to_thread(scrape, server.port)
    with socket.create_server(("127.0.0.1", server.port)):
        pass
