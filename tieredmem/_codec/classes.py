"""The classes that a memory may store. Stored bytes name a registration, never a module."""

import dataclasses
import enum
import os
import sys
from collections.abc import Callable
from typing import Any

from ..errors import DecodeError
from .annotations import Fields, has_fields
from .converters import Convert, converters

Migrate = Callable[[Any, int], Any]


class UnknownClassError(DecodeError):
    """No class is registered under a stored name."""


@dataclasses.dataclass(frozen=True, slots=True)
class Registration:
    """How one class's instances are stored and rebuilt."""

    cls: type
    name: str
    version: int
    encode: Convert
    decode: Convert
    migrate: Migrate | None
    immutable: bool
    automatic: bool  # we chose `encode` and `decode`, so we know what an instance holds
    fields: Fields | None
    implied: bool = False  # another class's annotation named it, so any registration by the user takes its place


class Classes:
    """A memory's registrations, by class and by name."""

    def __init__(self) -> None:
        self.by_type: dict[type, Registration] = {}
        self._by_name: dict[str, Registration] = {}

    def register(
        self,
        cls: type,
        name: str | None,
        version: int,
        migrate: Migrate | None,
        immutable: bool,
        encode: Convert | None,
        decode: Convert | None,
    ) -> bool:
        """Returns whether this replaced an earlier registration."""
        name = cls.__name__ if name is None else name
        if type(name) is not str or not name:
            raise ValueError("a class's name must be a non-empty str")
        if type(version) is not int or not 1 <= version < 2**31:
            raise ValueError("a class's version must be a positive int")
        if automatic := encode is None and decode is None:
            encode, decode = converters(cls)
        if not callable(encode) or not callable(decode):
            raise TypeError("encode= and decode= must both be functions")
        if migrate is not None and not callable(migrate):
            raise TypeError("migrate= must be a function of (state, stored_version)")
        earlier = self._by_name.get(name)
        if earlier is not None and _origin(earlier.cls) != _origin(cls):
            if not earlier.implied:
                taken = f"{earlier.cls.__module__}.{earlier.cls.__qualname__}"
                raise ValueError(f"the name {name!r} is taken by {taken}; pass another as name=")
            if self.by_type.get(earlier.cls) is earlier:
                del self.by_type[earlier.cls]
        fields = Fields(cls) if automatic and has_fields(cls) else None
        immutable = immutable or issubclass(cls, enum.Enum)
        self._add(Registration(cls, name, version, encode, decode, migrate, immutable, automatic, fields))
        return earlier is not None

    def imply(self, cls: type) -> None:
        """Register a class under a name qualified by its module, unless it is registered already."""
        if cls not in self.by_type:
            self.register(cls, f"{cls.__module__}:{cls.__qualname__}", 1, None, False, None, None)

    def _add(self, known: Registration) -> None:
        self.by_type[known.cls] = self._by_name[known.name] = known
        self._imply(known)

    def _imply(self, known: Registration) -> None:
        """Register the classes that its annotations name."""
        if known.fields is None or not known.fields.unresolved:
            return
        for cls in known.fields.resolve({each.__name__: each for each in list(self.by_type)}):
            earlier = self._by_name.get(cls.__name__)
            if cls in self.by_type or (earlier is not None and _origin(earlier.cls) != _origin(cls)):
                continue
            if earlier is None or earlier.implied:
                fields = Fields(cls) if has_fields(cls) else None
                immutable = issubclass(cls, enum.Enum)
                self._add(Registration(cls, cls.__name__, 1, *converters(cls), None, immutable, True, fields, True))

    def misfit(self, known: Registration, state: Any) -> str | None:
        """A field whose value is not what its annotation says."""
        if known.fields is None:
            return None
        if not known.fields.used:  # an annotation may name a class that was defined after the registration
            known.fields.used = True
            self._imply(known)
        return known.fields.misfit(state)

    def foreign_fields(self, name: str, state: Any) -> list[Any]:
        """The values in a stored state that the registered class has no field for."""
        known = self._by_name.get(name)
        if known is None or known.fields is None or type(state) is not dict:
            return []
        if getattr(known.cls, "model_config", {}).get("extra") == "allow":
            return []
        return [item for field, item in state.items() if field not in known.fields.names and field[:2] != "__"]

    def _find(self, name: str) -> Registration:
        for known in list(self.by_type.values()):
            if known.fields is not None and not known.fields.used:
                self.misfit(known, {})
        if name not in self._by_name:
            raise UnknownClassError(f"the value holds a {name!r}, and no class is registered under that name")
        return self._by_name[name]

    def build(self, name: str, version: int, state: Any, checked: bool = False) -> Any:
        """`checked` says that the state fitted its class's annotations when it was stored, so it must still do so."""
        known = self._by_name.get(name) or self._find(name)
        if checked and version == known.version and (field := self.misfit(known, state)) is not None:
            raise DecodeError(
                f"the field {field!r} of a stored {name!r} has another type; give the class a new version"
            )
        if version > known.version:
            raise DecodeError(f"the value holds version {version} of {name!r}; version {known.version} is registered")
        if version < known.version and known.migrate is None:
            raise DecodeError(f"the value holds version {version} of {name!r}; register the class with migrate=")
        try:
            if version < known.version and known.migrate is not None:
                state = known.migrate(state, version)
            return known.decode(state)
        except Exception as error:
            raise DecodeError(f"a stored {name!r} does not fit its class ({type(error).__name__})") from error


@dataclasses.dataclass(slots=True, eq=False)
class Unbuilt:
    """An instance of a class that need not be registered here. It encodes as the instance did."""

    name: str
    version: int
    state: Any


class NoClasses(Classes):
    """Rebuilds nothing, so that exports and the command need no registrations."""

    def build(self, name: str, version: int, state: Any, checked: bool = False) -> Any:
        return Unbuilt(name, version, state)


def _origin(cls: type) -> tuple[str, str]:
    """A file that is reloaded, or both run and imported, defines a new class that may take the old one's place."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return os.path.realpath(file) if file else cls.__module__, cls.__qualname__
