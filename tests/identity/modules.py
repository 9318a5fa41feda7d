"""Runs source text as a module, again and again, as a program that is edited and restarted would."""

import sys
import textwrap
import types


def run(source, name="edited_bot", **given):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(given)
    exec(compile(textwrap.dedent(source), f"<{name}>", "exec"), vars(module))
    return module
