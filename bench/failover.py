"""Primaries with replicas on 127.0.0.1, which can fail over again and again.

Each set-up has a `url`, a `primary` and a `replica`. `switch_over()` is a planned change of primary and `fail_over()`
kills it. Both return once there is a new primary, and `rejoin()` then makes the old one its replica. After
`cut_replication()` the replica hears nothing more, so the next `fail_over()` loses what has been written since.
"""

import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from typing import Any, Generic, Self, TypeVar

from .servers import PASSWORD, Postgres, Redis, Server, free_port, wait_until

# A replica is sent its first copy at once, and timers are checked often.
_REPLICATED = {"masterauth": PASSWORD, "repl_diskless_sync_delay": 0, "repl_ping_replica_period": 1, "hz": 50}


S = TypeVar("S", bound=Server)


class Replicated(Generic[S]):
    """What the set-ups share. `servers` are all their processes."""

    url: str
    primary: S
    replica: S
    servers: list[Server]

    def _start(self) -> None:
        raise NotImplementedError

    def switch_over(self) -> None:
        raise NotImplementedError

    def fail_over(self) -> None:
        raise NotImplementedError

    def rejoin(self) -> None:
        raise NotImplementedError

    def cut_replication(self) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        """Wait until another failover can begin."""

    def _swap(self) -> None:
        self.primary, self.replica = self.replica, self.primary

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:
            for server in self.servers:
                stack.push(server)


class PostgresPair(Replicated[Postgres]):
    """A primary and a streaming standby. The URL lists both."""

    def __init__(self, synchronous: bool = True) -> None:
        settings = {"wal_keep_size": "64MB"}
        self.primary, self.replica = Postgres(**settings), Postgres(**settings)
        self.servers = [self.primary, self.replica]
        port = f":{self.primary.port}"
        self.url = self.primary.url.replace(f"{port}/", f"{port},127.0.0.1:{self.replica.port}/")
        self._state = "sync" if synchronous else "async"

    def _start(self) -> None:
        self.primary.start()
        self._require_standby(self._state == "sync")
        self.rejoin()

    def _require_standby(self, required: bool) -> None:
        self.primary.ask(f"ALTER SYSTEM SET synchronous_standby_names = '{'*' * required}'")
        self.primary.ask("SELECT pg_reload_conf()")

    def switch_over(self) -> None:
        assert self.primary.process is not None
        self.primary.process.send_signal(signal.SIGINT)  # a fast shutdown, which sends the standby all there is
        self.primary.process.wait()
        self._promote()
        (self.replica.folder / "data" / "standby.signal").touch()

    def fail_over(self) -> None:
        self.primary.kill()
        self._promote()

    def _promote(self) -> None:
        self._swap()
        self.primary.ask("SELECT pg_promote()")

    def cut_replication(self) -> None:
        """The primary stops waiting for it, too."""
        self._require_standby(False)
        sent = self.primary.ask("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: self.replica.ask(f"SELECT pg_last_wal_receive_lsn() >= '{sent}'") == "t", "replication")
        self.replica.ask("ALTER SYSTEM SET primary_conninfo = ''")
        self.replica.ask("SELECT pg_reload_conf()")
        wait_until(lambda: not self.primary.ask("SELECT pid FROM pg_stat_replication"), "cutting replication")

    def rejoin(self) -> None:
        data = self.replica.folder / "data"
        source = f"host=127.0.0.1 port={self.primary.port} user=bot password={PASSWORD}"
        if not (data / "standby.signal").exists():  # it may hold what the new primary never had
            shutil.rmtree(data)
            copy = [self.replica.programs / "pg_basebackup", "-d", source, "-D", "data", "-R", "-c", "fast", "-N"]
            subprocess.run(copy, cwd=self.replica.folder, check=True, capture_output=True, **self.replica.as_user)
        names = "*" if self._state == "sync" else ""
        settings = f"primary_conninfo = '{source}'\nsynchronous_standby_names = '{names}'\n"
        (data / "postgresql.auto.conf").write_text(settings)
        self.replica.start()
        query = "SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'"
        wait_until(lambda: self.primary.ask(query) == self._state, "starting a standby")


def _is_primary(node: Redis) -> bool:
    return node.ask("ROLE")[0] == b"master"


def _follows(replica: Redis, primary: Redis) -> bool:
    return replica.ask("ROLE")[2:4] == [primary.port, b"connected"] and b"state=online" in primary.ask(
        "INFO", "replication"
    )


def _is_dead(server: Server) -> bool:
    return server.process is None or server.process.poll() is not None


class _RedisReplicated(Replicated[Redis]):
    """What the set-ups of Redis share."""

    def cut_replication(self) -> None:
        def offset(node: Redis) -> int:
            return int(node.ask("INFO", "replication").partition(b"master_repl_offset:")[2].split()[0])

        sent = offset(self.primary)
        wait_until(lambda: offset(self.replica) >= sent, "replication")
        self.replica.ask("CONFIG", "SET", "masterauth", "wrong")
        self.primary.ask("CLIENT", "KILL", "TYPE", "replica")

    def _await_replica(self) -> None:
        for node in (self.primary, self.replica):
            node.ask("CONFIG", "SET", "masterauth", PASSWORD)
        wait_until(self._replicates, "starting a replica")

    def _replicates(self) -> bool:
        return _follows(self.replica, self.primary)


class RedisPair(_RedisReplicated):
    """A primary and a replica, with nothing to find them by. The URL names the first primary."""

    def __init__(self) -> None:
        self.primary, self.replica = Redis(**_REPLICATED), Redis(**_REPLICATED)
        self.servers = [self.primary, self.replica]
        self.url = self.primary.url

    def _start(self) -> None:
        self.primary.start()
        self.rejoin()

    def switch_over(self) -> None:
        self.primary.ask("FAILOVER")
        wait_until(lambda: _is_primary(self.replica), "a switchover")
        self._swap()

    def fail_over(self) -> None:
        self.primary.kill()
        self.replica.ask("REPLICAOF", "NO", "ONE")
        self._swap()

    def rejoin(self) -> None:
        if _is_dead(self.replica):
            command = self.replica.command
            self.replica.command = [*command, "--replicaof", "127.0.0.1", str(self.primary.port)]
            self.replica.start()
            self.replica.command = command
        wait_until(self.replica.is_ready, "loading")
        self.replica.ask("REPLICAOF", "127.0.0.1", self.primary.port)
        self._await_replica()


class Sentinel(Redis):
    """Watches the service "main", and takes the same password as its servers."""

    def __init__(self, primary: Redis) -> None:
        super().__init__()
        (self.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {PASSWORD}\nsentinel announce-ip 127.0.0.1\n"
            f"sentinel monitor main 127.0.0.1 {primary.port} 2\nsentinel auth-pass main {PASSWORD}\n"
            "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n"
        )
        self.command = [self.command[0], "sentinel.conf", "--sentinel"]

    def is_ready(self) -> bool:
        return Server.is_ready(self)

    def start(self) -> None:
        super().start()
        self.ask("SENTINEL", "DEBUG", "info-period", 300, "publish-period", 200, "tilt-period", 1000)

    def view(self, subject: str) -> list[dict[bytes, bytes]]:
        found = self.ask("SENTINEL", subject, "main")
        return [dict(zip(row[::2], row[1::2], strict=True)) for row in ([found] if subject == "MASTER" else found)]

    def is_sure_of(self, subject: str, flags: bytes, *servers: Server) -> bool:
        return {int(row[b"port"]) for row in self.view(subject) if row[b"flags"] == flags} == {s.port for s in servers}


class Sentinels(RedisPair):
    """A primary, a replica and three Sentinels. After `switch_over()` the old primary takes writes until `rejoin()`."""

    def __init__(self) -> None:
        super().__init__()
        self.sentinels = [Sentinel(self.primary) for _ in range(3)]
        self.servers += self.sentinels
        login = self.primary.url.partition("//")[2].partition("@")[0]
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in self.sentinels)
        self.url = f"redis+sentinel://{login}@{hosts}/main?sentinel_password={login[1:]}"

    def _start(self) -> None:
        self.primary.start()
        super().rejoin()
        for sentinel in self.sentinels:
            sentinel.start()
        self.settle()

    def switch_over(self) -> None:
        import redis

        self.settle()

        def asked() -> bool:
            with suppress(redis.ResponseError):  # it has no fresh word of the replica yet
                return bool(self.sentinels[0].ask("SENTINEL", "FAILOVER", "main"))
            return False

        wait_until(asked, "asking for a switchover")
        self._await_promotion()

    def fail_over(self) -> None:
        if _follows(self.replica, self.primary):
            self.settle()
        self.primary.kill()
        self._await_promotion()

    def cut_replication(self) -> None:
        self.settle()
        super().cut_replication()

    def _replicates(self) -> bool:
        """On a busy machine the Sentinels may fail over once more, or turn the promoted node back. They decide."""
        import redis

        if any(map(_is_dead, self.sentinels)):  # they have yet to start
            return super()._replicates()
        named = {int(each.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1]) for each in self.sentinels}
        if named == {self.replica.port}:
            self._swap()
        with suppress(redis.BusyLoadingError):
            if named == {self.primary.port} and not _is_primary(self.primary) and not _is_primary(self.replica):
                self.primary.ask("REPLICAOF", "NO", "ONE")
            if named == {self.primary.port} and _is_primary(self.primary) and _is_primary(self.replica):
                self.replica.ask("REPLICAOF", "127.0.0.1", self.primary.port)
        return super()._replicates()

    def _await_promotion(self) -> None:
        port = str(self.replica.port).encode()
        wait_until(
            lambda: all(each.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1] == port for each in self.sentinels),
            "a failover",
        )
        self._swap()

    def settle(self) -> None:
        wait_until(
            lambda: all(
                each.is_sure_of("MASTER", b"master", self.primary)
                and each.is_sure_of("REPLICAS", b"slave", self.replica)
                and each.view("REPLICAS")[0][b"master-link-status"] == b"ok"
                and each.is_sure_of("SENTINELS", b"sentinel", *(set(self.sentinels) - {each}))
                for each in self.sentinels
            ),
            "the Sentinels' agreement",
        )


class ReplicatedCluster(_RedisReplicated):
    """Three primaries with a replica each. `primary` and `replica` are the pair chosen by `turn_to()`."""

    def __init__(self, node_timeout: int = 1000) -> None:
        settings: dict[str, Any] = {
            "cluster_enabled": "yes",
            "cluster_node_timeout": node_timeout,
            "cluster_require_full_coverage": "no",
            "cluster_replica_validity_factor": 0,
            "cluster_allow_replica_migration": "no",
            **_REPLICATED,
        }
        self._buses = [free_port() for _ in range(6)]
        self.nodes = [Redis(cluster_port=bus, **settings) for bus in self._buses]
        self.servers = [*self.nodes]
        self.pairs = [self.nodes[number::3] for number in range(3)]
        self.primary, self.replica = self.pairs[0]
        seeds = "".join(f",127.0.0.1:{node.port}" for node in self.nodes[1:3])
        self.url = self.nodes[0].url.replace("redis:", "redis+cluster:") + seeds

    def _start(self) -> None:
        for number, node in enumerate(self.nodes):
            node.start()
            if number < 3:
                node.ask("CLUSTER", "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            for other, bus in zip(self.nodes[:number], self._buses, strict=False):
                node.ask("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
        self.settle(replicas=0)
        for primary, replica in self.pairs:
            replica.ask("CLUSTER", "REPLICATE", primary.ask("CLUSTER", "MYID"))
        wait_until(lambda: all(_follows(replica, primary) for primary, replica in self.pairs), "starting replicas")
        self.settle()

    def settle(self, replicas: int = 3) -> None:
        def agrees(node: Redis) -> bool:
            view = node.ask("CLUSTER", "NODES")
            whole = view.count(b" connected") == 6 and view.count(b"slave") == replicas
            return (
                whole and not (b"fail" in view or b"handshake" in view) and b"state:ok" in node.ask("CLUSTER", "INFO")
            )

        wait_until(lambda: all(map(agrees, self.nodes)), "forming a cluster")

    def turn_to(self, shard: int) -> None:
        self.primary, self.replica = sorted(self.pairs[shard % 3], key=_is_primary, reverse=True)

    def switch_over(self) -> None:
        def promoted() -> bool:
            if _is_primary(self.replica):
                return True
            self.replica.ask("CLUSTER", "FAILOVER")
            with suppress(TimeoutError):  # a primary that voted a moment ago will not vote again yet
                wait_until(lambda: _is_primary(self.replica), "a switchover", seconds=6)
            return _is_primary(self.replica)

        wait_until(promoted, "a switchover")
        self._swap()

    def fail_over(self) -> None:
        self.primary.kill()
        wait_until(lambda: _is_primary(self.replica), "a failover")
        self._swap()

    def kill_shard(self) -> None:
        """Leave the chosen pair's slots with no server until `rejoin()`."""
        self.replica.kill()
        self.primary.kill()

    def rejoin(self) -> None:
        for node in (self.primary, self.replica):
            if _is_dead(node):
                node.start()
        self._await_replica()
        self.settle()
