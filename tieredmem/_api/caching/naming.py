"""Where `@cached` keeps a call's result, and under which tags."""

import enum
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from inspect import Parameter
from typing import Any, NamedTuple
from uuid import UUID

from ... import _checks as checks
from ..._checks import Key
from ..._engine.engine import Engine
from ..._identity.functions import Decorated
from ..._identity.values import digest
from ..._model import FUNCTION_TAG, Invalidate, Op, Put
from ...errors import EncodeError, LimitError
from .callee import MAKER_BYTES, Callee, Identity, signature_of
from .default_keys import Arguments, DefaultKeys, Keywords
from .serializing import Serializer, name_of
from .templates import Template

KeyOption = str | Callable[..., Key]
TagsOption = Iterable[Key] | Callable[..., Iterable[Key]]
NamespaceOption = Callable[..., Key | Sequence[Key]]

PLAINLY_EQUAL = frozenset({int, str})  # two such values are equal only if their keys are
_EXACT = PLAINLY_EQUAL | {bytes, bool, type(None), UUID, date}  # likewise, given their types


class NamingOptions(NamedTuple):
    """The options of `@cached` that `get_or_set` lacks."""

    key: KeyOption | None
    tags: TagsOption
    namespace: NamespaceOption | None
    ignored: frozenset[str]
    version: str | None
    serializer: Serializer | None


class Call(NamedTuple):
    """One call, and where its result is kept."""

    args: Arguments
    kwargs: Keywords
    identity: Identity
    name: Any  # see `Naming.name`
    path: bytes
    key: str
    maker: bytes
    has_spellings: bool


class Naming:
    """Names one function's calls."""

    def __init__(self, engine: Engine, function: Callable[..., Any], path: bytes, options: NamingOptions) -> None:
        key, tags = options.key, options.tags
        self._path = path
        self._namespace = options.namespace
        self.has_namespaces = options.namespace is not None
        self.told = Decorated(path, options.ignored, options.version)
        self.callee = callee = Callee(
            engine.identities, function, self.told, key is not None, name_of(options.serializer)
        )
        self.own_tag = f"{FUNCTION_TAG}{digest(callee.name)[:8].hex()}"  # on all its results, for `clear`
        self._own_key = callable(key)  # a function of the user's may look at more than the arguments
        self._key = Template(key, function, callee) if isinstance(key, str) else key
        self._tags = tags if callable(tags) else _tag_templates(checks.tags(tags), function, callee)
        self._ignored = options.ignored if key is None else frozenset()
        secrets = (b"",) if engine.cipher is None else engine.cipher.naming_keys
        self._secret = secrets[0]
        if key is None:
            self._default_keys = DefaultKeys(engine.identities, callee, options.ignored, secrets)
            self._nameable = self._default_keys.has_constant_parts
        else:
            self._nameable = self._own_key or _has_plain_defaults(function)
        self._ignored_places = self._places_of_ignored() if self._ignored else frozenset()
        plain = not (self._own_key or self._namespace or self._ignored)
        self.by_arguments_alone = self._nameable and plain

    def _places_of_ignored(self) -> frozenset[int]:
        parameters = self._default_keys.signature.parameters.values()
        positional = [each.name for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        # Through a decorator, or beside `**kwargs`, only binding the arguments shows which one a name means.
        self._nameable &= not self._default_keys.is_wrapped and all(
            each.kind != each.VAR_KEYWORD for each in parameters
        )
        return frozenset(at for at, name in enumerate(positional[len(self.callee.args) :]) if name in self._ignored)

    def name(self, args: Arguments, kwargs: Keywords) -> Any:
        """Return something hashable that is equal for two calls only if their keys are, or else None.

        It takes a tenth of the time of a default key, and holds only within one `Identity`.
        """
        if self._own_key:
            name = checks.key(self._key(*args, **kwargs))  # type: ignore[misc]
        elif not self._nameable:
            return None
        elif self._ignored:
            kept = tuple([each for at, each in enumerate(args) if at not in self._ignored_places])
            name = _name_of(kept, {name: each for name, each in kwargs.items() if name not in self._ignored})
        elif kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
            name = _name_of(args, kwargs)
        return name if self._namespace is None or name is None else (self._path_for(args, kwargs), name)

    def call(self, args: Arguments, kwargs: Keywords) -> Call:
        identity, name = self.callee.current(), self.name(args, kwargs)
        path, own_name = self._path, name
        if self._namespace is not None:
            path, own_name = name or (self._path_for(args, kwargs), None)
        if self._key is None:
            key, maker, has_spellings = self._default_keys.key(identity, args, kwargs)
        elif isinstance(self._key, Template):
            text, fields = self._key.fill(args, kwargs)
            key, has_spellings = checks.key(text), False
            maker = identity.maker if fields is None else digest((identity.maker, fields), self._secret)[:MAKER_BYTES]
        else:
            key, maker, has_spellings = own_name, identity.maker, False
        return Call(args, kwargs, identity, name, path, key, maker, has_spellings)

    def tags(self, call: Call) -> tuple[str, ...]:
        tags = (*checks.tags(self._tags(*call.args, **call.kwargs)), self.own_tag)
        return (*tags, self._default_keys.tag(call.identity, call.args, call.kwargs)) if call.has_spellings else tags

    def is_unchanged(self, call: Call) -> bool:
        """Tell whether the variables and arguments are still what the call's key says."""
        if self._key is not None:
            return True
        try:
            if self.callee.current() is not call.identity:
                return False
            return call.name is not None or self._default_keys.key(call.identity, call.args, call.kwargs)[0] == call.key
        except (EncodeError, LimitError, RuntimeError):  # the last if another thread is changing a dict right now
            return False

    def deletions(self, args: Arguments, kwargs: Keywords) -> list[Op]:
        """Return the operations that delete a call's result, whichever process or version stored it."""
        call = self.call(args, kwargs)
        if self._key is not None:
            return [Put(call.path, call.key, None)]
        keys, tags = self._default_keys.keys_and_tags(call.identity, args, kwargs)
        return [*(Put(call.path, key, None) for key in keys), *(Invalidate(call.path, tag) for tag in tags)]

    def _path_for(self, args: Arguments, kwargs: Keywords) -> bytes:
        assert self._namespace is not None
        segments: Any = self._namespace(*args, **kwargs)
        return checks.child_path(self._path, tuple(segments) if isinstance(segments, tuple | list) else (segments,))


def _tag_templates(tags: tuple[str, ...], function: Callable[..., Any], callee: Callee) -> Callable[..., Iterable[str]]:
    templates = {tag: Template(tag, function, callee) for tag in tags if "{" in tag or "}" in tag}
    return lambda *args, **kwargs: [templates[tag](*args, **kwargs) if tag in templates else tag for tag in tags]


def _name_of(args: Arguments, kwargs: Keywords) -> Any:
    values = (*args, *kwargs.values()) if kwargs else args
    kinds = tuple(map(type, values))
    if not _EXACT.issuperset(kinds):
        if not all(type(each) in _EXACT or type(each) is float or isinstance(each, enum.Enum) for each in values):
            return None
        values = tuple(repr(each) if type(each) is float else each for each in values)  # 0.0 equals -0.0
    return (*values, *kinds, *kwargs)


def _has_plain_defaults(function: Callable[..., Any]) -> bool:
    """Tell whether a template gives equal calls the same key, which a default that can change would not."""
    defaults = (each.default for each in signature_of(function).parameters.values() if each.default is not each.empty)
    return _name_of(tuple(defaults), {}) is not None
