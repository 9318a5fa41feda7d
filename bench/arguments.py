"""Checked types for command-line arguments."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path


def integer(least: int, most: float = math.inf) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise ArgumentTypeError(f"must be at least {least}" if most == math.inf else f"must be {least} to {most}")
        return int(text)

    return integer


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError("must be a positive number of seconds")
    return float(text)


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise ArgumentTypeError(f"{text} is not a folder")
    return Path(text)
