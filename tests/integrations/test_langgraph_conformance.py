import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from tieredmem.integrations.langgraph import TieredSaver


@pytest.mark.parametrize(
    ("options", "durable"),
    [({}, True), ({"l1_bytes": 0, "l2_bytes": 0, "encryption_key": bytes(32)}, False)],
    ids=["default", "cold-encrypted-unsynced"],
)
async def test_saver_passes_every_conformance_test(make, options, durable):
    memory = make(**options)

    @checkpointer_test(name="TieredSaver")
    async def saver():
        await memory.erase()
        yield TieredSaver(memory, durable=durable)

    results = (await validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_skipped for result in results) == 0
    assert sum(result.tests_passed for result in results) >= 81
