"""What `pytest --light`, and so `make test`, leaves out. tests/conftest.py applies it.

A test is light unless it runs on a server, lies under `HEAVY_PATHS` or is marked `pytest.mark.heavy`. A light test
that reaches for a program or a heavy package fails even where that is installed, so every machine gives one result.
"""

import sys

import pytest

# Not even imported, so these may import anything at the top. Elsewhere, import a heavy package inside its test.
HEAVY_PATHS = (
    "agent/test_tool_types.py",
    "bench/test_suite.py",
    "chat/test_sdks.py",
    "grafana/test_live.py",
    "integrations",
    "metrics/test_mounting.py",
    "models",
    "programs",
    "recall/test_replica.py",
    "recall/test_vector_indexes.py",
    "servers",
)
# By the names that they are imported under. None of them comes with the `test` extra.
HEAVY_PACKAGES = {
    *("asyncpg", "redis"),
    *("anthropic", "google", "openai"),
    *("chromadb", "faiss", "huggingface_hub", "onnxruntime", "tokenizers"),
    *("agents", "aiogram", "discord", "langchain", "langchain_core", "langgraph", "mcp", "pydantic_ai", "telegram"),
    *("aiohttp", "fastapi", "sqlmodel", "starlette", "uvicorn"),
    *("asgiref", "celery", "django", "gevent", "gunicorn", "ipykernel", "jupyter_client"),
    *("grafana_foundation_sdk", "matplotlib", "pyright", "theine", "uv"),
}
_ADVICE = (
    "is out of reach of `make test`: mark the test `pytest.mark.heavy` (see tests/light.py), or run `make test-all`"
)

active = False


class _Barrier:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in HEAVY_PACKAGES:
            raise ModuleNotFoundError(f"{name} {_ADVICE}", name=name)


def activate():
    global active
    active = True
    sys.meta_path.insert(0, _Barrier)


def refuse(program):
    if active:
        pytest.fail(f"{program} {_ADVICE}")
