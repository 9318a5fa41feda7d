"""What the store calls a class that was given no name: "module:qualified name". Reading a name imports nothing."""

import os
import re
import sys
from pathlib import PurePath
from typing import Any

_SCRIPTS = ("__main__", "__mp_main__")


def default_name(cls: type) -> str:
    """Return the name under which a class is stored by default: its module and its qualified name.

    A script goes by the name that would import it, so that its values outlast a move to another folder.
    """
    module = cls.__module__
    if module in _SCRIPTS:
        script = sys.modules.get(module)
        spec, file = getattr(script, "__spec__", None), getattr(script, "__file__", None)
        module = spec.name if spec is not None else PurePath(file).stem if file else _SCRIPTS[0]
    return f"{module}:{cls.__qualname__}"


def short_name(name: str) -> str:
    """Return the last part of a stored name, such as "Status" or "Page[shop.Item]"."""
    outside, bracket, inside = name.partition("[")
    return re.split(r"[.:]", outside)[-1] + bracket + inside


def without_place(name: str) -> str:
    """Drop the module and any enclosing function, which is what changes when a class is moved."""
    return name.partition(":")[2].rpartition("<locals>.")[2]


def loaded_class(name: str) -> type | None:
    """Return the class that a module which is already imported defines under this default name."""
    module, _, qualname = name.partition(":")
    for candidate in (module, _SCRIPTS[0]):
        found: Any = sys.modules.get(candidate)
        for part in qualname.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and default_name(found) == name:
            return found
    return None


def origin(cls: type) -> tuple[str, str]:
    """Return what is equal for a class and its twin from a file that was reloaded, or both run and imported."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return os.path.realpath(file) if file else cls.__module__, cls.__qualname__
