"""What an adapter may use of an agent: one turn of a framework that keeps its own history. It is not for programs."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, TypeVar

from .._layers import Erased, blocking_on_loop
from ..chat.turns import defused_text, without_findings
from . import _tools
from ._agent import AgentMemory
from ._recording import Fences

# ruff: noqa: SLF001  this module is that handle's other face

__all__ = ["ALL_TOOLS", "Run", "confine", "defused_text", "handle_from", "tools_of", "without_findings"]

T = TypeVar("T")
Tool = dict[str, Any]  # its `name`, its `description` and the JSON schema of its `parameters`

ALL_TOOLS = _tools.functions(_tools.NAMES)


def handle_from(memory: AgentMemory | Callable[[T], AgentMemory], context: T) -> AgentMemory:
    """Return a handle for one run, which shares its open turn with no other."""
    given = memory if isinstance(memory, AgentMemory) else memory(context)
    if not isinstance(given, AgentMemory):
        raise TypeError(f"the function must return an AgentMemory, not {type(given).__name__}")
    agent = copy(given)
    agent._open_turns, agent._turn = {}, None
    return agent


def tools_of(agent: AgentMemory) -> list[Tool]:
    return _tools.functions(agent._tool_names())


def confine(agent: AgentMemory) -> AgentMemory:
    """Keep an agent from reading the user's facts in their groups' memories."""
    agent._recaller.reads_groups = False
    return agent


class Run:
    """A user's message and the work on it, which may be interrupted and go on in another process.

    Its `mark` says which life of the user's memory it began in. The framework keeps that with its own state, so that a
    run which was begun before an erasure stores nothing after it.
    """

    def __init__(self, agent: AgentMemory, id: str, question: str, mark: str | None = None) -> None:
        self.mark = mark
        self.tools = tools_of(agent)
        self._agent = agent
        self._id = id
        self._question = question
        self._briefing: str | None = None

    async def briefing(self) -> str:
        """Return the same text for each call of the model, unless the memory has been erased or cleared."""
        agent = self._agent
        if self._briefing is None or (agent._turn is not None and self.mark != await self._current_mark()):
            self._briefing = await agent.briefing(self._question)
            if (turn := agent._turn) is not None:
                turn.key = agent._places.current.key_for(self._id)
                self.mark = self.mark or _mark_of(turn.fences)
                if self.mark != _mark_of(turn.fences):
                    turn.fences = None
        return self._briefing

    async def _current_mark(self) -> str | None:
        with suppress(Erased):
            return _mark_of(await self._agent._recorder.fences())
        return None

    async def call_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        await self.briefing()
        return await self._agent.call_tool(name, arguments)

    async def record(self, answers: Iterable[str], results: Iterable[tuple[str | None, object]]) -> None:
        """Keep the turn's words. `results` are its tools' names and results, which tell what it has forgotten."""
        await self.briefing()
        if (turn := self._agent._turn) is not None:
            turn.has_forgotten |= any(name == "forget" and _tools.has_forgotten(str(text)) for name, text in results)
            await self._agent.record(self._question, *filter(str.strip, answers), id=self._id)

    def blocking(self, call: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
        """Run one of its methods for a framework's synchronous runner."""
        return blocking_on_loop(self._agent._space.owner_namespace, call, *args)


def _mark_of(fences: Fences | None) -> str:
    fence, epochs = fences and fences[1], []
    while fence:
        epochs.append(f"{fence.epoch:x}")
        fence = fence.also
    return " ".join(epochs) or "erased"
