"""Measures the calls of a user's `llm` and `embedder`."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from time import perf_counter
from typing import Any, Literal

Purpose = Literal["summary", "facts", "entities", "graph", "session", "profile", "rerank", "probe", "document", "query"]
Observe = Callable[[Purpose, int, int, float], None]  # the characters sent and received, and the seconds

EMBEDDER_PURPOSES = ("document", "query")


def metered(model: Callable[[Any], Any], purpose: Purpose, observe: Observe | None) -> Callable[[Any], Any]:
    """Wrap a function of a prompt, or of a list of texts, so that `observe` hears of each call.

    A call that fails or is cancelled counts too.
    """
    if observe is None:
        return model

    async def finish(pending: Awaitable[Any], sent: int, started: float) -> Any:
        answer = None
        try:
            answer = await pending
        finally:
            observe(purpose, sent, len(answer) if isinstance(answer, str) else 0, perf_counter() - started)
        return answer

    def call(given: Any) -> Any:
        sent, started = len(given) if isinstance(given, str) else sum(map(len, given)), perf_counter()
        pending = model(given)
        return finish(pending, sent, started) if isawaitable(pending) else pending  # the caller names that mistake

    return call
