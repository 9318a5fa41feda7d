"""Anthropic's Messages API, through the official client."""

from typing import TYPE_CHECKING, Any

from .._extras import needs_extra
from ..errors import ModelError

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

_FINISHED = ("end_turn", "stop_sequence", None)  # the API keeps adding ways to stop early


class AnthropicLLM:
    """An `llm` over Anthropic's Messages API. It needs the `anthropic` extra.

    Args:
        model: The model's name.
        client: An `AsyncAnthropic`. By default one is made from the environment.
        max_tokens: The longest answer, thinking included. The API requires a limit. The client refuses a very large one
            unless you also pass a `timeout`.
        **options: Further arguments of every request, such as `system`.

    Raises:
        TypeError: The client is synchronous.
    """

    def __init__(
        self, model: str, client: "AsyncAnthropic | None" = None, *, max_tokens: int = 4096, **options: Any
    ) -> None:
        with needs_extra("anthropic"):
            from anthropic import AsyncAnthropic
        # The clients for cloud platforms share no public base class with `Anthropic`.
        if hasattr(client, "__enter__") and not hasattr(client, "__aenter__"):
            raise TypeError(f"client must be an AsyncAnthropic, not the synchronous {type(client).__name__}")
        self._client = AsyncAnthropic() if client is None else client
        self._model, self._max_tokens, self._options = model, max_tokens, options

    async def __call__(self, prompt: str) -> str:
        """Ask the model. The client's own errors pass through.

        Args:
            prompt: The text of one user message.

        Returns:
            The text of the answer, without its thinking.

        Raises:
            ModelError: The model refused, or stopped before the end of its answer.
        """
        message = await self._client.messages.create(
            model=self._model,
            max_tokens=self._max_tokens,
            messages=[{"role": "user", "content": prompt}],
            **self._options,
        )
        if message.stop_reason not in _FINISHED:
            raise ModelError(f"the model did not finish its answer: it stopped on {message.stop_reason}")
        return "".join(block.text for block in message.content if block.type == "text")
