"""What every test of this folder runs under: exact buffers, and Oclgrind's reports as failures."""

import re

import pytest

from gputensor.engine import pool

# pyopencl asks every device for NVIDIA's version, and every loaded program for a kernel of this name.
_PYOPENCLS_PROBES = re.compile(
    r"Oclgrind - OpenCL runtime error detected\s+Function: "
    r"(clGetDeviceInfo\s+Error:\s+CL_INVALID_VALUE\s+For argument 'param_name'"
    r"|clCreateKernel\s+Error:\s+CL_INVALID_KERNEL_NAME\s+Kernel '_source' not found)"
)
_COMPILERS_TALLY = re.compile(r"^\d+ warnings? generated\.$", re.MULTILINE)


@pytest.fixture(autouse=True)
def _exact_buffers():
    """The pool rounds sizes up, which would hide a short overrun."""
    pool.use_exact_sizes(True)
    yield
    pool.use_exact_sizes(False)


@pytest.fixture
def diagnostics(capfd):
    """A function that returns what the driver has reported since the last call."""
    return lambda: _COMPILERS_TALLY.sub("", _PYOPENCLS_PROBES.sub("", capfd.readouterr().err)).strip()
