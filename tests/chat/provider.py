"""A server on 127.0.0.1 that applies each provider's rules, and the providers' own clients pointed at it."""

from contextlib import asynccontextmanager

import httpx
from aiohttp import web
from aiohttp.test_utils import TestServer
from anthropic import AsyncAnthropic
from google import genai
from openai import AsyncOpenAI

from tests.chat.messages import assistant, calls, reasoning
from tests.chat.rules import assert_valid, signature


class Provider:
    """Thinks before each answer, and calls a tool if it is told to."""

    def __init__(self):
        self.requests, self.call = [], None

    async def handle(self, request):
        body, path = await request.json(), request.path
        formats = {"completions": "openai", "responses": "openai-responses", "messages": "anthropic"}
        format = formats.get(path.rpartition("/")[2], "gemini")
        messages = body.get("messages", body.get("input", body.get("contents")))
        self.requests.append(messages)
        try:
            assert_valid(messages, format, body.get("system"))
        except AssertionError as error:
            return web.json_response({"error": {"code": 400, "message": str(error)}}, status=400)
        made = calls(format, self.call) if self.call else None
        if format == "openai":
            return web.json_response({"choices": [{"message": made[0] if made else assistant("ok")}]})
        if format == "openai-responses":
            said = {"type": "message", **assistant([{"type": "output_text", "text": "ok", "annotations": []}])}
            return web.json_response({"output": [*reasoning(format, "r"), *(made or [said])]})
        if format == "anthropic":
            thinking = {"type": "thinking", "thinking": "hm", "signature": signature(body.get("system"), messages)}
            blocks = made[0]["content"] if made else [{"type": "text", "text": "ok"}]
            return web.json_response({"type": "message", **assistant([thinking, *blocks])})
        part = {"functionCall": {"name": "f", "args": {}}} if made else {"text": "ok"}
        parts = [{"text": "hm", "thought": True}, part | {"thoughtSignature": "//79"}]
        return web.json_response({"candidates": [{"content": {"role": "model", "parts": parts}}]})

    async def ask(self, format, window, call=None):
        """The answer, as the SDK's own objects."""
        self.call = call
        if format == "openai":
            return [(await self.openai.chat.completions.create(model="m", messages=window)).choices[0].message]
        if format == "openai-responses":
            return (await self.openai.responses.create(model="m", input=window)).output
        if format == "anthropic":
            system = {"system": window.system} if window.system else {}
            return [await self.anthropic.messages.create(model="m", max_tokens=9, messages=window, **system)]
        config = {"system_instruction": window.system, "automatic_function_calling": {"disable": True}}
        answer = await self.gemini.models.generate_content(model="m", contents=window, config=config)
        return [answer.candidates[0].content]


@asynccontextmanager
async def serving():
    provider, app = Provider(), web.Application()
    app.router.add_post("/{path:.*}", provider.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        url = str(server.make_url(""))
        options = {"base_url": url, "httpx_async_client": httpx.AsyncClient()}  # its aiohttp client raises a warning
        gemini = genai.Client(api_key="none", vertexai=False, http_options=options)
        async with (
            AsyncOpenAI(api_key="none", base_url=url, max_retries=0) as provider.openai,
            AsyncAnthropic(api_key="none", base_url=url, max_retries=0) as provider.anthropic,
            options["httpx_async_client"],
            gemini.aio as provider.gemini,
        ):
            yield provider
        gemini.close()
