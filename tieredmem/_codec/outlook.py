"""Tells from an annotation that none of its values can be stored, or be part of a key. In doubt it says nothing."""

import collections.abc
import inspect
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, get_args, get_origin

from .annotations import Fields, alternatives, has_fields
from .classes import Classes
from .converters import converters
from .kinds import BUILT_IN

_NEVER_DATA = (
    *(collections.abc.AsyncGenerator, collections.abc.AsyncIterable, collections.abc.AsyncIterator),
    *(collections.abc.Awaitable, collections.abc.Coroutine, collections.abc.Generator, collections.abc.Iterator),
)
_CONTAINERS = ("builtins", "collections", "collections.abc")


def can_store(cls: type) -> bool:
    """Tell whether a class needs no converters of the user's."""
    if hasattr(cls, "_sa_class_manager"):  # a row of SQLAlchemy's is tied to its session
        return False
    try:
        return cls in BUILT_IN or bool(converters(cls))
    except TypeError:
        return False


class Outlook:
    """Looks through one annotation."""

    def __init__(
        self, classes: Classes, will_do: Callable[[type], bool], pydantic_helps: bool = False,
        trusts_interfaces: bool = True,
    ) -> None:  # fmt: skip
        """Prepare to judge annotations.

        `will_do` judges a class that is not registered. With `trusts_interfaces`, any abstract class might do.
        """
        self._classes = classes
        self._will_do = will_do
        self._pydantic_helps = pydantic_helps
        self._trusts_interfaces = trusts_interfaces
        self._seen: set[type] = set()

    def hopeless_part(self, annotation: Any) -> type | None:
        """Return a class that will not do, if every value of the annotation but None has or is one."""
        culprits = [self._in_one(each) for each in alternatives(annotation) if each is not type(None)]
        return culprits[0] if culprits and all(culprits) else None

    def _in_one(self, annotation: Any) -> type | None:
        cls = get_origin(annotation) or annotation
        if not isinstance(cls, type) or cls is Any or cls is object:
            return None
        if typing.is_typeddict(cls):
            return self._in_items(cls)
        if cls in _NEVER_DATA or not (self._is_an_interface(cls) or any(map(self._is_known, _family(cls)))):
            return cls
        if cls.__module__ in _CONTAINERS and issubclass(cls, collections.abc.Iterable):
            return next(filter(None, map(self.hopeless_part, get_args(annotation))), None)
        return self._in_fields(cls)

    def _is_known(self, cls: type) -> bool:
        return self._classes.of(cls) is not None or self._will_do(cls)

    def _is_an_interface(self, cls: type) -> bool:
        """Tell whether its values may be of classes that do not derive from it, or that are not defined yet."""
        if cls.__module__ in ("collections.abc", "numbers") or cls.__module__.startswith("pydantic."):
            return True
        return self._trusts_interfaces and (inspect.isabstract(cls) or getattr(cls, "_is_protocol", False))

    def _in_items(self, cls: type) -> type | None:
        hints: dict[str, Any] = {}
        if cls not in self._seen:
            self._seen.add(cls)
            with suppress(Exception):  # it may name what only a type checker imports
                hints = typing.get_type_hints(cls)
        required = (hint for hint in hints.values() if type(None) not in alternatives(hint))
        return next(filter(None, map(self.hopeless_part, required)), None)

    def _in_fields(self, cls: type) -> type | None:
        known = self._classes.of(cls)
        if cls in self._seen or not has_fields(cls) or (known is not None and not known.automatic):
            return None
        self._seen.add(cls)
        fields = Fields(cls)
        fields.resolve(list(self._classes.by_type))
        for name, hint in fields.hints.items():
            is_dumped = self._pydantic_helps and fields.dumper is not None and fields.dumper.can_dump(name)
            if not (is_dumped or type(None) in alternatives(hint)) and (culprit := self.hopeless_part(hint)):
                return culprit
        return None


def _family(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from _family(subclass)
