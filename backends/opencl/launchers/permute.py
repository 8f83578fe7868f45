"""Tiled kernels for a formula whose leaves run along another axis than its target."""

from gputensor.backends.opencl.backend import OpenCLBackend
from gputensor.backends.opencl.launchers.elementwise import Launch, Targets
from gputensor.core.formula import Structure


def plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> Launch | None:
    """The tiled launch, or None where the plain map is as fast."""
    return None
