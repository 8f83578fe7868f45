"""Builds the engine: each `gputensor/engine/*.pyx` is an extension module. pyproject.toml has the rest."""

import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

ENGINE = Path("gputensor/engine")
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
    "embedsignature": True,
}
# The engine reads one value's bytes as several types. CFLAGS come first, so -g there keeps the symbols.
SYMBOLS = [] if "-g" in os.environ.get("CFLAGS", "") else ["-g0"]
FLAGS = [] if sys.platform == "win32" else ["-O2", "-fno-strict-aliasing", *SYMBOLS]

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
    setup(
        ext_modules=cythonize(
            extensions, build_dir="build/cython", compiler_directives=DIRECTIVES, nthreads=JOBS
        ),
        options={"build_ext": {"parallel": JOBS}},
    )
