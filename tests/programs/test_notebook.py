"""An IPython kernel runs each cell on a loop that is already running."""

import os

import pytest
from jupyter_client.manager import AsyncKernelManager

from tests.processes.scripts import HANG, ROOT


@pytest.fixture
async def kernel(tmp_path):
    manager = AsyncKernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"), shutdown_wait_time=HANG)
    await manager.start_kernel(cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(tmp_path)})
    yield manager
    if manager.has_kernel:
        await manager.shutdown_kernel(now=True)


@pytest.fixture
async def run(kernel):
    """Runs a cell, and gives what it printed and the name of what it raised."""

    async def run(cell):
        shown = []

        def show(message):
            shown.append(message["content"].get("text") or message["content"].get("ename") or "")

        await client.execute_interactive(cell, timeout=HANG, output_hook=show, stop_on_error=False)
        return "".join(shown).strip()

    client = kernel.client()
    client.start_channels()
    try:
        await client.wait_for_ready(HANG)
        yield run
    finally:
        client.stop_channels()


async def test_cells_mix_blocking_and_async_calls_and_a_shutdown_loses_nothing(kernel, run, location, stored):
    cells = {
        "import signal\nfrom tieredmem import TieredMemory": "",
        f"mem = TieredMemory({str(location)!r}, flush_interval=3600)": "",
        "mem.sync.set('plain', 1)": "",
        "await mem.set('async', 2)\nprint(await mem.get('plain'), mem.sync.get('async'))": "1 2",
        "print(mem.sync.incr('count'), await mem.incr('count'))": "1 2",
        "@mem.cached\ndef square(n):\n    print('computing')\n    return n * n": "",
        "print(square(3), square(3))": "computing\n9 9",
        "with mem.sync.lock('turn'):\n    signal.raise_signal(signal.SIGINT)": "KeyboardInterrupt",
        "async with mem.lock('turn', timeout=20):\n    print(square(3))": "9",
        "mem.sync.log('log').append('last')": "",
    }
    for cell, shown in cells.items():
        assert await run(cell) == shown, cell
    await kernel.shutdown_kernel()

    assert stored.get_many(["plain", "async", "count"]) == {"plain": 1, "async": 2, "count": 2}
    assert stored.log("log").tail(5) == ["last"]
