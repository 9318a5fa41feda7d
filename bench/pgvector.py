"""A real PostgreSQL with pgvector: the one that `make pgvector` installs, or else the machine's own if it has it."""

import os
import stat
import subprocess
from pathlib import Path
from urllib.parse import quote

from .servers import PASSWORD, Missing, Postgres, Server, find

INSTALLED = Path(__file__).parents[1] / "build" / "conda" / "pgvector"


def _programs() -> Path:
    if (INSTALLED / "bin" / "initdb").exists():
        return INSTALLED.resolve() / "bin"
    programs = Path(find("initdb")).resolve().parent
    shared = (programs.parent / "share", Path("/usr/share/postgresql") / programs.parent.name)
    if not any((folder / "extension" / "vector.control").exists() for folder in shared):
        raise Missing("pgvector is not installed: run `make pgvector`")
    return programs


class Pgvector(Postgres):
    def __init__(self) -> None:
        programs = _programs()
        if os.geteuid() == 0 and not all(folder.stat().st_mode & stat.S_IXOTH for folder in programs.parents):
            raise Missing(f"PostgreSQL cannot run as root, and other users cannot reach {programs}: see .ci/run")
        Server.__init__(self, unprivileged=True)
        self.programs = programs
        self.url = f"postgresql://bot:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(PASSWORD)
        made = [programs / "initdb", "-D", "data", "-U", "bot", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"]
        subprocess.run(
            [*made, "--no-locale", "-E", "UTF8"], cwd=self.folder, check=True, capture_output=True, **self.as_user
        )
        self.command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
