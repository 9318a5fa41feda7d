"""Tiered memory for async bots: nearly as fast as a dict, and on disk when it matters."""

from . import metrics
from ._api.batch import Batch
from ._api.blocking import SyncLog, SyncNamespace, SyncQueue, SyncRanking
from ._api.caching.typed import CachedFunction
from ._api.entry import Entry
from ._api.lock import Lease
from ._api.log import Log, LogEntry
from ._api.memory import TieredMemory
from ._api.namespace import Namespace
from ._api.queue import Job, Queue
from ._api.ranking import Ranking
from ._api.rates import RateLimit
from ._api.signals import exit_on_sigterm
from ._version import __version__
from .errors import (
    ClosedError,
    ConflictError,
    DecodeError,
    EncodeError,
    EncryptionKeyError,
    ExportFormatError,
    LimitError,
    LockLostError,
    LockTimeoutError,
    ModelError,
    OutcomeUnknownError,
    ReadOnlyError,
    StoreError,
    TieredMemError,
)
from .metrics._functions import FunctionStats
from .metrics._stats import Stats

__all__ = [
    "Batch",
    "CachedFunction",
    "ClosedError",
    "ConflictError",
    "DecodeError",
    "EncodeError",
    "EncryptionKeyError",
    "Entry",
    "ExportFormatError",
    "FunctionStats",
    "Job",
    "Lease",
    "LimitError",
    "LockLostError",
    "LockTimeoutError",
    "Log",
    "LogEntry",
    "ModelError",
    "Namespace",
    "OutcomeUnknownError",
    "Queue",
    "Ranking",
    "RateLimit",
    "ReadOnlyError",
    "Stats",
    "StoreError",
    "SyncLog",
    "SyncNamespace",
    "SyncQueue",
    "SyncRanking",
    "TieredMemError",
    "TieredMemory",
    "__version__",
    "exit_on_sigterm",
    "metrics",
]
