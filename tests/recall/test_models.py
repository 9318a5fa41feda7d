"""Downloads a 23 MB model from the Hugging Face Hub."""

import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from openai import AsyncOpenAI

from tests.recall.models import Embedder, texts
from tieredmem.chat import Conversation
from tieredmem.models import OnnxEmbedder, OpenAIEmbedder, OpenAILLM
from tieredmem.recall import LongTermMemory


async def test_the_real_embedder_finds_by_meaning_from_the_hub_or_a_folder(mem, tmp_path):
    embedder = OnnxEmbedder()
    await embedder.load()
    for name, each in (("hub", embedder), ("folder", OnnxEmbedder(Path(embedder._find("tokenizer.json")).parent))):
        facts = LongTermMemory(mem, name, embedder=each)
        await facts.remember_many(
            ["Prefers oat milk lattes", "Owns a beagle", "Is a nurse", "\ud800 " + "long " * 9000]
        )
        assert texts(await facts.recall("what does she drink?", 1)) == ["Prefers oat milk lattes"]
        assert texts(await facts.recall("any pets?", 1)) == ["Owns a beagle"]
    assert mem.stats().embedding_failures == 0
    with pytest.raises(FileNotFoundError, match="lacks"):
        OnnxEmbedder(tmp_path)


async def test_the_official_client_reaches_a_compatible_endpoint(mem):
    requests = []

    async def answer(request):
        requests.append(body := await request.json())
        if request.path.endswith("embeddings"):
            data = [{"index": at, "embedding": Embedder().vector(text)} for at, text in enumerate(body["input"])]
            return web.json_response({"data": data[::-1]})
        return web.json_response({"choices": [{"index": 0, "message": {"role": "assistant", "content": "Short."}}]})

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with (
        Server(app, host="127.0.0.1") as server,
        AsyncOpenAI(base_url=str(server.make_url("/")), api_key="-") as client,
    ):
        facts = LongTermMemory(mem, embedder=OpenAIEmbedder("small", client, dimensions=64))
        await facts.remember_many(["oat milk", "a dog"])
        assert texts(await facts.recall("pet")) == ["a dog"]
        chat = Conversation(mem, llm=OpenAILLM("large", client, temperature=0))
        await chat.add({"role": "user", "content": "hi"})
        assert await chat.compact(keep=0) == "Short."
    assert (requests[0]["dimensions"], requests[-1]["model"], requests[-1]["temperature"]) == (64, "large", 0)


@pytest.mark.parametrize(
    ("missing", "program", "extra"),
    [
        ("Stemmer", "import tieredmem.agent", "recall"),
        ("onnxruntime", "import tieredmem.models as m; m.OnnxEmbedder()", "onnx"),
        ("openai", "import tieredmem.models as m; m.OpenAILLM('x')", "openai"),
    ],
)
def test_a_missing_package_names_its_extra(missing, program, extra):
    script = (
        f"import sys, tieredmem.chat; assert 'numpy' not in sys.modules; sys.modules[{missing!r}] = None; {program}"
    )
    assert (
        f"tieredmem[{extra}]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
