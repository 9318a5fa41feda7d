"""Stored text, made harmless to a terminal."""

import json
import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def printable(text: str) -> str:
    """Control characters other than tabs and newlines become backslash escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def json_line(value: object) -> str:
    """Readable in any script, with every control character as an escape."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", _ENCODER.encode(value))
