"""The OpenCL back end. Importing it imports pyopencl, so only `discovery` does, and late."""

import importlib
import os

# We cache binaries ourselves. pyopencl's caches, chosen as it is imported, fail in a read-only folder and
# wait a minute on a stale lock.
if "PYOPENCL_NO_CACHE" not in os.environ:
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    try:
        importlib.import_module("pyopencl")
    finally:
        del os.environ["PYOPENCL_NO_CACHE"]
