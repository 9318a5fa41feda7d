import json
import re

import pytest

from tests.grafana.files import DASHBOARD, GRAFANA, TARGETS, read
from tests.metrics.scrapes import families
from tests.processes.scripts import output_of


@pytest.mark.heavy
def test_the_committed_dashboard_is_what_the_generator_makes():
    made = json.loads(output_of(GRAFANA / "generate.py"))
    assert made == DASHBOARD, "run: python grafana/generate.py > grafana/dashboards/tieredmem.json"


def test_the_dashboard_shows_exactly_the_real_families():
    shown = {name for _, target in TARGETS for name in re.findall(r"tieredmem_\w+", target["expr"])}
    assert {re.sub("_(bucket|count)$", "", name) for name in shown} == set(families())


def test_sampled_latency_is_never_mixed_across_tiers_or_read_as_throughput():
    queries = [target["expr"] for _, target in TARGETS if "operation_seconds" in target["expr"]]
    assert queries
    for query in queries:
        assert re.match(r"histogram_quantile\([\d.]+, sum by \(operation, tier, le\) ", query)


def test_every_query_obeys_both_variables():
    assert [variable["name"] for variable in DASHBOARD["templating"]["list"]] == ["datasource", "cache"]
    for title, target in TARGETS:
        assert target["datasource"]["uid"] == "${datasource}", title
        assert not re.search(r'tieredmem_\w+\b(?!\{cache=~"\$cache")', target["expr"]), title


def test_panels_have_their_own_ids_and_tile_the_grid():
    panels = DASHBOARD["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = [
        (y, x)
        for box in (panel["gridPos"] for panel in panels)
        for y in range(box["y"], box["y"] + box["h"])
        for x in range(box["x"], box["x"] + box["w"])
    ]
    assert sorted(cells) == [divmod(n, 24) for n in range(len(cells))]


def test_the_data_source_knows_the_scrape_interval():
    (source,) = read("provisioning/datasources/tieredmem.yml")["datasources"]
    assert source["type"] == DASHBOARD["templating"]["list"][0]["query"]
    assert source["jsonData"]["timeInterval"] == read("prometheus/prometheus.yml")["global"]["scrape_interval"]
