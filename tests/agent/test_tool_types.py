import pytest
from anthropic.types import ToolParam
from google.genai import types
from openai.types.chat import ChatCompletionFunctionTool
from openai.types.responses import FunctionTool

from tieredmem.agent import AgentMemory


def anthropic_names(tool):
    assert ToolParam.__required_keys__ <= tool.keys() <= ToolParam.__annotations__.keys()
    assert tool["input_schema"]["type"] == "object"
    return [tool["name"]]


NAMES = {
    "openai": lambda tool: [ChatCompletionFunctionTool.model_validate(tool).function.name],
    "openai-responses": lambda tool: [FunctionTool.model_validate(tool).name],
    "anthropic": anthropic_names,
    "gemini": lambda tool: [each.name for each in types.Tool.model_validate(tool).function_declarations],
}


@pytest.mark.parametrize("format", NAMES)
async def test_the_providers_types_accept_the_tools_that_the_mode_allows(mem, format):
    def names(space=mem, **settings):
        return [name for tool in AgentMemory(space, format=format, **settings).tools() for name in NAMES[format](tool)]

    assert names() == ["search_memory", "remember", "forget"]
    assert names(long_term="read") == names(mem.namespace(readonly=True)) == ["search_memory"]
    assert (names(long_term="write"), names(long_term="off")) == (["remember"], [])
