"""The options that all loading calls share, and their checks."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, TypedDict

from .. import _checks as checks
from .._checks import Duration, Expiry
from .._engine.services.loads.options import RENEW_BELOW, LoadOptions
from .._model import NEVER
from .handle import Handle, scope_of

OnStoreError = Literal["raise", "load"]
LoadExpiry = Expiry | Callable[[Any], Expiry | None]


class Options(TypedDict, total=False):
    """For type checkers. `Namespace.get_or_set` describes them."""

    ttl: LoadExpiry | None
    jitter: float
    stale_ttl: Duration | None
    refresh_at: float | None
    renew: bool
    timeout: Duration | None
    cache_if: Callable[[Any], object] | None
    lock: bool
    on_store_error: OnStoreError
    importance: float
    durable: bool | None


def load_options(
    space: Handle,
    /,
    ttl: LoadExpiry | None = None,
    jitter: float = 0,
    stale_ttl: Duration | None = None,
    refresh_at: float | None = None,
    renew: bool = False,
    timeout: Duration | None = None,
    cache_if: Callable[[Any], object] | None = None,
    lock: bool = False,
    on_store_error: str = "raise",
    importance: float = 0.5,
    durable: bool | None = None,
) -> LoadOptions:
    engine, _, readonly = scope_of(space)
    if on_store_error not in ("raise", "load"):
        raise ValueError("on_store_error must be 'raise' or 'load'")
    if cache_if is not None:
        checks.function(cache_if, "cache_if")
    if ttl is None and (stale_ttl is not None or refresh_at is not None or renew):
        raise ValueError(f"{'renew' if renew else 'stale_ttl' if refresh_at is None else 'refresh_at'} needs a ttl")
    if isinstance(ttl, datetime):
        checks.timestamp(ttl, "ttl")
    if renew and (refresh_at is not None or isinstance(ttl, datetime)):
        raise ValueError("renew keeps an entry that is in use from expiring, so it takes no refresh_at or fixed time")
    if refresh_at is not None and checks.importance(refresh_at, "refresh_at") == 1:
        raise ValueError("refresh_at must be a share of the ttl below 1")
    importance = checks.importance(importance)
    return LoadOptions(
        ttl=ttl if callable(ttl) or isinstance(ttl, datetime) else checks.ttl(ttl),
        jitter=0 if type(jitter) is int and not jitter else checks.jitter(jitter, ttl),
        stale=0.0 if stale_ttl is None else checks.seconds(stale_ttl, "stale_ttl", zero=True),
        margin=RENEW_BELOW if renew else 0.0 if refresh_at is None else 1 - refresh_at,
        renew=bool(renew),
        timeout=NEVER if timeout is None else checks.seconds(timeout, "timeout"),
        importance=importance,
        durable=importance >= engine.settings.durable_at if durable is None else bool(durable),
        cache_if=cache_if,
        lock=lock and not readonly,
        survive=on_store_error == "load",
        readonly=readonly,
    )
