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
