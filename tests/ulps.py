"""Special values, and how far a ufunc's results on them may lie from NumPy's."""

from typing import NamedTuple

import numpy as np
from support import kernels_run

import gputensor as gt
from gputensor.core import numpy_release
from gputensor.core.dtypes import DTYPES, real_dtype
from gputensor.core.ops import UFUNCS

# OpenCL's limits, in ulp of the exact value. A function that is not listed gives NumPy's bits.
REAL_ULPS = {
    **dict.fromkeys([np.cbrt, np.log1p], 2),
    **dict.fromkeys([np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10], 3),
    **dict.fromkeys([np.sin, np.cos, np.sinh, np.cosh, np.arcsin, np.arccos, np.arcsinh, np.arccosh], 4),
    **dict.fromkeys([np.hypot, np.logaddexp, np.logaddexp2], 4),
    **dict.fromkeys([np.tan, np.tanh, np.arctan, np.arctanh], 5),
    np.arctan2: 6,
    **dict.fromkeys([np.power, np.float_power], 16),
}
# Each part of a complex function combines up to four real ones.
COMPLEX_ULPS = {**dict.fromkeys([*REAL_ULPS, np.sqrt, np.sign], 10), np.power: 64, np.float_power: 64}
# A complex power's error grows with the size of its logarithm. That limit holds up to this size.
MAX_LOGARITHM = 16
# Their formulas cancel, in NumPy too, so the error is in ulp of 1 where the result is smaller.
CANCELLING = {"f": {np.logaddexp, np.logaddexp2}, "c": {np.expm1, np.log1p}}


def complex_grid(parts, dtype):
    grid = np.empty((len(parts), len(parts)), dtype)
    grid.real, grid.imag = np.array(parts)[:, None], parts
    return grid.ravel()


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, -1, 2, -2, 3, 7, -7, 8, 15, 16, 31, 32, 63, 64, 65, 100, -100]
        values += [low, low + 1, high, high - 1, high // 3, high // 2 + 1]
        return np.array([value for value in values if low <= value <= high], dtype)
    if dtype.kind == "c":
        return complex_grid(special_values(real_dtype(dtype)), dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5, 1 - info.epsneg, 1, 1 + info.eps]
    sizes += [1.5, 2, 2.5, 3, np.pi, 21, 89, 710, 12345.678, info.max**0.5, info.max, np.inf]
    return np.array([*sizes, *(-np.array(sizes)), np.nan], dtype)


def combinations(values):
    """An operand for each array of values, so that together they have every combination."""
    return [each.ravel() for each in np.meshgrid(*values)]


def operands_for(dtype, count):
    """Every combination of special values; of fewer of them, for several complex operands."""
    values = special_values(dtype)
    if dtype.kind == "c" and count > 1:
        values = complex_grid(
            [0, -0.0, 1, -2.5, np.inf, np.nan, -np.inf, -1, 2, 3, 0.1][: 21 - 5 * count], dtype
        )
    return combinations([values] * count)


def loops_of(dtype):
    """The ufuncs of NumPy's that have a loop whose first operand has this dtype, by its operands' dtypes."""
    found = {}
    for ufunc in UFUNCS:
        if getattr(np, ufunc.__name__, None) is not ufunc and ufunc.__name__ != "clip":
            continue  # SciPy's
        signatures = (tuple(map(np.dtype, types.partition("->")[0])) for types in ufunc.types)
        for inputs in dict.fromkeys(signatures):
            if inputs[0] == dtype and all(each in DTYPES for each in inputs):
                found.setdefault(inputs, []).append(ufunc)
    return found


def calls_of(ufuncs, operands):
    """Each ufunc with these operands, but for the negative exponents that integers refuse."""
    signed = operands[0].dtype.kind == "i"
    return [
        (ufunc, [operands[0], np.maximum(operands[1], 0)] if ufunc is np.power and signed else operands)
        for ufunc in ufuncs
    ]


def ulps(got, want, floor=0):
    """The error in ulp of `want`, or of a larger `floor`. A wrong NaN, infinity or zero is infinite."""
    if want.dtype.kind == "c":
        return np.maximum(ulps(got.real, want.real, floor), ulps(got.imag, want.imag, floor))
    if want.dtype.kind != "f":
        return np.where(got == want, 0, np.inf)
    size = np.minimum(np.fmax(np.abs(want), floor), np.finfo(want.dtype).max / 2).astype(want.dtype)
    error = np.abs(got.astype(float) - want) / np.spacing(size)
    error[(got == want) | (np.isnan(got) & np.isnan(want))] = 0
    error[np.isnan(error) | ((got == 0) & (want == 0) & (np.signbit(got) != np.signbit(want)))] = np.inf
    return error


def expected(ufunc, operands):
    """NumPy's result. Its own transcendentals are a few ulp off, so real ones come from more digits."""
    want = ufunc(*operands)
    if ufunc in REAL_ULPS and want.dtype.kind == "f":
        precise = ufunc(*(each.astype(np.longdouble) for each in operands)).astype(want.dtype)
        # With the scalar exponent 0.5 NumPy takes a root, which differs from a power at -0 and -inf.
        is_root = ufunc is np.power and not operands[1].ndim and operands[1] == 0.5
        return np.where(np.isfinite(want) & (want != 0), precise, want) if is_root else precise
    if operands[0].dtype.kind == "c" and not numpy_release.is_at_least("2.3"):
        return _as_in_c17(ufunc, operands[0], want)
    return want


def _as_in_c17(ufunc, z, want):
    """Three results that NumPy's wheels give otherwise before 2.3. Later ones follow C17, as we do."""
    if ufunc is np.arccosh:
        want.imag[(z.real == 0) & np.isnan(z.imag)] = np.pi / 2
    elif ufunc is np.arcsin:
        want.imag[np.isinf(z.real) & np.isnan(z.imag)] = np.inf
    elif ufunc is np.arcsinh:
        want.real[np.isnan(z.real) & np.isinf(z.imag)] = np.inf
    return want


def is_ill_conditioned(base, exponent):
    """Where exp(exponent * log(base)) magnifies the last bit of a logarithm, NumPy's as much as ours."""
    size = np.abs(exponent.astype(np.clongdouble) * np.log(base.astype(np.clongdouble)))
    is_product = (exponent == np.trunc(exponent.real)) & (abs(exponent) < 100)
    return np.isfinite(size) & (size > MAX_LOGARITHM) & ~is_product


def errors_of(ufunc, operands, got, want):
    kind = operands[0].dtype.kind
    if ufunc in (np.fmax, np.fmin, np.nextafter) and kind == "f":  # NumPy's sign of zero depends on the loop
        tie = operands[0] == operands[1]
        got, want = np.where(tie, got + 0, got), np.where(tie, want + 0, want)
    if ufunc in (np.power, np.float_power) and kind == "c":  # the phase is only good relative to the whole
        errors = ulps(got + 0, want + 0, np.nan_to_num(np.abs(want), posinf=0))
        return np.where(is_ill_conditioned(*operands), 0, errors)
    return ulps(got, want, np.maximum(np.abs(want), 1) if ufunc in CANCELLING.get(kind, ()) else 0)


class Finding(NamedTuple):
    ufunc: np.ufunc
    #: The worst error in ulp, and a line for each of the first few results beyond the limit.
    worst: float
    failures: list[str]


def _finding(ufunc, operands, got, want):
    assert got.dtype == want.dtype, ufunc
    limit = {"f": REAL_ULPS, "c": COMPLEX_ULPS}.get(operands[0].dtype.kind, {}).get(ufunc, 0)
    operands = np.broadcast_arrays(*operands)
    errors = errors_of(ufunc, operands, got, want)
    wrong = np.flatnonzero(errors > (min(limit, 1) if want.dtype == "e" else limit))
    failures = [
        f"{ufunc.__name__}({', '.join(str(each[i]) for each in operands)}) is {got[i]}, not {want[i]}"
        for i in wrong[:4]
    ]
    return Finding(ufunc, errors.max(), failures)


def measure(calls):
    """Run calls of a ufunc and its operands together, so that several share a kernel."""
    placed = {id(each): gt.asarray(each) if each.ndim else each for _, operands in calls for each in operands}
    results = []
    with gt.profile() as profile:
        for ufunc, operands in calls:
            got, want = ufunc(*(placed[id(each)] for each in operands)), expected(ufunc, operands)
            pairs = zip(got, want, strict=True) if ufunc.nout > 1 else [(got, want)]
            results += [(ufunc, operands, *pair) for pair in pairs]
        gt.synchronize(*(got for _, _, got, _ in results))
    assert "map" in kernels_run(profile)
    return [_finding(ufunc, operands, np.asarray(got), want) for ufunc, operands, got, want in results]
