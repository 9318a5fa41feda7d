import re

from tests.grafana.files import GRAFANA, RULES, read
from tests.metrics.scrapes import promtool
from tests.processes.scripts import ROOT

FOLDER = GRAFANA / "prometheus"
NAMES = [rule["alert"] for rule in RULES]


def test_promtool_accepts_the_config_and_finds_the_rules_through_it():
    assert f"{len(RULES)} rules found" in promtool("check", "config", FOLDER / "prometheus.yml")


def test_promtool_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", FOLDER / "alerts.yml")


def test_the_rules_pass_their_unit_tests():
    promtool("test", "rules", FOLDER / "alerts_test.yml")


def test_every_alert_is_tested_both_firing_and_quiet():
    checks = [check for case in read("prometheus/alerts_test.yml")["tests"] for check in case["alert_rule_test"]]
    tested = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert tested == {(name, firing) for name in NAMES for firing in (True, False)}


def test_the_docs_list_exactly_the_alerts():
    page = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(Tieredmem\w+)` \| (\w+) \|", page, re.MULTILINE)
    assert listed == [(rule["alert"], rule["labels"]["severity"]) for rule in RULES]
