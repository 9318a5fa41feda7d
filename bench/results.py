"""The results file."""

import json
from pathlib import Path
from typing import Any

FILE_NAME = "results.json"


class ResultsError(Exception):
    """Earlier results cannot be added to."""


def read_cases(folder: Path) -> dict[str, Any]:
    path = folder / FILE_NAME
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_text(encoding="utf-8"))["cases"])
    except (ValueError, KeyError, TypeError) as error:
        raise ResultsError(f"{path} is not a results file: remove it, or choose another --out") from error


def write(folder: Path, environment: dict[str, object], cases: dict[str, Any]) -> None:
    draft = folder / f"{FILE_NAME}.new"
    draft.write_text(json.dumps({**environment, "cases": cases}, indent=1) + "\n", encoding="utf-8")
    draft.replace(folder / FILE_NAME)
