"""The official client, against an endpoint on 127.0.0.1."""

import pytest
from openai import APIStatusError, AuthenticationError

from tests.models.endpoint import embeddings
from tests.recall.models import Embedder, texts
from tieredmem import ModelError
from tieredmem.models import OpenAIEmbedder
from tieredmem.recall import LongTermMemory

pytestmark = pytest.mark.sqlite_only

TOO_LONG = {
    "openai": (400, "Invalid 'input': maximum context length is 8192 tokens."),
    "vllm": (400, "This model's maximum context length is 512 tokens. However, you requested 1451 tokens"),
    "ollama": (400, "input length exceeds maximum context length"),
    "llama.cpp": (500, "input is too large to process, please increase the physical batch size"),
    "a proxy": (413, ""),
}


def by_meaning(body):
    return embeddings(Embedder().vector(text) for text in body["input"])


def by_length(body):
    return embeddings([len(text)] for text in body["input"])


def refusal(status, words):
    return status, {"error": {"message": words}}


async def test_prefixes_tell_queries_from_documents(mem, endpoint, openai):
    endpoint.answer = by_meaning
    embedder = OpenAIEmbedder("e5", openai, query_prefix="query: ", document_prefix="passage: ", dimensions=64)
    facts = LongTermMemory(mem, embedder=embedder)
    await facts.remember_many(["oat milk", "a dog"])
    assert texts(await facts.recall("pet", 1)) == ["a dog"]
    assert [body["input"] for body in endpoint.requests] == [["passage: oat milk", "passage: a dog"], ["query: pet"]]
    assert set(endpoint.requests[0]) == {"model", "input", "dimensions", "encoding_format"}


async def test_only_a_new_document_prefix_puts_stored_vectors_out_of_date(mem, endpoint, openai):
    endpoint.answer = by_meaning
    await LongTermMemory(mem, embedder=Embedder(), embedder_name="e5:64").remember("a dog")
    for prefixes, unembedded in (({}, 0), ({"query_prefix": "q: "}, 0), ({"document_prefix": "d: "}, 1)):
        facts = LongTermMemory(mem, embedder=OpenAIEmbedder("e5", openai, dimensions=64, **prefixes))
        assert (await facts.stats()).unembedded == unembedded


async def test_a_subclass_that_knows_nothing_of_queries_still_works(mem, endpoint, openai):
    class Lowering(OpenAIEmbedder):
        async def __call__(self, texts):
            return await super().__call__([text.lower() for text in texts])

    endpoint.answer = by_meaning
    facts = LongTermMemory(mem, embedder=Lowering("small", openai))
    await facts.remember("a dog")
    assert texts(await facts.recall("PET")) == ["a dog"]
    assert endpoint.requests[-1]["input"] == ["pet"]


@pytest.mark.parametrize("indexes", [(2, 1, 0), (None, 1, 2), (2, None, 1), (None, None, None)], ids=str)
async def test_vectors_are_in_order_whichever_indexes_are_left_out(endpoint, openai, indexes):
    numbers = [index or 0 for index in indexes] if any(indexes) else range(3)
    pairs = zip(numbers, indexes, strict=True)
    data = [{"embedding": [number]} | ({} if index is None else {"index": index}) for number, index in pairs]
    endpoint.answer = lambda _: {"data": data}
    assert await OpenAIEmbedder("small", openai)(["a", "b", "c"]) == [[0], [1], [2]]


async def test_a_missing_vector_is_an_error(endpoint, openai):
    endpoint.answer = lambda _: embeddings([[1]])
    with pytest.raises(ModelError, match="1 vectors for 2 texts"):
        await OpenAIEmbedder("small", openai)(["a", "b"])


@pytest.mark.parametrize("server", TOO_LONG)
async def test_a_text_over_the_limit_is_cut_and_the_others_stay_whole(endpoint, openai, server):
    endpoint.answer = lambda body: (
        by_length(body) if max(map(len, body["input"])) <= 1000 else refusal(*TOO_LONG[server])
    )
    given = ["a" * 1000, "start" + "b" * 99_995, "\ud800", "d" * 1200, "e" * 700]
    assert await OpenAIEmbedder("small", openai)(given) == [[1000], [781], [1], [600], [700]]
    assert [given[1][:781]] in [body["input"] for body in endpoint.requests]


async def test_a_batch_over_the_limit_is_split_and_nothing_is_cut(endpoint, openai):
    endpoint.answer = lambda body: by_length(body) if len(body["input"]) <= 2 else refusal(413, "")
    assert await OpenAIEmbedder("small", openai)(["a" * n for n in range(99, 106)]) == [[n] for n in range(99, 106)]


@pytest.mark.parametrize(
    "error",
    [
        refusal(400, "batch size is invalid, it should not be larger than 10"),  # DashScope
        refusal(413, "batch size 64 > maximum allowed batch size 10"),  # Text Embeddings Inference
        refusal(422, "Too many inputs"),
    ],
)
async def test_a_limit_on_the_number_of_texts_is_learnt(endpoint, openai, error):
    endpoint.answer = lambda body: by_length(body) if len(body["input"]) <= 10 else error
    embedder, lengths = OpenAIEmbedder("small", openai), range(40, 104)
    assert await embedder(["a" * n for n in lengths]) == [[n] for n in lengths]
    endpoint.requests.clear()
    assert await embedder(["a" * n for n in lengths]) == [[n] for n in lengths]
    assert [len(body["input"]) for body in endpoint.requests] == [8] * 8


@pytest.mark.parametrize(
    ("error", "sizes"),
    [(refusal(400, "no such model"), [8, 4, 2, 1]), (refusal(429, "limit of 1000 tokens per minute"), [8])],
)
async def test_another_refusal_passes_through_and_teaches_no_limit(endpoint, openai, error, sizes):
    endpoint.answer, embedder = lambda _: error, OpenAIEmbedder("small", openai)
    with pytest.raises(APIStatusError):
        await embedder(["a" * 999] * 8)
    endpoint.answer = by_length
    await embedder(["a"] * 8)
    assert [len(body["input"]) for body in endpoint.requests] == [*sizes, 8]


async def test_cutting_gives_up_and_errors_on_the_way_pass_through(endpoint, openai):
    endpoint.answer = lambda _: refusal(413, "")
    with pytest.raises(APIStatusError):
        await OpenAIEmbedder("small", openai)(["a" * 128])
    assert [len(body["input"][0]) for body in endpoint.requests] == [128, 64, 32]
    endpoint.answer = lambda body: refusal(413 if len(body["input"]) > 1 else 401, "")
    with pytest.raises(AuthenticationError):
        await OpenAIEmbedder("small", openai)(["a" * 128] * 2)


def test_a_prefix_must_be_text():
    with pytest.raises(TypeError, match="query_prefix must be a str"):
        OpenAIEmbedder("small", query_prefix=None)
