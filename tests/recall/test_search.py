import logging

import numpy as np
import pytest

from tests.recall.models import Embedder, Scripted, texts
from tieredmem import LimitError
from tieredmem.recall import LongTermMemory, _models
from tieredmem.recall._memory import _search

DAY = 86400


@pytest.mark.parametrize("query", ["北京", "鸭", "mina", "ＭＩＮＡ", "她喜欢吃什么烤鸭？"])
async def test_chinese_matches_down_to_one_character(mem, query):
    facts = LongTermMemory(mem)
    await facts.remember_many(["Mina喜欢北京烤鸭", "上海下雨了", "Buy bread"])
    assert texts(await facts.recall(query)) == ["Mina喜欢北京烤鸭"]


@pytest.mark.parametrize("query", ['it\'s "x" OR -y*', "", "  ", "\0\ud800", "%", "(("])
async def test_a_query_has_no_syntax(mem, query):
    await LongTermMemory(mem).remember("Mina喜欢北京烤鸭")
    assert await LongTermMemory(mem).recall(query) == []


@pytest.mark.parametrize(
    ("text", "query", "language"),
    [
        ("She was running marathons", "who runs a marathon?", "english"),
        ("Meet at the Café", "cafe", "english"),
        ("To be or not to be", "to be", "english"),
        ("Она любит собак", "собака", "russian"),
        ("Бутылка красного", "красный", "russian"),
        ("Бутылка кра́сного", "красный", "russian"),
        ("Elles sont arrivées", "arriver", "french"),
        ("Les universités", "universite", "french"),
        ("Une universite", "université", "french"),
        ("Muitas informações", "informação", "portuguese"),
        ("Two résumés", "resume", "english"),
        ("मुझे चाय पसंद है", "चाय", "english"),
        ("서울에 살아요", "서울", "english"),
    ],
)
async def test_words_match_by_stem_in_any_script(mem, text, query, language):
    facts = LongTermMemory(mem, language=language)
    await facts.remember_many([text, "Who is a baker?"])
    assert texts(await facts.recall(query)) == [text]


async def test_relevance_comes_first_and_value_settles_close_calls(mem, clock):
    facts = LongTermMemory(mem)
    await facts.remember("green tea with honey", importance=0.01)
    await facts.remember("tea at noon", importance=1)
    await facts.remember("tea at five", importance=0.3)
    hits = await facts.recall("green tea")
    assert texts(hits) == ["green tea with honey", "tea at noon", "tea at five"]
    assert 1 >= hits[0].score > hits[1].score > hits[2].score > 0
    assert await facts.recall("green tea", min_score=hits[1].score + 0.1) != []
    assert len(await facts.recall("green tea", min_score=hits[1].score + 0.1)) == 1
    clock.advance(400 * DAY)
    await facts.recall("five")
    assert texts(await facts.recall("tea", 1)) == ["tea at five"]


async def test_only_what_is_returned_counts_as_used(mem, clock):
    facts = LongTermMemory(mem)
    first, second = await facts.remember_many(["tea tea", "tea and much else besides"])
    await facts.recall("tea", k=1)
    await facts.recall("tea", k=1)
    await facts.list()
    await LongTermMemory(mem.namespace(readonly=True)).recall("tea")
    await mem.close()
    await mem.open()
    assert [(m.uses, m.last_used_at) for m in [await facts.get(first), await facts.get(second)]] == [
        (2, clock()),
        (0, None),
    ]


async def test_a_turn_is_found_by_the_words_of_the_one_before_it(mem):
    dialogue = ["Nice weather", "Indeed", "Where did you go in May?", "Lisbon!", "Lovely"]
    await LongTermMemory(mem).remember_many(dialogue, sequence=True)
    assert texts(await LongTermMemory(mem).recall("May")) == [dialogue[2], "Lisbon!", "Indeed"]


def said(speaker, text, by_author):
    return {"text": text, "author": speaker} if by_author else f"{speaker}: {text}"


@pytest.mark.parametrize("by_author", [False, True])
@pytest.mark.parametrize(("one", "other"), [("Ann", "Bob"), ("Ann Lee", "Bob Lee"), ("小明", "小红")])
async def test_a_query_that_names_a_speaker_prefers_their_turns(mem, by_author, one, other):
    facts = LongTermMemory(mem)
    ids = {}
    for speaker, listener in ((one, other), (other, one)):
        turns = [said(speaker, f"I play chess, {listener}", by_author), said(listener, "Good", by_author)]
        ids[speaker] = (await facts.remember_many(turns, sequence=True))[0]
    for speaker in (one, other):
        best, second = await facts.recall(f"does {speaker} play chess?", 2)
        assert best.id == ids[speaker]
        assert best.score > 1.3 * second.score


@pytest.mark.parametrize("text", ["At 10:30 we met", "See https://example.com", 'We saw "Up: the film"'])
async def test_not_every_colon_follows_a_speaker(mem, text):
    await LongTermMemory(mem).remember_many(["kayak", "one", text, "two"], sequence=True)
    assert texts(await LongTermMemory(mem).recall("kayak")) == ["kayak", "one"]


async def test_a_turn_is_lifted_by_its_passage_but_not_across_a_forgotten_turn(mem):
    facts = LongTermMemory(mem)
    trip = ["Ann: Norway was cold", "Bob: Oh", "Ann: Yes", "Bob: And", "Ann: I bought boots"]
    ids = await facts.remember_many(trip, sequence=True)
    await facts.remember_many(["Bob: So", "Ann: I bought bread"], sequence=True)

    async def purchases():
        hits = await LongTermMemory(mem.namespace(readonly=True)).recall("what was bought in Norway?", 10)
        return [text for text in texts(hits) if "bought" in text]

    assert await purchases() == ["Ann: I bought boots", "Ann: I bought bread"]
    await facts.forget(ids[2])
    assert await purchases() == ["Ann: I bought bread", "Ann: I bought boots"]


async def test_a_long_turn_goes_before_a_short_one_that_matches_as_well(mem):
    facts = LongTermMemory(mem)
    told = "Ann: we took the kayak down the river"
    await facts.remember_many([told, "Bob: Good"], sequence=True)
    await facts.remember_many(["Ann: a new kayak", "Bob: Good for you and for yours"], sequence=True)
    assert texts(await facts.recall("kayak", 1)) == [told]


async def test_turns_do_not_crowd_out_a_fact_that_matches_better(mem):
    facts = LongTermMemory(mem)
    await facts.remember_many([f"{'Ann' if n % 2 else 'Bob'}: tea number {n}" for n in range(30)], sequence=True)
    await facts.remember("Drinks green tea")
    assert texts(await facts.recall("green tea", 1)) == ["Drinks green tea"]


async def test_an_index_built_at_once_ranks_as_one_that_followed_each_write(mem):
    words = ["Running", "runs", "tea.", "TEA", "it's", "x_y", "7", "...", "café", "北京", "a\tb"]
    random = np.random.default_rng(1)
    facts, reader = LongTermMemory(mem, embedder=Embedder()), mem.namespace(readonly=True)
    for batch in range(30):
        items = [
            {
                "text": f"{random.choice(['Ann: ', 'Bob: ', ''])}{' '.join(random.choice(words, 1 + n))}",
                "metadata": {"odd": n % 2},
                "importance": random.random(),
            }
            for n in range(8)
        ]
        await facts.remember_many(items, sequence=batch % 2 == 0)
        await facts.stats()

    async def scores():
        asked = LongTermMemory(reader, embedder=Embedder())
        found = {query: await asked.recall(query, 300, where={"odd": 1}) for query in [*words, "Ann runs"]}
        return {(query, hit.id): hit.score for query, hits in found.items() for hit in hits}

    followed = await scores()
    await mem.close()
    await mem.open()
    assert len(followed) > 500
    assert await scores() == pytest.approx(followed, rel=1e-4)


@pytest.mark.parametrize(
    ("stored", "equal", "unequal"),
    [(1, 1.0, "1"), ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1}), ([1, 2], [1, 2], [2, 1]), (None, None, 0)],
)
async def test_where_compares_values_and_follows_their_changes(mem, stored, equal, unequal):
    facts = LongTermMemory(mem)
    await facts.remember_many([f"tea tea {n}" for n in range(9)], metadata={"shop": 1})
    await facts.remember("tea at noon", id="noon", metadata={"shop": 1, "key": stored})
    assert texts(await facts.recall("tea", 1, where={"key": equal, "shop": 1})) == ["tea at noon"]
    assert await facts.recall("tea", where={"key": unequal, "shop": 1}) == []
    await facts.remember("tea at noon", id="noon", metadata={"key": unequal})
    assert await facts.recall("tea", where={"key": equal}) == []
    assert texts(await facts.recall("tea", where={"key": unequal})) == ["tea at noon"]


async def test_categories_filter(mem):
    facts = LongTermMemory(mem)
    await facts.remember("tea", category="drink")
    await facts.remember_many([f"tea tea {n}" for n in range(9)])
    assert texts(await facts.recall("tea", 1, category="drink")) == ["tea"]
    assert await facts.recall("tea", category="other") == []
    assert (await facts.stats()).by_category == {"drink": 1, None: 9}


async def test_an_embedder_finds_by_meaning_and_keywords_still_count(mem):
    facts = LongTermMemory(mem, embedder=Embedder())
    await facts.remember_many(["Prefers oat milk", "Has a dog", "Order 7741 is late"])
    assert texts(await facts.recall("what does she drink?")) == ["Prefers oat milk"]
    assert texts(await facts.recall("7741")) == ["Order 7741 is late"]


def refuse(_texts):
    raise RuntimeError("secret text")


@pytest.mark.parametrize("fault", [refuse, lambda _: [], lambda texts: [[float("nan")]] * len(texts), lambda _: "no"])
async def test_a_failing_embedder_loses_nothing_and_is_caught_up_with(mem, fault, caplog):
    embedder = Embedder()
    facts, embedder.fault = LongTermMemory(mem, embedder=embedder), fault
    await facts.remember_many(["Prefers oat milk", *(f"note {n}" for n in range(200))])
    assert texts(await facts.recall("oat")) == ["Prefers oat milk"]
    assert (mem.stats().embedding_failures, (await facts.stats()).unembedded) == (2, 201)
    embedder.fault = None
    await facts.recall("anything")
    await mem.drain()
    assert (await facts.stats()).unembedded == 0
    assert texts(await facts.recall("drink")) == ["Prefers oat milk"]
    assert "secret" not in caplog.text


async def test_a_hanging_embedder_is_given_up_on(mem, monkeypatch):
    monkeypatch.setattr(_models, "PATIENCE", 0.01)
    embedder = Embedder()
    embedder.hold_next()
    await LongTermMemory(mem, embedder=embedder).remember("oat milk")
    assert texts(await LongTermMemory(mem).list()) == ["oat milk"]


async def test_a_text_that_the_embedder_refuses_holds_up_no_other(mem):
    embedder = Embedder()
    embedder.fault = lambda texts: refuse(texts) if "poison" in texts else None
    facts = LongTermMemory(mem, embedder=embedder)
    await facts.remember_many(["a cat", "poison", "oat milk"])
    assert texts(await facts.recall("drink")) == ["oat milk"]
    failures = mem.stats().embedding_failures
    assert texts(await facts.recall("pet")) == ["a cat"]
    assert mem.stats().embedding_failures == failures


@pytest.mark.parametrize(("name", "size"), [("other", 64), ("other", 32), ("topics", 32)])
async def test_another_embedder_embeds_everything_again(mem, name, size):
    await LongTermMemory(mem, embedder=Embedder()).remember_many(["oat milk", "a dog", "Lima"])
    await mem.close()
    await mem.open()
    facts = LongTermMemory(mem, embedder=Embedder(name, size))
    await facts.stats()
    assert [texts(await facts.recall(query)) for query in ("drink", "pet", "city")] == [
        ["oat milk"],
        ["a dog"],
        ["Lima"],
    ]


async def test_reranking_by_scores_or_by_a_language_model(mem):
    async def by_length(_query, candidates):
        return [len(text) - 8.0 for text in candidates]

    facts = LongTermMemory(mem)
    await facts.remember_many(["tea", "tea, with lemon", "tea for two, at length, in the garden"])
    assert texts(await facts.recall("tea", 1, rerank=by_length)) == ["tea for two, at length, in the garden"]
    assert texts(await facts.recall("tea", 1, rerank=Scripted("Sure! [2, 1]"))) == ["tea, with lemon"]
    assert texts(await facts.recall("tea", 1, rerank=Scripted("[7]"))) == ["tea"]
    assert mem.stats().rerank_failures == 1
    assert [memory.uses for memory in await facts.list()] == [1, 1, 1]


async def test_an_index_that_outgrows_the_budgets_still_finds_and_names_the_setting(make, caplog):
    _search._warned_at.clear()
    vectors = np.random.default_rng(1).standard_normal((1000, 256))

    async def embedder(texts):
        return [vectors[int(text[1:])] + (text[0] == "q") * vectors[-1 - int(text[1:])] / 2 for text in texts]

    mem = make(l1_bytes=100_000, l2_bytes=600_000)
    facts = LongTermMemory(mem, embedder=embedder, embedder_name="random")
    await facts.remember_many(f"m{n}" for n in range(1000))
    with caplog.at_level(logging.WARNING):
        assert [texts(await facts.recall(f"q{n}", 1)) for n in range(20)] == [[f"m{n}"] for n in range(20)]
    assert caplog.text.count("raise l2_bytes") == 1
    assert (await facts.stats()).index_bytes <= mem.stats().l2_bytes <= 600_000


async def test_bad_arguments_are_refused_with_their_cause(mem):
    facts = LongTermMemory(mem)
    with pytest.raises(ValueError, match="text 2 must not be blank"):
        await facts.remember_many(["fine", " "])
    with pytest.raises(TypeError, match="not one text"):
        await facts.remember_many("fine")
    with pytest.raises(LimitError, match="100,000"):
        await facts.remember("x" * 100_001)
    with pytest.raises(TypeError, match="register"):
        await facts.remember("fine", metadata={"bad": object()})
    with pytest.raises(TypeError, match="embedder_name"):
        LongTermMemory(mem, embedder=lambda texts: texts)
    with pytest.raises(TypeError, match="must be async"):
        await LongTermMemory(mem, embedder=lambda texts: texts, embedder_name="sync").recall("x")
    assert await facts.list() == []


async def test_where_has_the_operators_of_langgraph_s_store_and_applies_before_the_best_are_chosen(mem):
    facts = LongTermMemory(mem)
    await facts.remember_many(
        {"text": f"tea {'and more ' * n}", "id": n, "metadata": {"n": n, "shop": {"odd": n % 2}}} for n in range(60)
    )
    await facts.remember("tea", metadata="no dict")

    async def found(where, k=3):
        return sorted(int(hit.id) for hit in await facts.recall("tea", k, where=where))

    assert await found({"$or": [{"n": 59}, {"n": {"$lt": 2}}]}) == [0, 1, 59]
    assert await found({"n": {"$gte": 50, "$ne": 51}, "shop.odd": 1}, 9) == [53, 55, 57, 59]
    assert await found({"$and": [{"shop": {"odd": 0}}, {"n": {"$gt": 56}}]}) == [58]
    assert await found({"n": 7, "shop": {"odd": {"$eq": 0}}}) == []


@pytest.mark.parametrize(
    "where", [{"OR": [{"a": 1}]}, {"$and": [{"NOT": {"a": 1}}]}, {"a": {"gte": 1}}, {"a": {"$in": [1]}}, {"$nor": []}]
)
async def test_where_refuses_any_other_operator(mem, where):
    with pytest.raises(ValueError, match="unsupported operator"):
        await LongTermMemory(mem).recall("tea", where=where)


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("arabic", "الكتاب الكبير", "\u0627\u0644\u06a9\u0628\u06cc\u0631"),  # a Persian keyboard's kaf and yeh
        ("arabic", "مستشفى", "\u0645\u0633\u062a\u0634\u0641\u06cc"),
        ("arabic", "مدرسة", "مدرسه"),
        ("arabic", "جمـــيل", "جميل"),
        ("arabic", "\u0664\u0662", "42"),
        ("turkish", "ırmak", "IRMAK"),
        ("turkish", "İstanbul", "istanbul"),
        ("turkish", "kapılar", "KAPILAR"),
        ("russian", "ёлка", "ЕЛКА"),
        ("greek", "δρόμος", "ΔΡΟΜΟΣ"),
        ("german", "Straße", "STRASSE"),
        ("french", "sœur", "soeur"),
        ("danish", "København", "kobenhavn"),
        ("english", "Łódź", "lodz"),
        ("hindi", "हँसी", "हंसी"),
    ],
)
async def test_equivalent_letters_and_cases_find_each_other(mem, language, one, other):
    for name, (stored, typed) in enumerate([(one, other), (other, one)]):
        facts = LongTermMemory(mem, name, language=language)
        await facts.remember_many([stored, "nothing"])
        assert texts(await facts.recall(typed)) == [stored]
