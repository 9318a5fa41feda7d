"""LangGraph's serializer, made as exact as a memory's own codec.

LangGraph turns a zone into its offset and a tuple into a list, and refuses some integers and dict keys. It still writes
every value here, and it alone imports and calls classes, so its allow-list decides what is built. Beside its bytes goes
a *correction*: a tree that leads to each part that it would change, and says what belongs there. A value that needs
none is stored just as LangGraph stores it.
"""

import enum
from collections.abc import Collection
from datetime import UTC, datetime, time
from typing import Any, NamedTuple

import msgpack

from ..._codec.values import Codec
from ..._extras import needs_extra
from ._parts import Parts, is_named_tuple, parts_of, with_items, with_parts

with needs_extra("langgraph"):
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
    from pydantic import RootModel

_CORRECTED = "corrected"  # the type of LangGraph's type and bytes, packed together with their correction
_ALWAYS_EXACT = frozenset({type(None), bool, float, bytes})
_SMALLEST_INT, _LARGEST_INT = -(2**63), 2**64 - 1
_CODEC = Codec()  # for built-in types only


class _Step(enum.IntEnum):
    """What a correction does to the value that LangGraph built. The codes are part of the stored format."""

    PARTS = 0  # only corrects its parts
    VALUE = 1  # replaces it with the payload, which is in the memory's own encoding
    TUPLE = 2  # makes it a tuple
    NAMED_TUPLE = 3  # corrects its parts by position; the payload has their names
    KEYS = 4  # gives it the payload's keys, and corrects its values by position
    DICT = 5  # replaces it with the payload's pairs
    SET = 6  # replaces it with the payload's members
    FROZENSET = 7


_COLLECTIONS = {_Step.DICT: dict, _Step.SET: set, _Step.FROZENSET: frozenset}


class _Correction(NamedTuple):
    """How to turn what LangGraph builds into the value that was given."""

    step: _Step
    payload: Any
    parts: dict[Any, "_Correction"]


class _Inexact(NamedTuple):
    """A value that LangGraph would change or refuse."""

    correction: _Correction
    stand_in: Any  # what LangGraph is given if it refuses the value itself


class ExactSerializer(JsonPlusSerializer):
    """Serialises all that LangGraph does, and returns built-in types as they went in.

    It is a subclass because LangGraph applies a graph's allow-list to no other serializer.
    """

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        inexact = None if type(obj) is bytearray else self._examine(obj, set())
        if inexact is None:
            return super().dumps_typed(obj)
        try:
            kind, data = super().dumps_typed(obj)
        except TypeError:
            kind, data = super().dumps_typed(inexact.stand_in)
        return _CORRECTED, msgpack.packb([kind, data, inexact.correction])

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] != _CORRECTED:
            return super().loads_typed(data)
        kind, approximate, correction = msgpack.unpackb(data[1], use_list=False, strict_map_key=False)
        return self._correct(super().loads_typed((kind, approximate)), *correction)

    def _examine(self, value: Any, within: set[int]) -> _Inexact | None:
        """Find what LangGraph would change in a value. `within` has the ids of the values that hold it."""
        kind = type(value)
        if _is_exact_scalar(value) or id(value) in within:  # a cycle is for LangGraph to cut or to refuse
            return None
        if kind in (str, int, bytearray, datetime, time):
            return _examine_scalar(value)
        if isinstance(value, RootModel):  # it is dumped as its root alone
            root = self._examine(value.root, within)
            return None if root is None else _Inexact(root.correction, with_parts(value, {"root": root.stand_in}))
        within.add(id(value))
        if kind is set or kind is frozenset:
            inexact = self._examine_set(value, within)
        elif isinstance(value, dict) and not all(map(_is_exact_scalar, value)):
            inexact = self._examine_keys(value, within)
        else:
            inexact = self._examine_container(value, within)
        within.remove(id(value))
        return inexact

    def _examine_parts(self, parts: Parts, within: set[int]) -> tuple[dict[Any, _Correction], Parts]:
        """Return the corrections and the stand-ins of the parts that are inexact."""
        corrections, stand_ins = {}, {}
        for name, part in parts.items():
            # The usual parts of a message skip the call that would pass them, for speed.
            kind = type(part)
            if kind in _ALWAYS_EXACT or (kind is str and part.isascii()) or (kind in (dict, list) and not part):
                continue
            if inexact := self._examine(part, within):
                corrections[name], stand_ins[name] = inexact
        return corrections, stand_ins

    def _examine_container(self, value: Any, within: set[int]) -> _Inexact | None:
        if type(value) is list and _ALWAYS_EXACT.issuperset(map(type, value)):  # such as an embedding, for speed
            return None
        corrections, stand_ins = self._examine_parts(parts_of(value), within)
        if type(value) is tuple:
            correction = _Correction(_Step.TUPLE, None, corrections)
        elif not corrections:
            return None
        elif is_named_tuple(value):
            correction = _Correction(_Step.NAMED_TUPLE, value._fields, corrections)
        else:
            correction = _Correction(_Step.PARTS, None, corrections)
        return _Inexact(correction, with_parts(value, stand_ins))

    def _examine_set(self, value: Collection[Any], within: set[int]) -> _Inexact | None:
        members = list(value)
        inexact = self._examine_container(members, within)
        if inexact is None:
            return None
        step = _Step.SET if type(value) is set else _Step.FROZENSET
        return _Inexact(_Correction(step, self.dumps_typed(members), {}), _COLLECTIONS[step](inexact.stand_in))

    def _examine_keys(self, value: dict[Any, Any], within: set[int]) -> _Inexact:
        """Correct a dict whose keys LangGraph would change. Where it can, LangGraph still holds the dict's values."""
        keys = list(value)
        if not self._keeps_apart(keys):
            pairs = [[key, item] for key, item in value.items()]
            return _Inexact(_Correction(_Step.DICT, self.dumps_typed(pairs), {}), {})
        corrections, stand_ins = self._examine_parts(dict(enumerate(value.values())), within)
        stand_in = with_parts(value, {keys[position]: item for position, item in stand_ins.items()})
        return _Inexact(_Correction(_Step.KEYS, self.dumps_typed(keys), corrections), stand_in)

    def _keeps_apart(self, keys: list[Any]) -> bool:
        """Tell whether LangGraph takes these keys, and returns as many."""
        try:
            return len(super().loads_typed(super().dumps_typed(dict.fromkeys(keys)))) == len(keys)
        except (TypeError, ValueError):
            return False

    def _correct(self, value: Any, step: int, payload: Any, corrections: Parts) -> Any:
        """Apply a correction. A value that its model's own serializer gave another shape is left as it is."""
        if isinstance(value, RootModel):
            return with_parts(value, {"root": self._correct(value.root, step, payload, corrections)})
        if step == _Step.VALUE:
            return _CODEC.decode(payload)
        if step in _COLLECTIONS:
            members = self.loads_typed(payload)
            try:
                return _COLLECTIONS[_Step(step)](members)
            except TypeError:  # a class that is not allowed comes back as a dict, which has no hash
                return members
        if step == _Step.KEYS:
            return self._correct_keys(value, self.loads_typed(payload), corrections)
        if step == _Step.NAMED_TUPLE and type(value) is list:  # as a model dumps it
            corrections = {payload.index(name): each for name, each in corrections.items()}
        value = self._correct_parts(value, corrections)
        return tuple(value) if step == _Step.TUPLE and type(value) is list else value

    def _correct_parts(self, value: Any, corrections: Parts) -> Any:
        parts = parts_of(value)
        changed = {name: self._correct(parts[name], *each) for name, each in corrections.items() if name in parts}
        return with_parts(value, changed)

    def _correct_keys(self, value: Any, keys: list[Any], corrections: Parts) -> Any:
        if not isinstance(value, dict) or len(value) != len(keys):
            return value
        values = self._correct_parts(list(value.values()), corrections)
        return with_items(value, dict(zip(keys, values, strict=True)))


def _is_exact_scalar(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        return value.isascii() or not _has_surrogates(value)
    if kind is int:
        return bool(_SMALLEST_INT <= value <= _LARGEST_INT)
    return kind in _ALWAYS_EXACT


def _has_surrogates(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False


def _examine_scalar(value: str | int | bytearray | datetime | time) -> _Inexact | None:
    if isinstance(value, datetime | time) and not value.fold and (value.tzinfo is None or value.tzinfo is UTC):
        return None
    stand_in: Any = value
    if isinstance(value, int):
        stand_in = _LARGEST_INT if value > 0 else _SMALLEST_INT
    elif isinstance(value, time):  # LangGraph refuses a zone of any class but the standard two
        stand_in = value.replace(tzinfo=UTC)
    return _Inexact(_Correction(_Step.VALUE, _CODEC.encode(value), {}), stand_in)
