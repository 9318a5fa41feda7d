import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def start():
    """Starts `python -m bench` with the given arguments."""
    started = []

    def start(*args):
        environment = {**os.environ, "COLUMNS": "120", "PYTHONIOENCODING": "utf-8", "NO_COLOR": "1"}
        environment.pop("FORCE_COLOR", None)
        process = subprocess.Popen(
            [sys.executable, "-m", "bench", *map(str, args)],
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def bench(start):
    """Runs it to its end. Gives its output, or if it is expected to fail, its errors."""

    def bench(*args, status=0):
        process = start(*args)
        output, errors = process.communicate()
        assert process.returncode == status, errors
        assert "Traceback" not in errors
        return errors if status else output

    return bench


@pytest.fixture
def trace(tmp_path):
    random = Random(0)
    path = tmp_path / "traces" / "skewed.txt"
    path.parent.mkdir()
    path.write_text("".join(f"{int(500 * random.random() ** 3)}\n" for _ in range(2000)))
    return path
