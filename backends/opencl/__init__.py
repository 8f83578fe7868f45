"""The OpenCL back end. Importing it imports pyopencl, so only `discovery` does, and late."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def setting_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for a library that is loading, and not for our children."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


# We cache binaries ourselves. pyopencl's caches, chosen as it is imported, fail in a read-only folder and
# wait a minute on a stale lock.
with setting_variable("PYOPENCL_NO_CACHE", os.environ.get("PYOPENCL_NO_CACHE", "1")):
    importlib.import_module("pyopencl")
