"""The `@cached` decorator: checks a function, and gives it the form that its kind needs."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..._engine.services.loads import LoadOptions
from ..._identity.functions import decorated
from ..handle import Handle, scope_of
from .annotations import Annotations
from .cached import Cached
from .functions import Function
from .methods import Method
from .naming import Naming, NamingOptions
from .serializing import Packer
from .streams import Stream


def make_cached(home: Handle, function: Any, options: LoadOptions, named: NamingOptions) -> Any:
    if isinstance(function, staticmethod):
        return staticmethod(make_cached(home, function.__func__, options, named))
    if binds_class := isinstance(function, classmethod):
        function = function.__func__
    kinds = function, inspect.unwrap(function), type(function).__call__
    if inspect.isgeneratorfunction(kinds[1]):
        raise TypeError("@cached cannot store a plain generator; return a list, or make it async")
    is_stream = any(map(inspect.isasyncgenfunction, kinds))

    engine, path, _ = scope_of(home)
    naming = Naming(engine, function, path, named)
    annotations = Annotations(engine.codec.classes, function, naming.callee, named)
    annotations.check_arguments()
    for option in ("key", "namespace", "tags"):
        annotations.check_takes_arguments(option, getattr(named, option))
    annotations.check_result(is_stream, is_picky=options.cache_if is not None or callable(options.ttl))
    annotations.register_result()

    cached = Cached(home, options, naming, annotations)
    packer = None if named.serializer is None else Packer(named.serializer, options)
    is_plain = not (is_stream or any(map(inspect.iscoroutinefunction, kinds)))
    runner = Stream(cached, function, packer) if is_stream else Function(cached, function, packer, is_plain)
    cached.options = runner.adapted(options)

    call: Any = functools.wraps(function)(runner.form())
    decorated[call] = naming.told
    call.stats = cached.counts.stats
    for method in (cached.invalidate, cached.clear, runner.refresh):
        setattr(call, method.__name__, _blocking(cached, method) if is_plain else method)
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    stands_in_a_class = binds_class or (scope and not scope.endswith("<locals>"))
    return Method(call, annotations.check_owner, binds_class) if stands_in_a_class else call


def _blocking(cached: Cached, method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: cached.engine.runtime.block(method(*args, **kwargs))
