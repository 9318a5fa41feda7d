"""Fields of a pydantic model that only pydantic knows how to write, such as a pattern or a time zone.

Such a field is stored as pydantic dumps it, provided that pydantic then reads back the very same value.
"""

import sys
from typing import Annotated, Any

DUMPED = "__dumped__"  # in a model's state: the names of the fields that are stored so. Part of the stored format
UNDUMPABLE: Any = object()


class Dumper:
    """Dumps and validates single fields of one model."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        self._adapters: dict[str, Any] = {}

    def can_dump(self, name: str) -> bool:
        if name not in self._adapters:
            self._adapters[name] = self._make_adapter(name)
        return self._adapters[name] is not None

    def _make_adapter(self, name: str) -> Any:
        try:
            field = self._cls.model_fields[name]
            annotation = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
            adapter = sys.modules["pydantic"].TypeAdapter(annotation)
        except Exception:  # it is no declared field, or has a type that pydantic only lets through
            return None
        return None if "import_string" in repr(adapter.core_schema) else adapter  # stored bytes must import nothing

    def dump(self, name: str, value: Any) -> Any:
        """Return a field's value as JSON, or UNDUMPABLE."""
        if not self.can_dump(name):
            return UNDUMPABLE
        try:
            text = self._adapters[name].dump_json(value, round_trip=True, by_alias=True, warnings="error").decode()
            return text if _is_same(self._adapters[name].validate_json(text), value) else UNDUMPABLE
        except Exception:  # it runs the user's serializers and validators
            return UNDUMPABLE

    def restore(self, state: dict[str, Any]) -> None:
        """Put the values of a state's dumped fields in place of their JSON. Those of newer code's stay as they are."""
        names = state.pop(DUMPED)
        if unknown := [name for name in names if name not in self._cls.model_fields]:
            state[DUMPED] = unknown
        for name in [name for name in names if name not in unknown]:
            if not self.can_dump(name):
                raise TypeError(f"the field {name!r} has another type")
            state[name] = self._adapters[name].validate_json(state[name])


def _is_same(one: Any, other: Any) -> bool:
    """Tell whether two values are equal, and have the same type in every part."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return _is_same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    if isinstance(one, set | frozenset):
        return bool(one == other) and set(map(type, one)) == set(map(type, other))
    if hasattr(one, "__dict__") and not _is_same(vars(one), vars(other)):
        return False
    defines_equality = any("__eq__" in vars(cls) for cls in type(one).__mro__[:-1])
    return bool(one == other) if defines_equality else hasattr(one, "__dict__")
