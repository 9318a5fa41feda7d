import asyncio
import itertools
import re
import warnings

import httpx
import pytest

from examples import pydantic_ai_bot
from tests.fakes import turns
from tests.integrations.traces import in_files
from tests.metrics.scrapes import eventually, fetch, sample
from tests.metrics.test_mounting import accepts, port_once_started
from tests.processes.scripts import Script, output_of

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "'audioop' is deprecated")  # discord.py imports it before Python 3.13
    import discord

    from examples import discord_bot

FRAMEWORKS = {"aiogram": "aiogram", "telegram": "telegram", "openai_agents": "agents", "django": "django"}
MESSAGE_IDS = itertools.count(1)
UVICORN = """
    import uvicorn

    uvicorn.run("examples.fastapi_app:app", host="127.0.0.1", port=0, workers=int(sys.argv[1]), access_log=False)
"""


def test_importing_tieredmem_imports_no_framework():
    loaded = output_of("import tieredmem.integrations; print(*sys.modules)").split()
    assert {"aiogram", "telegram", "agents", "openai", "discord", "fastapi", "pydantic_ai"}.isdisjoint(loaded)


@pytest.mark.parametrize(("module", "extra"), FRAMEWORKS.items())
def test_a_missing_framework_names_its_extra(module, extra):
    with Script(f"sys.modules[{extra!r}] = None; import tieredmem.integrations.{module}") as script:
        assert f"tieredmem[{extra}]" in script.ends()[2]


def test_fastapi_workers_share_a_history_a_limit_and_metrics_across_a_restart(tmp_path):
    def request(method, path, **options):
        # A connection each, so that any worker may get it.
        return client.request(
            method, f"http://127.0.0.1:{port}/users/{path}", headers={"Connection": "close"}, **options
        )

    (tmp_path / "metrics").mkdir()
    texts = [str(n) for n in range(20)]
    with httpx.Client(trust_env=False) as client:
        with Script(UVICORN, "2", cwd=tmp_path, env={"PROMETHEUS_MULTIPROC_DIR": str(tmp_path / "metrics")}) as server:
            port = port_once_started(server, 2)
            eventually(lambda: accepts(port), True)
            for n, text in enumerate(texts, 1):
                assert request("POST", "1/messages", json={"text": text}).status_code == 204
                assert request("GET", "1/messages").json() == {"texts": texts[:n], "words": n}
            refused = request("POST", "1/messages", json={"text": "more"})
            assert refused.status_code == 429 and 0 < int(refused.headers["Retry-After"]) <= 180
            plan = request("GET", "1/plan").json()
            assert [request("GET", "1/plan").json() for _ in range(6)] == [plan] * 6
            assert [request("GET", "1/answer?question=Why").text for _ in range(3)] == ["You asked: Why "] * 3
            eventually(lambda: sample(fetch(port), "budget_bytes", cache="default", tier="l1"), 2 * 64 * 2**20)
        with Script(UVICORN, "1", cwd=tmp_path) as server:
            port = port_once_started(server, 1)
            assert request("GET", "1/messages").json()["texts"] == texts
            (tmp_path / "billing-is-down").touch()
            assert (request("GET", "1/plan").json(), request("GET", "2/plan").status_code) == (plan, 503)
            assert request("DELETE", "1").status_code == 204
            assert request("GET", "1/messages").json()["texts"] == []
            assert request("GET", "1/plan").status_code == 503


def discord_message(text, user):
    author = {"id": user, "username": "user", "discriminator": "0", "avatar": None}
    return {"id": next(MESSAGE_IDS), "channel_id": 2, "type": 0, "content": text, "author": author}


async def tell_discord_bot(memory, *messages):
    """Hands the bot each `(user, text)` as its gateway would, and gives its answers. None waits for a reminder."""
    answers = asyncio.Queue()

    async def request(route, *, json, **options):
        answers.put_nowait(json["content"])
        return discord_message(json["content"], 1000)

    async with memory, await discord_bot.make_bot(memory) as bot:
        state, bot.http.request = bot._connection, request
        state.user = discord.ClientUser(state=state, data=discord_message("", 1000)["author"])
        said = []
        for user, text in messages:
            if text is None:
                bot.dispatch("ready")
            else:
                state.parse_message_create(discord_message(text, user))
            if text is None or text.startswith("!"):
                said.append(await asyncio.wait_for(answers.get(), 20))
            else:
                await turns()
                await memory.flush()
        return said


async def test_the_discord_bot_keeps_notes_across_a_restart_and_forgets(make, path):
    said = await tell_discord_bot(make(), (1, "!note buy secret tea"), (2, "!note cake"), (2, "!note " + "x" * 191))
    assert said == ["Noted.", "Noted.", "A note can have at most 190 characters."]
    said = await tell_discord_bot(make(), (1, "!notes"), (1, "!forget"), (1, "!notes"), (2, "!notes"))
    assert said == ["buy secret tea", "Forgotten.", "You have no notes.", "cake"]
    assert not in_files(path, "secret")


async def test_the_discord_bot_ranks_its_users_and_reminds_them_after_a_restart(make, path, clock):
    first = (
        (1, "hi"),
        (2, "hi"),
        (2, "again"),
        (1, "!top"),
        (2, "!remind 1 secret"),
        (1, "!remind 2 tea"),
        (2, "!forget"),
    )
    assert await tell_discord_bot(make(), *first) == [
        "1. <@2> 10 XP\n2. <@1> 5 XP\nYou are number 2.",
        *("I will.", "I will.", "Forgotten."),
    ]
    assert not in_files(path, "secret")
    clock.advance(120)
    assert await tell_discord_bot(make(), (0, None), (2, "!top")) == ["<@1> tea", "1. <@1> 5 XP\nYou have no XP yet."]


async def test_the_pydantic_ai_bot_remembers_across_a_restart(path, capsys):
    await pydantic_ai_bot.main(path)
    assert re.findall(r"user (\d): I see (\d)", capsys.readouterr().out) == [("1", "0"), ("1", "2"), ("2", "0")]


async def test_the_pydantic_ai_bots_workers_take_turns(make):
    answers = await asyncio.gather(*(pydantic_ai_bot.reply(make().namespace("user", 1), "Hi") for _ in range(3)))
    assert sorted(answers) == [f"I see {n} earlier messages." for n in (0, 2, 4)]
