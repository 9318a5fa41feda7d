"""Everything tieredmem raises on its own account. Messages never quote a stored value."""

__all__ = [
    "ClosedError",
    "ConflictError",
    "DecodeError",
    "EncodeError",
    "EncryptionKeyError",
    "ExportFormatError",
    "LimitError",
    "LockLostError",
    "LockTimeoutError",
    "ModelError",
    "OutcomeUnknownError",
    "ReadOnlyError",
    "StoreError",
    "TieredMemError",
]


class TieredMemError(Exception):
    """The base of every error below."""


class ClosedError(TieredMemError):
    """The memory was closed, or was opened by another process or event loop."""


class StoreError(TieredMemError):
    """The store could not be opened, read or written."""


class OutcomeUnknownError(StoreError):
    """The store failed at a moment when the operation may or may not have been applied."""


class EncryptionKeyError(StoreError):
    """The store needs an encryption key that was not given, or was given one and is not encrypted."""


class ExportFormatError(TieredMemError, ValueError):
    """A file is not a whole, valid export, so nothing was imported."""


class EncodeError(TieredMemError, TypeError):
    """The value holds something that cannot be stored."""


class DecodeError(TieredMemError):
    """The stored value is damaged, or its class is not registered at a version that can read it."""


class LimitError(TieredMemError, ValueError):
    """A key, path or value is too large or too deeply nested."""


class ConflictError(TieredMemError):
    """A batch's requirement did not hold, so none of the batch was applied."""


class LockTimeoutError(TieredMemError, TimeoutError):
    """The lock was not acquired in time."""


class LockLostError(ConflictError):
    """The lease ran out while the lock was held, so someone else may have held it too."""


class ModelError(TieredMemError):
    """A language model or an embedder took too long, or gave an answer that cannot be used."""


class ReadOnlyError(TieredMemError):
    """A write was attempted through a read-only handle."""
