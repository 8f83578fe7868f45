"""How the kernels for masks, scatters and counts walk their inputs."""

import numpy as np

from gputensor.backends.opencl.addressing import Groups
from gputensor.backends.opencl.backend import OpenCLBackend
from gputensor.backends.primitives.compute import compute
from gputensor.core.formula import LOAD, SCALAR, Formula, Structure
from gputensor.core.layout import Shape
from gputensor.core.storage import View

# The widest load that a GPU thread can issue, and the widest vector in OpenCL C.
GPU_VECTOR_BYTES = 16
CPU_WIDTH = 16


def flat_groups(shape: Shape) -> Groups:
    """One coordinate that runs over all the axes, in C order."""
    return (tuple(range(len(shape))),)


def vector_width(backend: OpenCLBackend, structure: Structure) -> int:
    """How many elements of a formula to read at once."""
    if not backend.traits.gpu_shaped:
        return CPU_WIDTH
    return GPU_VECTOR_BYTES // max(
        (step[1].itemsize for step in structure.steps if step[0] == LOAD), default=4
    )


def filled(backend: OpenCLBackend, size: int, value: np.generic) -> View:
    """A temporary that holds one value throughout."""
    view = backend.empty((size,), value.dtype)
    fill(backend, view, value)
    return view


def fill(backend: OpenCLBackend, view: View, value: np.generic) -> None:
    """Set every element of a view to a value of its dtype."""
    structure = Structure(view.shape, ((SCALAR, value.dtype, 0),), (0,), (), 0, 1, False)
    compute(backend, Formula(structure, [], [value]), [view])
