"""The providers' own response objects go in, and what comes out is checked against their request types."""

from anthropic.types import Message, MessageParam
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseReasoningItem
from pydantic import TypeAdapter

from tests.chat.messages import assistant, calls, result, user
from tests.chat.rules import assert_valid
from tieredmem.chat import Conversation


async def test_openai_chat(mem):
    chat, call = Conversation(mem), calls("openai", "c")[0]
    await chat.add(user("go"), ChatCompletionMessage.model_validate(call), result("openai", "c"))
    await chat.add(ChatCompletionMessage(role="assistant", content="ok", tool_calls=[]), user("more"))
    await chat.add(ChatCompletionMessage(role="assistant", content=None, refusal="no"))
    window = await chat.window()
    assert window[:4] == [user("go"), call, result("openai", "c"), assistant("ok")]
    assert window[5]["content"] == [{"type": "refusal", "refusal": "no"}]
    assert (await chat.history())[3]["tool_calls"] == []


async def test_openai_responses(mem):
    chat = Conversation(mem, format="openai-responses")
    text = {"type": "output_text", "text": "ok", "annotations": []}
    output = [
        ResponseReasoningItem(id="r", type="reasoning", summary=[], encrypted_content="abc"),
        ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text]),
        ResponseFunctionToolCall(type="function_call", call_id="c", name="f", arguments="{}"),
    ]
    await chat.add(user("go"))
    await chat.add(output)
    assert await chat.window() == [user("go"), output[0].to_dict(), output[1].to_dict()]
    await chat.add(result("openai-responses", "c"))
    assert len(await chat.window()) == 5


async def test_anthropic(mem):
    chat = Conversation(mem, format="anthropic")
    blocks = [{"type": "thinking", "thinking": "hm", "signature": "s"}, *calls("anthropic", "c")[0]["content"]]
    usage = {"input_tokens": 1, "output_tokens": 1}
    response = Message(id="m", type="message", role="assistant", model="m", usage=usage, content=blocks)
    for reply in (response, assistant(response.content)):
        await chat.clear()
        await chat.add(user("go"), reply, result("anthropic", "c"), assistant([]))
        window = await chat.window()
        assert window == [user("go"), assistant(blocks), result("anthropic", "c")]
        assert_valid(window, "anthropic")
        TypeAdapter(list[MessageParam]).validate_python(window)
