import re
import socket
import time
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

MOVING = {
    *(("tieredmem_hits_total", tier) for tier in ("l1", "l2", "l3")),
    *(("tieredmem_evictions_total", tier) for tier in ("l1", "l2")),
    *(
        (f"tieredmem_{name}_total", None)
        for name in ("misses", "writes", "commits", "loads", "load_failures", "stale_hits")
    ),
    ("tieredmem_operation_seconds_count", "l1"),
}


def reads(output):
    found = re.findall(r"\b(L1|L2|L3|miss)\W+([\d,]+)\W+[\d.]+%", output)
    return {tier: int(count.replace(",", "")) for tier, count in found}


def test_a_trace_goes_through_all_three_tiers(bench, trace, tmp_path):
    output = bench("load", "--trace", trace, "--tasks", 4, "--dir", tmp_path)
    assert list(reads(output)) == ["L1", "L2", "L3", "miss"]
    assert all(reads(output).values())
    assert sum(reads(output).values()) == 2000
    assert "event-loop lag" in output
    assert list(tmp_path.iterdir()) == [trace.parent]


def test_the_synthetic_workload_makes_every_kind_of_request(bench):
    output = bench("load", "--keys", 500, "--seconds", 0.3, "--tasks", 500)
    for operation in ("get, absent", "set, important", "get_or_set", "incr"):
        assert operation in output


def test_metrics_move_while_it_runs(start, tmp_path):
    process = start("load", "--keys", 2000, "--seconds", 60, "--port", 0, "--dir", tmp_path)
    url = process.stdout.readline().split()[-1]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/metrics", url)
    moved = set()
    while not moved >= MOVING:
        assert process.poll() is None, MOVING - moved
        with build_opener(ProxyHandler({})).open(url) as response:
            families = text_string_to_metric_families(response.read().decode())
        moved = {(each.name, each.labels.get("tier")) for family in families for each in family.samples if each.value}
        time.sleep(0.1)


def test_a_missing_trace_is_a_clear_error(bench, tmp_path):
    assert "cannot read the trace" in bench("load", "--trace", tmp_path / "nowhere.txt", status=1)


def test_a_port_in_use_is_a_clear_error(bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot serve /metrics" in bench("load", "--port", taken.getsockname()[1], status=1)


@pytest.mark.parametrize("option", [("--tasks", "0"), ("--seconds", "nan"), ("--port", "65536")])
def test_a_bad_option_is_named(bench, option):
    assert f"argument {option[0]}: must be" in bench("load", *option, status=2)
