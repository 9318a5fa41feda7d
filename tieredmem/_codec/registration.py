"""How one class's instances are taken apart and built again."""

import dataclasses
import enum
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

from ..errors import DecodeError
from .annotations import Fields
from .converters import Convert
from .dumping import DUMPED

Migrate = Callable[[Any, int], Any]


@dataclasses.dataclass(slots=True, eq=False)
class Unbuilt:
    """An object as it is stored. It needs no class, and encodes as the object did."""

    name: str
    checked: bool  # its fields fitted their annotations when it was stored, so they must still do so
    version: int
    state: Any
    member: str | None = None  # of an enum


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Registration:
    """A class that a memory may store."""

    cls: Any
    name: str  # what its instances are stored under
    default_name: str
    version: int
    encode: Convert
    decode: Convert
    migrate: Migrate | None
    immutable: bool
    automatic: bool  # we chose `encode` and `decode`, so we know what an instance holds
    fields: Fields | None
    implied: bool  # the user did not register it, so their own registration takes its place

    @property
    def named(self) -> bool:
        return self.name != self.default_name

    @property
    def is_enum(self) -> bool:
        return self.automatic and issubclass(self.cls, enum.Enum)

    @property
    def shape(self) -> frozenset[str]:
        """The names of its members or fields."""
        return frozenset(self.cls.__members__ if self.is_enum else self.fields.names if self.fields else ())

    def build(self, checked: bool, version: int, state: Any, member: str | None = None) -> Any:
        if self.fields is not None and self.fields.dumper is not None and DUMPED in state:
            try:
                self.fields.dumper.restore(state)
            except Exception as error:
                raise self._misfit(error) from None  # pydantic's errors quote the value
        if version != self.version:
            self._check_version(version)
        elif member is not None and self.is_enum:
            if (found := self._member(member, state)) is None:
                raise DecodeError(f"a stored {self.name!r} is a member that the enum lacks; give it a new version")
            return found
        elif self.fields is not None and state.keys() != self.fields.names and self._has_renamed_field(state):
            raise DecodeError(f"a stored {self.name!r} has other fields than its class; give the class a new version")
        elif checked and self.fields is not None and (field := self.fields.misfit(state)) is not None:
            cause = f"the field {field!r} of a stored {self.name!r} has another type"
            raise DecodeError(f"{cause}; give the class a new version")
        try:
            if version < self.version and self.migrate is not None:
                state = self.migrate(state, version)
            return self.decode(state)
        except Exception as error:
            raise self._misfit(error) from error

    def _misfit(self, error: Exception) -> DecodeError:
        cause = error if self.implied and type(error) is DecodeError else type(error).__name__
        return DecodeError(f"a stored {self.name!r} does not fit its class ({cause})")

    def has_room_for(self, stored: Unbuilt) -> bool:
        """Tell whether the class has the very member, or all the fields, of a stored object."""
        if stored.version != self.version:
            return stored.version < self.version
        if self.is_enum:
            member = None if stored.member is None else self._member(stored.member, stored.state)
            return member is not None and bool(member.value == stored.state)
        if self.fields is not None:
            return type(stored.state) is dict and not self.foreign_fields(stored.state)
        return True

    def foreign_fields(self, state: dict[Any, Any]) -> set[Any]:
        """Return the fields of a stored state that the class does not have."""
        if self.fields is None or getattr(self.cls, "model_config", {}).get("extra") == "allow":
            return set()
        return {field for field in state if field not in self.fields.names and not str(field).startswith("__")}

    def _has_renamed_field(self, state: dict[Any, Any]) -> bool:
        """Tell whether a stored state both has a field that the class lacks, and lacks one that the class has.

        Older code lacks fields, and newer code has more. With both, a default would replace a stored value.
        """
        assert self.fields is not None
        return bool(self.foreign_fields(state)) and not self.fields.names <= state.keys()

    def _check_version(self, version: int) -> None:
        holds = f"the value holds version {version} of {self.name!r}"
        if version > self.version:
            raise DecodeError(f"{holds}; version {self.version} is registered")
        if self.migrate is None:
            raise DecodeError(f"{holds}; register the class with migrate=")

    def _member(self, name: str, value: Any) -> enum.Enum | None:
        """Find a member by its name, since reordering an enum's lines can give its value to another."""
        members: dict[str, Any] = self.cls.__members__
        if name in members:
            return members[name]  # type: ignore[no-any-return]
        if issubclass(self.cls, enum.Flag) and all(part in members for part in name.split("|")):
            return reduce(operator.or_, [members[part] for part in name.split("|")])  # type: ignore[no-any-return]
        with suppress(ValueError, TypeError):  # `_missing_` may make members up
            made: enum.Enum = self.cls(value)
            if made.name == name:
                return made
        return None
