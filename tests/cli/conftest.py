import os
import subprocess
import sys

import pytest

from tests.processes.scripts import ROOT


@pytest.fixture
def run(tmp_path):
    def run(*arguments, status=0, input="", key=""):
        done = subprocess.run(
            [sys.executable, "-W", "error", "-m", "tieredmem", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT), "TIEREDMEM_KEY": key},
            input=input,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stderr if status else done.stdout

    return run
