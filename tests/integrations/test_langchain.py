import asyncio
import enum
import io
import json

import pytest
from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, Generation
from langchain_tests.integration_tests.cache import AsyncCacheTestSuite
from langsmith import tracing_context
from pydantic import AliasPath, BaseModel, Field, computed_field, field_validator

from tests.fakes import listed
from tests.integrations.test_langgraph_values import VALUES
from tieredmem.integrations.langchain import TieredCache

ANSWER = [Generation(text="answer")]


@pytest.fixture(autouse=True)
def no_tracing():
    with tracing_context(enabled=False):
        yield


class TestStandardSuite(AsyncCacheTestSuite):
    @pytest.fixture
    async def cache(self, mem):
        return TieredCache(mem)


def model(memory, next_response=0):
    return FakeListChatModel(responses=["first", "second"], i=next_response, cache=TieredCache(memory))


async def test_model_is_not_called_again_after_a_restart(make):
    async with make() as memory:
        assert (await model(memory).ainvoke("hi")).content == "first"
    restarted = model(make(), next_response=1)
    assert [(await restarted.ainvoke(prompt)).content for prompt in ("hi", "other")] == ["first", "second"]


async def test_messages_come_back_whole(mem):
    message = AIMessage(
        [{"type": "text", "text": "hi"}],
        id="1",
        tool_calls=[{"name": "f", "args": {"lc": 1, "type": "constructor", "id": ["os", "system"]}, "id": "c"}],
        usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
    )
    answer = [ChatGeneration(message=message, generation_info={"n": 1}), ChatGeneration(message=AIMessageChunk("a"))]
    await TieredCache(mem).aupdate("p", "m", answer)
    assert await TieredCache(mem).alookup("p", "m") == answer


class Aliased(BaseModel):
    name: str = Field(alias="fullName")


class OneWay(BaseModel):
    name: str = Field(validation_alias="in", serialization_alias="out")
    city: str = Field("", validation_alias=AliasPath("home", "city"))
    friends: list[Aliased] = []


class Computed(BaseModel, extra="forbid"):
    price: int

    @computed_field
    def double(self) -> int:
        return 2 * self.price


class Converted(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return 100 * euros


@pytest.mark.parametrize(
    ("schema", "data", "in_text"),
    [
        *((Aliased, {"fullName": "Ann"}, in_text) for in_text in (True, False)),
        (OneWay, {"in": "Ann", "home": {"city": "Oslo"}, "friends": [{"fullName": "Bo"}]}, False),
        (Computed, {"price": 2}, False),
        (Converted, {"cents": 2}, True),
    ],
)
async def test_structured_output_from_a_hit_equals_the_first_answer(make, schema, data, in_text):
    first = schema(**data)
    reply = AIMessage(json.dumps(data) if in_text else "", additional_kwargs={"parsed": first})
    await GenericFakeChatModel(messages=iter([reply]), cache=TieredCache(make())).ainvoke("hi")
    hit = await GenericFakeChatModel(messages=iter([]), cache=TieredCache(make())).ainvoke("hi")
    assert schema(**hit.additional_kwargs["parsed"]) == first  # what langchain-openai's parser does with a dict
    assert reply.additional_kwargs["parsed"] is first


async def test_providers_own_types_are_kept_as_json(mem):
    reason = enum.Enum("Reason", {"STOP": "stop"}).STOP
    await TieredCache(mem).aupdate("p", "m", [Generation(text="a", generation_info={"reason": reason})])
    assert (await TieredCache(mem).alookup("p", "m"))[0].generation_info == {"reason": "stop"}


async def test_a_providers_own_type_leaves_the_values_beside_it_exact(make):
    reason = enum.Enum("Reason", {"STOP": "stop"}).STOP
    message = AIMessage("a", response_metadata={"reason": reason, "all": VALUES})
    await TieredCache(make()).aupdate("p", "m", [ChatGeneration(message=message, generation_info={reason: (reason,)})])
    (found,) = await TieredCache(make()).alookup("p", "m")
    assert repr(found.message.response_metadata) == repr({"reason": "stop", "all": VALUES})
    assert found.generation_info == {"stop": ("stop",)}


async def test_odd_prompts_stay_apart(mem):
    cache, pairs = TieredCache(mem), [("", ""), ("ab", "c"), ("b", "ca"), ("a", "bc"), ("鸭" * 9999, "\0\ud800")]
    await asyncio.gather(*(cache.aupdate(*pair, [Generation(text=str(n))]) for n, pair in enumerate(pairs)))
    assert [(await cache.alookup(*pair))[0].text for pair in pairs] == list("01234")


async def test_keys_do_not_identify_a_prompt(mem):
    keys = []
    for user in (mem.namespace(1), mem.namespace(2)):
        await TieredCache(user).aupdate("p", "m", ANSWER)
        keys.append(set(await listed(user.namespace("llm-cache").keys())))
    assert keys[0] & keys[1] == {"salt"}


async def test_responses_expire(mem, clock):
    cache = TieredCache(mem, ttl=60)
    await cache.aupdate("p", "m", ANSWER)
    clock.advance(59)
    assert await cache.alookup("p", "m") == ANSWER
    clock.advance(2)
    assert await cache.alookup("p", "m") is None
    with pytest.raises(ValueError, match="ttl"):
        TieredCache(mem, ttl=0)


async def test_another_workers_response_is_a_hit_at_once(make):
    ours, theirs = TieredCache(make()), TieredCache(make())
    for prompt in "abc":
        assert await ours.alookup(prompt, "m") is None
        await theirs.aupdate(prompt, "m", ANSWER)
        assert await ours.alookup(prompt, "m") == ANSWER


async def test_clear_leaves_the_programs_own_keys(mem):
    await mem.set("mine", 1)
    await TieredCache(mem).aclear()
    assert await mem.get("mine") == 1


async def test_cache_is_exported_and_erased(mem, path):
    user, file = mem.namespace("user", 1), io.BytesIO()
    await TieredCache(user).aupdate("p", "m", [Generation(text="marker")])
    await user.export(file)
    await user.erase()
    assert await TieredCache(user).alookup("p", "m") is None
    assert not any(b"marker" in each.read_bytes() for each in path.parent.iterdir())
    await user.import_(io.BytesIO(file.getvalue()))
    assert await TieredCache(user).alookup("p", "m") == [Generation(text="marker")]


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_calls_that_an_erasure_overtakes_store_nothing(mem, make, durable, elsewhere):
    asked, go_on = asyncio.Barrier(3), asyncio.Event()

    class Slow(FakeListChatModel):
        async def _agenerate(self, messages, **settings):
            if not go_on.is_set():
                await asked.wait()
                await go_on.wait()
            return self._generate(messages)

    user = mem.namespace("user", 1)
    chat = Slow(responses=["old", "old", "new", "newer"], cache=TieredCache(user, durable=durable))
    calls = asyncio.gather(chat.ainvoke("hi"), chat.ainvoke("hi"))
    await asked.wait()
    await (make() if elsewhere else mem).namespace("user", 1).erase()
    go_on.set()

    assert [answer.content for answer in await calls] == ["old", "old"]
    assert [(await chat.ainvoke("hi")).content for _ in range(2)] == ["new", "new"]


async def test_a_read_only_cache_looks_up(mem):
    await TieredCache(mem).aupdate("p", "m", ANSWER)
    cache = TieredCache(mem.namespace(readonly=True))
    assert [await cache.alookup(prompt, "m") for prompt in ("p", "other")] == [ANSWER, None]


async def test_synchronous_calls_work_on_any_thread(mem):
    chat = model(mem)
    assert [(await asyncio.to_thread(chat.invoke, "hi")).content for _ in range(2)] == ["first", "first"]
    assert chat.invoke("hi").content == "first"
