"""What both shapes of FFT kernel have in common: their source, and the arguments of their two ends."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, generic_parts, read, scoped, type_defines
from gputensor.backends.opencl.launchers import fft_tables as tables
from gputensor.backends.opencl.launchers.fft_passes import Pass, Schedule
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.dtypes import DType
from gputensor.engine.formula import Formula, Structure
from gputensor.engine.layout import Layout
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

# The coarse table of twiddles is this many times smaller than a line. The fine one stays in cache.
_FINE_TWIDDLES = 16
_FINE_TWIDDLES_LONG = 64
_LONG_SPAN = 1 << 14


class Job(NamedTuple):
    """One pass over given operands."""

    backend: OpenCLBackend
    schedule: Schedule
    step: Pass
    source: Structure
    target: tuple[DType, Layout]
    #: The complex dtype that it computes in.
    dtype: DType
    axis: int
    #: The other axes, slowest first, how many lines they hold, and how many of those lie interleaved.
    others: tuple[int, ...]
    lines: int
    inner: int
    padded: bool
    #: The factors of imaginary parts as they are read, and of each part as it is written.
    sign: np.generic
    scale: np.generic
    wide: bool


class Launch(NamedTuple):
    run: Callable[[Formula, View], None]
    tables: list[tables.Table]


@cache
def _butterfly(radix: int, dtype: DType, width: int) -> Parts:
    """The source of `dft<radix>`, after that of its factors."""
    divisors = [d for d in range(1, math.isqrt(radix) + 1) if radix % d == 0]
    first = max(divisors, key=lambda d: (d > 1 and math.gcd(d, radix // d) == 1, d))
    second, suffix = radix // first, "f" if dtype.itemsize == 8 else ""
    roots = tables.roots(-np.arange(radix), radix)
    defines = {
        **type_defines(dtype, width),
        "RADIX": radix,
        "FIRST": first,
        "SECOND": second,
        "COPRIME": math.gcd(first, second) == 1,
        "COSINES": ", ".join(f"{value!r}{suffix}" for value in roots.real.tolist()),
        "SINES": ", ".join(f"{value!r}{suffix}" for value in roots.imag.tolist()),
    }
    factors = [part for each in (first, second) if first > 1 for part in _butterfly(each, dtype, width)]
    return (*factors, scoped(read("fft/butterfly.cl"), defines))


class Ends:
    """A job's reader, writer and tables, for vectors of `width` that are `running` along the line, or not."""

    def __init__(self, job: Job, width: int, running: bool) -> None:
        self._job, self._width = job, width
        step, size = job.step, job.schedule.size
        groups = (job.others, (job.axis,)) if running else ((job.axis,), job.others)
        self._reader, self._writer = Reader(job.source, groups, width), Writer([job.target], groups, width)
        #: Every table that the launch must keep alive.
        self.tables: list[tables.Table] = []
        fine = _FINE_TWIDDLES if step.span < _LONG_SPAN else _FINE_TWIDDLES_LONG
        twisted = step.load in ("AS_TWISTED", "AS_PAIRED") or step.store == "AS_TWISTED"
        self._fixed = [
            self.table(tables.twiddles, step.n, step.span, fine) if step.twiddle != "NEVER" else None,
            self.table(tables.chirp, size, width) if step.chirp_in or step.chirp_out else None,
            self.table(tables.twists, size, width, step.length > step.n) if twisted else None,
            size,
            job.source.shape[job.axis],
            job.sign,
            job.scale,
        ]
        self._defines = {
            **type_defines(job.dtype, width),
            **{name.upper(): value for name, value in step._asdict().items() if name != "digits"},
            **({"DIGITS": ", ".join(map(str, step.digits))} if step.digits else {}),
            "PADDED": job.padded,
            "RUNNING": running,
            "FINE_TWIDDLES": fine,
            "FINE_TWISTS": tables.FINE_TWISTS,
        }

    def table(self, make: Callable[..., Any], *args: Any, dtype: DType | None = None) -> Any:
        """The buffer of a table, by default a complex one."""
        self.tables.append(tables.table(self._job.backend, dtype or self._job.dtype, make, *args))
        return self.tables[-1].storage.mem

    def filter(self, lanes: int) -> Any:
        """The buffer of the spectrum that the pass multiplies by, if it does."""
        _, size, factors = self._job.schedule
        return self.table(tables.chirp_filter, size, factors, lanes) if self._job.step.convolve else None

    def kernel(self, shape: str, radices: tuple[int, ...], **defines: object) -> Kernel:
        job, width = self._job, self._width
        parts = (
            *self._reader.parts,
            *self._writer.parts,
            *generic_parts("fft/complex.cl", job.dtype, width),
            *(part for radix in radices for part in _butterfly(radix, job.dtype, width)),
            scoped(read("fft/ends.cl"), self._defines),
        )
        return job.backend.kernel(
            f"fft/{shape}.cl", f"fft_{shape}", parts, wide=job.wide, **self._defines, **defines
        )

    def args(self, source: Formula, target: View) -> list[Any]:
        """The launch arguments for `END_PARAMS`."""
        return [*self._reader.args(source), *self._writer.args(target), *self._fixed]
