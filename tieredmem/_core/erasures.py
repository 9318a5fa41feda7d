"""Other processes' erasures, and the queued writes that they beat.

The invariant is that no write which was issued before an erasure began is stored after it. Each write notes when it was
issued, on this process's monotonic clock. The store keeps a mark for each erasure, and refuses a commit that an erasure
which it has not heeded may cover. It then says how long ago that was, so no two clocks need agree, and the writes from
before that moment are dropped. Our own erasures need none of this, since the buffer keeps them in order.
"""

from collections.abc import Iterable

from .._codec import paths
from .._model import NEVER, Erase, Erasure, Op


class Erasures:
    """Some erasures that the store has told of."""

    def __init__(self, found: Iterable[Erasure] = ()) -> None:
        self.marks: frozenset[bytes] = frozenset()
        self._moments: dict[bytes, float] = {}  # of the latest, by the digest of the path
        self.add(found)

    def add(self, found: Iterable[Erasure]) -> None:
        for erasure in found:
            self.marks |= {erasure.mark}
            self._moments[erasure.digest] = max(erasure.moment, self._moments.get(erasure.digest, -NEVER))

    def erased_since(self, path: bytes, issued: float) -> bytes | None:
        """Return the path, or one above it, that was erased after `issued`."""
        for above in paths.lineage(path) if self._moments else ():
            if issued < self._moments.get(paths.digest(above), -NEVER):
                return above
        return None

    def beats(self, op: Op) -> bool:
        return type(op) is not Erase and self.erased_since(op.path, op.issued) is not None
