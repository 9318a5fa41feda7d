"""Asking a user's language model."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import TypeVar

from ..errors import ModelError
from .tags import defuse

T = TypeVar("T")
LLM = Callable[[str], Awaitable[str]]

PATIENCE = 120.0

_CLOSING_TAG = re.compile(r"</(\w+)>")
_REASONING_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think")
_REASONING_MARKS = {"[THINK]": "[/THINK]", "◁think▷": "◁/think▷", "<|begin_of_thought|>": "<|end_of_thought|>"}
_REASONING = _REASONING_MARKS | {f"<{tag}>": f"</{tag}>" for tag in _REASONING_TAGS}
_END_OF_REASONING = re.compile("|".join(map(re.escape, _REASONING.values())))
_ANY_MARK = re.compile("|".join(re.escape(mark) for pair in _REASONING_MARKS.items() for mark in pair))


async def patiently(pending: Awaitable[T], seconds: float) -> T:
    """A model's hanging, or cancelling itself, is a `ModelError`. Its own errors pass through."""
    try:
        async with asyncio.timeout(seconds) as limit:
            return await pending
    except TimeoutError:
        if limit.expired():
            raise ModelError(f"the model did not answer within {seconds:g} s") from None
        raise
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is not None and not task.cancelling():
            raise ModelError("the model's call was cancelled") from None
        raise


async def ask(llm: LLM, prompt: str, may_be_empty: bool = False) -> str:
    """Its answer, without the reasoning that some models put first."""
    pending = llm(prompt)
    if not isawaitable(pending):
        raise TypeError(f"llm must be async, but it returned {type(pending).__name__}")
    answer = await patiently(pending, PATIENCE)
    if not isinstance(answer, str):
        raise ModelError(f"llm must return a str, not {type(answer).__name__}")
    answer = _without_reasoning(answer)
    if not (answer or may_be_empty):
        raise ModelError("the model's answer is empty")
    return answer


def _without_reasoning(answer: str) -> str:
    """Some chat templates put the opening tag in the prompt, so that the answer has only the closing one."""
    answer = _END_OF_REASONING.split(answer)[-1].strip()
    return "" if answer.startswith(tuple(_REASONING)) else answer  # it was cut off while it thought


def check_prompt(template: object, what: str, *needed: str) -> None:
    if not isinstance(template, str):
        raise TypeError(f"{what} must be a str, not {type(template).__name__}")
    for name in needed:
        if f"{{{name}}}" not in template:
            raise ValueError(f"{what} must contain {{{name}}}")


def fill(template: str, **values: object) -> str:
    """Other braces stay as they are, in the template and in the values.

    No value can close one of the template's tags, or have the model echo the tag that ends its reasoning.
    """
    tags = dict.fromkeys((*_REASONING_TAGS, *_CLOSING_TAG.findall(template)))
    texts = {name: _ANY_MARK.sub("[think]", defuse(str(value), *tags)) for name, value in values.items()}
    return re.sub(r"\{(\w+)\}", lambda match: texts.get(match[1], match[0]), template)
