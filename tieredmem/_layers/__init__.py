"""All that conversations, long-term memory and adapters may use beyond the public API."""

from .._core.index import Row
from .._engine.services.jobs import Erased
from .bridge import blocking, blocking_on_loop, catch_up, checked, commit, imply_enums, is_erased_since
from .members import Link, Members
from .origins import NO_ORIGIN, PRIVATE, Hit, Origin, Query, Source, Withholding, group_number
from .record_set import RecordSet
from .workspace import Edit, Fence, Stored, Tail, Workspace, until_it_lands

__all__ = [
    "NO_ORIGIN",
    "PRIVATE",
    "Edit",
    "Erased",
    "Fence",
    "Hit",
    "Link",
    "Members",
    "Origin",
    "Query",
    "RecordSet",
    "Row",
    "Source",
    "Stored",
    "Tail",
    "Withholding",
    "Workspace",
    "blocking",
    "blocking_on_loop",
    "catch_up",
    "checked",
    "commit",
    "group_number",
    "imply_enums",
    "is_erased_since",
    "until_it_lands",
]
