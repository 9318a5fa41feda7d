"""Every Python block in the docs is a program of its own, in which `await` may stand at the top level."""

import dataclasses
import doctest
import inspect
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import tieredmem
import tieredmem.testing
from tests.light import HEAVY_PACKAGES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
HANDLES = (
    tieredmem.Namespace,
    tieredmem.Log,
    tieredmem.Ranking,
    tieredmem.Queue,
    tieredmem.Job,
    tieredmem.Batch,
    tieredmem.Lease,
    tieredmem.metrics.Server,
)  # made for you
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
HEAVY_NAMES = r"tieredmem\.integrations|FaissIndex|PgvectorIndex|OnnxEmbedder|OpenAIEmbedder|OpenAILLM|AnthropicLLM"
HEAVY_IMPORT = re.compile(rf"^ *(from|import) (({'|'.join(HEAVY_PACKAGES)})\b|.*({HEAVY_NAMES}))", re.M)
RUN = """
import ast, asyncio, sys
program = eval(compile(sys.stdin.read(), "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals())
if program is not None:
    asyncio.run(program)
"""


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(
            example, id=f"{page.stem}-{number}", marks=[pytest.mark.heavy] if HEAVY_IMPORT.search(example) else []
        )
        for page, text in TEXTS.items()
        for number, example in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M), 1)
    ],
)
def test_example_runs(example, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    ran = subprocess.run(
        [sys.executable, "-c", RUN], input=example, cwd=tmp_path, env=environment, encoding="utf-8", capture_output=True
    )
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        file = (page.parent / target).resolve() if target else page
        assert file.exists(), target
        if anchor and not anchor.startswith("tieredmem."):  # `make docs` checks those, which it generates
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


MODULES = ["", ".chat", ".recall", ".agent", ".models", ".metrics", ".testing"]
ADAPTERS = [
    f".integrations.{name}"
    for name in ("aiogram", "telegram", "openai_agents", "langgraph", "langchain", "pydantic_ai")
]


def public_calls(modules):
    """Each with its name and docstring. An adapter's method that its framework defines is documented there."""
    for module in (import_module("tieredmem" + suffix) for suffix in modules):
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isfunction(thing):
                yield name, thing, thing.__doc__
            if not inspect.isclass(thing) or name.startswith("Sync"):
                continue
            foreign = [base for base in thing.__mro__ if not base.__module__.startswith("tieredmem")]
            if thing not in HANDLES and not dataclasses.is_dataclass(thing) and is_ours(thing.__init__):
                yield name, thing.__init__, thing.__doc__
            for method, function in inspect.getmembers(thing, is_ours):
                if not method.startswith("_") and not any(hasattr(base, method) for base in foreign):
                    yield f"{name}.{method}", function, function.__doc__


def is_ours(function):
    return inspect.isfunction(function) and function.__module__.startswith("tieredmem")


@pytest.mark.parametrize(
    "modules", [pytest.param(MODULES, id="library"), pytest.param(ADAPTERS, id="adapters", marks=pytest.mark.heavy)]
)
def test_every_public_call_documents_its_arguments_and_its_result(modules):
    lacking = []
    for name, function, text in public_calls(modules):
        signature = inspect.signature(function)
        wanted = [rf"^ +\**{each}: \w*" for each in signature.parameters if each != "self"]
        if signature.return_annotation not in (None, "None", signature.empty):
            wanted.append(r"^ +(Returns|Yields):$")
        lacking += [(name, pattern) for pattern in [r"\w", *wanted] if not re.search(pattern, text or "", re.M)]
    assert lacking == []


def test_docstring_examples_run():
    failed, attempted = doctest.testmod(tieredmem.testing)
    assert attempted and not failed
