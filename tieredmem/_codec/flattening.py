"""Rewrites a rich value as a tree that msgpack can pack.

A typed value becomes an array led by an empty extension that names its type. Arrays, unlike extension payloads, nest
without being copied at each level. An object's array goes on with its class's name, its version and its state, and
that of an enum's member ends with the member's name.
"""

from typing import Any

from msgpack import ExtType

from ..errors import EncodeError
from . import standard
from .classes import Classes
from .dumping import DUMPED, UNDUMPABLE, Dumper
from .kinds import COLLECTIONS, LEAVES, SCALARS, Kind
from .limits import LARGE, MAX_BYTES, MAX_DEPTH, too_deep, too_large
from .registration import Unbuilt

_MARKS = {kind: ExtType(kind.value, b"") for kind in Kind} | {Kind.CHECKED: ExtType(Kind.OBJECT.value, b"\1")}
_MARK_BYTES = 3


class Flattener:
    """Flattens one value, and counts at least the bytes that it will take."""

    def __init__(self, classes: Classes, implying: bool) -> None:
        """Prepare to flatten a value.

        With `implying`, the classes that need no converters are registered as they are met.
        """
        self._classes = classes
        self._implying = implying
        self._size = 0
        self._annotated: tuple[type, ...] = ()  # the classes that the enclosing object's annotations name
        # By a part's id and depth: the part, which is kept so that no other gets its id; its tree; and its size.
        self._seen: dict[tuple[int, int], tuple[Any, Any, int]] = {}

    def flatten(self, value: Any, depth: int) -> Any:
        kind, before = type(value), self._size
        if before > MAX_BYTES:
            raise too_large()
        if kind in SCALARS and (kind is not int or -(2**63) <= value < 2**64):
            self._size += len(value) + 1 if kind is str or kind is bytes else 9 if kind is float else 1
            return value
        if before > LARGE and (seen := self._seen.get((id(value), depth))):
            self._size += seen[2]
            return seen[1]
        self._size += 1 if kind is dict or kind is list else 1 + _MARK_BYTES
        tree: Any
        if (leaf := LEAVES.get(kind)) is not None:
            parts = leaf[1](value)
            self._size += 0 if type(parts[0]) is int else len(parts[0])
            tree = _MARKS[leaf[0]], *parts
        elif depth >= MAX_DEPTH:
            raise too_deep()
        elif kind is dict:
            tree = _Pairs(
                [(self.flatten(key, depth + 1), self.flatten(item, depth + 1)) for key, item in value.items()]
            )
        elif kind is list:
            tree = [self.flatten(item, depth + 1) for item in value]
        elif kind in COLLECTIONS:
            tree = [_MARKS[COLLECTIONS[kind]], *[self.flatten(item, depth + 1) for item in value]]
        else:
            tree = self._flatten_object(value, depth)
        if self._size > LARGE:
            if self._size > MAX_BYTES:
                raise too_large()
            self._seen[id(value), depth] = value, tree, self._size - before
        return tree

    def _flatten_object(self, value: Any, depth: int) -> list[Any]:
        enclosing, fields = self._annotated, None
        stored: Unbuilt = value
        if type(value) is not Unbuilt:
            stored, fields = self._classes.take_apart(value, enclosing, self._implying)
            if stored.name not in standard.BY_NAME:
                self._annotated = () if fields is None else (type(value), *fields.all_classes)
        self._size += len(stored.name)
        try:
            if fields is not None and fields.dumper is not None:
                state = self._flatten_model(stored.state, depth, fields.dumper)
            else:  # an object and the dict of its fields are one level, as its author sees it
                state = self.flatten(stored.state, depth + (type(stored.state) is not dict))
        except EncodeError as error:
            if enclosing or not self._annotated:
                raise
            remedy = "register that with encode= and decode= to choose what is kept"
            raise EncodeError(f"{error}. It is part of a {type(value).__qualname__}; {remedy}") from error.__cause__
        self._annotated = enclosing
        tree = [_MARKS[Kind.CHECKED if stored.checked else Kind.OBJECT], stored.name, stored.version, state]
        return tree if stored.member is None else [*tree, stored.member]

    def _flatten_model(self, state: dict[str, Any], depth: int, dumper: Dumper) -> Any:
        """Flatten a pydantic model's fields, and have pydantic dump those that cannot be."""
        annotated, trees, dumped = self._annotated, {}, []
        for name, item in state.items():
            self._size += len(name) + 1
            try:
                trees[name] = self.flatten(item, depth + 1)
            except EncodeError:
                self._annotated = annotated
                if (text := dumper.dump(name, item)) is UNDUMPABLE:
                    raise
                trees[name] = self.flatten(text, depth + 1)
                dumped.append(name)
        if dumped:
            trees[DUMPED] = [*state.get(DUMPED, ()), *dumped]
        return trees


class _Pairs(dict[Any, Any]):
    """A map for the packer whose keys need be neither hashable nor distinct once flattened."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self._pairs = pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def items(self) -> Any:
        return self._pairs
