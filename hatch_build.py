"""Compiles the modules that have a `.pxd` beside them. Without a C compiler, the wheel has the source alone.

The binaries are made in a temporary folder and go only into the wheel, so a checkout never holds a stale one.
Set TIEREDMEM_COMPILE to 0 to skip this, or to 1 to fail where it cannot be done.
"""

import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The annotations are for type checkers. The `.pxd` files give the C types.
DIRECTIVES = {"language_level": 3, "annotation_typing": False}


def is_wanted():
    return os.environ.get("TIEREDMEM_COMPILE") != "0" and sys.implementation.name == "cpython"


class CompileHook(BuildHookInterface):
    def dependencies(self):
        return ["cython>=3.1", "setuptools>=74"] if is_wanted() else []

    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable" or not is_wanted():
            return
        from setuptools.errors import CCompilerError, ExecError, PlatformError

        try:
            binaries = compile_in(Path(self._scratch.name), Path(self.root))
        except (CCompilerError, ExecError, PlatformError, OSError) as error:
            if os.environ.get("TIEREDMEM_COMPILE") == "1":
                raise
            self.app.display_warning(f"tieredmem is installed from its source, since it was not compiled: {error}")
        else:
            build_data["force_include"].update(binaries)
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()


def compile_in(scratch, root):
    """Return the binaries, each with its place in the wheel."""
    from Cython.Build import cythonize
    from setuptools import Distribution, Extension

    def build(extensions):
        command = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
        command.build_lib, command.parallel = "lib", os.cpu_count()
        command.ensure_finalized()
        command.run()
        return [Path(output) for output in command.get_outputs()]

    shutil.copytree(root / "tieredmem", scratch / "tieredmem")
    with chdir(scratch):
        Path("probe.c").write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
        build([Extension("probe", ["probe.c"])])  # fails at once without a compiler or Python's headers
        modules = [path.with_suffix("") for path in sorted(Path("tieredmem").rglob("*.pxd"))]
        flags = [] if os.name == "nt" else ["-O2", "-g0"]
        extensions = [Extension(".".join(each.parts), [f"{each}.py"], extra_compile_args=flags) for each in modules]
        built = build(cythonize(extensions, compiler_directives=DIRECTIVES, quiet=True))
    return {str(scratch / path): path.relative_to("lib").as_posix() for path in built}
