"""Any OpenAI-compatible endpoint, through the official client."""

from typing import TYPE_CHECKING, Any

from .._extras import needs_extra

if TYPE_CHECKING:
    from openai import AsyncOpenAI


def _checked(client: "AsyncOpenAI | None") -> "AsyncOpenAI":
    with needs_extra("openai"):
        from openai import AsyncOpenAI, OpenAI
    if isinstance(client, OpenAI):
        raise TypeError("client must be an AsyncOpenAI, not the synchronous OpenAI")
    return AsyncOpenAI() if client is None else client


class OpenAILLM:
    """An `llm` over chat completions. `options`, such as `temperature`, go into every request."""

    def __init__(self, model: str, client: "AsyncOpenAI | None" = None, **options: Any) -> None:
        self._model, self._client, self._options = model, _checked(client), options

    async def __call__(self, prompt: str) -> str:
        completion = await self._client.chat.completions.create(
            model=self._model, messages=[{"role": "user", "content": prompt}], **self._options
        )
        return str(completion.choices[0].message.content or "") if completion.choices else ""


class OpenAIEmbedder:
    """An `embedder`. `options`, such as `dimensions`, go into every request."""

    def __init__(self, model: str, client: "AsyncOpenAI | None" = None, **options: Any) -> None:
        self._model, self._client, self._options = model, _checked(client), options
        self.name = f"{model}:{options['dimensions']}" if "dimensions" in options else model

    async def __call__(self, texts: list[str]) -> list[list[float]]:
        response = await self._client.embeddings.create(model=self._model, input=texts, **self._options)
        return [item.embedding for item in sorted(response.data, key=lambda item: item.index)]
