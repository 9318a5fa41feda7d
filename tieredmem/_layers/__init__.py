"""All that conversations, long-term memory and adapters may use beyond the public API."""

from .._core.index import Row
from .._engine.services.jobs import Erased
from .bridge import blocking, blocking_on_loop, catch_up, checked, commit, imply_enums
from .record_set import RecordSet
from .workspace import Edit, Fence, Stored, Tail, Workspace

__all__ = [
    "Edit",
    "Erased",
    "Fence",
    "RecordSet",
    "Row",
    "Stored",
    "Tail",
    "Workspace",
    "blocking",
    "blocking_on_loop",
    "catch_up",
    "checked",
    "commit",
    "imply_enums",
]
