import os
import subprocess
import sys

from tests.processes.scripts import ROOT


def test_the_support_bot_remembers_across_a_restart_and_forgets_on_request():
    command = [sys.executable, "-W", "error", ROOT / "examples" / "support_bot.py"]
    output = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert output.splitlines()[1:] == [
        "user 1: We will contact you by email.",
        "user 2: We will contact you by phone.",
        "user 3: We will contact you by post.",
        "user 4: How should we contact you?",
        "user 2: You are on the free plan.",
        "user 3: I have forgotten it.",
        "user 3: How should we contact you?",
    ]
