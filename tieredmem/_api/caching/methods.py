"""A cached function that stands in a class."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from .callee import signature_of

_TAKE_ARGUMENTS = ("invalidate", "refresh")


class Method(functools.partial[Any]):
    """Binds `invalidate` and `refresh` along with the call. As a partial, it is to `inspect` what its function is."""

    __module__ = "functools"  # pydantic takes any other object in a model's body for a field

    def __new__(cls, call: Any, check_owner: Callable[[type], None], binds_class: bool) -> "Method":
        return super().__new__(cls, call)

    def __init__(self, call: Any, check_owner: Callable[[type], None], binds_class: bool) -> None:
        functools.update_wrapper(self, call)
        self.__check_owner = check_owner
        self.__binds_class = binds_class
        if next(iter(signature_of(call).parameters), None) == "cls":
            for name in _TAKE_ARGUMENTS:
                setattr(self, name, _needing_a_class(getattr(call, name)))

    def __set_name__(self, owner: type, name: str) -> None:
        if not self.__binds_class:
            self.__check_owner(owner)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if self.__binds_class:
            return BoundMethod(self.func, owner or type(instance))
        return self if instance is None else BoundMethod(self.func, instance)

    def __reduce__(self) -> Any:
        return self.func.__qualname__


class BoundMethod(functools.partial[Any]):
    """Is made for each call, so it looks its function's attributes up only when they are wanted."""

    __doc__ = property(lambda self: self.func.__doc__)

    @property
    def __wrapped__(self) -> Any:
        return types.MethodType(self.func, *self.args)  # so that its signature lacks `self`

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.func, name) if name in vars(self.func) or name in _COPIED else getattr(object(), name)
        return functools.partial(found, *self.args) if name in _TAKE_ARGUMENTS else found

    def __get__(self, instance: object, owner: type | None = None) -> "BoundMethod":
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundMethod) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return getattr, (*self.args, self.func.__name__)


_COPIED = ("__name__", "__qualname__", "__annotations__")


def _needing_a_class(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it refuses a call whose first argument is not a class.

    From Python 3.13, `classmethod` binds only the call itself.
    """

    def checked(*args: Any, **kwargs: Any) -> Any:
        if not (args and inspect.isclass(args[0])):
            raise TypeError("this does not know its class; put @cached above @classmethod")
        return function(*args, **kwargs)

    return checked
