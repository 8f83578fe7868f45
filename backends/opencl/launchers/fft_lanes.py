"""Launches `fft/lanes.cl`, the CPU's shape of a pass."""

import itertools

import numpy as np

from gputensor.backends.opencl.launchers import fft_tables as tables
from gputensor.backends.opencl.launchers.fft_kernel import Ends, Job, Launch
from gputensor.backends.opencl.launchers.fft_passes import PRIMES, Limits, factorisations
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

# A vector of complex values is one cache line: an AVX2 register of real parts and one of imaginary parts.
_VECTOR_BYTES = 64
# Scratch memory is then about 1 MB at most, the size of a second-level cache.
_LIMITS = Limits(near=16384, far=2048)
# A larger butterfly spills more registers than the trip through scratch memory that it saves.
_MAX_RADIX = 10
# Strided passes copy up to this many vectors at a time: runs of 512 bytes are 1.7 times as fast as of 128.
_MAX_BUNDLE = 8
# Enough work-items to even out the load. Each has scratch memory of its own.
_ITEMS_PER_CORE = 2


def limits(traits: Traits, dtype: DType, inner: int) -> Limits:
    return _LIMITS


def _radices(n: int) -> tuple[int, ...]:
    """The fewest stages, as even as can be."""
    for count in itertools.count(1):
        found = factorisations(n, count, PRIMES[-1])
        usable = [each for each in found if all(radix <= _MAX_RADIX or radix in PRIMES for radix in each)]
        if usable:
            break
    return min(usable, key=sum)


def plan(job: Job) -> Launch:
    backend, step = job.backend, job.step
    n, width, sets = step.n, _VECTOR_BYTES // job.dtype.itemsize, step.length // step.n
    interleaved = job.inner >= width
    if interleaved or sets == 1:
        lanes_over, extent, load_across, store_across = "LINES", job.lines, interleaved, interleaved
    elif step.span > 1:
        lanes_over, extent, load_across, store_across = "OFFSETS", step.span, True, not step.digits
    else:
        lanes_over, extent, load_across, store_across = "BLOCKS", sets, False, False
    vectors = job.lines * sets // extent * ceil_div(extent, width)
    bundle = min(max(_LIMITS.near // n, 1), _MAX_BUNDLE) if load_across else 1
    pitch = (n + width) | 1  # odd, so that a bundle's values fall in different sets of the cache
    radices = _radices(n)
    stages = zip(radices, tables.spans(radices), strict=True)

    ends = Ends(job, width, running=not interleaved)
    kernel = ends.kernel(
        "lanes",
        radices,
        STAGES=" ".join(f"STAGE({radix}, {span}, {span - 1})" for radix, span in stages),
        LANES_OVER=lanes_over,
        LOAD_ACROSS=load_across,
        STORE_ACROSS=store_across,
        BUNDLE=bundle,
        PITCH=pitch,
    )
    own = (
        ends.table(tables.stage_roots, radices),
        ends.filter(width if lanes_over == "BLOCKS" else 1),
        ends.table(tables.digit_reversal, radices, width, dtype=np.dtype(np.int32)),
    )
    share = ceil_div(vectors, bundle * _ITEMS_PER_CORE * backend.traits.compute_units) * bundle
    items = ceil_div(vectors, share)
    scratch_shape = (items, 1 + step.convolve, bundle, pitch, width)

    def run(source: Formula, target: View) -> None:
        scratch = backend.empty(scratch_shape, job.dtype)
        backend.launch(
            kernel, items, 1, *ends.args(source, target), *own, scratch.storage.mem, job.lines, vectors, share
        )

    return Launch(run, ends.tables)
