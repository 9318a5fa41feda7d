"""Describes functions, classes, modules and handles, beside data.

A function's name and closed-over variables are in its description, and its code is set aside. So a key is the same
for every version of the code, and the stored result says which version made it.

Some objects are nobody's to declare: those inside another library's decorator, a default value, an attribute of a class
that a function made. They are *assumed* to be the same every time, and `Identities` refuses a second function or class
that proves that wrong.
"""

import dataclasses
import enum
import functools
import inspect
import operator
import re
import sys
import types
import typing
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from .._codec.annotations import annotations_of, has_fields
from .._codec.classes import Classes
from .._threads import native
from .code import LRU_CACHE, assigned_variables, code_digest, helpers_of, implementations_of, module_of, wrapped_by
from .values import DataDescriber, Opaque, digest, is_data

_assuming = native.make_module_lock()
UNBOUND: Any = object()  # in place of the value of a variable that has none yet
_MACHINERY = ("_abc_impl", "_field_defaults", "model_config")  # in a class, beside names like __this__ and _this_
_REMEMBERED = 4096  # functions and classes with assumptions


class Place:
    """The base of handles: objects that stand for a place in a memory."""

    __slots__ = ()

    def _place(self) -> tuple["Identities", Any]:
        """Return the memory's identities, and a description of the place within it."""
        raise NotImplementedError


class Decorated(NamedTuple):
    """What `@cached` was told about a function."""

    path: bytes
    ignored: frozenset[str]
    version: str | None


decorated: WeakKeyDictionary[Any, Decorated] = WeakKeyDictionary()  # by the wrapper that `@cached` made


class _Contents(NamedTuple):
    """The digests of a class, as it was when it was first seen."""

    contents: bytes
    code: bytes
    in_doubt: bool  # another with the same digests holds other objects


class Identities:
    """What one memory remembers of the functions and classes that it has described."""

    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self.store = CellType("")  # its name. A cell, so that a closure over a handle sees it change like a variable
        self.known_classes: WeakKeyDictionary[type, _Contents] = WeakKeyDictionary()
        self._assumed: LRUCache[Hashable, tuple[object, Sequence[Any]]] = LRUCache(_REMEMBERED)

    def may_assume(self, subject: Hashable, owner: object, objects: Sequence[Any]) -> bool:
        """Note the objects that are assumed for `subject`. Returns False if another owner has assumed other ones."""
        with _assuming:
            first_owner, first = self._assumed.get(subject, (owner, objects))
            if first_owner is owner:
                self._assumed[subject] = owner, objects
                return True
        return len(first) == len(objects) and all(map(operator.is_, first, objects))


class Describer(DataDescriber):
    """Describes a function, or a call's arguments."""

    def __init__(self, identities: Identities, mutable: bool = False, sort_dicts: bool = False) -> None:
        super().__init__(identities.classes, mutable, sort_dicts)
        self._identities = identities
        self._lenient = False
        self._of_helpers = False
        self._under_way: dict[int, int] = {}  # by id, the functions and classes that the current one is a part of
        self._ignored_cells: set[int] = set()
        self.code: list[Any] = []
        self.cells: list[tuple[CellType, Any]] = []  # the variables that were read, with their values
        self.assumed: list[Any] = []
        self.assumed_variables: set[str] = set()  # of decorators' wrappers

    @contextmanager
    def assuming(self, lenient: bool = True) -> Iterator[None]:
        """Assume what is opaque, within the block. Nobody would check that for an argument, so there it is not."""
        before = self._lenient
        self._lenient = before or (lenient and not self._mutable)
        try:
            yield
        finally:
            self._lenient = before

    def _opaque(self, value: Any, cause: str) -> Any:
        if not self._lenient:
            raise Opaque(cause)
        self.assumed.append(value)
        return "assumed"

    def _other_parts(self, value: Any) -> Any:
        describe = self.describe
        if id(value) in self._under_way:
            return "itself", self._under_way[id(value)]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            return "module", module_of(vars(value))
        if isinstance(value, Place):
            identities, place = value._place()  # noqa: SLF001
            return "handle", place, None if identities is self._identities else self._read(identities.store)
        if isinstance(value, functools.partial):
            return "partial", describe(value.func), describe(value.args), self._pairs(value.keywords.items())
        if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            function = getattr(value, "__func__", value.__qualname__)
            return _import_name(value) or ("method", describe(function), describe(value.__self__))
        if isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType):
            return "method", describe(value.__objclass__), value.__name__
        if isinstance(value, FunctionType) or wrapped_by(value) is not None:
            return self.function(value)
        return _import_name(value) or super()._other_parts(value)

    def function(self, function: Any, told: Decorated | None = None, with_defaults: bool = True) -> Any:
        """Describe a function and its decorators. `told` is given for the one that is being decorated."""
        layers = layers_of(function)
        options = told or next(
            (decorated[each] for each in layers if _is_ours(each)), Decorated(b"", frozenset(), None)
        )
        self._under_way |= dict.fromkeys(map(id, layers), len(self._under_way))
        try:
            *wrappers, inmost = layers
            if type(inmost) is not FunctionType:
                del self._under_way[id(inmost)]
                parts = [self.describe(inmost)]
            else:
                # One that is imported by its name is as good as a global, whatever it holds.
                with self.assuming(told is None and _import_name(function) is not None):
                    parts = [self._plain_function(inmost, options, False)]
                if with_defaults:
                    parts.append(self._defaults(inmost, options, told is None))
            with self.assuming():
                around = [self._wrapper(each, options) for each in wrappers]
                if told is None and type(inmost) is FunctionType:
                    parts.append(self._attributes(inmost))
            if options.version is None:
                self.code.append(around)
            return parts + around
        finally:
            for each in layers:
                self._under_way.pop(id(each), None)

    def _wrapper(self, wrapper: Any, options: Decorated) -> Any:
        if _is_ours(wrapper):
            return decorated[wrapper].path
        if type(wrapper) is FunctionType:
            self.code += [
                code_digest(each.__code__) for each in implementations_of(wrapper) if type(each) is FunctionType
            ]
            return self._plain_function(wrapper, options, True), self._defaults(wrapper, options, True)
        if isinstance(wrapper, LRU_CACHE | staticmethod | classmethod | functools.partial):
            return self.describe(type(wrapper))
        if (runs := function_run_by(wrapper)) is None:
            return self._opaque(wrapper, f"is wrapped in a {type(wrapper).__qualname__}, whose state cannot be read")
        return self.describe(runs), self._attributes(wrapper)

    def _attributes(self, holder: Any) -> Any:
        own = getattr(holder, "__dict__", {})
        return self._pairs(pair for pair in own.items() if not pair[0].startswith("__"))

    def _plain_function(self, function: FunctionType, options: Decorated, is_wrapper: bool) -> Any:
        code = function.__code__
        name = module_of(function.__globals__, code.co_filename), code.co_qualname
        self.code.append((name, self._code_of(function) if options.version is None else options.version))
        variables = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not is_wrapper:
            self._ignored_cells.update(id(variables[each]) for each in options.ignored & variables.keys())
        parts: list[Any] = [name, code_digest(code) if code.co_name == "<lambda>" else None]  # they all have one name
        for variable, cell in variables.items():
            if id(cell) in self._ignored_cells:
                continue
            assumed = len(self.assumed)
            try:
                if variable in assigned_variables(code):
                    parts.append((variable, self._opaque(cell, "is assigned by the function")))
                elif (value := self._read(cell)) is not UNBOUND:
                    parts.append((variable, self.describe(value)))
            except Opaque as opaque:
                opaque.variables.insert(0, variable)
                raise
            if variable in options.ignored:
                del self.assumed[assumed:]
            elif is_wrapper and len(self.assumed) > assumed:
                self.assumed_variables.add(variable)
        return parts

    def _code_of(self, function: FunctionType) -> Any:
        if self._of_helpers:  # they are all listed already
            return code_digest(function.__code__)
        inner = Describer(self._identities)
        inner._of_helpers, inner._under_way = True, dict(self._under_way)
        with inner.assuming():
            helpers = inner._pairs(sorted(helpers_of(function).items()))
        return code_digest(function.__code__), helpers, inner.code

    def _defaults(self, function: FunctionType, options: Decorated, in_key: bool) -> Any:
        """Describe default values. Without `in_key` they count as a part of the code."""
        code = function.__code__
        named = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
        defaults = dict(named) | (function.__kwdefaults__ or {})
        with self.assuming():
            described = self._pairs(pair for pair in defaults.items() if pair[0] not in options.ignored)
        if in_key:
            return described
        if options.version is None:
            self.code.append(described)
        return None

    def _read(self, cell: CellType) -> Any:
        try:
            value = cell.cell_contents
        except ValueError:
            value = UNBOUND
        self.cells.append((cell, value))
        return value

    def _class(self, cls: type) -> Any:
        """Describe a class.

        A class that its module has goes by name, with its fields as code. Any other goes by its contents.
        """
        module = sys.modules.get(cls.__module__)
        name = cls.__module__ if module is None else module_of(vars(module)), cls.__qualname__
        if cls.__module__ == "builtins":
            return name
        is_local = _find(module, cls.__qualname__) is not cls
        known = self._identities.known_classes.get(cls)
        if known is None:
            known = self._identities.known_classes[cls] = self._contents(cls, name, is_local)
        if known.in_doubt:
            self._opaque(cls, f"is one of several classes called {cls.__qualname__}, which hold different objects")
        self.code.append((known.contents, known.code))
        return known.contents if is_local else name

    def _contents(self, cls: type, name: Any, is_local: bool) -> _Contents:
        inner = Describer(self._identities)
        inner._depth, inner._under_way = self._depth, self._under_way | {id(cls): len(self._under_way)}
        with inner.assuming():
            schema = inner._pairs(_schema(cls))
            inner.assumed.clear()
            members = (inner.describe(cls.__bases__), inner._pairs(_members(cls))) if is_local else None
        contents, code = digest((name, schema, members)), digest(inner.code)
        in_doubt = bool(inner.assumed) and not self._identities.may_assume((contents, code), cls, inner.assumed)
        return _Contents(contents, code, in_doubt)


def can_describe(cls: type) -> bool:
    """Tell whether an instance of a class that is not registered may be part of a key."""
    code = (type, Place, types.ModuleType, FunctionType, types.MethodType, functools.partial)
    return is_data(cls) or issubclass(cls, code)


def layers_of(function: Any) -> list[Any]:
    """Return a function's wrappers, outermost first, and then the function itself."""
    layers = [function]
    while (wrapped := wrapped_by(layers[-1])) is not None and not any(wrapped is each for each in layers):
        layers.append(wrapped)
        if isinstance(wrapped, functools.partial | types.MethodType):  # these pass on their function's `__wrapped__`
            break
    return layers


def function_run_by(wrapper: Any) -> FunctionType | None:
    """Return the function that runs when a wrapper is called: itself, that of wrapt's proxy, or its `__call__`."""
    if type(wrapper) is FunctionType:
        return wrapper
    found = getattr(wrapper, "_self_wrapper", None) or inspect.getattr_static(type(wrapper), "__call__", None)
    return found if type(found) is FunctionType else None


def _is_ours(function: Any) -> bool:
    return type(function) is FunctionType and function in decorated


def _schema(cls: Any) -> Iterator[tuple[str, Any]]:
    """Yield a class's members or fields, with all that a prompt or a parser which is made from them could show."""
    if issubclass(cls, enum.Enum):
        yield from ((name, member.value) for name, member in cls.__members__.items())
    elif hasattr(cls, "model_construct"):
        yield "__doc__", cls.__doc__
        for name, field in cls.model_fields.items():
            yield name, (field.annotation, re.sub(r" at 0x\w+", "", repr(field)))
    elif dataclasses.is_dataclass(cls):
        yield from ((field.name, (field.type, field.default)) for field in dataclasses.fields(cls))
    elif has_fields(cls) or typing.is_typeddict(cls):
        yield from dict.fromkeys(getattr(cls, "_fields", ()), None).items()
        yield from annotations_of(cls).items()


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield what the author of a class put in it, and not what `enum`, `dataclasses` or pydantic did."""
    for name, member in vars(cls).items():
        member = getattr(member, "fget", member) if isinstance(member, property) else member
        member = member.func if isinstance(member, functools.cached_property) else member
        function = layers_of(member)[-1] if not isinstance(member, staticmethod | classmethod) else member.__func__
        if type(function) is FunctionType and name.startswith("__"):
            if function.__code__.co_qualname.startswith(cls.__qualname__) and "annotate" not in name:
                yield name, function
        elif not (name.startswith("_") and name.endswith("_")) and name not in _MACHINERY:
            if isinstance(member, staticmethod | classmethod):
                yield name, function
            elif not (isinstance(member, cls) or inspect.isdatadescriptor(member)):
                yield name, member


def _find(module: Any, qualname: str) -> Any:
    for part in qualname.split("."):
        module = getattr(module, "__dict__", {}).get(part)
    return module


def _import_name(value: Any) -> tuple[str, str] | None:
    """Return the module and the name under which a callable can be imported, if it can."""
    if not callable(value) or type(name := getattr(value, "__name__", None)) is not str:
        return None
    module = getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__
    for candidate in (module, str(module).lstrip("_")):  # `random.random` comes from `_random`
        if _find(found := sys.modules.get(candidate), name) is value:
            return module_of(vars(found)), name
    return None
