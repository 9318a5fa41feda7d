"""The shipped files, parsed."""

import json

import yaml

from tests.processes.scripts import ROOT

GRAFANA = ROOT / "grafana"


def read(name):
    return yaml.safe_load((GRAFANA / name).read_text(encoding="utf-8"))


DASHBOARD = json.loads((GRAFANA / "dashboards" / "tieredmem.json").read_text(encoding="utf-8"))
TARGETS = [(panel["title"], target) for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
RULES = [rule for group in read("prometheus/alerts.yml")["groups"] for rule in group["rules"]]
