"""Decides whether L1 takes a key that has just been read from elsewhere.

Putting an entry into a full L1 costs several times a hit in L2, and each later hit saves only a fraction of that. So
while hardly any reads hit L1, as in a scan, it takes one such key in several (bimodal insertion: Qureshi et al.,
"Adaptive Insertion Policies for High Performance Caching", 2007), and any that is read again soon.
"""

from typing import Final

_REVIEW_EVERY: Final = 512  # reads that miss L1, between looks at how many hit it
_HITS_THAT_PAY: Final = 64  # for that many
_ONE_IN: Final = 16


class Admission:
    """Compares L1's hits with its misses."""

    def __init__(self, hits: int) -> None:
        self.pays = True
        self._missed = 0
        self._hits_to_reach = hits + _HITS_THAT_PAY

    def admits(self, hits: int, is_full: bool) -> bool:
        """Count a read that L1 has missed. `hits` is how many it has ever had."""
        self._missed += 1
        if self._missed == _REVIEW_EVERY:
            self.pays = hits >= self._hits_to_reach or not is_full
            self._missed = 0
            self._hits_to_reach = hits + _HITS_THAT_PAY
        return self.pays or self._missed % _ONE_IN == 0

    def would_have_hit(self) -> None:
        """Count a read of a key that was passed over only a moment ago."""
        self._hits_to_reach -= 1
