"""Enums, dataclasses, named tuples and pydantic models, to a state that can be stored and back.

A field that the class does not have was written by newer code, and is no error.
"""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any

Convert = Callable[[Any], Any]

# In a state, beside the fields. Part of the stored format.
_UNSET, _ATTRIBUTES = "__unset__", "__attributes__"
_UNKNOWN = "__unknown__"  # in an instance: the fields of newer code, which go back to the store with it


def converters(cls: Any) -> tuple[Convert, Convert]:
    if issubclass(cls, enum.Enum):
        return (lambda member: member.value), cls
    if dataclasses.is_dataclass(cls):
        return _dataclass_converters(cls)
    if hasattr(cls, "model_construct"):
        return _pydantic_converters(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return (lambda value: value._asdict()), (lambda state: cls(**{k: state[k] for k in cls._fields if k in state}))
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
        unknown: dict[str, Any] = getattr(value, "__dict__", {}).get(_UNKNOWN, {})
        return unknown | state

    def decode(state: dict[str, Any]) -> Any:
        # __init__ is skipped: __post_init__ has already shaped these fields once.
        if in_dict and state.keys() == names:
            value = object.__new__(cls)
            value.__dict__.update(state)
            return value
        attributes = state.pop(_ATTRIBUTES, {})
        if cls.__dictoffset__ and not names.issuperset(state):
            attributes[_UNKNOWN] = {name: item for name, item in state.items() if name not in names}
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
        if cls.model_config.get("extra") != "allow":
            state = {name: item for name, item in state.items() if name in fields}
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
