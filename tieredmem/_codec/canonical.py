"""A digest of a value that is the same in every process, whatever order its sets and dicts are in."""

from hashlib import blake2b
from typing import Any

from msgpack import ExtType

from .classes import Classes
from .values import Flattener, pack_tree


class _Canonical(Flattener):
    """Flattens dicts and sets in sorted order."""

    def mapping(self, pairs: list[tuple[Any, Any]]) -> Any:
        return super().mapping(sorted(pairs, key=lambda pair: pack_tree(pair[0])))

    def mark(self, checked: bool) -> ExtType:
        return super().mark(False)

    def members(self, items: list[Any]) -> list[Any]:
        return sorted(items, key=pack_tree)


def fingerprint(classes: Classes, value: Any) -> str:
    return blake2b(pack_tree(_Canonical(classes).flatten(value, 0)), digest_size=16).hexdigest()
