"""What the async and the blocking forms of the loading calls share."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from .. import _checks as checks
from .._checks import Key
from .._engine.services.loads import Loader, LoadOptions, LoadRequest
from .handle import Handle, scope_of
from .load_options import Options, load_options

K = TypeVar("K", bound=Key)


def checked_options(space: Handle, call: str, options: Options) -> LoadOptions:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{call}() got an unexpected keyword argument {name!r}")
    return load_options(space, **options)


async def load_many(
    space: Handle, keys: Iterable[K], loader: Loader, plain: bool, tags: Iterable[Key], options: Options
) -> dict[K, Any]:
    """Read several keys, and load those that are absent.

    The loaders and the answer have the keys as they were given.
    """
    checks.function(loader, "loader")
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        checks.keys(keys)
    texts = {key: checks.key(key) for key in keys}
    given = {text: key for key, text in reversed(texts.items())}

    def by_text(missing: Sequence[str]) -> Any:
        return loader([given[text] for text in missing])

    checked, (engine, path, _) = checked_options(space, "get_or_set_many", options), scope_of(space)
    request = LoadRequest(checked, by_text, checks.tags(tags), many=True, plain=plain)
    found = await engine.loads.get(path, list(dict.fromkeys(texts.values())), request) if texts else {}
    return {key: found[text] for key, text in texts.items() if text in found}
