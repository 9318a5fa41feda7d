"""The key and the version of every record that a snapshot was made from, which tell what has changed since."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ..._codec.paths import END, to_bytes, to_text
from ._bm25 import Array


class Versions:
    """Compares them with the store's, once. No two writes share a version, and records are never only touched."""

    def __init__(self, versions: Array, keys: Array) -> None:
        """Hold the versions of a snapshot's records.

        `versions` is sorted, and `keys` has their keys, each ended by a byte that no text has.
        """
        self.versions = versions
        self.keys = keys
        self._seen = np.zeros(len(versions), np.bool_)

    @classmethod
    def of(cls, keys: Sequence[str], versions: Sequence[int]) -> "Versions":
        order = np.argsort(numbers := np.array(versions, np.int64))
        joined = bytearray()
        for at in order.tolist():
            joined += to_bytes(keys[at]) + END
        return cls(numbers[order], np.frombuffer(joined, np.uint8))

    def unknown(self, versions: str, numbers: str) -> list[int]:
        """Note these stored versions, and return the numbers of those that are new."""
        stored = np.fromstring(versions, np.int64, sep=",")
        places = np.searchsorted(self.versions, stored).clip(max=len(self.versions) - 1)
        known = self.versions[places] == stored
        self._seen[places[known]] = True
        return [] if known.all() else list(np.fromstring(numbers, np.int64, sep=",")[~known].tolist())

    def unseen(self) -> list[str]:
        """Return the keys whose version the store no longer has."""
        return list(self._keys_at(np.flatnonzero(~self._seen)))

    def without(self, changed: Collection[str]) -> tuple[list[str], list[int]]:
        keys, versions = [], []
        for key, version in zip(self._keys_at(np.arange(len(self.versions))), self.versions.tolist(), strict=True):
            if key not in changed:
                keys.append(key)
                versions.append(version)
        return keys, versions

    def _keys_at(self, places: Array) -> Iterable[str]:
        ends, data = np.flatnonzero(self.keys == END[0]), self.keys.tobytes()
        starts = np.concatenate(([0], ends[:-1] + 1))
        for start, end in zip(starts[places].tolist(), ends[places].tolist(), strict=True):
            yield to_text(data[start:end])
