"""LangChain's cache of model responses."""

import dataclasses
import secrets
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from hashlib import blake2b
from typing import Any

from cachetools import LRUCache

from ... import ConflictError, EncodeError, Namespace, ReadOnlyError
from ..._checks import Duration, seconds
from ..._codec.kinds import BUILT_IN
from ..._extras import needs_extra
from ..._layers import blocking, catch_up, checked, is_erased_since
from ..._threads import native

with needs_extra("langchain"):
    from langchain_core.caches import BaseCache
    from langchain_core.messages import message_to_dict, messages_from_dict
    from langchain_core.outputs import ChatGeneration, Generation
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    from .._structured import as_input


# Keys are not encrypted, and a plain digest would let a reader of the store confirm a guess at a prompt.
_SALT = "salt"
_MOST_CALLS = 10_000  # that are noted. One that fails is never answered
_lock = native.make_module_lock()


class _Calls:
    """The model's calls that are under way, each with the epoch in which its lookup missed."""

    def __init__(self) -> None:
        self._by_request: LRUCache[int, tuple[int, int]] = LRUCache(_MOST_CALLS)  # the latest epoch, and how many

    def begin(self, prompt: str, llm_string: str, epoch: int) -> None:
        request = hash((prompt, llm_string))
        with _lock:
            _, count = self._by_request.get(request, (epoch, 0))
            self._by_request[request] = epoch, count + 1

    def end(self, prompt: str, llm_string: str) -> int | None:
        """Return the epoch of the call that has been answered, or None if no lookup came before it."""
        request = hash((prompt, llm_string))
        with _lock:
            epoch, count = self._by_request.pop(request, (None, 0))
            if epoch is not None and count > 1:
                self._by_request[request] = epoch, count - 1
        return epoch


class TieredCache(BaseCache):
    """Caches a LangChain model's responses. Pass it to a model as `cache`, or to `set_llm_cache`.

    Responses come back as LangChain's own message classes. Built-in types in them come back as they went in, and a
    provider's own object in its JSON form, or as its text if it has none. Structured output is stored as the data from
    which its pydantic class builds an equal object, whatever aliases the fields have.

    Another worker sees a new response as soon as it is committed, and a replaced or cleared one a moment later. A call
    that is under way when the namespace is erased stores nothing.

    Args:
        namespace: The memory, or one of its namespaces. The responses lie in its child `"llm-cache"`.
        ttl: How long a response lasts, in seconds or as a `timedelta`. By default it does not expire.
        durable: Whether a write waits until it is on disk. If false, it waits only for its commit.

    Raises:
        TypeError: An argument is of the wrong type.
        ValueError: `ttl` is not above zero.
    """

    def __init__(self, namespace: Namespace, ttl: Duration | None = None, *, durable: bool = True) -> None:
        self._space = checked(namespace).namespace("llm-cache")
        self._ttl = None if ttl is None else seconds(ttl, "ttl")
        self._durable = durable
        self._calls = _Calls()

    async def alookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        states = await self._find(prompt, llm_string)
        if states is None:  # a miss costs a model's call, which another worker may just have made
            await catch_up(self._space)
            states = await self._find(prompt, llm_string)
        if states is not None:
            return [_generation(state) for state in states]
        with suppress(ReadOnlyError):
            self._calls.begin(prompt, llm_string, await self._space.epoch())
        return None

    async def aupdate(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        states = [_state(generation) for generation in return_val]
        epoch = self._calls.end(prompt, llm_string)
        if epoch is not None and await is_erased_since(self._space, epoch):
            return
        salt = await self._space.get(_SALT) or await self._space.update(
            _SALT, lambda salt: salt or secrets.token_bytes(16), durable=False
        )
        key = _key(salt, prompt, llm_string)
        try:
            await self._keep(key, states, epoch)
        except EncodeError:  # providers leave their own enums and objects in a response's metadata
            await self._keep(key, _storable(states), epoch)

    async def aclear(self, **kwargs: Any) -> None:
        await self._space.clear(durable=self._durable)

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        return blocking(self._space, self.alookup, prompt, llm_string)

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        blocking(self._space, self.aupdate, prompt, llm_string, return_val)

    def clear(self, **kwargs: Any) -> None:
        blocking(self._space, self.aclear, **kwargs)

    async def _find(self, prompt: str, llm_string: str) -> Any:
        salt = await self._space.get(_SALT)
        return None if salt is None else await self._space.get(_key(salt, prompt, llm_string))

    async def _keep(self, key: str, states: list[dict[str, Any]], epoch: int | None) -> None:
        with suppress(ConflictError):
            async with self._space.batch(self._durable) as batch:
                if epoch is not None:
                    batch.require(epoch=epoch)
                batch.set(key, states, ttl=self._ttl, evictable=True)


def _key(salt: bytes, prompt: str, llm_string: str) -> str:
    text = f"{len(llm_string)}:{llm_string}{prompt}"
    return blake2b(text.encode("utf-8", "surrogatepass"), key=salt, digest_size=20).hexdigest()


def _state(generation: Generation) -> dict[str, Any]:
    if isinstance(generation, ChatGeneration):
        message = message_to_dict(generation.message)
        for name, value in generation.message.additional_kwargs.items():
            if isinstance(value, BaseModel):
                message["data"]["additional_kwargs"][name] = as_input(value, generation.text)
        return {"message": message, "info": generation.generation_info}
    return {"text": generation.text, "info": generation.generation_info}


def _storable(value: Any) -> Any:
    """Replace each object that is not of a built-in type with plain data, and leave the rest as it is."""
    if isinstance(value, Enum):
        return _storable(value.value)
    if isinstance(value, BaseModel):
        return _storable(value.model_dump(by_alias=True))
    if dataclasses.is_dataclass(value):
        return {field.name: _storable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {_storable_key(key): _storable(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        members = map(_storable_key, value)
        return set(members) if isinstance(value, set) else frozenset(members)
    if isinstance(value, list | tuple):
        items = map(_storable, value)
        return list(items) if isinstance(value, list) else tuple(items)
    if type(value) in BUILT_IN:
        return value
    return to_jsonable_python(value, serialize_unknown=True, bytes_mode="base64")


def _storable_key(key: Any) -> Any:
    """Make a dict's key or a set's member storable. It becomes its text if its plain data has no hash."""
    storable = _storable(key)
    try:
        hash(storable)
    except TypeError:
        return str(key)
    return storable


def _generation(state: dict[str, Any]) -> Generation:
    if "message" in state:  # this picks from a fixed list of classes, where LangChain's `load` imports by name
        return ChatGeneration(message=messages_from_dict([state["message"]])[0], generation_info=state["info"])
    return Generation(text=state["text"], generation_info=state["info"])
