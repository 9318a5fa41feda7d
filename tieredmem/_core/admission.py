"""Decides whether L1 takes a key that has just been read from elsewhere.

Putting an entry into a full L1 costs several times a hit in L2, and each later hit saves only a fraction of that. It
does not pay while hardly any reads hit L1, as in a scan, or while its entries are read no more than those of L2. L1
then takes one such key in several (bimodal insertion: Qureshi et al., "Adaptive Insertion Policies for High
Performance Caching", 2007), and any that is read again soon.
"""

from typing import Final

from .l1 import L1
from .l2 import L2

_REVIEW_EVERY: Final = 512  # reads that miss L1, between looks at how many hit it
_HITS_THAT_PAY: Final = 64  # for that many
_HOTTER: Final = 1.5  # times as often as an entry of L2, for one of L1 to be read
_ONE_IN: Final = 32


class Admission:
    """Compares L1's hits with its misses, and with L2's hits."""

    def __init__(self, l1: L1, l2: L2, l1_hits: int, l2_hits: int) -> None:
        self.pays = True
        self._l1 = l1
        self._l2 = l2
        self._begin_period(l1_hits, l2_hits)

    def _begin_period(self, l1_hits: int, l2_hits: int) -> None:
        self._l1_hits_before = l1_hits
        self._l2_hits_before = l2_hits
        self._missed = 0
        self._passed_over = 0

    def admits(self, l1_hits: int, l2_hits: int) -> bool:
        """Count a read that L1 has missed. The numbers are all the hits that each tier has ever had."""
        self._missed += 1
        if self._missed == _REVIEW_EVERY:
            self.pays = not self._l1.evictions or self._has_paid(
                l1_hits - self._l1_hits_before, l2_hits - self._l2_hits_before
            )
            self._begin_period(l1_hits, l2_hits)
        return self.pays or self._missed % _ONE_IN == 0

    def _has_paid(self, l1_hits: int, l2_hits: int) -> bool:
        if l1_hits + self._passed_over < _HITS_THAT_PAY:
            return False
        return max(l1_hits, self._passed_over) * self._l2.count >= _HOTTER * l2_hits * self._l1.count

    def would_have_hit(self) -> None:
        """Count a read of a key that was passed over only a moment ago."""
        self._passed_over += 1
