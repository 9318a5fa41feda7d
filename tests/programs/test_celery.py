import pytest

from tests.metrics.scrapes import eventually
from tests.programs.running import Program

TASKS = """
import os
from pathlib import Path

from celery import Celery
from tieredmem import TieredMemory

mem = TieredMemory(os.environ["STORE"], flush_interval=3600)
app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.05}
app.conf.worker_prefetch_multiplier = 0

@app.task(name="remember")
def remember(number):
    mem.sync.set(number, os.getpid())
    Path(f"{number}.done").touch()

if __name__ == "__main__":
    for number in range(TASK_COUNT):
        remember.delay(number)
    AT_IMPORT
    app.worker_main(["worker", "--pool=prefork", "--concurrency=1", "--max-tasks-per-child=3", "--without-mingle"])
"""


@pytest.mark.parametrize(
    ("count", "at_import"),
    [(12, ""), (11, "mem.sync.get('settings')")],
    ids=["every child retires", "opened by the parent, and the last child is stopped"],
)
def test_a_prefork_worker_s_children_keep_their_writes(tmp_path, location, stored, count, at_import):
    (tmp_path / "queue").mkdir()
    (tmp_path / "tasks.py").write_text(TASKS.replace("TASK_COUNT", str(count)).replace("AT_IMPORT", at_import))
    with Program(tmp_path, location, "tasks.py") as worker:
        eventually(lambda: len(list(tmp_path.glob("*.done"))), count)
        assert worker.stop() == 0

    children = stored.get_many(range(count))
    assert sorted(children) == list(range(count))
    assert len(set(children.values())) == 4
