"""The official clients, against an endpoint on 127.0.0.1."""

from typing import get_args

import pytest
from anthropic import Anthropic
from anthropic.types import StopReason
from openai import OpenAI

from tests.models.endpoint import completion, message
from tieredmem import ModelError
from tieredmem.chat import Conversation
from tieredmem.models import AnthropicLLM, OpenAILLM

pytestmark = pytest.mark.sqlite_only

EARLY = sorted(set(get_args(StopReason)) - {"end_turn", "stop_sequence"})


async def assert_the_summary_outlives(bad, cause, mem, endpoint, llm, good):
    chat = Conversation(mem, llm=llm)
    endpoint.answer = lambda _: good("Likes tea.")
    await chat.add({"role": "user", "content": "I like tea"})
    assert await chat.compact(keep=0) == "Likes tea."
    endpoint.answer = lambda _: bad
    await chat.add({"role": "user", "content": "and cake"})
    with pytest.raises(ModelError, match=cause) as raised:
        await chat.compact(keep=0)
    assert "private" not in str(raised.value)
    endpoint.answer = lambda _: good("Likes both.")
    assert await chat.compact(keep=0) == "Likes both."
    prompt = endpoint.requests[-1]["messages"][0]["content"]
    assert "Likes tea." in prompt and "and cake" in prompt and "private" not in prompt


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (completion("private", "length"), "length"),
        (completion("private", "content_filter"), "content_filter"),
        (completion("private", "model_length"), "model_length"),  # Mistral
        (completion("private", "abort"), "abort"),  # vLLM
        (completion("private", "insufficient_system_resource"), "insufficient"),  # DeepSeek
        (completion(None, refusal="private"), "refusal"),
        ({"choices": []}, "no answer"),
    ],
)
async def test_an_unfinished_completion_replaces_no_summary(mem, endpoint, openai, bad, cause):
    await assert_the_summary_outlives(bad, cause, mem, endpoint, OpenAILLM("large", openai), completion)


@pytest.mark.parametrize("reason", EARLY)
async def test_an_unfinished_message_replaces_no_summary(mem, endpoint, anthropic, reason):
    llm = AnthropicLLM("large", anthropic)
    await assert_the_summary_outlives(message("private", reason), reason, mem, endpoint, llm, message)


@pytest.mark.parametrize("reason", ["stop", "STOP", "eos", "eos_token", "stop_sequence", None])
async def test_a_compatible_server_may_end_in_its_own_words(endpoint, openai, reason):
    endpoint.answer = lambda _: completion("Hello.", reason)
    assert await OpenAILLM("large", openai, temperature=0)("hi") == "Hello."
    assert endpoint.requests == [{"model": "large", "temperature": 0, "messages": [{"role": "user", "content": "hi"}]}]


async def test_an_answer_in_mistrals_chunks_is_its_text(endpoint, openai):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    endpoint.answer = lambda _: completion([thinking, {"type": "text", "text": "Hello."}])
    assert await OpenAILLM("large", openai)("hi") == "Hello."


async def test_anthropic_gets_the_limit_that_it_requires_and_the_options(endpoint, anthropic):
    endpoint.answer = lambda _: message("Hello.", "stop_sequence")
    assert await AnthropicLLM("large", anthropic)("hi") == "Hello."
    await AnthropicLLM("large", anthropic, max_tokens=9, system="Be brief.")("hi")
    request = {"model": "large", "messages": [{"role": "user", "content": "hi"}]}
    assert endpoint.requests == [request | {"max_tokens": 4096}, request | {"max_tokens": 9, "system": "Be brief."}]


@pytest.mark.parametrize(("llm", "blocking"), [(OpenAILLM, OpenAI), (AnthropicLLM, Anthropic)])
def test_a_synchronous_client_is_refused(endpoint, llm, blocking):
    with endpoint.client(blocking) as client, client, pytest.raises(TypeError, match="synchronous"):
        llm("large", client)
