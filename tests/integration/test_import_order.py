"""pyopencl's own cache is on if the user imports it first."""

import os
import subprocess
import sys

SCRIPT = """
import pyopencl, gputensor as gt
x = gt.ones(3, "f4")
gt.RawKernel("__kernel void first(__global float *p) { p[0] = 2; }", "first")(x, global_size=1)
assert x.tolist() == [2, 1, 1]
"""


def test_a_raw_kernel_works_in_a_second_process(tmp_path):
    """A binary from that cache would have lost the names of its arguments."""
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("PYOPENCL_NO_CACHE", None)
    for _ in range(2):
        subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
