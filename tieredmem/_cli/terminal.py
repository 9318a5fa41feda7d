"""What the command reads from, and shows to, its user. Stored text reaches the screen only escaped."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._admin.full_scan import Progress
from .._text.showing import json_line, one_line

KEY_VARIABLE = "TIEREDMEM_KEY"


class Failure(Exception):
    """Ends the command with a message and an exit code."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def keys_from_environment() -> list[bytes] | None:
    if not (text := os.environ.get(KEY_VARIABLE, "").strip()):
        return None
    try:
        keys = [bytes.fromhex(each) for each in text.split(",")]
    except ValueError:
        keys = [b""]
    if any(len(key) != 32 for key in keys):
        raise Failure(f"{KEY_VARIABLE} must hold keys of 64 hex digits, with commas between", 2)
    return keys


class Terminal:
    """Prints results as text or as JSON, and shows progress."""

    def __init__(self, json: bool) -> None:
        self.json = json

    def show(self, result: Any, text: str, aside: bool = False) -> None:
        print(json_line(result) if self.json else one_line(text), file=sys.stderr if aside else sys.stdout)

    @contextmanager
    def progress(self, what: str, unit: str = " values") -> Iterator[Progress]:
        """A bar, once the work has taken a second, if standard error is a terminal."""
        if not sys.stderr.isatty():
            yield lambda _count: None
            return
        try:
            from tqdm import tqdm
        except ModuleNotFoundError:
            print(f"{what}... (tieredmem[cli] adds a progress bar)", file=sys.stderr)
            yield lambda _count: None
            return
        with tqdm(desc=what, unit=unit, unit_scale=True, delay=1, leave=False, miniters=0) as bar:
            yield bar.update
