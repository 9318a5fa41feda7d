"""What a function's annotations tell `@cached`: the classes of its results, and what can never work."""

import enum
import inspect
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest
from typing import Annotated, Any, get_args, get_origin

from ..._codec.annotations import alternatives, annotations_of, has_fields, resolved
from ..._codec.classes import Classes
from ..._codec.kinds import BUILT_IN
from ..._codec.outlook import Outlook, can_store
from ..._engine.services.loads import Lent
from ..._identity.functions import can_describe
from ...errors import EncodeError
from .callee import Callee, signature_of
from .default_keys import Arguments, Keywords
from .naming import NamingOptions

_UNKNOWN: Any = object()


class Annotations:
    """One function's annotations, as far as they can be evaluated."""

    def __init__(self, classes: Classes, function: Callable[..., Any], callee: Callee, named: NamingOptions) -> None:
        self._classes = classes
        self._callee = callee
        self._named = named
        self._signature = signature_of(function)
        self._scope = getattr(callee.layers[-1], "__globals__", {})
        self._are_reliable = len(callee.layers) == 1  # another decorator may change the arguments or the result
        self._dependencies = {name for name, each in self._signature.parameters.items() if self._is_dependency(each)}
        self._awaits_classes = named.serializer is None

    def _evaluated(self, annotation: Any) -> Any:
        with suppress(Exception):  # it may name what is defined later, or what only a type checker imports
            return Any if annotation is inspect.Parameter.empty else resolved(annotation, self._scope)
        return _UNKNOWN

    def _is_dependency(self, parameter: inspect.Parameter) -> bool:
        """Tell whether FastAPI supplies it, and so may close it when the request ends."""
        annotation = self._evaluated(parameter.annotation)
        marks = parameter.default, *(get_args(annotation)[1:] if get_origin(annotation) is Annotated else ())
        return any(type(mark).__module__ == "fastapi.params" and hasattr(mark, "dependency") for mark in marks)

    def register_result(self) -> None:
        """Register the classes that the return annotation names, if it can be evaluated by now."""
        if self._awaits_classes and (result := self._evaluated(self._signature.return_annotation)) is not _UNKNOWN:
            self._classes.imply_all(result)
            self._awaits_classes = False

    def check_result(self, is_stream: bool, is_picky: bool) -> None:
        """Refuse a return annotation whose values can never be stored.

        With `is_picky`, the function's options may keep some kinds of result from being stored.
        """
        if self._named.serializer is not None or not self._are_reliable:
            return
        result = self._evaluated(self._signature.return_annotation)
        if is_stream:
            result = next(iter(get_args(result)), Any)
        outlook = Outlook(self._classes, can_store, pydantic_helps=True)
        for annotation in [result] if is_picky else alternatives(result):
            if (culprit := outlook.hopeless_part(annotation)) is not None:
                remedy = "add serializer=pickle, or first register that class with encode= and decode="
                if hasattr(culprit, "__anext__"):
                    remedy = "yield its items, since an async generator can be cached"
                elif hasattr(culprit, "__await__"):
                    remedy = "make it an async def that awaits that"
                raise EncodeError(
                    f"@cached cannot store the results of {self._callee.label}, which hold a {culprit.__qualname__};"
                    f" {remedy}"
                )

    def check_arguments(self) -> None:
        """Refuse the parameters whose arguments can never be part of a key."""
        if self._named.key is not None or not self._are_reliable:
            return
        culprits = {}
        for name, parameter in self._signature.parameters.items():
            is_supplied = name in self._dependencies
            if name not in self._named.ignored and (is_supplied or parameter.default is parameter.empty):
                outlook = Outlook(self._classes, can_describe, trusts_interfaces=not is_supplied)
                if (culprit := outlook.hopeless_part(self._evaluated(parameter.annotation))) is not None:
                    culprits[name] = f"{name!r} holds a {culprit.__qualname__}"
        if culprits:
            raise self._refusal(list(culprits), " and ".join(culprits.values()))

    def check_owner(self, owner: type) -> None:
        """Refuse a method of a class whose instances can never be part of a key.

        The class is only just made, and `@dataclass` may yet be applied to it.
        """
        name = next(iter(self._signature.parameters), None)
        if self._named.key is not None or name is None or name in self._named.ignored:
            return
        outlook = Outlook(self._classes, can_describe)
        fields = [self._evaluated(each) for field, each in annotations_of(owner).items() if not hasattr(owner, field)]
        has_own_state = inspect.isfunction(inspect.getattr_static(owner, "__init__")) and not can_describe(owner)
        if (has_own_state and not _may_become_a_dataclass(owner)) or any(map(outlook.hopeless_part, fields)):
            raise self._refusal([name], f"{name!r} is a {owner.__qualname__}")

    def _refusal(self, names: list[str], cause: str) -> EncodeError:
        return EncodeError(
            f"@cached cannot tell the calls of {self._callee.label} apart: {cause}, which cannot be part of a key."
            f" If the result does not depend on that, add ignore={sorted({*names, *self._named.ignored})};"
            " otherwise give key="
        )

    def lent(self, args: Arguments, kwargs: Keywords) -> tuple[Lent, list[Any]]:
        """Return the arguments of a call that may be closed once it has returned, and how likely that is."""
        if self._named.key is None and not self._named.ignored:  # they are all data, or they would be no key
            return Lent.NO, []
        objects = [
            value
            for name, value in (*zip_longest(list(self._signature.parameters)[: len(args)], args), *kwargs.items())
            if (self._named.key is not None or name in self._named.ignored) and _is_an_object(value)
        ]
        if any(_is_an_object(value) for name, value in kwargs.items() if name in self._dependencies):
            return Lent.YES, objects
        return Lent.PERHAPS if objects else Lent.NO, objects

    def check_takes_arguments(self, option: str, function: Any) -> None:
        """Refuse a function of the arguments that no call could be passed to."""
        if not (inspect.isfunction(function) and self._are_reliable):
            return
        every = list(self._signature.parameters.values())
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in every):
            return
        for given in (every, [each for each in every if each.default is each.empty]):
            for by_place in range(len(given) + 1):
                with suppress(TypeError):
                    signature_of(function).bind(*given[:by_place], **{each.name: each for each in given[by_place:]})
                    return
        names = ", ".join(self._signature.parameters)
        raise TypeError(f"{option}= is called with the arguments of {self._callee.label}, so it must take ({names})")


def _is_an_object(value: Any) -> bool:
    return type(value) not in BUILT_IN and not isinstance(value, enum.Enum)


def _may_become_a_dataclass(cls: type) -> bool:
    """Tell whether it has fields, and no `__init__` but one that it inherits or that `Generic` has given it."""
    made_by = inspect.getattr_static(cls, "__init__").__module__
    return has_fields(cls) or (bool(annotations_of(cls)) and ("__init__" not in vars(cls) or made_by == "typing"))
