"""Results that a function's own `serializer` writes and reads."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..._codec.standard import Serialized
from ..._engine.services.loads import LoadOptions
from ...errors import DecodeError, EncodeError


class Serializer(Protocol):
    """Such as the module `pickle`."""

    def dumps(self, value: Any, /) -> bytes | str: ...

    def loads(self, data: Any, /) -> Any: ...


def name_of(serializer: Any) -> str:
    """Name a serializer, so that no other is given what it has written."""
    if serializer is None:
        return ""
    return str(getattr(serializer, "__name__", None) or type(serializer).__qualname__)


@dataclass(frozen=True, slots=True)
class Unwanted:
    """A result that `cache_if` has turned down, and that therefore need not be serializable."""

    value: Any


class Packer:
    """Stands between a function's results and the cache."""

    def __init__(self, serializer: Serializer, options: LoadOptions) -> None:
        self._serializer = serializer
        self._cache_if = options.cache_if
        self.options = replace(options, cache_if=lambda packed: type(packed) is not Unwanted)
        if callable(ttl := options.ttl):
            self.options.ttl = lambda packed: ttl(self.unpack(packed))

    def pack_result(self, value: Any) -> Serialized | Unwanted:
        return self.pack(value) if self._cache_if is None or self._cache_if(value) else Unwanted(value)

    def pack(self, value: Any) -> Serialized:
        try:
            data = self._serializer.dumps(value)
        except Exception as error:
            raise EncodeError(f"the serializer's dumps raised {type(error).__name__}") from error
        if type(data) is not bytes and type(data) is not str:
            raise EncodeError(f"the serializer's dumps must return bytes or a str, not {type(data).__name__}")
        return Serialized(data)

    def unpack(self, packed: Any) -> Any:
        """Return the result that a stored value holds.

        What `set` has written under the function's key never reaches the serializer.
        """
        if type(packed) is not Serialized:
            return packed.value if type(packed) is Unwanted else packed
        try:
            return self._serializer.loads(packed.data)
        except Exception as error:
            raise DecodeError(f"the serializer's loads raised {type(error).__name__}") from error
