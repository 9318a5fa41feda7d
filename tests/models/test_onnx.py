"""Downloads a 23 MB model from the Hugging Face Hub."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

from tests.models.endpoint import serving
from tests.models.weights import FILE, WEIGHTS, linked, split
from tests.recall.models import texts
from tieredmem import ModelError
from tieredmem.models import OnnxEmbedder
from tieredmem.recall import LongTermMemory

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(scope="module")
def plain():
    return OnnxEmbedder()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return split(tmp_path_factory.mktemp("model"))


async def test_the_real_embedder_finds_by_meaning_from_the_hub_or_a_folder(mem, plain, folder, tmp_path):
    for name, each in enumerate((plain, OnnxEmbedder(folder), OnnxEmbedder(linked(folder, tmp_path)))):
        await each.load()
        facts = LongTermMemory(mem, name, embedder=each)
        await facts.remember_many(
            ["Prefers oat milk lattes", "Owns a beagle", "Is a nurse", "\ud800 " + "long " * 9000]
        )
        assert texts(await facts.recall("what does she drink?", 1)) == ["Prefers oat milk lattes"]
        assert texts(await facts.recall("any pets?", 1)) == ["Owns a beagle"]
    assert mem.stats().embedding_failures == 0


async def test_prefixes_go_before_the_text_and_without_them_the_name_is_as_released(plain):
    embedder = OnnxEmbedder(query_prefix="query: ", document_prefix="passage: ")
    assert np.allclose(await embedder(["tea"]), await plain(["passage: tea"]))
    assert np.allclose(await embedder(["tea"], query=True), await plain(["query: tea"]))
    assert embedder.name != plain.name == "Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx:mean"


async def test_a_text_is_cut_to_the_models_limit_though_max_tokens_is_higher():
    embedder = OnnxEmbedder(max_tokens=8192)
    longer, fitting, shorter = [await embedder(["long " * words]) for words in (9000, 510, 300)]
    assert np.array_equal(longer, fitting) and not np.array_equal(longer, shorter)


async def test_external_data_is_downloaded_with_the_graph(plain, folder, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = folder / self.path.partition("?")[0].split("/", 5)[-1]
            data = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if data else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("Content-Length", len(data))
            self.send_header(
                *(("ETag", hashlib.sha256(data).hexdigest()) if data else ("X-Error-Code", "EntryNotFound"))
            )
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    program = "import asyncio, tieredmem.models as m; print(asyncio.run(m.OnnxEmbedder('a/b')(['tea'])).tolist())"
    with serving(Hub) as url:
        hub = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        for offline in "01":
            environment = os.environ | hub | {"HF_HUB_OFFLINE": offline}
            ran = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
            assert ran.returncode == 0, ran.stderr
            assert np.allclose(json.loads(ran.stdout), await plain(["tea"]), atol=0.01)


async def test_a_missing_or_misplaced_file_is_named(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="lacks"):
        OnnxEmbedder(tmp_path)
    shutil.copytree(folder, tmp_path, ignore=shutil.ignore_patterns(WEIGHTS), dirs_exist_ok=True)
    with pytest.raises(FileNotFoundError, match=WEIGHTS):
        await OnnxEmbedder(tmp_path).load()
    (tmp_path / FILE).write_bytes((folder / FILE).read_bytes().replace(WEIGHTS.encode(), f"../{WEIGHTS[3:]}".encode()))
    with pytest.raises(ModelError, match="outside its folder"):
        await OnnxEmbedder(tmp_path).load()
