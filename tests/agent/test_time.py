import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.chat.messages import paragraphs
from tests.recall.models import Scripted
from tieredmem.agent import AgentMemory

pytestmark = pytest.mark.sqlite_only

ZONE = "America/Los_Angeles"
DAY = 86_400


def local(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(ZONE)).timestamp()


@pytest.fixture(autouse=True)
def monday_evening(clock):
    clock.advance(local("2026-12-28 19:30") - clock())


async def test_every_model_is_told_the_users_own_day(mem):
    llm = Scripted(json.dumps([{"fact": "Has an interview", "until": "2026-12-29"}]))
    agent = AgentMemory(mem, llm=llm, timezone=ZONE)
    await agent.record("My interview is tomorrow", "Good luck")
    await agent.end_session()
    await agent.chat.compact(keep=0)
    await mem.drain()
    dated = [prompt for prompt in llm.prompts if "interview is tomorrow" in prompt]
    assert len(dated) == 3 and all("date: Monday 2026-12-28 19:30 PST" in prompt for prompt in dated)
    assert (await agent.facts.list())[0].until == pytest.approx(local("2026-12-30"), abs=1)
    found = await agent.call_tool("search_memory", {"query": "interview", "before": "2026-12-29"})
    assert '"date": "Mon 2026-12-28"' in found


async def test_a_prompt_says_what_time_it_is_and_marks_long_silences(mem, clock):
    agent = AgentMemory(mem, timezone=ZoneInfo(ZONE), long_term="off")
    for text, silence in (("My interview is tomorrow", 60), ("I am nervous", 5 * 3600), ("Cannot sleep", 21 * DAY)):
        await agent.record(text, "I see")
        clock.advance(silence)
    assert [text for text in paragraphs(await agent.context("Morning!")) if text != "I see"] == [
        "<sent>Monday 2026-12-28 19:30 PST</sent>",
        "My interview is tomorrow",
        "I am nervous",
        "<sent>Tuesday 2026-12-29 00:31 PST, 5 hours later</sent>",
        "Cannot sleep",
        "<now>Tuesday 2027-01-19 00:31 PST, 21 days later</now>",
        "Morning!",
    ]
    assert "<sent>" not in str(await agent.chat.history())


async def test_a_window_that_has_moved_on_still_starts_with_a_time(mem):
    agent = AgentMemory(mem, timezone=ZONE, max_tokens=300, long_term="off")
    for number in range(40):
        await agent.record(f"small talk {number}", "indeed")
    time, first, *_ = paragraphs(await agent.context("So?"))
    assert time == "<sent>Monday 2026-12-28 19:30 PST</sent>" and first != "small talk 0"


@pytest.mark.parametrize(("zone", "error"), [("Mars/Olympus", ValueError), ("../x", ValueError), (-8, TypeError)])
async def test_an_unknown_zone_is_refused(mem, zone, error):
    with pytest.raises(error, match="timezone"):
        AgentMemory(mem, timezone=zone)
