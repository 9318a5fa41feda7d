"""The lower bounds that pyproject.toml declares."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
CORE = "core"  # no extra at all
_NOT_FOR_USERS = ("all", "test", "test-all", "bench", "docs", "lint", "lowest")
EXTRAS = [CORE, *(extra for extra in PROJECT["optional-dependencies"] if extra not in _NOT_FOR_USERS)]


def of(extra):
    """The lowest version of each package that the extra names itself."""
    bounds = {}
    for requirement in PROJECT["dependencies"] if extra == CORE else PROJECT["optional-dependencies"][extra]:
        if not requirement.startswith("tieredmem["):
            match = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
            assert match, f"{requirement} has no lower bound"
            bounds[match[1]] = match[2]
    return bounds
