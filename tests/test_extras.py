import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("missing", "program", "extra"),
    [
        ("Stemmer", "import tieredmem.agent", "recall"),
        ("json_repair", "import tieredmem.recall", "recall"),
        ("onnxruntime", "import tieredmem.models as m; m.OnnxEmbedder()", "onnx"),
        ("openai", "import tieredmem.models as m; m.OpenAILLM('x')", "openai"),
        ("anthropic", "import tieredmem.models as m; m.AnthropicLLM('x')", "anthropic"),
    ],
)
def test_a_missing_package_names_its_extra(missing, program, extra):
    script = (
        f"import sys, tieredmem.chat; assert 'numpy' not in sys.modules; sys.modules[{missing!r}] = None; {program}"
    )
    assert (
        f"tieredmem[{extra}]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_recall_imports_no_index_until_it_is_asked_for():
    program = "import sys; sys.modules['faiss'] = None; from tieredmem.recall import *; print('fine'); "
    program += "from tieredmem.recall import FaissIndex"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "fine\n" and "tieredmem[faiss]" in ran.stderr
