import re
from pathlib import Path

from tests.processes.scripts import Script

DEMO = Path(__file__).parents[1] / "examples" / "demo.py"


def test_demo_bot_remembers_its_users_in_a_new_process_and_shows_its_metrics(tmp_path):
    with Script(DEMO, cwd=tmp_path) as demo:
        first, second, metrics = demo.succeeds().split("\n\n")

    assert re.search(r"process \d+", first)[0] != re.search(r"process \d+", second)[0]
    assert "; 3 forecasts were fetched" in first
    assert "; 0 forecasts were fetched" in second
    assert "remembered what 500 of 500 users like" in second
    assert "order number 4" in second
    for tier in ("l1", "l2", "l3"):
        assert re.search(rf'tieredmem_hits_total{{cache="demo",tier="{tier}"}} +[1-9]', metrics)
    assert not list(tmp_path.iterdir())
