"""Real servers on 127.0.0.1, in temporary folders, for the benchmarks and the tests."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any, Self

import psutil

PASSWORD = "s3cret/pw"
_IN_URL = "s3cret%2Fpw"
_chance = random.SystemRandom()
_given: set[int] = set()


class Missing(Exception):
    """A program is not installed."""


def find(*names: str) -> str:
    """On `PATH`, or else in the folders of `TIEREDMEM_SERVER_PATH`, which by default are those that Debian uses."""
    debian = os.pathsep.join((*sorted(glob("/usr/lib/postgresql/*/bin"))[::-1], "/usr/sbin"))
    path = os.pathsep.join(filter(None, (os.environ["PATH"], os.environ.get("TIEREDMEM_SERVER_PATH", debian))))
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise Missing(f"{names[0]} is not installed")


def free_port() -> int:
    """Below the ports given to outgoing connections, which would take a server's while it is down."""
    while True:
        port = _chance.randrange(10_000, 32_000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _given:
                _given.add(port)
                return port


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} took over {seconds:g} s")
        time.sleep(0.02)


class Server:
    url: str

    def __init__(self, unprivileged: bool = False) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tieredmem-server-"))
        self.port = free_port()
        self.command: list[Any] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.as_user: dict[str, Any] = {}
        if unprivileged and os.geteuid() == 0:
            import pwd  # which Windows lacks

            nobody = pwd.getpwnam("nobody")
            self.as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def is_ready(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def start(self) -> None:
        with open(self.folder / "log", "ab") as log:
            process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log, **self.as_user)
        self.process = process
        wait_until(lambda: process.poll() is not None or self.is_ready(), "starting a server")
        if process.poll() is not None:
            raise RuntimeError((self.folder / "log").read_text()[-2000:])

    def kill(self) -> None:
        """With its children, and with no chance to clean up."""
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            children = psutil.Process(self.process.pid).children(recursive=True)
            for each in (*children, self.process):
                with suppress(psutil.Error):
                    each.kill()
            self.process.wait()
            wait_until(lambda: not any(map(_runs, children)), "killing a server")

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Postgres(Server):
    def __init__(self, **settings: str) -> None:
        programs = Path(find("initdb")).resolve().parent
        super().__init__(unprivileged=True)
        self.programs, self.url = programs, f"postgresql://bot:{_IN_URL}@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(PASSWORD)
        made = [programs / "initdb", "-D", "data", "-U", "bot", "-A", "md5", "--pwfile=password", "--no-sync"]
        subprocess.run(
            [*made, "--no-locale", "-E", "UTF8"], cwd=self.folder, check=True, capture_output=True, **self.as_user
        )
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "port": str(self.port), **settings}
        self.command = [programs / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def is_ready(self) -> bool:
        return not subprocess.run(
            [self.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        ).returncode

    def ask(self, query: str) -> str:
        """The bare rows."""
        command = [self.programs / "psql", "-XAtc", query, self.url]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


class Pooler(Server):
    """PgBouncer in transaction mode, with fewer connections to the server than its clients have to it."""

    def __init__(self, postgres: Postgres) -> None:
        program = find("pgbouncer")
        super().__init__(unprivileged=True)
        self.url = postgres.url.replace(f":{postgres.port}/", f":{self.port}/")
        (self.folder / "users").write_text(f'"bot" "{PASSWORD}"\n')
        (self.folder / "pooler.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n"
            "server_reset_query_always = 1\n"
        )
        self.command = [program, "pooler.ini"]


class Redis(Server):
    def __init__(self, **settings: object) -> None:
        program = find("redis-server", "valkey-server")
        super().__init__()
        self.url = f"redis://:{_IN_URL}@127.0.0.1:{self.port}"
        settings = {"appendonly": "yes", "appendfsync": "always", "save": "", "requirepass": PASSWORD, **settings}
        self.command = [program, "--bind", "127.0.0.1", "--port", str(self.port)]
        for name, value in settings.items():
            self.command += [f"--{name.replace('_', '-')}", *(str(value).split() or [""])]

    def ask(self, *command: object) -> Any:
        """The bare reply."""
        import redis

        connection = redis.Connection(host="127.0.0.1", port=self.port, password=PASSWORD, protocol=2)
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()

    def is_ready(self) -> bool:
        import redis

        with suppress(redis.RedisError):
            return super().is_ready() and self.ask("DBSIZE") >= 0
        return False


class Cluster:
    """Three primaries."""

    def __init__(self) -> None:
        self._buses = [free_port() for _ in range(3)]
        self.nodes = [Redis(cluster_enabled="yes", cluster_port=bus) for bus in self._buses]
        self.url = self.nodes[0].url.replace("redis:", "redis+cluster:")

    def __enter__(self) -> Self:
        try:
            for number, node in enumerate(self.nodes):
                node.start()
                node.ask("CLUSTER", "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
                node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
                node.ask("CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port, self._buses[0])
            self._wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _wait(self) -> None:
        wait_until(lambda: all(b"state:ok" in node.ask("CLUSTER", "INFO") for node in self.nodes), "forming a cluster")

    def kill(self) -> None:
        self.nodes[1].kill()

    def start(self) -> None:
        self.nodes[1].start()
        self._wait()

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.__exit__()


def cpu_seconds(server: Server | Cluster) -> float:
    """Of all its processes, so far."""
    total = 0.0
    for node in server.nodes if isinstance(server, Cluster) else [server]:
        assert node.process is not None
        top = psutil.Process(node.process.pid)
        for process in (top, *top.children()):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
    return total
