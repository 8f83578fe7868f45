"""Powers of the matrix that takes a cascade's states from one sample to the next when its input is zero.

For poles that crowd together, the powers grow huge before they decay, and repeated squaring in floating point
would lose every digit. So they are worked out in Python's integers. A complex state counts as two real ones.
"""

import math
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.primitives.recurrence import Cascade
from gputensor.core.dtypes import real_dtype

# The bits that are kept of a matrix's largest entry. Kernels use 106 of them, squaring may spoil 70, and the
# gains of a cascade's sections may set its entries 100 apart.
_BITS = 288


class _Matrix(NamedTuple):
    """Python's integers, times two to the power of `exponent`."""

    entries: NDArray[np.object_]
    exponent: int

    def __matmul__(self, other: "_Matrix") -> "_Matrix":
        product = self.entries.dot(other.entries)
        excess = max(_bit_length(product) - _BITS, 0)
        return _Matrix(product >> excess, self.exponent + other.exponent + excess)

    def magnitude(self, block: slice = slice(None)) -> float:
        """The binary logarithm of the largest entry in a block on the diagonal, rounded up."""
        bits = _bit_length(self.entries[block, block])
        return bits + self.exponent if bits else -math.inf


def _bit_length(entries: NDArray[np.object_]) -> int:
    return max(map(int.bit_length, entries.ravel().tolist()))


def _integers(values: Any) -> NDArray[np.object_]:
    return np.frompyfunc(int, 1, 1)(values)  # type: ignore[no-any-return]


def _transition(cascade: Cascade) -> _Matrix:
    parts = 2 if cascade.dtype.kind == "c" else 1

    def times(factor: Any, rows: NDArray[np.object_]) -> Any:
        real, imaginary = (int(Fraction(float(each)) * 2**_BITS) for each in (factor.real, factor.imag))
        turned = np.array([-rows[1], rows[0]]) * imaginary if imaginary else 0
        return (rows * real + turned) >> _BITS

    size = cascade.states * parts
    unit = (np.eye(size, dtype=object) << _BITS).reshape(cascade.sections, cascade.order, parts, size)
    x, rows = np.zeros((parts, size), object), []
    for (b, a), states in zip(cascade.coefficients, unit, strict=True):
        y = times(b[0], x) + states[0]
        rows += [times(b[k], x) - times(a[k], y) + later for k, later in enumerate([*states[1:], 0], 1)]
        x = y
    return _Matrix(np.concatenate(rows), -_BITS)


@lru_cache(1024)
def _square(cascade: Cascade, times: int) -> _Matrix:
    """The transition matrix, squared this many times."""
    return _square(cascade, times - 1) @ _square(cascade, times - 1) if times else _transition(cascade)


@lru_cache(1024)
def reach(cascade: Cascade, bits: int) -> int | None:
    """After how many samples a state has decayed to nothing, looking no further than `2**bits`.

    None if a line of that length is better not cut up. That is so if the filter is unstable, or magnifies
    its rounding errors until they show: then only SciPy's own sequence of roundings gives SciPy's answer.
    """
    limits = np.finfo(cascade.dtype)
    if not np.isfinite(cascade.coefficients).all():
        return None
    for times in range(bits):
        power = _square(cascade, times)
        if power.magnitude() < limits.minexp:
            return 1 << times
        size = len(power.entries) // cascade.sections
        growth = max(
            power.magnitude(slice(start, start + size)) for start in range(0, len(power.entries), size)
        )
        if growth > limits.nmant * 2 / 3 or power.magnitude() > limits.maxexp / 2:
            return None
    return 1 << bits


def carries(cascade: Cascade, length: int, levels: int) -> NDArray[Any]:
    """The matrices for `length` samples, twice as many, and so on. Each entry is the sum of two floats."""
    factors = [_square(cascade, bit) for bit in range(length.bit_length()) if length >> bit & 1]
    powers = [reduce(_Matrix.__matmul__, factors)]
    while len(powers) < levels:
        powers.append(powers[-1] @ powers[-1])
    table = []
    for entries, exponent in powers:
        nearest = entries.astype(float)
        high, rest = (
            np.ldexp(nearest, exponent),
            np.ldexp((entries - _integers(nearest)).astype(float), exponent),
        )
        rounded = high.astype(real_dtype(cascade.dtype))
        table.append(np.stack([rounded, (high - rounded + rest).astype(rounded.dtype)], -1))
    return np.array(table)
