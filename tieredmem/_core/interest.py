"""The partitions whose changes this memory must hear of, for a store whose feed can leave out the others.

A partition is held while the tiers or a watch have anything in it. The invariant is that it is followed from a position
no later than the moment it was taken hold of. That costs a read nothing: the next poll names it, and asks for its
changes since the last. If a poll was under way at that moment, the partition is *late*, and asks from the one before.
"""

from .._codec import paths
from .._model import Following, Position


class Interest:
    """What is held, and what the store has been told."""

    def __init__(self) -> None:
        self._held: dict[bytes, int] = {}  # how many namespaces and watched paths each has
        self._followed: dict[bytes, bool] = {}  # False while it is not known whether the store has it
        self._changed: set[bytes] = set()
        self._afresh = True
        self.late: set[bytes] = set()
        self.since: Position = None

    def hold(self, path: bytes) -> None:
        partition = paths.partition(path)
        count = self._held[partition] = self._held.get(partition, 0) + 1
        if count == 1:
            self._changed.add(partition)

    def release(self, path: bytes) -> None:
        partition = paths.partition(path)
        if (count := self._held.pop(partition, 1) - 1) > 0:
            self._held[partition] = count
        elif partition in self._followed:
            self._changed.add(partition)
        else:
            self._changed.discard(partition)

    def restart(self) -> None:
        """Have the next poll name all our partitions afresh, since the store may know nothing of what we follow."""
        self._afresh, self._followed, self._changed, self.late = True, {}, set(self._held), set()

    def ask(self) -> Following:
        """Return the changes to what we follow, for a poll that is about to start.

        `answered` or `failed` must follow.
        """
        changed, self._changed = self._changed, set()
        wanted = [each for each in changed if each in self._held and not self._followed.get(each)]
        dropped = [each for each in changed if each not in self._held and each in self._followed]
        self._followed.update(dict.fromkeys((*wanted, *dropped), False))
        late = [each for each in wanted if each in self.late]
        added = [each for each in wanted if each not in self.late] if late else wanted
        return Following(self._afresh, added, late, self.since if late else None, dropped)

    def answered(self, asked: Following, position: Position) -> None:
        """Note that the store now follows what a poll asked for. `position` is where that poll started."""
        self._afresh = False
        self._followed.update(dict.fromkeys((*asked.added, *asked.late), True))
        for partition in asked.dropped:
            del self._followed[partition]
        self.late, self.since = {each for each in self._changed if not self._followed.get(each)}, position

    def failed(self, asked: Following) -> None:
        self._changed.update(asked.added, asked.late, asked.dropped)
