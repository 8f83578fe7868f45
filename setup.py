"""Builds the engine: each `gputensor/engine/*.pyx` is an extension module. pyproject.toml has the rest."""

import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ENGINE = Path("gputensor/engine")
GENERATED = Path("build/cython")
JOBS = os.cpu_count() or 1
DIRECTIVES = {
    "language_level": 3,
    # Python code may pass None for any typed argument, which must raise and not crash.
    "nonecheck": True,
    # Integer division is C's, which rounds towards zero. The engine divides negative numbers only exactly.
    "cdivision": True,
    # One function serves an operator and its reflection, as in C.
    "c_api_binop_methods": True,
    "auto_pickle": False,
    "binding": False,
    # In this format `inspect` and stubtest can read the signatures, and the docstrings stay as written.
    "embedsignature": True,
    "embedsignature.format": "clinic",
}
# CFLAGS come before these flags, so a choice of optimisation or of symbols there must not be overridden.
CHOSEN = {flag[:2] for flag in os.environ.get("CFLAGS", "").split()}
DEFAULTS = [flag for flag in ("-O2", "-g0") if flag[:2] not in CHOSEN]
# The engine reads one value's bytes as several types. At -O2, GCC would leave its loops of casts scalar.
FLAGS = [] if sys.platform == "win32" else ["-fno-strict-aliasing", "-ftree-vectorize", *DEFAULTS]


class BuildEngine(build_ext):
    """Translates to C only when there is something to build, so making an sdist runs no Cython."""

    def run(self) -> None:
        if self.editable_mode:
            # pip names a temporary folder. In the usual one, `make engine` finds what is already compiled.
            self.build_lib = f"build/lib.{self.plat_name}-{sys.implementation.cache_tag}"
        self.parallel = self.parallel or JOBS
        for old in GENERATED.rglob("*.c"):  # Cython does not notice a change of directives or flags
            if old.stat().st_mtime < Path(__file__).stat().st_mtime:
                old.unlink()
        translated = cythonize(
            self.extensions,
            build_dir=GENERATED.as_posix(),
            compiler_directives=DIRECTIVES,
            nthreads=int(self.parallel),
            force=self.force,
            emit_linenums="-g" in CHOSEN,  # so that a debugger or a sanitizer names lines of the .pyx file
        )
        for extension, in_c in zip(self.extensions, translated, strict=True):
            extension.sources, extension.depends = in_c.sources, in_c.depends
        super().run()


extensions = [
    Extension(
        f"gputensor.engine.{source.stem}",
        [source.as_posix()],
        include_dirs=[numpy.get_include(), ENGINE.as_posix()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        extra_compile_args=FLAGS,
    )
    for source in sorted(ENGINE.glob("*.pyx"))
]

if __name__ == "__main__":  # Cython's workers import this file again where they are spawned
    setup(ext_modules=extensions, cmdclass={"build_ext": BuildEngine})
