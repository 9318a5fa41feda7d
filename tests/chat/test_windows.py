import itertools

import pytest

from tests.chat.messages import (
    FORMATS,
    assistant,
    calls,
    exchange,
    paragraphs,
    reasoning,
    result,
    system,
    texts,
    user,
)
from tests.chat.rules import assert_valid
from tests.fakes import Rig
from tieredmem.chat import Conversation, drop_near_duplicates

every_format = pytest.mark.parametrize("format", [format for format in FORMATS if format != "gemini"])


def after_a_cut(messages):
    """Anthropic refuses thinking once what came before it has changed."""
    return [message for message in messages if "signature" not in str(message)]


def count_words(text):
    return len(text.split())


async def filled(mem, exchanges, **options):
    chat = Conversation(mem, **options)
    for number in range(exchanges):
        await chat.add(*exchange(number))
    return chat


async def test_without_limits_a_window_is_everything(mem):
    chat = await filled(mem, 100, system="Be brief.")
    assert await chat.window() == [system("Be brief."), *await chat.history()]


@pytest.mark.parametrize(("limit", "kept"), [(4, 2), (5, 2), (6, 3), (90, 45), (999, 60)])
async def test_a_window_is_the_newest_whole_turns(mem, limit, kept):
    window = await (await filled(mem, 60, max_messages=limit)).window()
    assert window == [message for number in range(60 - kept, 60) for message in exchange(number)]
    assert not window.overflowed


@pytest.mark.parametrize("kept", [1, 3, 50])
async def test_a_token_budget_is_filled_and_covers_the_system_prompt(mem, kept):
    budget = 6 + 12 * kept + 11  # a message of two words counts as six tokens
    chat = await filled(mem, 60, system="Be brief.", max_tokens=budget, count_tokens=count_words)
    assert len(await chat.window()) == 1 + 2 * kept
    stats = await chat.stats()
    assert (stats.messages, stats.tokens, stats.budget_share) == (120, budget - 11, (budget - 11) / budget)


async def test_each_message_is_counted_once_through_new_handles_and_restarts(mem):
    counted = []

    def handle():
        return Conversation(mem, max_tokens=100, count_tokens=lambda text: counted.append(text) or len(text))

    for number in range(10):
        await handle().add(*exchange(number))
        await handle().window()
    await mem.close()
    await mem.open()
    await handle().window()
    assert [text for text in counted if text.startswith("question")] == [f"question {n}" for n in range(10)]


async def test_another_tokenizer_does_not_use_stored_counts(mem):
    await filled(mem, 10, max_tokens=60, count_tokens=count_words)
    assert len(await Conversation(mem, max_tokens=60, count_tokens=count_words).window()) == 10
    assert len(await Conversation(mem, max_tokens=60, count_tokens=len).window()) == 4


async def test_an_image_is_not_counted_by_the_length_of_its_encoding(mem):
    chat = Conversation(mem, max_tokens=2000)
    await chat.add(user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**6}}]))
    assert 1000 < (await chat.stats()).tokens < 2000


@every_format
async def test_a_call_with_more_results_than_fit_goes_whole_and_the_caller_can_tell(mem, format):
    ids = [f"c{n}" for n in range(8)]
    chat = Conversation(mem, format=format, max_messages=5)
    await chat.add(user("go"), *calls(format, *ids), *(result(format, id) for id in ids))
    window = await chat.window()
    assert window == [user("go")] and window.overflowed


@every_format
async def test_a_long_turn_keeps_its_question_and_its_newest_whole_rounds(mem, format):
    rounds = [[*reasoning(format, f"r{n}"), *calls(format, f"c{n}"), result(format, f"c{n}")] for n in range(40)]
    chat = Conversation(mem, format=format, max_messages=2 + 2 * len(rounds[0]))
    await chat.add(*exchange(0), user("go"), *itertools.chain(*rounds))
    window = await chat.window()
    assert window == after_a_cut([user("go"), *rounds[-2], *rounds[-1]]) and window.overflowed


@every_format
async def test_a_user_s_message_between_a_call_and_its_result_moves_behind_them(mem, format):
    chat = Conversation(mem, format=format)
    added = [user("go"), *calls(format, "c"), user("hurry"), result(format, "c")]
    await chat.add(*added)
    assert await chat.window() == [added[0], added[1], added[3], assistant("[no message]"), added[2]]
    assert await chat.history() == added


@every_format
async def test_a_call_whose_result_was_lost_in_a_restart_is_left_out_with_its_reasoning(mem, format):
    chat = Conversation(mem, format=format)
    added = [user("go"), *reasoning(format, "r"), *calls(format, "c")]
    await chat.add(*added)
    await mem.close()
    await mem.open()
    await chat.add(user("hello?"))
    assert paragraphs(await chat.window()) == ["go", "hello?"] and len(await chat.window()) == 1
    assert await chat.history() == [*added, user("hello?")]


async def test_anthropic_gets_the_system_prompt_apart_and_a_call_s_results_in_one_message(mem):
    chat = Conversation(mem, format="anthropic", system="Be brief.")
    await chat.add(system("Be kind."), user("go"), *calls("anthropic", "a", "b"))
    await chat.add(result("anthropic", "a"), result("anthropic", "b"))
    window = await chat.window()
    assert window.system == "Be brief.\n\nBe kind."
    assert len(window) == 3
    assert_valid(window, "anthropic")


async def test_system_messages_that_open_the_history_stay_until_deleted(mem):
    chat = Conversation(mem, max_messages=2)
    await chat.add(system("Be brief."), id="prompt")
    await chat.add({"role": "developer", "content": "Be kind."}, *exchange(0))
    await chat.add(system("A passing note."))
    await filled(mem, 50)
    assert paragraphs(await chat.window()) == ["Be brief.", "Be kind.", "question 49", "answer 49"]
    await chat.delete(id="prompt")
    assert paragraphs(await chat.window()) == ["Be kind.", "question 49", "answer 49"]


async def test_important_messages_outlast_ordinary_ones_until_deleted(mem):
    chat = Conversation(mem, max_messages=8)
    await chat.add(user("I am allergic to nuts"), importance=0.9, id="nuts")
    await chat.add(assistant("Noted"), user("What is the code?"))
    await chat.add(assistant("It is 1234"), importance=0.7)
    assert await chat.window() == await chat.history()
    await filled(mem, 200)
    kept = ["I am allergic to nuts", "What is the code?", "It is 1234"]
    assert paragraphs(await chat.window()) == [*kept, *texts([*exchange(198), *exchange(199)])]
    assert paragraphs(await Conversation(mem, max_messages=4).window())[:2] == [kept[0], "question 199"]
    await chat.delete(id="nuts")
    assert kept[0] not in paragraphs(await chat.window())


@every_format
async def test_an_important_result_keeps_its_call_and_question(mem, format):
    chat = Conversation(mem, format=format, max_messages=12)
    lead = [user("look it up"), *reasoning(format, "r"), *calls(format, "c")]
    await chat.add(*lead)
    await chat.add(result(format, "c"), importance=0.7)
    await filled(mem, 30, format=format)
    lead = after_a_cut(lead)
    assert (await chat.window())[: len(lead) + 1] == [*lead, result(format, "c")]


@pytest.mark.parametrize("limit", [{"max_messages": 40}, {"max_tokens": 240, "count_tokens": count_words}])
async def test_cutting_in_steps_keeps_the_start_of_the_window_for_many_turns(mem, limit):
    chat, starts = await filled(mem, 20, cut_step=0.5, **limit), []
    for number in range(20, 120):
        await chat.add(*exchange(number))
        window = await chat.window()
        assert 20 <= len(window) <= 40
        starts.append(window[0]["content"])
    assert len(set(starts)) <= 15


async def test_a_selection_sees_past_the_limit_and_may_rewrite(mem):
    def select(messages):
        return [user(m["content"].upper()) for m in messages if m["role"] == "user" and m["content"].endswith("0")]

    chat = await filled(mem, 50, max_messages=3, select=select)
    assert paragraphs(await chat.window()) == ["QUESTION 20", "QUESTION 30", "QUESTION 40"]
    assert (await chat.history())[0] == user("question 0")


async def test_near_duplicates_are_dropped_but_short_answers_and_other_numbers_are_not(mem):
    chat = Conversation(mem, select=drop_near_duplicates)
    said = ["Where is my part, please?", "yes", "Send 100 dollars to my savings account today", "yes"]
    said += ["Send 700 dollars to my savings account today", "where is my part please"]
    await chat.add(*map(user, said))
    assert paragraphs(await chat.window()) == said[1:]


async def test_changing_a_window_changes_nothing(mem):
    chat = Conversation(mem)
    await chat.add(user([{"type": "text", "text": "a"}]), user(({"type": "text", "text": "a"},)))
    for _ in range(2):
        for message in await chat.window():
            assert message["content"][0].pop("text") == "a"


async def test_a_warm_window_reads_nothing_and_a_cold_one_only_the_end(mem):
    chat = await filled(mem, 500, max_messages=20)
    await mem.close()
    await mem.open()
    await chat.window()
    assert mem.stats().l1_bytes < 50_000
    reads = Rig.of(mem).calls["read"] + Rig.of(mem).calls["read_log"]
    await chat.add(*exchange(500))
    await mem.flush()
    assert (await chat.window())[-1] == assistant("answer 500")
    assert Rig.of(mem).calls["read"] + Rig.of(mem).calls["read_log"] == reads


@every_format
@pytest.mark.parametrize("result_importance", [0.5, 0.7])
async def test_an_important_call_keeps_a_result_that_is_added_later(mem, format, result_importance):
    chat = Conversation(mem, format=format, max_messages=12)
    await chat.add(user("look it up"), *reasoning(format, "r"))
    await chat.add(*calls(format, "c"), importance=0.7)
    await chat.add(result(format, "c"), importance=result_importance)
    turn = after_a_cut(await chat.history())
    await filled(mem, 30, format=format)
    assert (await chat.window())[: len(turn)] == turn


@pytest.mark.parametrize("limit", [None, 6])
async def test_a_selection_also_applies_to_important_messages(mem, limit):
    await Conversation(mem).add(user("card 4111"), importance=0.9)
    await filled(mem, 10)

    def redact(messages):
        return [message | {"content": message["content"].replace("4111", "*")} for message in messages]

    def drop(messages):
        return [message for message in messages if "4111" not in message["content"]]

    for select, kept in ((redact, ["card *"]), (drop, [])):
        window = await Conversation(mem, max_messages=limit, select=select).window()
        assert [text for text in paragraphs(window) if "card" in text] == kept


async def test_a_paused_answer_and_its_continuation_are_one_round(mem):
    chat = Conversation(mem, format="anthropic")
    paused = assistant([{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}])
    resumed = assistant([{"type": "web_search_tool_result", "tool_use_id": "s", "content": []}])
    await chat.add(user("search"), paused)
    assert await chat.window() == [user("search"), paused]
    await chat.add(resumed)
    assert await chat.window() == [user("search"), assistant(paused["content"] + resumed["content"])]
    assert await Conversation(mem, format="anthropic", max_messages=2).window() == [user("search")]
    await chat.pop()
    await chat.add(user("never mind"))
    assert paragraphs(await chat.window()) == ["search", "never mind"]


async def test_a_system_message_after_a_greeting_stays(mem):
    await Conversation(mem).add(assistant("Welcome"), system("rules"), user("hi"))
    assert (await (await filled(mem, 9, max_messages=2)).window())[0] == system("rules")


async def test_text_in_parts_converts_between_formats(mem):
    await Conversation(mem, format="anthropic").add(user("hi"), assistant([{"type": "text", "text": "hello"}]))
    assert await Conversation(mem, format="openai-responses").window() == [user("hi"), assistant("hello")]
