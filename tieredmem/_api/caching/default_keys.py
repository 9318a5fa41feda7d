"""The key of a call for which the user gives none: a digest of the function's identity and its arguments.

Calls can be equal and still give different results: a function may go by the order of a dict, and a decorator in
between may fill in what a call leaves out. Each such *spelling* has a key of its own, and all of them carry one tag, so
that `invalidate` reaches them together.
"""

from collections.abc import Sequence
from inspect import BoundArguments, Parameter
from typing import Any

from ..._codec.converters import is_stateless
from ..._identity.functions import Describer, Identities
from ..._identity.values import Opaque, digest
from ...errors import EncodeError
from .callee import MAKER_BYTES, Callee, Identity, signature_of

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_MANY = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class DefaultKeys:
    """Makes one function's keys."""

    def __init__(
        self, identities: Identities, callee: Callee, ignored: frozenset[str], secrets: Sequence[bytes]
    ) -> None:
        """Prepare to make keys for the function's calls.

        The first of `secrets` keys the digests. Other processes may be using another of them.
        """
        self._identities = identities
        self._callee = callee
        self._ignored = ignored
        self._secrets = secrets
        self._prefix = getattr(callee.function, "__name__", "")[:100]
        self.is_wrapped = len(callee.layers) > 1 and _passes_arguments_on(callee.function)
        self.signature = signature_of(callee.function, follow_wrapped=self.is_wrapped)
        if self.is_wrapped and callee.shifts:
            positional = {name for name, each in self.signature.parameters.items() if each.kind < each.KEYWORD_ONLY}
            if ignored & positional:
                callee.check_names_arguments("ignore=")
        self.has_constant_parts = self._has_constant_parts()

    def _has_constant_parts(self) -> bool:
        """Tell whether a call's own arguments settle its key, since neither defaults nor bound arguments can change."""
        callee = self._callee
        try:
            given = self.signature.bind_partial(*callee.args, **callee.kwargs)
        except TypeError:
            return False
        self._describe(given, Describer(self._identities, mutable=True))  # what can never be a key is refused now
        for name, value in given.arguments.items():
            if name not in self._ignored and not self._is_constant(name, value):
                return False
        return True

    def _is_constant(self, name: str, value: Any) -> bool:
        if self.signature.parameters[name].kind is Parameter.VAR_KEYWORD:
            value = tuple(value.values())
        try:
            describer = Describer(self._identities)
            describer.describe(value)
            return not describer.cells
        except Opaque:
            pass
        try:
            Describer(self._identities, mutable=True).describe(value)
        except Opaque:
            return True  # a default that is left out of every key
        return False

    def key(self, identity: Identity, args: Arguments, kwargs: Keywords) -> tuple[str, bytes, bool]:
        """Return a call's key, the maker that its result must have, and whether it has other spellings."""
        description, maker, has_spellings = self._spelling(identity, args, kwargs)
        return self._text(description, self._secrets[0]), maker, has_spellings

    def tag(self, identity: Identity, args: Arguments, kwargs: Keywords) -> str:
        """Return what all the spellings of a call have in common."""
        return self._text(self._common(identity, args, kwargs), self._secrets[0])

    def keys_and_tags(self, identity: Identity, args: Arguments, kwargs: Keywords) -> tuple[list[str], list[str]]:
        """Return all under which any process may have stored a call's result."""
        description, _, has_spellings = self._spelling(identity, args, kwargs)
        keys = [self._text(description, secret) for secret in self._secrets]
        if not has_spellings:
            return keys, []
        common = self._common(identity, args, kwargs)
        return keys, [self._text(common, secret) for secret in self._secrets]

    def _spelling(self, identity: Identity, args: Arguments, kwargs: Keywords) -> tuple[Any, bytes, bool]:
        describer, bound = Describer(self._identities, mutable=True), self._bind(args, kwargs)
        may_be_filled_in = self.is_wrapped and _has_defaults(bound)
        given = list(bound.arguments) if may_be_filled_in else None
        description = identity.digest, self._describe(bound, describer), given
        maker = digest((identity.maker, describer.code))[:MAKER_BYTES] if describer.code else identity.maker
        return description, maker, describer.order_matters or may_be_filled_in

    def _common(self, identity: Identity, args: Arguments, kwargs: Keywords) -> Any:
        describer = Describer(self._identities, mutable=True, sort_dicts=True)
        return identity.digest, self._describe(self._bind(args, kwargs), describer)

    def _text(self, description: Any, secret: bytes) -> str:
        return f"{self._prefix}:{digest(description, secret).hex()}"

    def _bind(self, args: Arguments, kwargs: Keywords) -> BoundArguments:
        callee = self._callee
        args, kwargs = callee.args + args, callee.kwargs | kwargs
        try:
            return self.signature.bind(*args, **kwargs)
        except TypeError:
            if not self.is_wrapped:
                raise
        # A decorator in between supplies some arguments, so the others' names are known only if they are keywords.
        return _ANY_CALL.bind(*args, **{name: value for name, value in kwargs.items() if name not in self._ignored})

    def _describe(self, bound: BoundArguments, describer: Describer) -> list[Any]:
        bound.apply_defaults()
        described = []
        for name, value in bound.arguments.items():
            if name in self._ignored and bound.signature is not _ANY_CALL:
                continue
            try:
                described.append(describer.describe(value))
            except Opaque as opaque:
                if name == "self" and is_stateless(value):
                    described.append(["stateless", describer.describe(type(value))])
                    continue
                if value is not bound.signature.parameters[name].default:
                    raise EncodeError(
                        f"@cached needs key= for {self._callee.label}, because the argument {name!r} or a part of it"
                        f" {opaque.cause}. If the result does not depend on it, add ignore=[{name!r}] instead"
                    ) from None
                described.append(["default"])
        return described


_ANY_CALL = signature_of(lambda *args, **kwargs: None)


def _passes_arguments_on(wrapper: Any) -> bool:
    if not hasattr(wrapper, "__code__"):
        return True
    return all(each.kind in _MANY for each in signature_of(wrapper, follow_wrapped=False).parameters.values())


def _has_defaults(bound: BoundArguments) -> bool:
    return any(each.default is not each.empty for each in bound.signature.parameters.values())
