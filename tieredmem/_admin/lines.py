"""The lines of an export. Paths are relative to the namespace that is exported, or imported into."""

import json
import re
from typing import Any

from .. import _checks as checks
from .._codec import paths
from .._codec.jsonable import CODEC, SURROGATE, from_json, to_json
from .._core.ordered import placer_at
from .._core.score import disk_rank
from .._model import FORMAT, NEVER, Append, Clear, Item, Op, Put, Record, Trim, versions
from ..errors import DecodeError
from .full_scan import Value

HEADER, FOOTER = {"tieredmem": "export", "format": FORMAT}, {"end": True}

_LAYERS = ("chat", "recall", "entities", "graph", "agent", "indexed", "ranking", "queue", "values")
_FIELDS = {
    "key": {"namespace", "key", "value", "expires_at", "importance", "tags", "stale_ttl", "evictable", "made_by"},
    "log": {"namespace", "log", "index", "value", "expires_at"},
    "clear": {"namespace", "clear"},
}


def segments(path: bytes) -> list[Any]:
    return [
        to_json(paths.segment_name(each)) if paths.is_users(each) else {"layer": each[1:-1].decode()}
        for each in paths.split(path)
    ]


def place(value: Value, base: bytes) -> dict[str, Any]:
    path, name = value.address
    if value.record is None:
        return {"namespace": segments(path[len(base) : -len(paths.LOGS)]), "log": to_json(name)}
    return {"namespace": segments(path[len(base) :]), "key": to_json(name)}


def line_for(value: Value, base: bytes, index: int) -> dict[str, Any]:
    """Return the line of an export for one value. `index` counts a log's values. Defaults are left out."""
    line, record = place(value, base), value.record
    if record is None:
        line["index"] = index
    line["value"] = to_json(CODEC.decode(value.data))
    if value.expires != NEVER:
        line["expires_at"] = value.expires
    if record is not None:
        more = {
            "importance": record.importance != 0.5 and record.importance,
            "tags": to_json(list(record.tags)),
            "stale_ttl": min(record.stale, 1e300),
            "evictable": record.rank is not None,
            "made_by": record.maker.hex(),
        }
        line |= {name: each for name, each in more.items() if each}
    return line


def _distinct(pairs: list[tuple[str, Any]]) -> Any:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise ValueError("an object has the same key twice")
    return from_json(found)


_DECODER = json.JSONDecoder(object_pairs_hook=_distinct)


def parse(text: str) -> dict[str, Any]:
    """Parse one line of an export as a JSON object.

    This and `ops_for` raise ValueError or TypeError, with a cause that quotes nothing.
    """
    if "\0" in text or (not text.isascii() and SURROGATE.search(text)):
        raise ValueError("it is not UTF-8 text")
    try:
        line = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if type(line) is not dict:
        raise ValueError("it is not a JSON object")
    return line


def format_of(line: dict[str, Any]) -> int:
    """Check a header, and return its format."""
    if line.get("tieredmem") != "export" or type(line.get("format")) is not int or line["format"] < 1:
        raise ValueError("it is not the header of a tieredmem export")
    if line["format"] > FORMAT:
        raise ValueError(f"the export has format {line['format']}, and this release reads up to {FORMAT}; upgrade it")
    return int(line["format"])


def ops_for(line: dict[str, Any], base: bytes, now: float) -> list[Op]:
    kind = next((kind for kind in _FIELDS if kind in line), None)
    if kind is None or not line.keys() <= _FIELDS[kind]:
        fields = ", ".join(sorted(_FIELDS[kind or "key"]))
        raise ValueError(f"it must be an entry, a log's value or a clearing; such a line may have only: {fields}")
    path = _path(line.get("namespace", []), base)
    if kind == "clear":
        if line["clear"] is not True:
            raise ValueError("clear must be true")
        return [Clear(path), Clear(path + paths.LOGS)]
    if "value" not in line:
        raise ValueError("it has no value")
    name, data, expires = checks.key(line[kind]), CODEC.encode(line["value"]), line.get("expires_at")
    if expires is not None and (type(expires) not in (int, float) or not abs(expires) < 1e308):
        raise ValueError("expires_at must be a number of seconds since 1970")
    expires = NEVER if expires is None else float(expires)
    if kind == "log":
        first = not checks.count(line.get("index"), "index")
        ops: list[Op] = [Trim(path + paths.LOGS, name, keep=0)] if first else []
        return [*ops, Append(path + paths.LOGS, name, [Item(data)], now, expires)] if expires > now else []
    if (place_of := placer_at(path)) is not None:
        try:
            place_of(CODEC.decode(data))
        except (KeyError, AttributeError, DecodeError):
            raise ValueError("its value lacks the fields of a ranking's member or a queue's job") from None
    importance, tags = checks.importance(line.get("importance", 0.5)), checks.tags(line.get("tags", ()))
    stale = checks.seconds(line.get("stale_ttl", 0), "stale_ttl", zero=True)
    if type(evictable := line.get("evictable", False)) is not bool:
        raise ValueError("evictable must be true or false")
    rank = disk_rank(now, importance, len(data)) if evictable else None
    if type(maker := line.get("made_by", "")) is not str or not re.fullmatch("([0-9a-f]{2}){0,16}", maker):
        raise ValueError("made_by must be a digest in hex")
    record = Record(data, versions.next(), expires, importance, stale, tags, rank, bytes.fromhex(maker))
    return [Put(path, name, record)] if expires + stale > now else []


def _path(found: Any, base: bytes) -> bytes:
    if type(found) is not list or len(found) > checks.MAX_PATH_BYTES:
        raise ValueError("namespace must be a list of segments")
    own = next((at for at, each in enumerate(found) if type(each) is dict), len(found))
    path = checks.child_path(base, tuple(found[:own]))
    if len(found) > own + 3:
        raise ValueError("namespace goes on too far below a layer")
    for each in found[own:]:
        if type(each) is not dict:
            path += paths.segment(checks.layer_name(each))
        elif each.keys() == {"layer"} and each["layer"] in _LAYERS:
            path += paths.RESERVED + each["layer"].encode() + b"\0"
        else:
            raise ValueError("namespace names an unknown layer")
    return path
