"""A long run: `SOAK_STEPS=100000 SOAK_SEED=7 make test ARGS="-n0 tests/soak"`."""

import os

import pytest

from tests.soak.driver import Soak

SEED = int(os.environ.get("SOAK_SEED") or 0)
STEPS = int(os.environ.get("SOAK_STEPS") or 0)  # at least: the shortest run still has every disturbance and ending


@pytest.mark.timeout(0 if STEPS else 300)
def test_threads_loops_and_processes_keep_every_promise_while_they_are_disturbed(location, kind, capsys):
    soak = Soak(location, kind, seed=SEED, steps=STEPS)
    faults = soak.run()
    if STEPS:
        with capsys.disabled():
            print(f"\n{soak.summary()}")
    if faults:
        pytest.fail("\n\n".join([soak.summary(), *faults[:10]]), pytrace=False)
