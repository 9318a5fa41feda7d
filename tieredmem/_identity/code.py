"""A digest of what a function's code does, which comments, docstrings and the places of its lines do not change.

It is made from the bytecode. The source may be missing, or may have been edited since it was imported.
"""

import dis
import functools
import inspect
import os
import re
import sys
from bisect import bisect_left
from collections.abc import Container, Iterator
from hashlib import blake2b
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType
from typing import Any

LRU_CACHE = type(functools.cache(len))

_FILLERS = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")  # they come and go with the layout of lines
_LAYOUT_NAMES = ("__doc__", "__firstlineno__")  # a class's body assigns these
_KINDS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_REMEMBERED = 4096  # code objects


@functools.lru_cache(_REMEMBERED)
def code_digest(code: CodeType) -> bytes:
    bytecode = dis.Bytecode(code)
    instructions: list[dis.Instruction] = []
    for each in bytecode:
        if (
            each.opname == "STORE_NAME"
            and each.argval in _LAYOUT_NAMES
            and isinstance(instructions[-1].argval, str | int)
        ):
            instructions.pop()
        elif each.opname not in _FILLERS:
            instructions.append(each)
    steps = [(each, step) for each in instructions for step in _steps(each, code)]
    offsets = [each.offset for each, _ in steps]

    def place(offset: int) -> int:
        return bisect_left(offsets, offset)

    body = [(each.opname, place(each.argval)) if each.opcode in _JUMPS else step for each, step in steps]
    handlers = [
        (place(entry.start), place(entry.end), place(entry.target))
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        if place(entry.start) < place(entry.end)
    ]
    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount, code.co_flags & _KINDS
    return blake2b(ascii((counts, code.co_varnames, body, handlers)).encode(), digest_size=16).digest()


def _steps(instruction: dis.Instruction, code: CodeType) -> list[tuple[str, Any]]:
    """Spell an instruction without indexes into the code's tables, which a docstring shifts."""
    name = instruction.opname
    if instruction.opcode in dis.hasconst:
        return [(name, _constant(code.co_consts[instruction.arg or 0]))]
    if parts := re.findall(r"(?:LOAD|STORE)_FAST(?:_AND_CLEAR)?", name):  # two on one line are joined into one
        variables = instruction.argval if len(parts) > 1 else [instruction.argval]
        return list(zip(parts, variables, strict=True))
    return [(name, instruction.argrepr or instruction.arg)]


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return code_digest(value)
    if isinstance(value, tuple):
        return [_constant(each) for each in value]
    if isinstance(value, frozenset):
        return {"set": sorted(ascii(_constant(each)) for each in value)}
    return hex(value) if type(value) is int else ascii(value)


@functools.lru_cache(_REMEMBERED)
def assigned_variables(code: CodeType) -> frozenset[str]:
    """Return the closed-over variables that the code, or a function inside it, assigns or deletes."""
    names = {each.argval for each in dis.get_instructions(code) if each.opname in ("STORE_DEREF", "DELETE_DEREF")}
    return frozenset(code.co_freevars).intersection(names.union(*map(assigned_variables, _nested(code))))


@functools.lru_cache(_REMEMBERED)
def _global_names(code: CodeType) -> frozenset[str]:
    names = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return frozenset(names.union(*map(_global_names, _nested(code))))


def _nested(code: CodeType) -> Iterator[CodeType]:
    return (each for each in code.co_consts if isinstance(each, CodeType))


@functools.lru_cache(_REMEMBERED)
def _all_names(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*map(_all_names, _nested(code)))


def helpers_of(function: FunctionType) -> dict[str, Any]:
    """Return the functions and methods of its own module that a function names, directly or through others."""
    scope, found = function.__globals__, dict[str, Any]()
    unread, attributes = [function], set[str]()
    classes = {function.__qualname__.partition(".")[0]}
    while unread:
        code = unread.pop().__code__
        attributes |= _all_names(code)
        classes |= _global_names(code)
        named: dict[str, Any] = {name: scope.get(name) for name in _global_names(code)}
        for name in classes:
            for base in getattr(scope[name], "__mro__", ()) if issubclass(type(scope.get(name)), type) else ():
                named |= {f"{base.__qualname__}.{each}": vars(base)[each] for each in attributes & vars(base).keys()}
        for name in named.keys() - found.keys():
            own = [each for each in functions_in(named[name]) if each.__globals__ is scope]
            if own and function not in own:
                found[name] = named[name].fget if type(named[name]) is property else named[name]
                unread += own
    return found


def functions_in(value: Any) -> list[FunctionType]:
    """Return the plain functions that a wrapper, a partial or a property leads to."""
    kind = type(value)
    if issubclass(kind, functools.partial):
        return functions_in(value.func)
    if kind is property:
        return functions_in(value.fget)
    if (wrapped := wrapped_by(value)) is not None:
        return [each for inner in (wrapped, *implementations_of(value)) for each in functions_in(inner)]
    return [value] if kind is FunctionType else []


def implementations_of(function: Any) -> list[Any]:
    """Return those that are registered with a `functools.singledispatch` function."""
    registry = vars(function).get("registry") if type(function) is FunctionType else None
    return list(registry.values()) if type(registry) is MappingProxyType else []


def shifts_arguments(code: CodeType, wrapped_names: Container[str]) -> bool:
    """Tell whether a decorator's wrapper makes a call such as `function(connection, *args)`.

    One such as `retrying(function, *args)` only hands the call on. `wrapped_names` are its names for the function.
    """
    steps = [step for each in dis.get_instructions(code) if each.opname not in _FILLERS for step in _steps(each, code)]
    if code.co_flags & inspect.CO_VARARGS:
        variables = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:1]
    else:  # wrapt passes the function, the instance, and then the arguments as a tuple
        variables = code.co_varnames[2:3] if code.co_argcount == 4 else ()
    for before, last, (name, variable), after in zip(steps, steps[1:], steps[2:], steps[3:], strict=False):
        if name.startswith(("LOAD", "STORE")) and variable in variables:
            extends = after[0] == "LIST_EXTEND" and last != ("BUILD_LIST", 0) and before[1] not in wrapped_names
            if extends or after == ("BINARY_OP", "+") or name.startswith("STORE"):
                return True
    return False


def wrapped_by(function: Any) -> Any:
    """Return what a decorator's wrapper says that it wraps, or None."""
    if isinstance(function, type) or inspect.getattr_static(function, "__wrapped__", None) is None:
        return None  # a proxy makes up any attribute that it is asked for
    return None if function.__wrapped__ is function else function.__wrapped__


def module_of(scope: dict[str, Any], file: str | None = None) -> str:
    """Name a module as an import would. One that no import names, such as a script, goes by its file."""
    name, spec = scope.get("__name__", ""), scope.get("__spec__")
    file = scope.get("__file__") or (file if file and os.path.isfile(file) else None)
    if file is None:
        return str(name)
    if spec is not None and spec.name != "__main__" and getattr(sys.modules.get(name), "__dict__", None) is scope:
        place = PurePath(file)
        if spec.name.rpartition(".")[2] in (place.name.partition(".")[0], place.parent.name):
            return str(spec.name)
    return os.path.realpath(file)
