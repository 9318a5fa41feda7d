import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.audit import audit
from tests.chat.messages import FORMATS, assert_valid, assistant, calls, reasoning, result, system, user
from tieredmem import TieredMemory
from tieredmem.chat import Conversation, drop_near_duplicates

KINDS = ["user"] * 4 + ["reply", "call", "result", "round"] * 2 + ["reasoning", "system", "stray", "delete", "compact"]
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
        text, ids = f"{number}." + "x" * size, [f"c{number}.{n}" for n in range(1 + size % 3)]
        if kind == "call":
            unanswered += ids
        if kind == "compact":
            await chat.compact(keep=size % 5)
        if kind == "delete" and added:
            await chat.delete(id=added.pop(size % len(added))[0])
        messages = {
            "user": [user(text)],
            "reply": [assistant(text)],
            "system": [system(text)],
            "reasoning": reasoning(format, text),
            "call": calls(format, *ids),
            "round": [*reasoning(format, text), *calls(format, *ids), *(result(format, id) for id in ids)],
            "stray": [result(format, text)],
        }.get(kind, [])
        if kind == "result" and unanswered:
            messages = [result(format, unanswered.pop(size % len(unanswered)), text)]
        added += zip(await chat.add(*messages, importance=importance), messages, strict=True)
    return [message for _, message in added]


@settings(max_examples=max(300, settings().max_examples))
@given(steps, options)
def test_any_history_format_and_limit_gives_a_valid_window_within_budget(history, options):
    async def check():
        async with TieredMemory(":memory:", registry=None) as mem:
            added = await build(mem, options["format"], history)
            chat = Conversation(mem, count_tokens=len, **options)
            window, stats = await chat.window(), await chat.stats()
            assert await chat.history() == added
            assert_valid(window, options["format"])
            said = [m for m in window if m.get("role") != "system" and "They talked." not in json.dumps(m)]
            assert len({json.dumps(message) for message in said}) == len(said)
            assert all(message in added for message in said if "tool_result" not in json.dumps(message))
            if options["max_messages"] is not None:
                assert len(said) <= options["max_messages"]
            if options["max_tokens"] is not None and stats.tokens > options["max_tokens"]:
                assert said == [] or (window.overflowed and len(said) == 1), "only what must stay may exceed it"
            assert stats.tokens >= sum(len(m["content"]) for m in window if isinstance(m.get("content"), str))
            asked = [message for message in added if message.get("role") == "user" and type(message["content"]) is str]
            if asked and options["max_messages"] != 0 and not (options["select"] or await chat.summary()):
                assert asked[-1] in window
            audit(mem)
            await mem.close()
            await mem.open()
            assert await chat.window() == window, "the tiers made a difference"

    asyncio.run(check())
