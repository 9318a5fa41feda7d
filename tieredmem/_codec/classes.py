"""The classes that a memory may store. Stored bytes name a registration, never a module."""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..errors import DecodeError

Convert = Callable[[Any], Any]
Migrate = Callable[[Any, int], Any]

# In a state, beside the fields. Part of the stored format.
_UNSET, _ATTRIBUTES = "__unset__", "__attributes__"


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
            encode, decode = _converters(cls)
        if not callable(encode) or not callable(decode):
            raise TypeError("encode= and decode= must both be functions")
        if migrate is not None and not callable(migrate):
            raise TypeError("migrate= must be a function of (state, stored_version)")
        earlier = self._by_name.get(name)
        if earlier is not None and _origin(earlier.cls) != _origin(cls):
            raise ValueError(f"the name {name!r} is taken by {_origin(earlier.cls)}; pass another as name=")
        immutable = immutable or issubclass(cls, enum.Enum)
        known = Registration(cls, name, version, encode, decode, migrate, immutable, automatic)
        self.by_type[cls] = self._by_name[name] = known
        return earlier is not None

    def build(self, name: str, version: int, state: Any) -> Any:
        known = self._by_name.get(name)
        if known is None:
            raise DecodeError(f"the value holds a {name!r}, and no class is registered under that name")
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

    def build(self, name: str, version: int, state: Any) -> Any:
        return Unbuilt(name, version, state)


def _origin(cls: type) -> str:
    # A reloaded module defines a new class with the same origin, which may take the old one's place.
    return f"{cls.__module__}.{cls.__qualname__}"


def _converters(cls: Any) -> tuple[Convert, Convert]:
    if issubclass(cls, enum.Enum):
        return (lambda member: member.value), cls
    if dataclasses.is_dataclass(cls):
        return _dataclass_converters(cls)
    if hasattr(cls, "model_construct"):
        return _pydantic_converters(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return (lambda value: value._asdict()), (lambda state: cls(**state))
    raise TypeError(
        f"{cls.__qualname__} is not an enum, dataclass, named tuple or pydantic model; pass encode= and decode="
    )


def lives_in_dict(cls: Any) -> bool:
    """Whether a dataclass's fields are plain items of `__dict__`, and not slots or other descriptors."""
    held = (inspect.getattr_static(cls, field.name, None) for field in dataclasses.fields(cls))
    return bool(cls.__dictoffset__) and not any(hasattr(each, "__set__") for each in held)


def _dataclass_converters(cls: Any) -> tuple[Convert, Convert]:
    fields = dataclasses.fields(cls)
    names = frozenset(field.name for field in fields)
    in_dict = lives_in_dict(cls)

    def encode(value: Any) -> dict[str, Any]:
        state = {field.name: getattr(value, field.name) for field in fields}
        if attributes := {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if name not in state
            and not name.startswith("__")
            and not isinstance(getattr(cls, name, None), functools.cached_property)
        }:
            state[_ATTRIBUTES] = attributes
        return state

    def decode(state: dict[str, Any]) -> Any:
        # __init__ is skipped: __post_init__ has already shaped these fields once.
        if in_dict and state.keys() == names:
            value = object.__new__(cls)
            value.__dict__.update(state)
            return value
        attributes = state.pop(_ATTRIBUTES, {})
        if not names.issuperset(state):
            raise TypeError(f"unknown fields {sorted(state.keys() - names)}")
        value = object.__new__(cls)
        for name, item in attributes.items():
            object.__setattr__(value, name, item)
        for field in fields:
            if field.name in state:
                item = state[field.name]
            elif field.default is not dataclasses.MISSING:
                item = field.default
            elif field.default_factory is not dataclasses.MISSING:
                item = field.default_factory()
            else:
                raise TypeError(f"missing field {field.name!r}")
            object.__setattr__(value, field.name, item)
        return value

    return encode, decode


def _pydantic_converters(cls: Any) -> tuple[Convert, Convert]:
    # Fields are stored as they are, not dumped and validated again: serialisers mask secrets and drop excluded
    # fields, and validators would be applied twice.
    def encode(model: Any) -> dict[str, Any]:
        state = {name: getattr(model, name) for name in cls.model_fields}
        if unset := sorted(state.keys() - model.model_fields_set):
            state[_UNSET] = unset
        if model.__pydantic_private__:
            state[_ATTRIBUTES] = model.__pydantic_private__
        return state | (model.model_extra or {})

    def decode(state: dict[str, Any]) -> Any:
        unset, private = state.pop(_UNSET, ()), state.pop(_ATTRIBUTES, {})
        fields = cls.model_fields
        if missing := [name for name, field in fields.items() if name not in state and field.is_required()]:
            raise TypeError(f"missing fields {missing}")
        if cls.model_config.get("extra") != "allow" and (unknown := state.keys() - fields.keys()):
            raise TypeError(f"unknown fields {sorted(unknown)}")
        given = state.keys() - unset
        values: dict[str, Any] = {}
        for name, field in fields.items():
            values[name] = (
                state.pop(name)
                if name in state
                else field.get_default(call_default_factory=True, validated_data=values)
            )
        for name, attribute in cls.__private_attributes__.items():
            if name not in private and attribute.default_factory is not None:
                private[name] = attribute.default_factory()
            elif name not in private and type(attribute.default).__name__ != "PydanticUndefinedType":
                private[name] = attribute.get_default()
        # As unpickling does: `model_construct` would run `model_post_init` again.
        model = cls.__new__(cls)
        model.__setstate__(
            {
                "__dict__": values,
                "__pydantic_fields_set__": given,
                "__pydantic_extra__": state if cls.model_config.get("extra") == "allow" else None,
                "__pydantic_private__": private if cls.__private_attributes__ else None,
            }
        )
        if private and cls.__pydantic_root_model__:
            object.__setattr__(model, "__pydantic_private__", private)
        return model

    return encode, decode
