"""The function under `@cached`: what it is called, what it closes over, and which code it is."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

from ..._core.entry import Entry
from ..._identity.code import module_of, shifts_arguments, wrapped_by
from ..._identity.functions import Decorated, Describer, Identities, function_run_by, layers_of
from ..._identity.values import Opaque, digest
from ...errors import EncodeError

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)  # names may come later
else:
    signature_of = inspect.signature

MAKER_BYTES = 8


@dataclass(slots=True, eq=False)
class Identity:
    """A function, while its closed-over variables have some values."""

    digest: bytes  # of its name and those values
    maker: bytes  # of its code
    cells: tuple[tuple[CellType, Any], ...]  # the variables, with their values
    results: dict[Any, Entry] = field(default_factory=dict)  # those in L1, by `Naming.name`


class Callee:
    """A function, without the partials and bound methods around it. What those hold counts as arguments."""

    def __init__(self, identities: Identities, function: Any, told: Decorated, has_key: bool, serializer: str) -> None:
        """Unwrap the function, and refuse it if it cannot be identified.

        With `has_key` the user names the calls, so only the code is of interest. `serializer` counts as code.
        """
        self._serializer = serializer
        self.identities = identities
        self._told = told
        self._has_key = has_key
        self._owner = object()
        self.function, self.args, self.kwargs = _unbound(function)
        self.layers = layers_of(self.function)
        self.label = f"{self.function.__module__}.{self.function.__qualname__}"
        self.name = module_of(getattr(self.layers[-1], "__globals__", {})), self.function.__qualname__
        self.shifts = any(map(self._shifts_arguments, self.layers[:-1]))
        self._check_ignored()
        self._identify()  # what needs `ignore=` is refused now
        self.identity = Identity(b"", b"", ())  # none yet: its helpers and variables may be defined after it

    def _shifts_arguments(self, wrapper: Any) -> bool:
        """Tell whether a decorator puts arguments before a call's own, so that the signature misnames those."""
        runs = function_run_by(wrapper)
        if runs is None:
            return False
        cells = zip(runs.__code__.co_freevars, runs.__closure__ or (), strict=True)
        names = []
        for name, cell in cells:
            with suppress(ValueError):  # it has no value yet
                names += [name for layer in self.layers if cell.cell_contents is layer]
        return shifts_arguments(runs.__code__, names)

    def check_names_arguments(self, what: str) -> None:
        if self.shifts:
            raise EncodeError(
                f"a decorator of {self.label} adds arguments before a call's own, so {what} cannot tell which is which;"
                " put @cached below that decorator"
            )

    def _check_ignored(self) -> None:
        if ignored := self._told.ignored:
            known = {
                *signature_of(self.function).parameters,
                *signature_of(self.function, follow_wrapped=False).parameters,
            }
            known.update(*(each.__code__.co_freevars for each in self.layers if type(each) is FunctionType))
            if unknown := ignored - known:
                cause = "which is neither a parameter nor a closed-over variable"
                raise ValueError(f"ignore= names {min(unknown)!r}, {cause} of {self.label}")

    def current(self) -> Identity:
        """Return its identity, after a look at each variable."""
        known = self.identity
        with suppress(ValueError):  # a variable has no value
            if known.maker and all(cell.cell_contents is value for cell, value in known.cells):
                return known
        identity = self._identify()
        if (identity.digest, identity.maker) == (known.digest, known.maker):  # equal values in other objects
            known.cells = identity.cells
            return known
        self.identity = identity
        return identity

    def _identify(self) -> Identity:
        describer = Describer(self.identities)
        defaults_are_arguments = not self._has_key and len(self.layers) == 1
        try:
            with describer.assuming(self._has_key):
                name = digest(describer.function(self.function, self._told, not defaults_are_arguments))
        except Opaque as opaque:
            raise self._refusal(opaque) from None
        if defaults_are_arguments:
            describer.assumed += self._opaque_defaults()
        maker = digest((describer.code, self._serializer))[:MAKER_BYTES]
        if self._has_key:
            return Identity(b"", maker, ())
        if describer.assumed:
            self._check_assumptions(name, maker, describer)
        return Identity(name, maker, tuple(describer.cells))

    def _opaque_defaults(self) -> list[Any]:
        """Return the default values that no key can hold, such as a client."""
        found = []
        for name, parameter in signature_of(self.function).parameters.items():
            try:
                if name not in self._told.ignored:
                    Describer(self.identities, mutable=True).describe(parameter.default)
            except Opaque:
                found.append(parameter.default)
        return found

    def _check_assumptions(self, name: bytes, maker: bytes, describer: Describer) -> None:
        """Refuse a second use of the function whose decorators or defaults hold other opaque objects.

        Running a file or a notebook's cell again makes new code or new globals, and so is not a second time.
        """
        inmost, assumed = self.layers[-1], describer.assumed
        home = (inmost.__code__, inmost.__globals__) if type(inmost) is FunctionType else ()
        subject = self._told.path, name, maker, *map(id, home)
        if not self.identities.may_assume(subject, self._owner, [*home, *assumed]):
            kinds = ", ".join(sorted({type(each).__qualname__ for each in assumed}))
            names = sorted(describer.assumed_variables) or "[...]"
            raise EncodeError(
                f"@cached cannot tell two uses of {self.label} apart: its decorators or defaults hold different objects"
                f" ({kinds}). If the result does not depend on them, add ignore={names}; otherwise put @cached below"
                " those decorators, or give each use a key= of its own"
            )

    def _refusal(self, opaque: Opaque) -> EncodeError:
        if not opaque.variables:
            return EncodeError(f"@cached needs key= for {self.label}: something that it wraps {opaque.cause}")
        variable, *deeper = opaque.variables
        what = "".join(f", which closes over {each!r}" for each in deeper)
        return EncodeError(
            f"@cached cannot tell the calls of {self.label} apart: it closes over {variable!r}{what}, and that or a"
            f" part of it {opaque.cause}. If the result does not depend on it, add ignore=[{variable!r}]; otherwise"
            " give key="
        )


def _unbound(function: Any) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """Return the function that is really called, and the arguments that are put before a call's own."""
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    while True:
        if isinstance(function, functools.partial):
            function, args, kwargs = function.func, function.args + args, function.keywords | kwargs
        elif inspect.ismethod(function):
            function, args = function.__func__, (function.__self__, *args)
        elif wrapped_by(function) is None and not hasattr(function, "__qualname__"):  # an object with `__call__`
            function, args = type(function).__call__, (function, *args)
        else:
            return function, args, kwargs
