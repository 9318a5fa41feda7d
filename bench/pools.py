"""Reads labelled retrieval data: a JSON list of `{documents: [text], questions: [{text, relevant: [index]}]}`."""

import json
import lzma
from dataclasses import dataclass
from pathlib import Path


class PoolError(Exception):
    """The data cannot be read."""


@dataclass
class Pool:
    documents: list[str]
    questions: list[tuple[str, set[int]]]


def read_folder(folder: Path) -> dict[str, list[Pool]]:
    files = sorted((*folder.glob("*.json"), *folder.glob("*.json.xz")))
    if not files:
        raise PoolError(f"{folder} holds no .json or .json.xz file")
    return {file.name.partition(".json")[0]: _read(file) for file in files}


def _read(file: Path) -> list[Pool]:
    try:
        data = file.read_bytes()
        return [
            Pool(pool["documents"], [(each["text"], set(each["relevant"])) for each in pool["questions"]])
            for pool in json.loads(lzma.decompress(data) if file.suffix == ".xz" else data)
        ]
    except (ValueError, KeyError, TypeError, lzma.LZMAError) as error:
        raise PoolError(f"{file} is not a list of pools: {error!r}") from error
