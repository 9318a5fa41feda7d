from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.metrics.scrapes import fetch
from tests.programs.running import serving

APP = """
import os
from tieredmem import TieredMemory

mem = TieredMemory(os.environ["STORE"], flush_interval=3600)

@mem.cached
def greeting():
    return "hello"

greeting()
mem.sync.log("imports").append("once")

def app(environ, start_response):
    visit = mem.sync.incr("visits")
    mem.sync.log("seen").append(visit)
    start_response("200 OK", [])
    return [f"{greeting()} {visit}".encode()]
"""


@pytest.mark.parametrize("worker", ["sync", "gthread", "gevent"])
def test_a_preloaded_app_that_makes_a_cached_call_at_import_serves_and_loses_nothing(
    tmp_path, location, stored, worker
):
    (tmp_path / "preloaded.py").write_text(APP)
    command = ["-m", "gunicorn", "--preload", "--bind", "fd://{fd}", "--workers", "2", "--worker-class", worker]
    command += ["--no-control-socket"]
    command += ["--max-requests", "8"] * (worker == "sync")  # so that there are later forks too
    with serving(tmp_path, location, *command, "preloaded:app") as (gunicorn, port), ThreadPoolExecutor(4) as browsers:
        answers = set(browsers.map(lambda _: fetch(port, "/"), range(24)))
        assert gunicorn.stop() == 0

    assert answers == {f"hello {visit + 1}" for visit in range(24)}
    assert sorted(stored.log("seen").tail(100)) == list(range(1, 25))
    assert stored.log("imports").tail(5) == ["once"]
