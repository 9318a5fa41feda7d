"""Every Python block in the docs is a program of its own, in which `await` may stand at the top level."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tieredmem
import tieredmem.testing
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import EntityMemory, KnowledgeGraph, LongTermMemory

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
RUN = """
import ast, asyncio, sys
program = eval(compile(sys.stdin.read(), "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals())
if program is not None:
    asyncio.run(program)
"""


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(example, id=f"{page.stem}-{number}")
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
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_public_method_is_documented():
    text = "".join(TEXTS.values())
    classes = (tieredmem.TieredMemory, tieredmem.Log, tieredmem.Batch)
    classes += (Conversation, LongTermMemory, EntityMemory, KnowledgeGraph, AgentMemory)
    names = {name for cls in classes for name in dir(cls) if not name.startswith("_")}
    assert [name for name in sorted(names) if not re.search(rf"[`.]{name}\b", text)] == []


def test_docstring_examples_run():
    failed, attempted = doctest.testmod(tieredmem.testing)
    assert attempted and not failed
