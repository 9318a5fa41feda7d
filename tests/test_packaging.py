"""The heavy tests need git, and a package index for the build backend and the dependencies."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.lowest import bounds, smoke
from tests.lowest.__main__ import as_pip_is_configured
from tests.processes.scripts import ROOT, needs
from tieredmem import __version__

STRAYS = ("notes.txt", "bot.db", "build/left.py", "tieredmem/bot.db-wal", "tieredmem/_api/cached.py.orig")
WHERE = "import importlib.metadata as m, tieredmem; print(m.version('tieredmem')); print(tieredmem.__file__)"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def git(folder, *arguments):
    return run(needs("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments)


@pytest.fixture(scope="module")
def environment():
    return {name: value for name, value in as_pip_is_configured().items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def uv(environment):
    return lambda *arguments: run(sys.executable, "-m", "uv", "--quiet", *arguments, env=environment)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files as they are now, committed or not, under the real ignore rules, with strays lying among them."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "tieredmem", folder / "tieredmem")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "--message", "Snapshot")
    for name in STRAYS:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("stray")
    return folder


@pytest.fixture(scope="module")
def package(repository):
    return set(git(repository, "ls-files", "tieredmem").splitlines())


@pytest.fixture(scope="module")
def sources(repository, uv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--sdist", "--wheel", "--python", sys.executable, "--out-dir", folder, repository)
    return {
        "wheel": folder / f"tieredmem-{__version__}-py3-none-any.whl",
        "sdist": folder / f"tieredmem-{__version__}.tar.gz",
        "git": f"git+{repository.as_uri()}",
    }


@pytest.mark.parametrize("extra", bounds.EXTRAS)
def test_every_extra_has_lower_bounds_and_a_smoke_test_for_them(extra):
    assert bounds.of(extra)
    assert callable(getattr(smoke, extra.replace("-", "_"), None)), "add one to tests/lowest/smoke.py"


def test_all_is_every_extra():
    (everything,) = bounds.PROJECT["optional-dependencies"]["all"]
    assert {bounds.CORE, *everything.removeprefix("tieredmem[").removesuffix("]").split(",")} == set(bounds.EXTRAS)


@pytest.mark.heavy
def test_the_wheel_holds_the_whole_package_and_nothing_else(sources, package):
    with zipfile.ZipFile(sources["wheel"]) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == package
    assert {Path(name).suffix for name in shipped} == {".py", ".sql", ".lua", ".typed"}


@pytest.mark.heavy
def test_the_sdist_holds_what_builds_the_wheel_and_nothing_else(sources, package):
    with tarfile.open(sources["sdist"]) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    assert shipped == package | {"pyproject.toml", "README.md", "PKG-INFO", ".gitignore"}


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_quick_start_and_the_command_work_when_installed_from(source, sources, uv, environment, tmp_path):
    programs = tmp_path / "venv" / "bin"
    uv("venv", "--python", sys.executable, programs.parent)
    uv("pip", "install", "--python", programs / "python", sources[source])

    def outside(program, *arguments, **options):
        return run(programs / program, *arguments, cwd=tmp_path, env=environment, **options)

    version, module = outside("python", "-c", WHERE).splitlines()
    assert version == __version__
    assert Path(module).is_relative_to(programs.parent)

    quick_start = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S | re.M)[1]
    (tmp_path / "bot.py").write_text(quick_start, encoding="utf-8")
    assert outside("python", "-W", "error", "bot.py") == "It is sunny in Lima.\n"

    outside("tieredmem", "check", "bot.db")
    exported = outside("tieredmem", "export", "bot.db")
    assert any(json.loads(line).get("value") == "It is sunny in Lima." for line in exported.splitlines())
    assert outside("python", "-m", "tieredmem", "ls", "bot.db") == outside("tieredmem", "ls", "bot.db")
