"""Building the kernels of `kernels_cl/spectrum/`."""

from functools import cache

from gputensor.backends.opencl.codegen.source import Parts, define_lines, read
from gputensor.backends.opencl.launchers.blocked.matrices import value_parts
from gputensor.core.dtypes import DType


@cache
def arithmetic(dtype: DType, *files: str, **defines: object) -> Parts:
    """The source of reflections and rotations in this dtype, and then of `files`, which need `defines`."""
    return *value_parts(dtype), define_lines(defines), *map(read, ("linalg/orthogonal.cl", *files))
