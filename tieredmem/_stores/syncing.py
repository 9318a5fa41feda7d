"""Makes files that we write ourselves reach the disk."""

import os
import sys
from contextlib import suppress


def sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":  # where `fsync` stops at the drive's cache
        import fcntl

        with suppress(OSError):  # a file system that lacks it has only `fsync`
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(path: str) -> None:
    with suppress(OSError):  # Windows cannot open a folder, and has no need to
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
