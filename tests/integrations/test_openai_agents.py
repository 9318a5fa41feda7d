import asyncio

import pytest
from agents import (
    Agent,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    Session,
    SessionSettings,
    SQLiteSession,
    function_tool,
)
from agents.testing import ScriptedModel, assistant_message, function_call

from tests.fakes import Rig, turns
from tests.integrations.test_langgraph_values import VALUES
from tests.integrations.traces import exported, in_files
from tieredmem import EncodeError, StoreError
from tieredmem.integrations.openai_agents import TieredSession

USER, REPLY = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}


def call(id, kind="function_call"):
    return {"type": kind, "call_id": id, "name": "stock", "arguments": "{}"}


def output(id, kind="function_call"):
    return {"type": f"{kind}_output", "call_id": id, "output": "3"}


@function_tool
async def stock() -> str:
    return "3"


def shop(*steps, tools=(stock,)):
    return Agent("shop", model=ScriptedModel(steps), tools=list(tools))


def looking_up(**options):
    return shop([function_call("stock", {}, call_id="c1")], [assistant_message("Three")], **options)


async def run(agent, given, session, **config):
    return await Runner.run(agent, given, session=session, run_config=RunConfig(tracing_disabled=True, **config))


@pytest.mark.parametrize("durable", [True, False])
async def test_after_a_restart_the_model_gets_what_the_sdks_own_session_gives_it(make, durable):
    async with make() as memory:
        await run(looking_up(), "Any tea?", TieredSession(memory, "s", durable=durable))
    session, ours, theirs = TieredSession(make(), session_id="s"), shop([]), shop([])
    await run(ours, "Two, please", session)
    reference = SQLiteSession("s")
    await run(looking_up(), "Any tea?", reference)
    await run(theirs, "Two, please", reference)
    expected = await reference.get_items()
    reference.close()
    assert isinstance(session, Session)
    assert len(ours.model.first_call.input) == 5 and ours.model.first_call.input == theirs.model.first_call.input
    assert await session.get_items() == expected


async def test_a_streamed_run_is_stored(mem):
    session = TieredSession(mem)
    result = Runner.run_streamed(looking_up(), "Any tea?", session=session, run_config=RunConfig(tracing_disabled=True))
    assert [event async for event in result.stream_events()]
    assert await session.get_items() == result.to_input_list()


@pytest.mark.parametrize("durable", [True, False])
async def test_workers_take_turns_in_one_session(make, durable):
    sessions = [TieredSession(make(flush_interval=3600), durable=durable) for _ in range(2)]
    for turn in range(6):
        await run(agent := shop([assistant_message("Yes")]), "Hi", sessions[turn % 2])
        assert len(agent.model.first_call.input) == 2 * turn + 1


async def test_items_come_back_exactly(make):
    items = [
        USER,
        THOUGHT,
        call("unanswered"),
        {"type": "from_the_future", "z": None, "a": [1.0, True, 2**70, "\ud800"]},
    ]
    items += [REPLY] * 600
    await TieredSession(make()).add_items(items)
    session = TieredSession(make())
    (await session.get_items())[0]["content"] = "changed"
    assert repr(await session.get_items()) == repr(items)


async def test_a_session_that_release_1_stored_reads_whole(make):
    items = [USER, THOUGHT, call("a") | {"created_by": "x"}, output("a"), REPLY, call("unanswered")]
    await make().namespace("user", 42, "openai-agents").log("default").append(*items, durable=True)
    assert await TieredSession(make().namespace("user", 42)).get_items() == items


async def test_a_bad_item_stores_none_of_its_call(mem):
    session = TieredSession(mem)
    with pytest.raises(EncodeError, match=r"builtins\.object"):
        await session.add_items([USER, {"content": object()}])
    assert await session.get_items() == []


async def test_concurrent_pops_give_each_item_once(make):
    sessions = [TieredSession(make()) for _ in range(2)]
    await sessions[0].add_items([{"n": n} for n in range(20)])
    popped = await asyncio.gather(*(sessions[n % 2].pop_item() for n in range(21)))
    assert sorted(-1 if item is None else item["n"] for item in popped) == list(range(-1, 20))


async def test_clearing_leaves_other_sessions(mem):
    for name in ("a", "ab"):
        await TieredSession(mem, name).add_items([USER])
    await TieredSession(mem, "a").clear_session()
    assert [await TieredSession(mem, name).get_items() for name in ("a", "ab")] == [[], [USER]]


@pytest.mark.parametrize(
    ("items", "sizes"),
    [
        ([USER, call("a"), output("a"), REPLY], [1, 1, 3, 4]),
        ([USER, THOUGHT, REPLY, call("a"), output("a"), REPLY], [1, 1, 3, 4, 5, 6]),
        ([USER, THOUGHT, call("a", "computer_call"), output("a", "computer_call"), REPLY], [1, 1, 1, 4, 5]),
        (
            [
                USER,
                {"type": "mcp_approval_request", "id": "a"},
                {"type": "mcp_approval_response", "approval_request_id": "a"},
            ],
            [0, 2, 3],
        ),
        ([USER, call("a"), output("a"), call("a"), output("a")], [0, 2, 2, 4, 5]),
        ([USER, call("a")], [1, 2]),
    ],
)
async def test_a_given_limit_is_exact_and_the_sessions_own_orphans_nothing(mem, items, sizes):
    await TieredSession(mem, durable=False).add_items(items)
    for limit, size in enumerate([0, *sizes, len(items)]):
        session = TieredSession(mem, session_settings={"limit": limit})
        assert await session.get_items(limit) == items[max(0, len(items) - limit) :]
        assert await session.get_items() == items[len(items) - size :]


async def test_a_late_output_does_not_cost_the_turns_before_it(mem):
    session = TieredSession(mem, session_settings={"limit": 4})
    await session.add_items([USER, call("slow"), USER, REPLY, output("slow"), REPLY])
    assert await session.get_items() == [USER, REPLY, REPLY]


async def test_an_answer_that_is_cut_off_from_its_reasoning_is_replayed_without_ids(mem):
    session, later = TieredSession(mem, session_settings={"limit": 4}), REPLY | {"id": "msg_2"}
    await session.add_items([THOUGHT, REPLY | {"id": "msg_1"}, call("a") | {"id": "fc_1"}, output("a"), later])
    assert await session.get_items() == [REPLY, call("a"), output("a"), later]
    assert (await session.get_items(4))[0]["id"] == "msg_1"


@pytest.mark.parametrize("write", ["add", "add in a run", "pop", "clear"])
async def test_a_cancelled_write_has_landed_when_its_caller_hears(make, write):
    memory, other = make(), TieredSession(make())
    session, run = TieredSession(memory), {"wrapper": RunContextWrapper(None)} if "run" in write else {}
    await session.add_items([USER, USER])
    await session.get_items(**run)
    pause = Rig.of(memory).pause("commit")
    calls = {"pop": session.pop_item, "clear": session.clear_session}
    task = asyncio.create_task(calls[write]() if write in calls else session.add_items([REPLY], **run))
    await pause.reached.wait()
    for _ in range(2):
        task.cancel()
        await turns()
    assert not task.done()
    pause.resume()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await other.get_items() == {"pop": [USER], "clear": []}.get(write, [USER, USER, REPLY])


async def test_a_run_cancelled_while_it_writes_is_stored_once_when_retried(make):
    memory, pauses = make(), asyncio.Queue()

    @function_tool(needs_approval=True)
    async def pay() -> str:
        pauses.put_nowait(Rig.of(memory).pause("commit"))
        return "paid"

    agent = shop([function_call("pay", {}, call_id="p")], [assistant_message("Done")], tools=[pay])
    session = TieredSession(memory)
    state = (paused := await run(agent, "Buy", session)).to_state()
    state.approve(paused.interruptions[0])
    cancelled = asyncio.create_task(run(agent, state, session))
    pause = await pauses.get()
    await pause.reached.wait()
    cancelled.cancel()
    await turns(20)
    assert not cancelled.done()
    pause.resume()
    await asyncio.wait([cancelled])
    assert cancelled.cancelled() and (await run(agent, state, session)).final_output == "Done"
    kinds = [item.get("role") or item["type"] for item in await session.get_items()]
    assert kinds == ["user", "function_call", "function_call_output", "assistant"]


@pytest.mark.parametrize("where", ["session", "session, with a callback", "run"])
async def test_the_model_never_gets_an_orphaned_output(mem, where):
    await run(looking_up(), "Any tea?", TieredSession(mem))
    session = TieredSession(mem, session_settings=None if where == "run" else {"limit": 2})
    config = {
        "session": {},
        "session, with a callback": {"session_input_callback": lambda history, new: history + new},
        "run": {"session_settings": SessionSettings(limit=2)},
    }
    await run(agent := shop([]), "Two, please", session, **config[where])
    assert [item.get("role") for item in agent.model.first_call.input] == ["assistant", "user"]


async def test_the_runner_recovers_from_a_write_whose_outcome_it_missed(mem):
    class Unlucky(TieredSession):
        fails = False

        async def add_items(self, items, *, wrapper=None):
            await super().add_items(items, wrapper=wrapper)
            if self.fails:
                self.fails = False
                raise StoreError("the reply was lost")

    @function_tool(needs_approval=True)
    async def pay() -> str:
        return "paid"

    calls = [function_call("pay", {}, call_id="p"), function_call("stock", {}, call_id="s")]
    agent, session = shop(calls, [assistant_message("Done")], tools=[pay, stock]), Unlucky(mem)
    state = (paused := await run(agent, "Buy", session)).to_state()
    state.approve(paused.interruptions[0])
    session.fails = True
    with pytest.raises(StoreError):
        await run(agent, state, session)
    assert (await run(agent, state, session)).final_output == "Done"
    assert [item["output"] for item in await session.get_items() if "output" in item] == ["3", "paid"]


async def test_a_run_that_began_before_an_erasure_stores_nothing_after_it(make, mem, path, tmp_path):
    user = mem.namespace("user", 42)

    @function_tool(name_override="stock")
    async def erasing() -> str:
        assert "secret" in await exported(user, tmp_path)
        await user.erase()
        return "secret"

    session = TieredSession(make().namespace("user", 42))
    assert (await run(looking_up(tools=[erasing]), "secret", session)).final_output == "Three"
    assert await session.get_items() == [] and not in_files(path, "secret")
    await run(shop([assistant_message("Hello")]), "Hi", session)
    assert len(await session.get_items()) == 2


@pytest.mark.parametrize("meanwhile", ["erased", "erased and used again", "used"])
@pytest.mark.parametrize("nested", [False, True])
async def test_a_paused_run_is_stored_only_if_its_history_still_is(make, mem, path, meanwhile, nested):
    @function_tool(name_override="stock", needs_approval=True)
    async def guarded() -> str:
        return "secret"

    agent = looking_up(tools=[guarded])
    if nested:
        asking = function_call("ask", {"input": "Any tea?"}, call_id="outer")
        agent = shop([asking], [assistant_message("Three")], tools=[agent.as_tool("ask", "Asks")])
        agent.name = "front"
    session = TieredSession(mem.namespace("user", 42))
    saved = (await run(agent, "Any tea?", session)).to_state().to_string()
    if "erased" in meanwhile:
        await mem.namespace("user", 42).erase()
    if "used" in meanwhile:
        await session.add_items([USER, REPLY] * 20)
    before = await session.get_items()

    state = await RunState.from_string(agent, saved)
    state.approve(state.get_interruptions()[0])
    assert (await run(agent, state, TieredSession(make().namespace("user", 42)))).final_output == "Three"
    added = [item["type"] for item in (await session.get_items())[len(before) :]]
    assert added == ([] if "erased" in meanwhile else ["function_call_output", "message"])
    assert "erased" not in meanwhile or not in_files(path, "secret")


async def test_built_in_types_in_an_item_come_back_as_they_went_in(make):
    items = [{"role": "user", "content": "hi", "provider_data": VALUES}]
    await TieredSession(make()).add_items(items)
    assert repr(await TieredSession(make()).get_items()) == repr(items)
