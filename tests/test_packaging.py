"""Needs a package index, for the build backend."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.lowest import bounds, smoke
from tests.processes.scripts import ROOT, needs

PROGRAM = """
import asyncio, tieredmem, tieredmem.testing

async def main():
    async with tieredmem.TieredMemory("bot.db") as mem:
        await mem.set("greeting", ("hello", 17))
    async with tieredmem.TieredMemory("bot.db") as mem:
        print(await mem.get("greeting"))

asyncio.run(main())
print(tieredmem.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(verb, *arguments):
    run(sys.executable, "-m", "pip", verb, "--no-deps", "--disable-pip-version-check", *arguments)


def assert_works_when_installed_from(source, folder):
    target = folder / "installed"
    pip("install", "--no-compile", "--target", target, source)
    output = run(sys.executable, "-W", "error", "-c", PROGRAM, cwd=folder, env=os.environ | {"PYTHONPATH": str(target)})
    value, module = output.splitlines()
    assert value == "('hello', 17)"
    assert Path(module).is_relative_to(target)
    assert (target / "tieredmem" / "py.typed").is_file()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("tieredmem-*-py3-none-any.whl")
    return wheel


@pytest.mark.parametrize("extra", bounds.EXTRAS)
def test_every_extra_has_lower_bounds_and_a_smoke_test_for_them(extra):
    assert bounds.of(extra)
    assert callable(getattr(smoke, extra, None)), "add one to tests/lowest/smoke.py"


def test_all_is_every_extra():
    (everything,) = bounds.PROJECT["optional-dependencies"]["all"]
    assert {bounds.CORE, *everything.removeprefix("tieredmem[").removesuffix("]").split(",")} == set(bounds.EXTRAS)


def test_wheel_holds_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped >= {file.relative_to(ROOT).as_posix() for file in (ROOT / "tieredmem").rglob("*.py")}
    assert {name.split("/")[0] for name in shipped} == {"tieredmem"}


def test_installs_from_a_wheel_and_runs_outside_the_checkout(wheel, tmp_path):
    assert_works_when_installed_from(wheel, tmp_path)


def test_installs_from_a_git_url_and_runs_outside_the_checkout(tmp_path):
    # A repository of its own tests the files as they are now, committed or not, under the real ignore rules.
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "tieredmem", repository / "tieredmem")
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, repository)
    git = (needs("git"), "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Snapshot")

    assert_works_when_installed_from(f"git+{repository.as_uri()}", tmp_path)
