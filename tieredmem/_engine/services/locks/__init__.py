"""Locks across tasks, threads and processes.

`lines` orders this process's callers, `holds` takes one caller's lease from the store, and `keeper` renews the leases.
"""

from .holds import Hold
from .keeper import Locks
from .lines import Turn, WouldBlockHolder

__all__ = ["Hold", "Locks", "Turn", "WouldBlockHolder"]
