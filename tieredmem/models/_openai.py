"""Any OpenAI-compatible endpoint, through the official client."""

import asyncio
import re
from typing import TYPE_CHECKING, Any

from .._extras import needs_extra
from ..errors import ModelError
from ._prefixes import Prefixed

if TYPE_CHECKING:
    from openai import AsyncOpenAI

# Compatible servers have several words for a proper end, and some give none.
_FINISHED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn", "")
# No error code means "too long". These are the words of OpenAI, vLLM, Ollama and llama.cpp.
_TOO_LONG = re.compile(r"too (long|large)|(context|input) (length|size)|\d tokens|tokens per request", re.I)
_TOO_MANY = re.compile(r"batch size \d|maximum allowed batch", re.I)  # Text Embeddings Inference says so with a 413
_SHORT = 32  # characters that fit any model, so that their refusal has another cause
_AT_ONCE = 4  # requests of one call, once it has had to split its texts


def _checked(client: "AsyncOpenAI | None") -> "AsyncOpenAI":
    with needs_extra("openai"):
        from openai import AsyncOpenAI, OpenAI
    if isinstance(client, OpenAI):
        raise TypeError("client must be an AsyncOpenAI, not the synchronous OpenAI")
    return AsyncOpenAI() if client is None else client


class OpenAILLM:
    """An `llm` over chat completions. It needs the `openai` extra.

    Args:
        model: The model's name.
        client: An `AsyncOpenAI`, whose `base_url` may be any compatible endpoint. By default one is made from the
            environment.
        **options: Further arguments of every request, such as `temperature`.

    Raises:
        TypeError: The client is synchronous.
    """

    def __init__(self, model: str, client: "AsyncOpenAI | None" = None, **options: Any) -> None:
        self._model, self._client, self._options = model, _checked(client), options

    async def __call__(self, prompt: str) -> str:
        """Ask the model. The client's own errors pass through.

        Args:
            prompt: The text of one user message.

        Returns:
            The text of the answer.

        Raises:
            ModelError: The model refused, gave no answer, or stopped before the end of it.
        """
        completion = await self._client.chat.completions.create(
            model=self._model, messages=[{"role": "user", "content": prompt}], **self._options
        )
        if not completion.choices:
            raise ModelError("the model gave no answer")
        choice = completion.choices[0]
        if str(choice.finish_reason or "").lower() not in _FINISHED:
            raise ModelError(f"the model did not finish its answer: it stopped on {choice.finish_reason}")
        if choice.message.refusal:
            raise ModelError("the model answered with a refusal")  # whose words may quote the user's
        content: Any = choice.message.content or ""
        if isinstance(content, list):  # Mistral's reasoning models answer in chunks of thinking and of text
            return "".join(chunk["text"] for chunk in content if chunk.get("type") == "text")
        return str(content)


class OpenAIEmbedder(Prefixed):
    """An `embedder` over an embeddings endpoint. It needs the `openai` extra.

    Args:
        model: The model's name.
        client: An `AsyncOpenAI`, whose `base_url` may be any compatible endpoint. By default one is made from the
            environment.
        query_prefix: Put before each query, such as `"query: "` for E5.
        document_prefix: Put before each stored text, such as `"passage: "`. It becomes part of `name`.
        **options: Further arguments of every request, such as `dimensions`.

    Raises:
        TypeError: The client is synchronous, or a prefix is not a string.
    """

    def __init__(
        self,
        model: str,
        client: "AsyncOpenAI | None" = None,
        *,
        query_prefix: str = "",
        document_prefix: str = "",
        **options: Any,
    ) -> None:
        name = f"{model}:{options['dimensions']}" if "dimensions" in options else model
        super().__init__(name, query_prefix, document_prefix)
        self._model, self._client, self._options = model, _checked(client), options
        self._most_taken = 1  # texts in one request
        self._is_limited = False  # to that many

    async def __call__(self, texts: list[str], *, query: bool = False) -> list[list[float]]:
        """Embed texts. The client's own errors pass through.

        Args:
            texts: The texts. One that the endpoint refuses as too long is halved until it fits, which takes further
                requests. If it refuses so many at once, they are split, and so are those of later calls.
            query: Whether they get the prefix of queries, rather than that of documents.

        Returns:
            A vector for each text.

        Raises:
            ModelError: The reply does not have one vector for each text.
        """
        return await self._fit(self._prefixed(texts, query), asyncio.Semaphore(_AT_ONCE)) if texts else []

    async def _fit(self, texts: list[str], turns: asyncio.Semaphore) -> list[list[float]]:
        """Embed texts, splitting the batch or cutting a text if the endpoint refuses it.

        Only the endpoint knows its tokenizer and its limit, so a text is cut only once it is refused on its own.
        """
        from openai import APIStatusError

        if self._is_limited and len(texts) > self._most_taken:
            return await self._in_parts(texts, self._most_taken, turns)
        middle = (len(texts) + 1) // 2
        try:
            async with turns:
                vectors = await self._request(texts)
            self._most_taken = max(self._most_taken, len(texts))
            return vectors
        except APIStatusError as error:
            status, is_about_count = error.status_code, len(texts) > 1 and _TOO_MANY.search(error.message)
            too_long = status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(error.message))
            too_long = too_long and not is_about_count and max(map(len, texts)) > _SHORT
            if not too_long and (status not in (400, 413, 422) or len(texts) <= self._most_taken):
                raise
        if not too_long:  # if it takes the same texts in halves, it was their number that it refused
            vectors = await self._fit(texts[:middle], turns) + await self._fit(texts[middle:], turns)
            self._is_limited = True
            return vectors
        if len(texts) == 1:
            return await self._fit([texts[0][: len(texts[0]) // 2]], turns)
        return await self._in_parts(texts, middle, turns)

    async def _in_parts(self, texts: list[str], size: int, turns: asyncio.Semaphore) -> list[list[float]]:
        starts = range(0, len(texts), size)
        try:
            async with asyncio.TaskGroup() as group:
                parts = [group.create_task(self._fit(texts[start : start + size], turns)) for start in starts]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [vector for part in parts for vector in part.result()]

    async def _request(self, texts: list[str]) -> list[list[float]]:
        response = await self._client.embeddings.create(model=self._model, input=texts, **self._options)
        if len(response.data) != len(texts):
            raise ModelError(f"the endpoint gave {len(response.data)} vectors for {len(texts)} texts")
        # Some servers leave out an index of 0, and some leave out all. The sort is stable, so it suits both.
        return [item.embedding for item in sorted(response.data, key=lambda item: item.index or 0)]
