"""Reads traces: one key a line, plain or compressed with xz."""

import lzma
import sys
from pathlib import Path


class TraceError(Exception):
    """A trace cannot be used."""


def read(path: Path) -> list[str]:
    opener = lzma.open if path.suffix.lower() == ".xz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            keys = [sys.intern(key) for line in lines if (key := line.strip())]
    except OSError as error:
        raise TraceError(f"cannot read the trace {path}: {error.strerror or error}") from error
    except (lzma.LZMAError, EOFError) as error:
        raise TraceError(f"the trace {path} is not a complete xz file") from error
    except UnicodeDecodeError as error:
        raise TraceError(f"the trace {path} is not UTF-8 text") from error
    if not keys:
        raise TraceError(f"the trace {path} is empty: it needs one key a line")
    return keys


def find(folder: Path) -> dict[str, Path]:
    """A folder's traces, by name."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".txt", ".xz"))
    if not paths:
        raise TraceError(f"{folder} has no .txt or .xz traces")
    return {path.name.removesuffix(".xz").removesuffix(".txt"): path for path in paths}
