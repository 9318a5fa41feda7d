"""Programs that never call `close`. Their flush interval is an hour, so only the way they end can save their writes."""

import signal
import textwrap

import pytest

from tests.processes.scripts import Script, output_of
from tieredmem import TieredMemory

BOT = """
import signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
mem = TieredMemory(sys.argv[1], flush_interval=3600)

async def write():
    await mem.set("key", "value")
    await mem.log("log").append("once")

async def serve():
    await write()
    print("ready")
    await asyncio.sleep(3600)

def in_child(target):
    import multiprocessing
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""

ENDINGS = {
    "asyncio.run": "asyncio.run(write())",
    "uvloop.run": "import uvloop; uvloop.run(write())",
    "loop left open": "loop = asyncio.new_event_loop(); loop.run_until_complete(write())",
    "loop closed without teardown": "loop = asyncio.new_event_loop(); loop.run_until_complete(write()); loop.close()",
    "multiprocessing child": "in_child(lambda: asyncio.run(write()))",
    "multiprocessing child, loop left open": "in_child(lambda: asyncio.new_event_loop().run_until_complete(write()))",
    "loop on a daemon thread": """
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(write(), loop).result()
    """,
    "memory no longer referenced": "import gc; asyncio.run(write()); del mem; gc.collect()",
}

WAITS = {
    "asyncio.run": "asyncio.run(serve())",
    "uvloop.run": "import uvloop; uvloop.run(serve())",
    "run_until_complete": "loop = asyncio.new_event_loop(); loop.run_until_complete(serve())",
    "outside the loop": """
        loop = asyncio.new_event_loop()
        loop.run_until_complete(write())
        print("ready")
        while True:
            time.sleep(0.05)
    """,
}
# Python warns of a loop that the program itself left open.
LOOPS_MAY_STAY_OPEN = 'import warnings; warnings.filterwarnings("ignore", "unclosed (event loop|<socket)")\n'


def program(main):
    return LOOPS_MAY_STAY_OPEN + BOT + textwrap.dedent(main)


async def assert_written_once(path):
    async with TieredMemory(path, registry=None) as mem:
        assert await mem.get("key") == "value"
        assert await mem.log("log").tail(5) == ["once"]


@pytest.mark.parametrize("ending", ENDINGS)
async def test_program_that_omits_close_exits_quietly_with_its_writes_on_disk(location, ending):
    with Script(program(ENDINGS[ending]), location) as script:
        status, _, errors = script.ends()
    await assert_written_once(location)
    assert (status, errors) == (0, "")


@pytest.mark.parametrize("wait", ["asyncio.run", "run_until_complete"])
async def test_ctrl_c_exits_with_writes_on_disk_and_only_its_own_traceback(path, wait):
    main = f"try:\n    {WAITS[wait]}\nexcept KeyboardInterrupt:\n    print('interrupted')\n    raise"
    with Script(program(main), path) as script:
        script.signal_when_ready(signal.SIGINT)
        status, output, errors = script.ends()
    await assert_written_once(path)
    assert (status, output) == (-signal.SIGINT, "interrupted\n")
    assert errors.startswith("Traceback") and errors.endswith("\nKeyboardInterrupt\n"), errors


@pytest.mark.parametrize("wait", WAITS)
async def test_sigterm_exits_quietly_with_writes_on_disk(path, wait):
    with Script(program("tieredmem.exit_on_sigterm()\n" + textwrap.dedent(WAITS[wait])), path) as script:
        script.signal_when_ready(signal.SIGTERM)
        status, _, errors = script.ends()
    await assert_written_once(path)
    assert (status, errors) == (128 + signal.SIGTERM, "")


@pytest.mark.parametrize("wait", WAITS)
async def test_sigterm_that_nobody_handles_commits_and_still_kills(location, wait):
    with Script(program(WAITS[wait]), location) as script:
        script.signal_when_ready(signal.SIGTERM)
        status, _, errors = script.ends()
    await assert_written_once(location)
    assert (status, errors) == (-signal.SIGTERM, "")


async def test_sigterm_in_a_stream_of_blocking_writes_keeps_every_write_that_returned(location):
    main = """
        for number in range(10**9):
            mem.sync.log("log").append(number)
            if number >= 500:
                os.write(1, b"ready\\n" if number == 500 else b"%d\\n" % number)
    """
    with Script(program(main), location) as script:
        script.signal_when_ready(signal.SIGTERM)
        returned = [500, *map(int, script.process.stdout)][-1] + 1
        assert script.ends() == (-signal.SIGTERM, "", "")
    async with TieredMemory(location, registry=None) as mem:
        assert await mem.log("log").tail(returned + 5) in (list(range(returned)), list(range(returned + 1)))


async def test_sigterm_in_the_middle_of_a_call_commits_and_still_kills(path):
    main = """
        def clock():
            if armed and threading.current_thread() is threading.main_thread() and mem._engine.runtime.cannot_block():
                armed.clear()
                signal.raise_signal(signal.SIGTERM)
                time.sleep(0.2)
            return time.time()

        armed = []
        mem = TieredMemory(sys.argv[1], flush_interval=3600, clock=clock)
        mem.sync.set("key", "value")
        mem.sync.log("log").append("once")
        mem.sync.set("brief", 1, ttl=3600)
        armed.append(True)
        mem.sync.entry("brief")
        time.sleep(20)
    """
    with Script(program(main), path) as script:
        assert script.ends() == (-signal.SIGTERM, "", "")
    await assert_written_once(path)


@pytest.mark.parametrize("earlier_use", ["", "mem.sync.get('key')"], ids=["first use", "already open"])
async def test_writes_of_an_atexit_handler_that_was_registered_before_the_import_are_stored(
    location, tmp_path, earlier_use
):
    source = f"""
        import atexit, sys

        @atexit.register
        def save():
            mem.sync.set("key", "value")
            mem.sync.log("log").append("once")

        from tieredmem import TieredMemory

        mem = TieredMemory(sys.argv[1], flush_interval=3600)
        {earlier_use}
    """
    file = tmp_path / "program.py"
    file.write_text(textwrap.dedent(source))
    output_of(file, location)
    await assert_written_once(location)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
async def test_signal_in_a_stream_of_writes_keeps_every_write_that_returned(path, number):
    main = """
        async def stream():
            written = 0
            try:
                while True:
                    await mem.log("log").append(written)
                    written += 1
                    if written == 500:
                        print("ready")
                    await asyncio.sleep(0)
            finally:
                print(written)

        mem = TieredMemory(sys.argv[1], flush_interval=0.001)
        tieredmem.exit_on_sigterm()
        try:
            asyncio.run(stream())
        except KeyboardInterrupt:
            pass
    """
    with Script(program(main), path) as script:
        script.signal_when_ready(number)
        written = int(script.process.stdout.readline())
        assert script.ends()[2] == ""
    async with TieredMemory(path, registry=None) as mem:
        assert await mem.log("log").tail(written + 5) in (list(range(written)), list(range(written + 1)))


def test_module_level_memory_serves_successive_event_loops(location):
    main = """
        @mem.cached()
        async def double(number):
            print("loading")
            return 2 * number

        async def run():
            await mem.log("log").append("run")
            async with mem.lock("lock"):
                print(await mem.incr("runs"), await mem.log("log").size(), await double(4))
            await mem.log("log").append("unflushed")

        asyncio.run(run())
        asyncio.run(run())
    """
    assert output_of(program(main), location).splitlines() == ["loading", "1 1 8", "2 3 8"]
