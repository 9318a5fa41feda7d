"""Describes the hardware and software that figures were measured on."""

import os
import platform
import sqlite3
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from time import perf_counter

import psutil

_PACKAGES = "tieredmem aiosqlite msgpack prometheus-client aiocache cachebox cachetools cashews diskcache theine"


def describe(scratch: Path) -> dict[str, object]:
    versions = {"python": platform.python_version(), "sqlite": sqlite3.sqlite_version}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    hardware = {
        "cpu": _cpu(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "system": platform.platform(),
        "file_system": _file_system(scratch.resolve()),
        "fsync_ms": round(_sync_seconds(scratch) * 1e3, 3),
    }
    return {"hardware": hardware, "versions": versions}


def commit() -> str | None:
    """The checkout's commit, marked if it has been changed since."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL).strip()
    return None


def _cpu() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _file_system(folder: Path) -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"


def _sync_seconds(folder: Path) -> float:
    """Every figure for synced writes hangs on this one."""
    samples = []
    with TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(21):
            file.write(bytes(4096))
            started = perf_counter()
            os.fsync(file.fileno())
            samples.append(perf_counter() - started)
    return median(samples)
