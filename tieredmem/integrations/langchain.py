"""LangChain's cache of model responses."""

import secrets
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from .. import EncodeError, Namespace
from .._checks import Duration, seconds
from .._extras import needs_extra
from .._layers import blocking, catch_up, checked

with needs_extra("langchain"):
    from langchain_core.caches import BaseCache
    from langchain_core.messages import message_to_dict, messages_from_dict
    from langchain_core.outputs import ChatGeneration, Generation
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    from ._structured import as_input

__all__ = ["TieredCache"]

# Keys are not encrypted, and a plain digest would let a reader of the store confirm a guess at a prompt.
_SALT = "salt"


class TieredCache(BaseCache):
    """Caches a LangChain model's responses. Pass it to a model as `cache`, or to `set_llm_cache`.

    Responses come back as LangChain's own message classes. One that holds a provider's own types is stored in its JSON
    form. Structured output is stored as the data from which its pydantic class builds an equal object, whatever aliases
    the fields have.

    Another worker sees a new response as soon as it is committed, and a replaced or cleared one within about 100 ms.

    Args:
        namespace: The memory, or one of its namespaces. The responses lie in its child `"llm-cache"`.
        ttl: How long a response lasts, in seconds or as a `timedelta`. By default it does not expire.
        durable: Whether a write waits until it is on disk. If false, it is written behind.

    Raises:
        TypeError: An argument is of the wrong type.
        ValueError: `ttl` is not above zero.
    """

    def __init__(self, namespace: Namespace, ttl: Duration | None = None, *, durable: bool = True) -> None:
        self._space = checked(namespace).namespace("llm-cache")
        self._ttl = None if ttl is None else seconds(ttl, "ttl")
        self._durable = durable

    async def alookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        states = await self._find(prompt, llm_string)
        if states is None:  # a miss costs a model's call, which another worker may just have made
            await catch_up(self._space)
            states = await self._find(prompt, llm_string)
        return None if states is None else [_generation(state) for state in states]

    async def aupdate(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        states = [_state(generation) for generation in return_val]
        salt = await self._space.get(_SALT) or await self._space.update(
            _SALT, lambda salt: salt or secrets.token_bytes(16), durable=False
        )
        key = _key(salt, prompt, llm_string)
        try:
            await self._keep(key, states)
        except EncodeError:  # providers leave their own enums and objects in a response's metadata
            await self._keep(key, to_jsonable_python(states, serialize_unknown=True, bytes_mode="base64"))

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

    async def _keep(self, key: str, states: list[dict[str, Any]]) -> None:
        await self._space.set(key, states, ttl=self._ttl, durable=self._durable, evictable=True)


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


def _generation(state: dict[str, Any]) -> Generation:
    if "message" in state:  # this picks from a fixed list of classes, where LangChain's `load` imports by name
        return ChatGeneration(message=messages_from_dict([state["message"]])[0], generation_info=state["info"])
    return Generation(text=state["text"], generation_info=state["info"])
