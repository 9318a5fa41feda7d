"""Whether a value is what a plain annotation says. What an annotation does not plainly show is let through."""

import dataclasses
import enum
import inspect
import operator
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from ..errors import DecodeError
from .dumping import Dumper
from .names import origin as origin_of

Check = Callable[[Any], bool]

_UNIONS = (Union, types.UnionType)

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    annotations_of = partial(get_annotations, format=Format.FORWARDREF)  # names may come later
else:
    annotations_of = inspect.get_annotations


def checker(annotation: Any) -> Check | None:
    """Return a function that tells whether a value fits the annotation, or None if anything fits."""
    annotation = unaliased(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is None:
        return checker(type(None))
    if origin is Literal:
        return lambda value: any(type(value) is type(each) and value == each for each in arguments)
    if origin in _UNIONS:
        options = [option for option in map(checker, arguments) if option]
        return (lambda value: any(fits(value) for fits in options)) if len(options) == len(arguments) else None
    outer = _of_class(origin or annotation)
    inner = _of_items(origin, arguments) if isinstance(origin, type) and arguments else None
    return (lambda value: outer(value) and inner(value)) if outer and inner else outer


def _of_items(origin: type, arguments: tuple[Any, ...]) -> Check | None:
    if origin.__module__ not in ("builtins", "collections.abc") or not issubclass(origin, Collection):
        return None
    checks = [checker(each) or (lambda _: True) for each in arguments]
    if issubclass(origin, Mapping):
        return lambda value: all(map(checks[0], value)) and all(map(checks[-1], value.values()))
    if origin is tuple and arguments[1:] != (...,):
        return lambda value: len(value) == len(checks) and all(map(operator.call, checks, value))
    return lambda value: all(map(checks[0], value))


def _of_class(cls: Any) -> Check | None:
    if hasattr(cls, "__required_keys__"):  # a TypedDict
        return lambda value: isinstance(value, dict) and value.keys() >= cls.__required_keys__
    if cls is Any or cls is object or not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return None
    accepted = (float, int) if cls is float else cls
    if (generic := generic_of(cls)) is not None:  # a `Page(...)` that was given no parameters may stand for it
        return lambda value: isinstance(value, cls) or type(value) is generic
    if cls.__module__ == "builtins":
        return lambda value: isinstance(value, accepted)
    # A file that is loaded twice defines its classes twice, and a value is rebuilt as the one registered last.
    return lambda value: isinstance(value, accepted) or any(_are_twins(base, cls) for base in type(value).__mro__)


def _are_twins(one: type, other: type) -> bool:
    return one.__qualname__ == other.__qualname__ and origin_of(one) == origin_of(other)


@lru_cache(maxsize=256)
def expect(annotation: Any) -> Callable[[Any], Any]:
    """Return a function that returns its argument, or raises DecodeError if that is of another type."""
    if not (isinstance(annotation, type | typing.NewType) or get_origin(annotation) or annotation is Any):
        raise TypeError(f"type must be a class, or a form such as list[str], not a {type(annotation).__name__}")
    fits, name = checker(annotation), annotation.__name__ if isinstance(annotation, type) else annotation

    def checked(value: Any) -> Any:
        if fits is None or fits(value):
            return value
        raise DecodeError(f"the stored value, a {type(value).__name__}, is no {name}")

    return checked


class Fields:
    """The fields of a dataclass, a named tuple or a pydantic model, and their annotations."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        if dataclasses.is_dataclass(cls):
            self.unresolved = {field.name: field.type for field in dataclasses.fields(cls)}
        elif hasattr(cls, "model_construct"):
            self.unresolved = {name: field.annotation for name, field in cls.model_fields.items()}
        else:
            annotations = annotations_of(cls)
            self.unresolved = {name: annotations.get(name, Any) for name in cls._fields}
        self.names = frozenset(self.unresolved)
        self.dumper = Dumper(cls) if hasattr(cls, "model_construct") else None
        self._checks: tuple[tuple[str, Check], ...] = ()
        self.hints: dict[str, Any] = {}  # the annotations that have been resolved
        self.classes: dict[str, tuple[type, ...]] = {}  # those that each field's annotation names
        self.all_classes: tuple[type, ...] = ()
        self.used = False

    def resolve(self, registered: list[type]) -> list[type]:
        """Read the annotations whose names are defined by now, and return the classes in them.

        A function's local names are out of reach, so the registered classes of the same function stand in for them.
        """
        found: list[type] = []
        neighbours = {cls.__name__: cls for cls in registered if _function_of(cls) == _function_of(self._cls)}
        scope = neighbours | vars(sys.modules.get(self._cls.__module__, types)) | vars(self._cls)
        scope = {name: value for name, value in scope.items() if name not in self.names}
        for name, annotation in list(self.unresolved.items()):
            try:
                hint = self.hints[name] = resolved(annotation, scope)
            except Exception:  # it may name what only a type checker imports
                continue
            self.unresolved.pop(name, None)
            self.classes[name] = tuple(classes_in(hint))
            found += self.classes[name]
            if (fits := checker(hint)) is not None:
                self._checks += ((name, fits),)
        self.all_classes += tuple(found)
        return found

    def misfit(self, state: dict[str, Any]) -> str | None:
        """Return the name of a field whose value is not what its annotation says, or None."""
        for name, fits in self._checks:
            if name in state and not fits(state[name]):
                return name
        return None


def has_fields(cls: Any) -> bool:
    named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return dataclasses.is_dataclass(cls) or hasattr(cls, "model_construct") or named_tuple


def _function_of(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__.rpartition(".")[0]


def classes_in(annotation: Any) -> Iterator[type]:
    """Yield the classes that an annotation names, but none from inside those."""
    annotation = unaliased(annotation)
    cls = get_origin(annotation) or annotation
    if isinstance(cls, enum.Enum):  # in a Literal
        cls = type(cls)
    if isinstance(cls, type):
        yield cls
    for argument in get_args(annotation):
        yield from classes_in(argument)
    if (generic := generic_of(cls)) is not None:
        yield generic
        for argument in cls.__pydantic_generic_metadata__["args"]:
            yield from classes_in(argument)


def generic_of(cls: Any) -> type | None:
    """Return `Page` for pydantic's `Page[User]`, which is a class of its own."""
    origin: type | None = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin")
    return origin


def unaliased(annotation: Any) -> Any:
    """Return what a `NewType` or an `Annotated` stands for."""
    while isinstance(annotation, typing.NewType) or get_origin(annotation) is Annotated:
        annotation = getattr(annotation, "__supertype__", None) or get_args(annotation)[0]
    return annotation


def alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union, or else the annotation itself."""
    annotation = unaliased(annotation)
    if get_origin(annotation) in _UNIONS:
        return [each for member in get_args(annotation) for each in alternatives(member)]
    return [type(None) if annotation is None else annotation]


def resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    """Evaluate the parts of an annotation that are text. It is the user's code, and may raise anything."""
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, {}, scope, include_extras=True)["it"]
