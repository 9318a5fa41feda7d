from tests.programs.running import Program

SHOP = """
import os, threading
from concurrent.futures import ThreadPoolExecutor

from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message
from tieredmem import TieredMemory
from tieredmem.integrations.openai_agents import TieredSession

mem = TieredMemory(os.environ["STORE"], flush_interval=3600)
together = threading.Barrier(2)

def talk(user, turns):
    session = TieredSession(mem, user)
    for turn in turns:
        agent = Agent("shop", model=ScriptedModel([[assistant_message("Yes")]]))
        result = Runner.run_sync(agent, "Any tea?", session=session, run_config=RunConfig(tracing_disabled=True))
        assert result.final_output == "Yes" and len(agent.model.first_call.input) == 2 * turn + 1
        mem.sync.set(user, turn + 1)

def in_thread(user):
    together.wait()
    talk(user, range(5))

with ThreadPoolExecutor(2) as pool:
    list(pool.map(in_thread, ["ann", "bob"]))
talk("ann", [5])
"""


def test_run_sync_works_from_two_threads_and_blocking_calls_work_after_it(tmp_path, location, stored):
    with Program(tmp_path, location, "-c", SHOP) as shop:
        assert shop.ends() == 0
    assert stored.get_many(["ann", "bob"]) == {"ann": 6, "bob": 5}
