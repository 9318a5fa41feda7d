"""Long-term memory for a Pydantic AI agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

from .._extras import needs_extra
from ..agent import AgentMemory
from ..agent.runs import Run, defused_text, handle_from, tools_of, without_findings

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, DeferredToolRequests, FunctionToolset, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        ModelResponse,
        TextContent,
        ThinkingPart,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import ModelRequestContext
    from pydantic_core import to_json

__all__ = ["MemoryCapability"]

_NOTE = "tieredmem"  # in the metadata of the user's message: the turn's id and its mark


@dataclass
class MemoryCapability(AbstractCapability[Any]):
    """Gives an agent a user's long-term memory. Pass it to `Agent` in `capabilities`.

    The model gets the `briefing` before the user's message, and the memory's tools. When the model has answered, the
    user's message and the model's words are recorded, under the `run_id` of the run that began the turn. It needs the
    `pydantic-ai` extra.

    Args:
        memory: A function from the `RunContext` to that user's `AgentMemory`. An agent that has only one user may pass
            the `AgentMemory` itself.

    Raises:
        TypeError: `memory` is neither.
    """

    memory: AgentMemory | Callable[[RunContext[Any]], AgentMemory]

    def __post_init__(self) -> None:
        if not (isinstance(self.memory, AgentMemory) or callable(self.memory)):
            raise TypeError(f"memory must be an AgentMemory or a function, not {type(self.memory).__name__}")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _Turn(handle_from(self.memory, ctx))


@dataclass
class _Turn(AbstractCapability[Any]):
    """The capability within one run."""

    agent: AgentMemory
    run: Run | None = None

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset(
            [
                Tool.from_schema(
                    partial(self._call, each["name"]), each["name"], each["description"], each["parameters"], True
                )
                for each in tools_of(self.agent)
            ]
        )

    async def _call(self, name: str, ctx: RunContext[Any], /, **arguments: Any) -> str:
        return await (await self._run(ctx.messages) or self.agent).call_tool(name, arguments)

    async def _run(self, messages: Sequence[ModelMessage]) -> Run | None:
        """Return the turn of the user's last message, which an earlier run began if it stopped for an approval."""
        if self.run is None and (start := _start(messages)) is not None:
            request = messages[start]
            id, mark = (request.metadata or {}).get(_NOTE) or (request.run_id or uuid4().hex, None)
            run = self.run = Run(self.agent, id, "\n".join(map(_words, _prompts(request))), mark)
            await run.briefing()
            request.metadata = (request.metadata or {}) | {_NOTE: [id, run.mark]}
        return self.run

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        run, start = await self._run(ctx.messages), _start(request_context.messages)
        if run is not None and start is not None:
            messages = [_sent(message, at < start) for at, message in enumerate(request_context.messages)]
            messages[start] = _briefed(messages[start], await run.briefing())
            request_context.messages = messages
        return request_context

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        messages = result.all_messages()
        turn = messages[_start(messages) or 0 :]
        responses = [message for message in turn if isinstance(message, ModelResponse)]
        has_ended = bool(responses) and responses[-1].state == "complete"
        if self.run is not None and has_ended and not isinstance(result.output, DeferredToolRequests):
            parts = [part for message in turn for part in message.parts]
            results = [(part.tool_name, part.content) for part in parts if isinstance(part, ToolReturnPart)]
            answers = [response.text or "" for response in responses]
            if isinstance(turn[-1], ModelRequest):  # the output came as a tool's arguments
                answers.append(to_json(result.output, fallback=str).decode())
            await self.run.record(answers, results)
        return result


def _prompts(message: ModelMessage) -> list[UserPromptPart]:
    return [part for part in message.parts if isinstance(part, UserPromptPart)]


def _start(messages: Sequence[ModelMessage]) -> int | None:
    """Return the place of the user's last message. What a tool adds to its result in the user's role is not one."""
    for at in range(len(messages) - 1, -1, -1):
        message = messages[at]
        follows_own_call = at > 0 and message.run_id is not None and messages[at - 1].run_id == message.run_id
        if _prompts(message) and not (follows_own_call and isinstance(messages[at - 1], ModelResponse)):
            return at
    return None


def _words(prompt: UserPromptPart) -> str:
    items = [prompt.content] if isinstance(prompt.content, str) else prompt.content
    texts = [item.content if isinstance(item, TextContent) else item for item in items]
    return "\n".join(text for text in texts if isinstance(text, str)) or "[file]"


def _briefed(request: ModelMessage, briefing: str) -> ModelMessage:
    assert isinstance(request, ModelRequest)
    prompt = _prompts(request)[-1]
    said = prompt.content
    joined = replace(prompt, content=f"{briefing}\n\n{said}" if isinstance(said, str) else [briefing, *said])
    return replace(request, parts=[joined if part is prompt else part for part in request.parts])


def _sent(message: ModelMessage, is_past: bool) -> ModelMessage:
    """Return a message to send, with forged tags defused, and without findings or Anthropic's thinking if it is past.

    Anthropic refuses the thinking of an earlier turn, whose briefing is no longer there.
    """
    if isinstance(message, ModelRequest):
        return replace(message, parts=[_sent_part(part, is_past) for part in message.parts])
    if is_past:
        kept = [p for p in message.parts if not (isinstance(p, ThinkingPart) and p.provider_name == "anthropic")]
        return replace(message, parts=kept)
    return message


def _sent_part(part: Any, is_past: bool) -> Any:
    if isinstance(part, UserPromptPart | ToolReturnPart) and isinstance(part.content, str):
        is_found = is_past and isinstance(part, ToolReturnPart)
        return replace(part, content=defused_text(without_findings(part.content) if is_found else part.content))
    if isinstance(part, UserPromptPart):
        return replace(part, content=[defused_text(item) if isinstance(item, str) else item for item in part.content])
    return part
