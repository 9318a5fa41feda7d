import re

import pytest

from tests.grafana.files import GRAFANA, RULES, read
from tests.metrics.scrapes import promtool
from tests.processes.scripts import ROOT

FOLDER = GRAFANA / "prometheus"
NAMES = [rule["alert"] for rule in RULES]
RUNBOOK = (ROOT / "docs" / "alerts.md").read_text(encoding="utf-8")


@pytest.mark.heavy
def test_promtool_accepts_the_config_and_finds_the_rules_through_it():
    assert f"{len(RULES)} rules found" in promtool("check", "config", FOLDER / "prometheus.yml")


@pytest.mark.heavy
def test_promtool_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", FOLDER / "alerts.yml")


@pytest.mark.heavy
def test_the_rules_pass_their_unit_tests():
    promtool("test", "rules", FOLDER / "alerts_test.yml")


def test_every_alert_is_tested_both_firing_and_quiet():
    checks = [check for case in read("prometheus/alerts_test.yml")["tests"] for check in case["alert_rule_test"]]
    tested = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert tested == {(name, firing) for name in NAMES for firing in (True, False)}


def test_the_docs_list_exactly_the_alerts():
    listed = re.findall(r"^\| \[`(Tieredmem\w+)`\]\(#\w+\) \| (\w+) \|", RUNBOOK, re.MULTILINE)
    assert listed == [(rule["alert"], rule["labels"]["severity"]) for rule in RULES]
    assert re.findall(r"^## (Tieredmem\w+)$", RUNBOOK, re.MULTILINE) == NAMES


@pytest.mark.parametrize("rule", RULES, ids=NAMES)
def test_an_alert_links_to_a_section_with_its_meaning_its_causes_and_what_to_do(rule):
    page, anchor = rule["annotations"]["runbook_url"].split("#")
    parts = re.split(r"^## (.*)\n", (ROOT / page).read_text(encoding="utf-8"), flags=re.MULTILINE)
    sections = {heading.lower(): text for heading, text in zip(parts[1::2], parts[2::2], strict=True)}
    assert anchor == rule["alert"].lower()
    leads = re.findall(r"^\*\*(.+?)\.\*\* \S", sections[anchor], re.MULTILINE)
    assert leads == ["Meaning", "Likely causes", "What to do"]
