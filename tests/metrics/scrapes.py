"""Reads metrics as Prometheus does: from the page."""

import subprocess
import time
import urllib.request

from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from tests.processes.scripts import HANG, needs
from tieredmem.metrics._instruments import Instruments

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # whatever http_proxy says


def fetch(port, path="/metrics"):
    with _direct.open(f"http://127.0.0.1:{port}{path}", timeout=HANG) as response:
        return response.read().decode()


def sample(page, name, **labels):
    """The value of the one series with this name and these labels, or None."""
    found = [
        each.value
        for family in text_string_to_metric_families(page)
        for each in family.samples
        if each.name == f"tieredmem_{name}" and labels.items() <= each.labels.items()
    ]
    assert len(found) <= 1, f"{name} is split into several series"
    return found[0] if found else None


def eventually(read, expected):
    """Figures are published by a thread, so a page may be behind."""
    give_up = time.monotonic() + HANG
    while (seen := read()) != expected and time.monotonic() < give_up:
        time.sleep(0.1)
    assert seen == expected, f"{seen} is not {expected}"


def families():
    """Each family's type and labels, by the name that a query uses."""
    registry = CollectorRegistry()
    Instruments(registry)
    return {
        family.name + "_total" * (family.type == "counter"): (family.type, collector._labelnames)
        for collector in registry._collector_to_names
        for family in collector.describe()
    }


def promtool(*arguments, page=None):
    command = [needs("promtool"), *arguments]
    done = subprocess.run(command, input=page, capture_output=True, text=True, timeout=HANG)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
