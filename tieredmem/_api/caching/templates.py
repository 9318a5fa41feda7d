"""Keys and tags such as "user:{user_id}", which a function's arguments fill in."""

import gc
import re
import string
from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from ..._codec.kinds import FROZEN
from ..._identity.functions import Describer
from ..._identity.values import Opaque
from ...errors import EncodeError
from .callee import Callee, signature_of

_MOST_PARTS = 10_000  # that are looked at, nearest first. The text of a value with more is too long for a key


class Template(string.Formatter):
    """Text in the syntax of `str.format`. It refuses a value whose text does not say what the value is."""

    def __init__(self, text: str, function: Callable[..., Any], callee: Callee) -> None:
        self._text = text
        self._signature = signature_of(function)
        self._identities = callee.identities
        self._fields = [field for _, field, _, _ in self.parse(text) if field is not None]
        for field in self._fields:
            parameter = self._signature.parameters.get(re.split(r"[.\[]", field)[0])
            if parameter is None:
                cause = "names no parameter of the function; for a brace itself, write two"
                raise ValueError(f"the template's {{{field}}} {cause}")
            if parameter.kind < parameter.KEYWORD_ONLY:
                callee.check_names_arguments("a template")

    def __call__(self, /, *args: Any, **kwargs: Any) -> str:
        return self.fill(args, kwargs)[0]

    def fill(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, Any]:
        """Return the text, and unless it shows all of them, a description of the values in it.

        Other values may give the same text: "a:b" and "c" do as "a" and "b:c", and an object may hide a field.
        """
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        text = self.vformat(self._text, (), bound.arguments)
        values = [self.get_field(field, (), bound.arguments)[0] for field in self._fields]
        if len(values) < 2 and FROZEN.issuperset(map(type, values)):
            return text, None
        return text, [self._describe(value) for value in values]

    def _describe(self, value: Any) -> Any:
        if type(value) in FROZEN:
            return str(value)
        try:
            return Describer(self._identities, mutable=True).describe(value)
        except Opaque:
            if not any("__str__" in vars(cls) for cls in type(value).__mro__[:-1]):
                # A `repr` is for debugging, and may leave anything out.
                raise _without_text(type(value)) from None
            return str(value)

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if type(value) in FROZEN:
            return super().convert_field(value, conversion)
        converted = super().convert_field(_in_order(value), conversion)
        _check_text(value, str(converted))
        return converted


def _without_text(kind: type) -> EncodeError:
    return EncodeError(
        f"a {kind.__name__} has no text of its own for a template; name an attribute, or give a function"
    )


class _Shown(str):
    """Stands in a container for a value, and is shown without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _in_order(value: Any) -> Any:
    """Sort the sets in a value, whose order differs from one process to the next."""
    kind = type(value)
    if (kind is set or kind is frozenset) and value:
        members = "{" + ", ".join(sorted(repr(_in_order(each)) for each in value)) + "}"
        return _Shown(members if kind is set else f"frozenset({members})")
    if kind is list or kind is tuple:
        return kind(map(_in_order, value))
    return {key: _in_order(item) for key, item in value.items()} if kind is dict else value


def _check_text(value: Any, text: str) -> None:
    """Refuse a text that shows an address, which the next object may get, or that masks or abridges a part."""
    addresses = {int(found, 16) for found in re.findall(r"0x([0-9a-fA-F]{6,16})\b", text)}
    if not (addresses or "****" in text or "..." in text):
        return
    for part in _parts(value):
        kind = type(part)
        masked = hasattr(kind, "get_secret_value") and "****" in text
        abridged = hasattr(kind, "__array__") and "..." in text
        if id(part) in addresses or masked or abridged:
            raise _without_text(kind)


def _parts(value: Any) -> Iterator[Any]:
    seen, unread = {id(value)}, deque([value])
    while unread and len(seen) - len(unread) < _MOST_PARTS:
        yield (part := unread.popleft())
        if not isinstance(part, type | ModuleType | FunctionType):
            for each in gc.get_referents(part):
                if id(each) not in seen:
                    seen.add(id(each))
                    unread.append(each)
