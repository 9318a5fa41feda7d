import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.metrics.scrapes import fetch
from tests.programs.running import serving

SITE = "tests.programs.django_site"
SERVERS = {
    "threaded WSGI": ["-m", SITE, "{fd}"],
    "ASGI": ["-m", "uvicorn", "--fd", "{fd}", "--lifespan", "off", f"{SITE}:asgi"],
}


@pytest.mark.parametrize("server", SERVERS)
def test_plain_and_async_views_share_one_memory_and_sigterm_loses_nothing(tmp_path, location, stored, server):
    with serving(tmp_path, location, *SERVERS[server]) as (site, port), ThreadPoolExecutor(6) as browsers:
        pages = [f"/{view}/{number}" for number, view in enumerate(["plain", "async"] * 20)]
        answers = set(browsers.map(lambda page: fetch(port, page), pages))
        fetch(port, "/last")
        assert site.stop() == -signal.SIGTERM

    assert answers == {f"hello world {visit + 1}" for visit in range(40)}
    assert stored.get_many(["total", "last words"]) == {"total": 40, "last words": "goodbye"}
    assert sorted(stored.log("seen").tail(100)) == list(range(40))


@pytest.mark.parametrize("server", SERVERS)
def test_a_request_s_cache_is_in_step_with_other_workers(tmp_path, location, stored, server):
    entries = stored.namespace("django")
    with serving(tmp_path, location, *SERVERS[server]) as (_, port):
        for number, view in enumerate(["plain", "async"] * 10):
            entries.set(":1:read", number, durable=True)
            assert fetch(port, f"/cache/{view}/{number}") == str(number)
            stored.catch_up()
            assert entries.get(":1:written") == number
