"""Runs a program in an interpreter of its own, for tests of how one starts and ends."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

from tests import light

ROOT = Path(__file__).parents[2]
HANG = 60  # seconds after which a process counts as hung
PRELUDE = "import asyncio, os, sys\nimport tieredmem\nfrom tieredmem import TieredMemory\n"


def lacking(reason):
    """Skips the test for want of a program, except in CI, where that would go unnoticed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def needs(program):
    """The program's path. Without it the test is skipped, except in CI, where that would go unnoticed."""
    light.refuse(program)
    if found := shutil.which(program):
        return found
    lacking(f"{program} is not installed")


class Script:
    """`program` is a file, or source text that can rely on `PRELUDE`."""

    def __init__(self, program, *args, under=(), cwd=None, env=None):
        what = [program] if isinstance(program, Path) else ["-c", PRELUDE + textwrap.dedent(program)]
        self.process = subprocess.Popen(
            [*under, sys.executable, "-u", "-W", "error", *what, *args],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.returncode is None and sys.platform == "win32":
            self.process.kill()
        elif self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)  # its children too
        self.process.__exit__(*error)

    def signal_when_ready(self, number):
        assert self.process.stdout.readline() == "ready\n", self.ends()
        self.process.send_signal(number)

    def ends(self):
        """Its exit status, output and error output."""
        output, errors = self.process.communicate(timeout=HANG)
        return self.process.returncode, output, errors

    def succeeds(self):
        """Its output, once it has ended without a complaint."""
        status, output, errors = self.ends()
        assert (status, errors) == (0, ""), f"status {status}\n{output}{errors}"
        return output


def output_of(program, *args, **options):
    with Script(program, *args, **options) as script:
        return script.succeeds()
