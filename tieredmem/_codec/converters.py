"""Enums, dataclasses, named tuples and pydantic models, to a state that can be stored and back.

A state holds all of an instance: its fields, and any other attribute that it has been given. So an object either comes
back whole, or one of its parts cannot be stored and it is refused. A field that the class does not have was written by
newer code, and is no error.
"""

import dataclasses
import enum
import inspect
from collections.abc import Callable, Container
from contextlib import suppress
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

from ..errors import EncodeError
from .dumping import DUMPED

Convert = Callable[[Any], Any]

# In a state, beside the fields. Part of the stored format.
_ATTRIBUTES = "__attributes__"  # of a pydantic model, its private ones
_UNSET, _OTHERS = "__unset__", "__others__"  # of a pydantic model: fields that took their default; other attributes
_UNKNOWN = "__unknown__"  # in an instance: the fields of newer code, which go back to the store with it
_NOT_STATE = (_UNKNOWN, "__orig_class__")  # `typing` leaves the second on what `Box[int](...)` makes


def converters(cls: Any) -> tuple[Convert, Convert]:
    """Return the functions from an instance to its state and back, or raise TypeError if the user must give them."""
    if issubclass(cls, enum.Enum):
        return (lambda member: member.value), cls
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _named_tuple_converters(cls)
    if is_pydantic_text(cls):
        read = getattr(cls, "get_secret_value", str)
        return (lambda value: {"value": read(value)}), (lambda state: cls(state["value"]))
    if not (dataclasses.is_dataclass(cls) or hasattr(cls, "model_construct")):
        cause = "is not an enum, dataclass, named tuple or pydantic model"
    elif native := _native_bases(cls):
        cause = f"is also a {native[0].__name__}, whose contents are in none of its fields"
    else:
        return _dataclass_converters(cls) if dataclasses.is_dataclass(cls) else _pydantic_converters(cls)
    raise TypeError(f"{cls.__qualname__} {cause}; pass encode= and decode=")


def is_pydantic_text(cls: type) -> bool:
    """Tell whether it is one of pydantic's own secrets or URLs."""
    is_its_own = cls.__module__.partition(".")[0] in ("pydantic", "pydantic_core")
    return is_its_own and (hasattr(cls, "get_secret_value") or hasattr(cls, "unicode_string"))


def is_stateless(value: Any) -> bool:
    """Tell whether it is an instance of a class that is written in Python, and has no attribute of its own."""
    cls = type(value)
    return cls is not object and not _native_bases(cls) and not _Attributes(cls, ()).of(value)


def _native_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__[:-1] if isinstance(vars(base).get("__new__"), BuiltinFunctionType)]


def lives_in_dict(cls: Any) -> bool:
    """Tell whether all of a dataclass's instance is plain items of `__dict__`, and not slots or other descriptors."""
    held = (inspect.getattr_static(cls, field.name, None) for field in dataclasses.fields(cls))
    return bool(cls.__dictoffset__) and not _slots(cls) and not any(hasattr(each, "__set__") for each in held)


def _slots(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [name for name, held in members if type(held) is MemberDescriptorType and not name.startswith("__")]


class _Attributes:
    """Reads and restores what instances hold beside their fields, without running any code of their class."""

    def __init__(self, cls: type, fields: Container[str]) -> None:
        self._slots = [name for name in _slots(cls) if name not in fields]
        self._fields = fields

    def of(self, value: Any) -> dict[str, Any]:
        held = getattr(value, "__dict__", {})
        found = {name: item for name, item in held.items() if name not in self._fields and name not in _NOT_STATE}
        for name in self._slots:
            with suppress(AttributeError):  # an empty slot
                found[name] = object.__getattribute__(value, name)
        return found

    def restore(self, value: Any, attributes: dict[str, Any]) -> None:
        for name, item in attributes.items():
            if name in self._slots or not type(value).__dictoffset__:
                object.__setattr__(value, name, item)
            else:
                vars(value)[name] = item


def _with_unknown(value: Any, state: dict[str, Any]) -> dict[str, Any]:
    unknown: dict[str, Any] | None = getattr(value, "__dict__", {}).get(_UNKNOWN)
    return state if unknown is None else unknown | state


def _take_unknown(cls: type, state: dict[str, Any], fields: Container[str]) -> dict[str, Any]:
    """Return the attribute that keeps newer code's fields, if there are any and an instance can hold it."""
    unknown = {name: item for name, item in state.items() if name not in fields}
    return {_UNKNOWN: unknown} if unknown and cls.__dictoffset__ else {}


def _named_tuple_converters(cls: Any) -> tuple[Convert, Convert]:
    attributes = _Attributes(cls, ())

    def encode(value: Any) -> dict[str, Any]:
        state = dict(zip(cls._fields, value, strict=True))
        if others := attributes.of(value):
            state[_ATTRIBUTES] = others
        return _with_unknown(value, state)

    def decode(state: dict[str, Any]) -> Any:
        others = state.pop(_ATTRIBUTES, {}) | _take_unknown(cls, state, cls._fields)
        given = {name: state[name] for name in cls._fields if name in state}
        # A subclass's `__new__` has already shaped these fields once, and is needed only for its defaults.
        value = tuple.__new__(cls, given.values()) if len(given) == len(cls._fields) else cls(**given)
        attributes.restore(value, others)
        return value

    return encode, decode


def _dataclass_converters(cls: Any) -> tuple[Convert, Convert]:
    fields = dataclasses.fields(cls)
    names = frozenset(field.name for field in fields)
    in_dict = lives_in_dict(cls)
    # What a field's descriptor keeps in `__dict__` is an attribute too, even under the field's own name.
    described = {name for name in names - {*_slots(cls)} if hasattr(inspect.getattr_static(cls, name, None), "__set__")}
    attributes = _Attributes(cls, names - described)

    def encode(value: Any) -> dict[str, Any]:
        state = {field.name: getattr(value, field.name) for field in fields}
        if others := attributes.of(value):
            state[_ATTRIBUTES] = others
        return _with_unknown(value, state)

    def decode(state: dict[str, Any]) -> Any:
        value = object.__new__(cls)  # `__post_init__` has already shaped these fields once
        if in_dict and state.keys() == names:
            value.__dict__.update(state)
            return value
        others = state.pop(_ATTRIBUTES, {}) | _take_unknown(cls, state, names)
        attributes.restore(value, others)
        for field in fields:
            object.__setattr__(value, field.name, state[field.name] if field.name in state else _default(field))
        if described:
            attributes.restore(value, others)  # their setters have shaped them a second time
        return value

    return encode, decode


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default is not dataclasses.MISSING:
        return field.default
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    raise TypeError(f"missing field {field.name!r}")


def _pydantic_converters(cls: Any) -> tuple[Convert, Convert]:
    # Fields are stored as they are, not dumped and validated again: serialisers mask secrets and drop excluded
    # fields, and validators would be applied twice.
    attributes = _Attributes(cls, frozenset(cls.model_fields))
    allows_extra = cls.model_config.get("extra") == "allow"

    def encode(model: Any) -> dict[str, Any]:
        held, extra = vars(model), model.model_extra or {}
        if missing := cls.model_fields.keys() - held.keys():
            raise EncodeError(f"its field {min(missing)!r} has no value")
        if not extra.keys().isdisjoint((*cls.model_fields, _UNSET, _ATTRIBUTES, _OTHERS, DUMPED)):
            raise EncodeError("one of its extra fields has the name of a declared field, or a reserved one")
        state = {name: held[name] for name in cls.model_fields} | extra
        if unset := sorted(state.keys() - model.model_fields_set):
            state[_UNSET] = unset
        if model.__pydantic_private__:
            state[_ATTRIBUTES] = model.__pydantic_private__
        if others := attributes.of(model):
            state[_OTHERS] = others
        return _with_unknown(model, state)

    def decode(state: dict[str, Any]) -> Any:
        unset, private, others = state.pop(_UNSET, ()), state.pop(_ATTRIBUTES, {}), state.pop(_OTHERS, {})
        fields = cls.model_fields
        if missing := [name for name, field in fields.items() if name not in state and field.is_required()]:
            raise TypeError(f"missing fields {missing}")
        if not allows_extra:
            others |= _take_unknown(cls, state, fields)
            state = {name: item for name, item in state.items() if name in fields}
        given = state.keys() - unset
        values: dict[str, Any] = {}
        for name, field in fields.items():
            if name in state:
                values[name] = state.pop(name)
            elif getattr(field, "default_factory_takes_validated_data", False):  # from pydantic 2.10
                values[name] = field.get_default(call_default_factory=True, validated_data=values)
            else:
                values[name] = field.get_default(call_default_factory=True)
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
                "__pydantic_extra__": state if allows_extra else None,
                "__pydantic_private__": private if cls.__private_attributes__ else None,
            }
        )
        if private and cls.__pydantic_root_model__:
            object.__setattr__(model, "__pydantic_private__", private)
        attributes.restore(model, others)
        return model

    return encode, decode
