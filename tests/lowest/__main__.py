"""Install each extra, or those named, at its lowest allowed versions, and run its smoke test there.

Each has an environment of its own, or one extra's needs would lift another's versions: `agents` needs a far newer
`openai` than `openai` does. That also shows that no extra leans on a package of another.
"""

import ast
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from bench import servers
from bench.pgvector import Pgvector
from tests.lowest.bounds import CORE, EXTRAS, ROOT

SERVERS = {"postgresql": servers.Postgres, "pgvector": Pgvector, "redis": servers.Redis}
PIP_TO_UV = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
}


def as_pip_is_configured():
    """An environment in which uv, which reads none of pip's settings, finds packages where pip does."""
    listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    settings = dict(line.split("=", 1) for line in listed.splitlines())
    found = {"UV_INDEX_STRATEGY": "unsafe-best-match"}  # pip's way with several indexes
    for section in ("global", "install", ":env:"):
        for option, variable in PIP_TO_UV.items():
            if value := ast.literal_eval(settings.get(f"{section}.{option}", "''")):
                found[variable] = {"cert": value, "find-links": ",".join(value.split())}.get(
                    option, " ".join(value.split())
                )
    return found | os.environ


def check(extra, environment):
    folder = ROOT / "build" / "lowest" / extra
    uv, python = (sys.executable, "-m", "uv", "--quiet"), folder / "bin" / "python"
    wanted = ("--requirements", "pyproject.toml", *(() if extra == CORE else ("--extra", extra)))
    with ExitStack() as stack:
        try:
            store = stack.enter_context(SERVERS[extra]()).url if extra in SERVERS else "bot.db"
        except servers.Missing as error:
            print(f"{extra}: not run: {error}", flush=True)
            return not os.environ.get("CI")
        for command in (
            (*uv, "venv", "--clear", "--python", sys.executable, folder),
            (*uv, "pip", "install", "--python", python, "--resolution=lowest-direct", "--only-binary=:all:", *wanted),
            (python, "-m", "tests.lowest.smoke", extra, store),
        ):
            ran = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)
            if ran.returncode:
                print(f"{extra}: FAILED\n{ran.stdout}{ran.stderr}", flush=True)
                return False
    print(f"{extra}: passed with {ran.stdout.strip()}", flush=True)
    return True


if __name__ == "__main__":
    extras, environment = sys.argv[1:] or EXTRAS, as_pip_is_configured()
    if not set(extras) <= set(EXTRAS):
        sys.exit(f"choose among: {', '.join(EXTRAS)}")
    with ThreadPoolExecutor(4) as pool:
        passed = list(pool.map(lambda extra: check(extra, environment), extras))
    sys.exit(not all(passed))
