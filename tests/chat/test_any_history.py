import asyncio
import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.audit import audit
from tests.chat.messages import FORMATS, calls, paragraphs, reasoning, result, said
from tests.chat.rules import assert_fits_any_template, assert_valid
from tieredmem import TieredMemory
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation, drop_near_duplicates

KINDS = ["user"] * 4 + ["reply", "call", "result", "round"] * 2 + ["reasoning", "system", "stray", "delete", "compact"]
KINDS += ["giant", "switch", "blank", "renumbered"]
steps = st.lists(
    st.tuples(st.sampled_from(KINDS), st.integers(0, 40), st.sampled_from([0.5, 0.5, 0.5, 0.7])), max_size=60
)
options = st.fixed_dictionaries(
    {
        "format": st.sampled_from(FORMATS),
        "system": st.sampled_from([None, "Be brief."]),
        "max_messages": st.none() | st.integers(0, 12),
        "max_tokens": st.none() | st.integers(1, 900),
        "cut_step": st.sampled_from([0.0, 0.0, 0.5]),
        "select": st.sampled_from([None, None, None, drop_near_duplicates, lambda messages: messages[::2]]),
    }
)


async def llm(_prompt):
    return "They talked."


async def build(space, format, history):
    chat, unanswered, added = Conversation(space, format=format, llm=llm), [], []
    for number, (kind, size, importance) in enumerate(history):
        text, ids = f"{number}." + "x" * size, [f"c{number}-{n}" for n in range(1 + size % 3)]
        if kind == "switch":
            format = FORMATS[size % len(FORMATS)]
            chat = Conversation(space, format=format, llm=llm)
        if kind == "call":
            unanswered += ids
        if kind == "compact":
            await chat.compact(keep=size % 5)
        if kind == "delete" and added:
            await chat.delete(id=added.pop(size % len(added))[0])
        messages = {
            "user": [said(format, "user", text)],
            "reply": [said(format, "assistant", text)],
            "system": [said(format, "system", text)],
            "reasoning": reasoning(format, text),
            "call": calls(format, *ids),
            "round": [*reasoning(format, text), *calls(format, *ids), *(result(format, id) for id in ids)],
            "giant": [*calls(format, *ids), *(result(format, id, text * 200) for id in ids)],
            "blank": [said(format, "assistant", " " * (size % 2))] * (format != "gemini" or not size % 2),
            "renumbered": [*calls(format, "0"), result(format, "0", text)],
            "stray": [result(format, text)],
        }.get(kind, [])
        if kind == "result" and unanswered:
            messages = [result(format, unanswered.pop(size % len(unanswered)), text)]
        added += zip(await chat.add(*messages, importance=importance), messages, strict=True)
    return [message for _, message in added]


@settings(max_examples=max(300, settings().max_examples))
@given(steps, st.none() | st.sampled_from(FORMATS), options)
@example(  # a selection leaves reasoning between a call and its result
    [("user", 30, 0.5), ("call", 32, 0.7), ("round", 36, 0.5), ("round", 34, 0.7), ("user", 7, 0.5), ("reply", 16, 0.7),
     ("result", 22, 0.7), ("reply", 2, 0.5), ("stray", 12, 0.7), ("compact", 32, 0.5), ("stray", 4, 0.7),
     ("round", 26, 0.7)],
    None,
    {"format": "openai-responses", "max_messages": None, "max_tokens": None, "select": lambda each: each[::2]},
)  # fmt: skip
def test_any_history_format_and_limit_gives_a_valid_window_within_budget(history, source, options):
    async def check():
        async with TieredMemory(":memory:", registry=None) as mem:
            added = await build(mem, source or options["format"], history)
            chat = Conversation(mem, count_tokens=len, **options)
            window, stats = await chat.window(), await chat.stats()
            assert await chat.history() == added
            assert_valid(window, options["format"])
            assert_fits_any_template(window)
            format, sent = options["format"], json.dumps(window)
            kept = [m for m in window if m.get("role") != "system"]
            own = [text for text in paragraphs(window) if re.fullmatch(r"\d+\.x*", text)]
            if not any(kind == "renumbered" for kind, _, _ in history):
                assert len(set(own)) == len(own), "no message is sent twice"
            assert all(json.dumps(text)[:-1] in json.dumps(added) for text in own)
            is_converted = source not in (None, format) or any(kind == "switch" for kind, _, _ in history)
            if options["max_messages"] is not None and not is_converted:
                assert len(kept) <= max(options["max_messages"], "They talked." in sent)
            if options["max_tokens"] is not None and stats.tokens > options["max_tokens"]:
                assert kept == [] or (window.overflowed and len(kept) == 1), "only what must stay may exceed it"
            assert stats.tokens >= sum(len(m["content"]) for m in window if isinstance(m.get("content"), str))
            asked = [m.get("content") or m["parts"][0].get("text") for m in added if m.get("role") == "user"]
            asked = [text for text in asked if type(text) is str]
            if asked and options["max_messages"] != 0 and not (options["select"] or await chat.summary()):
                assert asked[-1] in paragraphs(window)
            for dialect in ("mistral", "deepseek"):
                assert_valid(await Conversation(mem, **options | {"format": dialect}).window(), dialect)
            audit(mem)
            await mem.close()
            await mem.open()
            assert await chat.window() == window, "the tiers made a difference"

    asyncio.run(check())


@settings(max_examples=max(100, settings().max_examples))
@given(steps, st.sampled_from(FORMATS), st.sampled_from(FORMATS), st.integers(250, 3000))
def test_any_history_gives_a_context_that_any_template_takes_within_budget(history, source, format, max_tokens):
    async def check():
        async with TieredMemory(":memory:", registry=None) as mem:
            await build(mem, source, history)
            agent = AgentMemory(mem, system="Be brief.", format=format, max_tokens=max_tokens, count_tokens=len)
            await agent.facts.remember_many({"text": f"Tea {n}", "importance": n / 10} for n in range(1, 11))
            window = await agent.context("Tea?")
            assert_valid(window, format)
            assert_fits_any_template(window)
            assert paragraphs(window)[-1] == "Tea?" and paragraphs(window)[-2].startswith("<now>")
            assert window.overflowed or len("".join(paragraphs(window))) + 4 * len(window) <= max_tokens

    asyncio.run(check())


@pytest.mark.heavy
@settings(max_examples=15)
@given(steps, st.sampled_from(FORMATS), options)
def test_the_providers_own_clients_send_any_window(history, source, options):
    from tests.chat.provider import serving

    async def check():
        async with TieredMemory(":memory:", registry=None) as mem, serving() as provider:
            await build(mem, source, [*history, ("user", 0, 0.5)])
            for format in FORMATS:
                if window := await Conversation(mem, count_tokens=len, **options | {"format": format}).window():
                    assert await provider.ask(format, window)

    asyncio.run(check())
