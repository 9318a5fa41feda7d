"""Long-term memory for an agent from LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from cachetools import TTLCache

from ..._extras import needs_extra
from ..._threads import native
from ...agent import AgentMemory
from ...agent.runs import ALL_TOOLS, Run, defused_text, handle_from, without_findings

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
    from langgraph.runtime import Runtime, get_runtime
    from langgraph.types import Command
    from pydantic_core import to_json

_RUNS_KEPT, _RUN_SECONDS = 1024, 600  # one that is no longer here is made again from the state
_THINKING = ("thinking", "redacted_thinking")
_NAMES = {tool["name"] for tool in ALL_TOOLS}

ToolResult = ToolMessage | Command[Any]


class _State(AgentState[Any]):
    """A checkpoint gets no recalled text, since forgetting could not reach it there."""

    tieredmem_run: NotRequired[Annotated[dict[str, str | None] | None, PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[_State, Any, Any]):
    """Gives an agent a user's long-term memory. Pass it to `create_agent` in `middleware`.

    The model gets the `briefing` before the user's message, and the memory's tools. When the run ends, the user's
    message and the model's words are recorded, under the message's id. It needs the `langchain` extra.

    Args:
        memory: A function from the run's `Runtime` to that user's `AgentMemory`. An agent that has only one user may
            pass the `AgentMemory` itself.

    Raises:
        TypeError: `memory` is neither.
    """

    state_schema = _State

    def __init__(self, memory: AgentMemory | Callable[[Runtime[Any]], AgentMemory]) -> None:
        if not (isinstance(memory, AgentMemory) or callable(memory)):
            raise TypeError(f"memory must be an AgentMemory or a function, not {type(memory).__name__}")
        super().__init__()
        self._memory = memory
        self._runs: TTLCache[str, Run] = TTLCache(_RUNS_KEPT, _RUN_SECONDS)
        self._lock = native.make_lock()

    def _begin(self, state: _State, runtime: Runtime[Any]) -> tuple[dict[str, Any], Run | None]:
        messages, earlier = state["messages"], state.get("tieredmem_run") or {}
        if (start := _start(messages)) is None:
            return {}, None
        noted = earlier
        if earlier.get("id") != messages[start].id:
            # Several may come at once. One that an earlier run left unanswered may be from before an erasure.
            new = takewhile(lambda each: _is_users(each) and each.id != earlier.get("id"), messages[start::-1])
            noted = {"id": messages[start].id, "question": "\n".join(map(_words, [*new][::-1])), "mark": None}
        noted = noted | {"run": uuid4().hex}
        return noted, self._run({**state, "tieredmem_run": noted}, runtime)

    def _run(self, state: Any, runtime: Runtime[Any]) -> Run | None:
        if not (noted := state.get("tieredmem_run")):
            return None
        with self._lock:
            run = self._runs.get(noted["run"])
        if run is None:
            run = Run(handle_from(self._memory, runtime), noted["id"], noted["question"], noted["mark"])
            with self._lock:
                run = self._runs.setdefault(noted["run"], run)
        return run

    def _end(self, state: _State, runtime: Runtime[Any]) -> Run | None:
        run = self._run(state, runtime)
        with self._lock:
            self._runs.pop((state.get("tieredmem_run") or {}).get("run") or "", None)
        return run

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        noted, run = self._begin(state, runtime)
        if run is not None:
            run.blocking(run.briefing)
        return {"tieredmem_run": run and noted | {"mark": run.mark}}

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        noted, run = self._begin(state, runtime)
        if run is not None:
            await run.briefing()
        return {"tieredmem_run": run and noted | {"mark": run.mark}}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        run = self._run(request.state, request.runtime)
        return handler(request if run is None else _briefed(request, run, run.blocking(run.briefing)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        run = self._run(request.state, request.runtime)
        return await handler(request if run is None else _briefed(request, run, await run.briefing()))

    def _run_for(self, request: ToolCallRequest) -> Run | None:
        """Return the run that handles a tool call, or None if the tool is not ours.

        A tool of the agent's own comes before one of ours with its name.
        """
        is_ours = request.tool is None and request.tool_call["name"] in _NAMES
        return self._run(request.state, get_runtime()) if is_ours else None

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        if (run := self._run_for(request)) is None:
            return handler(request)
        call = request.tool_call
        result = run.blocking(run.call_tool, call["name"], call["args"])
        return ToolMessage(result, name=call["name"], tool_call_id=call["id"])

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        if (run := self._run_for(request)) is None:
            return await handler(request)
        call = request.tool_call
        return ToolMessage(await run.call_tool(call["name"], call["args"]), name=call["name"], tool_call_id=call["id"])

    def after_agent(self, state: _State, runtime: Runtime[Any]) -> None:
        if (run := self._end(state, runtime)) is not None:
            run.blocking(run.record, *_outcome(state))

    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> None:
        if (run := self._end(state, runtime)) is not None:
            await run.record(*_outcome(state))


def _is_users(message: AnyMessage) -> bool:
    """Tell whether a message is the user's. A summary that LangChain wrote in the user's role is not."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def _start(messages: Sequence[AnyMessage], is_wanted: Callable[[AnyMessage], bool] = _is_users) -> int | None:
    """Return the place of the user's last message."""
    return next((at for at in reversed(range(len(messages))) if is_wanted(messages[at])), None)


def _text(message: AnyMessage) -> str:
    return "\n".join(block["text"] for block in message.content_blocks if block["type"] == "text")


def _words(message: AnyMessage) -> str:
    return _text(message) or " ".join(f"[{block['type']}]" for block in message.content_blocks)


def _outcome(state: _State) -> tuple[list[str], list[tuple[str | None, object]]]:
    turn = state["messages"][_start(state["messages"]) or 0 :]
    answers = [_text(message) for message in turn if isinstance(message, AIMessage)]
    if isinstance(turn[-1], ToolMessage) and (output := state.get("structured_response")) is not None:
        answers.append(to_json(output, fallback=str).decode())
    return answers, [(message.name, message.content) for message in turn if isinstance(message, ToolMessage)]


def _briefed(request: ModelRequest[Any], run: Run, briefing: str) -> ModelRequest[Any]:
    if (start := _start(request.messages)) is None:  # a summary has taken its place
        start = _start(request.messages, lambda message: isinstance(message, HumanMessage))
    messages = [_sent(message, start is not None and at < start) for at, message in enumerate(request.messages)]
    if start is not None:
        said = messages[start].content
        joined = f"{briefing}\n\n{said}" if isinstance(said, str) else [{"type": "text", "text": briefing}, *said]
        messages[start] = messages[start].model_copy(update={"content": joined})
    taken = {tool.name for tool in request.tools if not isinstance(tool, dict)}
    tools = [{"type": "function", "function": tool} for tool in run.tools if tool["name"] not in taken]
    return request.override(messages=messages, tools=[*request.tools, *tools])


def _sent(message: AnyMessage, is_past: bool) -> AnyMessage:
    """Return a message to send, with forged tags defused, and without findings or Anthropic's thinking if it is past.

    Anthropic refuses the thinking of an earlier turn, whose briefing is no longer there.
    """
    content = without_findings(message.content) if is_past and isinstance(message, ToolMessage) else message.content
    if isinstance(message, HumanMessage | ToolMessage):
        content = _defused(content) if isinstance(content, str) else list(map(_defused, content))
    elif is_past and isinstance(content, list):
        content = [block for block in content if isinstance(block, str) or block.get("type") not in _THINKING]
    return message if content == message.content else message.model_copy(update={"content": content})


def _defused(part: Any) -> Any:
    if isinstance(part, str):
        return defused_text(part)
    return part | {"text": defused_text(part["text"])} if part.get("type") == "text" else part
