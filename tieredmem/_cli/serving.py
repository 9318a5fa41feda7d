"""The command that serves one namespace's long-term memory over the Model Context Protocol."""

from argparse import Namespace as Arguments
from typing import Any

from .._api.memory import TieredMemory
from .._extras import needs_extra
from .._version import __version__
from ..errors import TieredMemError
from .terminal import Terminal

_INSTRUCTIONS = (
    "This is the user's long-term memory. Call briefing when a conversation begins, and remember what will matter in "
    "later ones."
)
_BRIEFING = {
    "name": "briefing",
    "description": "Recall what matters most about this user, and what bears on their message. Call it first.",
    "parameters": {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What the user has just said."}},
    },
}
_READING = ("briefing", "search_memory")


async def mcp(memory: TieredMemory, args: Arguments, _terminal: Terminal) -> None:
    """Serve a namespace's long-term memory to an MCP client, on standard input and output."""
    with needs_extra("mcp"):
        from mcp import types
        from mcp.server import Server
        from mcp.server.stdio import stdio_server

        from ..agent import AgentMemory
        from ..agent.runs import confine, tools_of

    namespace = memory.namespace(*args.segments, readonly=args.readonly)

    def agent() -> AgentMemory:
        """Return a new, confined agent memory for the namespace.

        Each call gets a handle of its own, since a client does not say where a turn begins.
        """
        return confine(AgentMemory(namespace, language=args.language, timezone=args.timezone))

    tools = [
        types.Tool(
            name=each["name"],
            description=each["description"],
            input_schema=each["parameters"],
            annotations=types.ToolAnnotations(
                read_only_hint=each["name"] in _READING,
                destructive_hint=each["name"] == "forget",
                open_world_hint=False,
            ),
        )
        for each in (_BRIEFING, *tools_of(agent()))
    ]

    async def answer(name: str, arguments: dict[str, Any]) -> str:
        if name not in (names := [tool.name for tool in tools]):
            return f"Error: there is no such tool. The memory tools are: {', '.join(names)}."
        if name != "briefing":
            return await agent().call_tool(name, arguments)
        if arguments.keys() - {"query"} or not isinstance(query := arguments.get("query", ""), str):
            return "Error: briefing takes only query, a string."
        return await agent().briefing(query)

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text = await answer(params.name, params.arguments or {})
        except TieredMemError as error:
            text = f"Error: {error}"
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=text.startswith("Error:"))

    server = Server(
        "tieredmem", version=__version__, instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())
