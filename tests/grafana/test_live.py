"""A real Prometheus, on the shipped config, scrapes the load benchmark and answers the dashboard's queries."""

import json
import math
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import yaml

from tests.grafana.files import DASHBOARD, GRAFANA, RULES, TARGETS, read
from tests.metrics.scrapes import eventually, fetch
from tests.processes.scripts import ROOT, Script, needs

BENCH = "import runpy; runpy.run_module('bench', run_name='__main__')"


class Prometheus:
    def __init__(self, port):
        self.port = port
        self.moment = {}

    def api(self, path, **parameters):
        return json.loads(fetch(self.port, f"/api/v1/{path}?{urlencode(parameters)}"))["data"]

    def query(self, expression, cache="bench"):
        """The labels and value of each series that Grafana could draw."""
        expression = expression.replace("$cache", cache).replace("$__rate_interval", "5m")
        result = self.api("query", query=expression, **self.moment)["result"]
        return [(each["metric"], value) for each in result if math.isfinite(value := float(each["value"][1]))]

    def panel(self, title):
        """Its values by legend."""
        drawn = [
            (re.sub(r"\{\{(\w+)\}\}", r"{\1}", target["legendFormat"]).format(**labels), value)
            for panel, target in TARGETS
            if panel == title
            for labels, value in self.query(target["expr"])
        ]
        assert len(dict(drawn)) == len(drawn), f"{title} has two series under one legend"
        return dict(drawn)

    def hold_still(self):
        """Answer every later query for one moment, whose scrapes have all ended."""
        ((_, latest),) = self.query("timestamp(up)")
        self.moment = {"time": latest}


@contextmanager
def scraping(program, target, folder):
    config = read("prometheus/prometheus.yml")
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(GRAFANA / "prometheus" / "alerts.yml", folder)
    command = [program, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while not ("Server is ready" in log and (address := re.search(r"address=127.0.0.1:([1-9]\d*)", log))):
                line = process.stderr.readline()
                assert line, log
                log += line
            yield Prometheus(int(address[1]))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    program, folder = needs("prometheus"), tmp_path_factory.mktemp("prometheus")
    arguments = ("load", "--port=0", "--keys=2000", "--tasks=16", "--seconds=240", f"--dir={folder}")
    with Script(BENCH, *arguments, cwd=ROOT) as bench:
        address = re.search(r"127\.0\.0\.1:\d+", bench.process.stdout.readline())
        assert address, bench.ends()
        with scraping(program, address[0], folder) as prometheus:
            # A rate needs two scrapes, both from after the benchmark has filled its store.
            eventually(lambda: len(prometheus.query("changes(tieredmem_loads_total[5m]) >= 3")), 1)
            eventually(lambda: len(prometheus.query("count(changes(tieredmem_function_calls_total[5m]) >= 2) == 3")), 1)
            eventually(lambda: len(prometheus.query("tieredmem_estimated_hit_ratio")), 6)
            prometheus.hold_still()
            yield prometheus


def test_every_query_of_every_panel_returns_data(prometheus):
    everything = DASHBOARD["templating"]["list"][1]["allValue"]
    for cache in ("bench", everything):
        assert [(title, each["refId"]) for title, each in TARGETS if not prometheus.query(each["expr"], cache)] == []


def test_no_panel_shows_a_cache_that_is_not_selected(prometheus):
    assert [title for title, target in TARGETS if prometheus.query(target["expr"], "other")] == []


def test_every_series_has_a_legend_of_its_own(prometheus):
    for title in {title for title, _ in TARGETS}:
        assert prometheus.panel(title), title


def test_the_cache_variable_finds_the_cache(prometheus):
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]).groups()
    assert prometheus.api(f"label/{label}/values", **{"match[]": series}) == ["bench"]


def test_the_panels_agree_with_each_other(prometheus):
    shares, throughput = prometheus.panel("Hit rate per tier"), prometheus.panel("Throughput")
    assert set(shares) == {"l1", "l2", "l3", "miss"}
    assert min(shares.values()) > 0
    assert sum(shares.values()) == pytest.approx(1)
    assert prometheus.panel("Hit rate")["Hit rate"] == pytest.approx(1 - shares["miss"])
    reads = prometheus.panel("Reads")["Reads"]
    assert {tier: throughput[f"read {tier}"] / reads for tier in shares} == pytest.approx(shares)
    assert all(0 < fill <= 1 for fill in prometheus.panel("Tier fill").values())
    assert set(prometheus.panel("Latency p99")) >= {"get l1", "get l2", "get l3", "get miss", "set buffer", "set l3"}


def test_the_function_panels_agree_with_each_other(prometheus):
    name, calls = "bench bench.traffic._look_up", prometheus.panel("Function calls")
    hit, stale, load = (calls[f"{name} {result}"] for result in ("hit", "stale", "load"))
    assert prometheus.panel("Function hit rate") == pytest.approx({name: (hit + stale) / (hit + stale + load)})
    assert prometheus.panel("Function loads") == pytest.approx({name: load})


def test_the_hit_curve_has_a_line_for_each_size_and_rises(prometheus):
    lines = prometheus.panel("Hit curve")
    curve = [lines[f"bench {scale}x"] for scale in (0.25, 0.5, 1, 2, 4, 8)]
    assert curve == sorted(curve) and 0 <= curve[0] < curve[-1] <= 1


def test_every_alert_measures_real_series(prometheus):
    """Their unit tests make up their input, so cannot show a wrong name or label."""
    measures = {rule["alert"]: re.sub(r" (>|==) [\d.]+$", "", rule["expr"].strip()) for rule in RULES}
    assert [alert for alert, measure in measures.items() if not prometheus.query(measure)] == []
