"""The classes that a memory may store, and which of them a stored name means.

The invariant is that a name never means a class because of the order of registration. A name that only one class
answers to is *settled*. Otherwise the annotation of the field that holds the object decides, and failing that, the one
class that the object can be. Where two remain, it is an error.
"""

import enum
import typing
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._threads import native
from ..errors import DecodeError, EncodeError, LimitError
from . import names, standard
from .annotations import Fields, classes_in, generic_of, has_fields
from .converters import Convert, converters, is_pydantic_text
from .registration import Migrate, Registration, Unbuilt

_changing = native.make_module_lock()  # a registration can begin in any thread's read or write


class UnsettledError(DecodeError):
    """No registered class, or more than one, answers to a stored name."""


class Classes:
    """A memory's registrations."""

    def __init__(self) -> None:
        self.by_type: dict[type, Registration] = {}
        self._by_short_name: dict[str, list[Registration]] = {}  # oldest first
        self._twinned: set[str] = set()  # names of several classes, from a file that ran twice or from a factory
        self._settled: dict[str, Registration] = {}
        self._annotations: set[Any] = set()  # those whose classes are implied

    def of(self, cls: type) -> Registration | None:
        return self.by_type.get(cls) or standard.registration_of(cls)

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
        """Register a class for the user. Returns whether a stored name may now mean something else."""
        default = names.default_name(cls)
        name = default if name is None else name
        if type(name) is not str or not name or name in standard.BY_NAME:
            raise ValueError("a class's name must be a non-empty str, and not that of a built-in value")
        if type(version) is not int or not 1 <= version < 2**31:
            raise ValueError("a class's version must be a positive int")
        if automatic := encode is None and decode is None:
            encode, decode = converters(cls)
        if not callable(encode) or not callable(decode):
            raise TypeError("encode= and decode= must both be functions")
        if migrate is not None and not callable(migrate):
            raise TypeError("migrate= must be a function of (state, stored_version)")
        namesakes = [*self._namesakes(name), *self._namesakes(default)]
        for other in namesakes:
            if other.name == name and (other.named or name != default) and names.origin(other.cls) != names.origin(cls):
                raise ValueError(f"the name {name!r} is taken by {other.default_name}; pass another as name=")
        fields = Fields(cls) if automatic and has_fields(cls) else None
        immutable = immutable or issubclass(cls, enum.Enum)
        self._add(
            Registration(cls, name, default, version, encode, decode, migrate, immutable, automatic, fields, False)
        )
        return bool(namesakes)

    def imply(self, cls: type) -> None:
        """Register a class that needs no converters of the user's, unless the user has registered it or its twin."""
        if self.of(cls) or not (issubclass(cls, enum.Enum) or has_fields(cls) or is_pydantic_text(cls)):
            return
        name = names.default_name(cls)
        if any(other.default_name == name and not other.implied for other in self._namesakes(name)):
            return
        with suppress(TypeError):  # it cannot be stored whole, which `set` says if it meets one
            encode, decode = converters(cls)
            fields = Fields(cls) if has_fields(cls) else None
            known = Registration(
                cls, name, name, 1, encode, decode, None, issubclass(cls, enum.Enum), True, fields, True
            )
            if (generic := self.by_type.get(generic_of(cls) or cls)) is not None:
                known = replace(known, version=generic.version, migrate=generic.migrate, immutable=generic.immutable)
            self._add(known)

    def imply_all(self, annotation: Any) -> None:
        """Call `imply` for the classes that an annotation names, and for those in the items of a `TypedDict`."""
        for cls in classes_in(annotation):
            if cls not in self._annotations and typing.is_typeddict(cls):
                self._annotations.add(cls)
                with suppress(Exception):  # it may name what only a type checker imports
                    for hint in typing.get_type_hints(cls).values():
                        self.imply_all(hint)
            self.imply(cls)

    def expect(self, annotation: Any) -> None:
        """Call `imply_all` only once for an annotation that is given again and again."""
        if annotation not in self._annotations:
            self.imply_all(annotation)
            self._annotations.add(annotation)

    def _add(self, known: Registration) -> None:
        def is_replaced(other: Registration) -> bool:
            if other.cls is known.cls:
                return other.implied or other.name == known.name
            return other.name == known.name and other.shape == known.shape

        with _changing:
            if any(other.name == known.name and other.cls is not known.cls for other in self._namesakes(known.name)):
                self._twinned.add(known.name)
            for short in {names.short_name(known.name), names.short_name(known.default_name)}:
                kept = [other for other in self._by_short_name.get(short, ()) if not is_replaced(other)]
                self._by_short_name[short] = [*kept, known]
            self.by_type[known.cls] = known
            self._settled = {}
            self._imply_annotated(known)

    def _imply_annotated(self, known: Registration) -> None:
        if known.fields is not None and known.fields.unresolved:
            for cls in known.fields.resolve(list(self.by_type)):
                self.imply_all(cls)

    def _use(self, known: Registration) -> None:
        """Read the annotations once more, since they may name a class that was defined after the registration."""
        if known.fields is not None and not known.fields.used:
            with _changing:
                self._imply_annotated(known)
                known.fields.used = True

    def _namesakes(self, name: str) -> list[Registration]:
        return self._by_short_name.get(names.short_name(name), [])

    def take_apart(self, value: Any, annotated: Sequence[type], implying: bool) -> tuple[Unbuilt, Fields | None]:
        """Return an object's stored form, and its class's fields.

        `annotated` are the classes that the annotations of the object that holds it name. With `implying`, a class
        that needs no converters need not be registered.
        """
        kind = type(value)
        if kind not in self.by_type and (implying or generic_of(kind) in self.by_type):
            self.imply(kind)
        known = self.of(kind)
        if known is None:
            raise EncodeError(f"cannot store a {kind.__module__}.{kind.__qualname__}; register its class first")
        try:
            state = known.encode(value)
        except Exception as error:
            is_ours = known.automatic or known.implied
            if is_ours and type(error) is LimitError:
                raise
            cause = error if is_ours and type(error) is EncodeError else f"it raised {type(error).__name__}"
            raise EncodeError(f"cannot encode a {kind.__qualname__}: {cause}") from error
        fields = known.fields
        if fields is None:
            stored = Unbuilt(known.name, False, known.version, state, value.name if known.is_enum else None)
        else:
            self._use(known)
            stored = Unbuilt(known.name, fields.misfit(state) is None, known.version, state)
        if known.name in self._twinned and kind not in annotated:
            self._check_comes_back(stored, kind)
        return stored, fields

    def _check_comes_back(self, stored: Unbuilt, kind: type) -> None:
        with suppress(UnsettledError):
            found = self._find(stored, ())
            if found.cls is kind or _is_the_modules_own(found):
                return
        raise EncodeError(f"several classes are called {stored.name!r}; register each with a name= of its own")

    def settled(self, name: str) -> Registration:
        """Return the one class that answers to a name. Raises UnsettledError if that takes more than the name."""
        if (known := self._settled.get(name) or standard.BY_NAME.get(name)) is None:
            with _changing:
                found = self._answering_to(name)
                if len(found) != 1 or found[0].name in self._twinned:
                    raise UnsettledError
                known = self._settled[name] = found[0]
        return known

    def _answering_to(self, name: str) -> list[Registration]:
        while unused := [each for each in list(self.by_type.values()) if each.fields and not each.fields.used]:
            for known in unused:
                self._use(known)
        if "[" in name:  # pydantic has made a class of that name if this program has ever spelled it out
            for generic in list(self._namesakes(name.partition("[")[0])):
                for cls in type.__subclasses__(generic.cls):
                    if generic_of(cls) is generic.cls and names.default_name(cls) == name:
                        self.imply(cls)
        return [
            known
            for known in self._namesakes(name)
            if name in (known.name, known.default_name) or (name == known.cls.__name__ and not known.named)
        ]

    def rebuild(self, value: Any, annotated: Sequence[type] = ()) -> Any:
        """Build the objects in a value, from the outside in. `annotated` are the classes that its annotation names."""
        kind = type(value)
        if kind is dict:
            return {self.rebuild(key, annotated): self.rebuild(item, annotated) for key, item in value.items()}
        if kind in (list, tuple, set, frozenset):
            return kind([self.rebuild(item, annotated) for item in value])
        if kind is not Unbuilt:
            return value
        known = self._find(value, annotated)
        if known.fields is None or type(value.state) is not dict:
            state = self.rebuild(value.state, annotated if known.name in standard.BY_NAME else ())
        else:
            state, foreign = dict(value.state), known.foreign_fields(value.state)
            for field, item in value.state.items():
                try:
                    state[field] = self.rebuild(item, known.fields.classes.get(field, ()))
                except UnsettledError:
                    if field not in foreign:  # in a field that only newer code has, it does no harm
                        raise
        return known.build(value.checked, value.version, state, value.member)

    def _find(self, stored: Unbuilt, annotated: Sequence[type]) -> Registration:
        name = stored.name
        if name in standard.BY_NAME:
            return standard.BY_NAME[name]
        answering = self._answering_to(name)
        # An annotation may name a twin that a later one has replaced in the lists.
        expected = [self.by_type[cls] for cls in dict.fromkeys(annotated) if cls in self.by_type]
        found = [known for known in expected if known in answering or name in (known.name, known.cls.__name__)]
        if len(found) == 1:
            return found[0]
        found = answering or self._moved(stored, expected)
        found = [known for known in found if known.named and known.name == name] or found
        if len(found) > 1 and len({known.name for known in found}) == 1:
            twins = found
            found = [known for known in twins if _is_the_modules_own(known) or known.named][-1:]
            found = found or [known for known in twins if known.has_room_for(stored)] or twins
        if len(found) == 1:
            return found[0]
        if not found:
            remedy = f"if its class was moved or renamed, register it with name={name!r}"
            raise UnsettledError(f"the value holds a {name!r}, and no class is registered under that name; {remedy}")
        choices = " or ".join(sorted({known.default_name for known in found}))
        remedy = f"register the right one with name={name!r}"
        raise UnsettledError(f"the value holds a {name!r}, which could be more than one class ({choices}); {remedy}")

    def _moved(self, stored: Unbuilt, expected: Sequence[Registration]) -> list[Registration]:
        """Return the classes that may be the stored one in another module, or under its old short name."""
        name = stored.name
        if ":" not in name:
            return []
        namesakes = self._namesakes(name)
        if claiming := [known for known in namesakes if known.name == names.short_name(name)]:
            return claiming
        if names.loaded_class(name) is not None:  # it is still where it was, and is merely not registered
            return []
        fitting = [known for known in namesakes if not known.named and known.has_room_for(stored)]
        alike = [known for known in fitting if names.without_place(known.name) == names.without_place(name)]
        return [known for known in fitting if known in expected] or alike


def _is_the_modules_own(known: Registration) -> bool:
    """Tell whether its module has it under its name, so that its twins come from earlier runs of that file."""
    return names.loaded_class(known.default_name) is known.cls
