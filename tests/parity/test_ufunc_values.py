"""Every ufunc and every cast, in every dtype, over special values."""

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, kernels_run

import gputensor as gt
from gputensor.core.dtypes import DTYPES, real_dtype
from gputensor.core.ops import UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")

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


def operands_for(dtype, count):
    """Every combination of special values; of fewer of them, for several complex operands."""
    values = special_values(dtype)
    if dtype.kind == "c" and count > 1:
        values = complex_grid(
            [0, -0.0, 1, -2.5, np.inf, np.nan, -np.inf, -1, 2, 3, 0.1][: 21 - 5 * count], dtype
        )
    return [each.ravel() for each in np.meshgrid(*[values] * count)]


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
        return ufunc(*(each.astype(np.longdouble) for each in operands)).astype(want.dtype)
    return want


def errors_of(ufunc, operands, got, want):
    kind = operands[0].dtype.kind
    if ufunc in (np.fmax, np.fmin, np.nextafter) and kind == "f":  # NumPy's sign of zero depends on the loop
        tie = operands[0] == operands[1]
        got, want = np.where(tie, got + 0, got), np.where(tie, want + 0, want)
    if ufunc in (np.power, np.float_power) and kind == "c":  # the phase is only good relative to the whole
        got, want = got + 0, want + 0
        return ulps(got, want, np.nan_to_num(np.abs(want), posinf=0))
    return ulps(got, want, np.maximum(np.abs(want), 1) if ufunc in CANCELLING.get(kind, ()) else 0)


def check(calls):
    """Run calls of a ufunc and its operands together, so that several share a kernel."""
    placed = {id(each): gt.asarray(each) for _, operands in calls for each in operands}
    results = []
    with gt.profile() as profile:
        for ufunc, operands in calls:
            got, want = ufunc(*(placed[id(each)] for each in operands)), expected(ufunc, operands)
            pairs = zip(got, want, strict=True) if ufunc.nout > 1 else [(got, want)]
            results += [(ufunc, operands, *pair) for pair in pairs]
        gt.synchronize(*(got for _, _, got, _ in results))
    assert "map" in kernels_run(profile)
    failures = []
    for ufunc, operands, tensor, want in results:
        got = np.asarray(tensor)
        assert got.dtype == want.dtype, ufunc
        limit = {"f": REAL_ULPS, "c": COMPLEX_ULPS}.get(operands[0].dtype.kind, {}).get(ufunc, 0)
        wrong = np.flatnonzero(
            errors_of(ufunc, operands, got, want) > (min(limit, 1) if want.dtype == "e" else limit)
        )
        failures += [
            f"{ufunc.__name__}({', '.join(str(each[i]) for each in operands)}) is {got[i]}, not {want[i]}"
            for i in wrong[:4]
        ]
    assert not failures, "\n".join(failures)


def test_every_elementwise_ufunc_is_declared():
    public = {each for each in vars(np).values() if isinstance(each, np.ufunc) and each.signature is None}
    assert public - set(UFUNCS) == {np.isnat}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_loop_on_special_values(cl_device, dtype):
    operands = {count: operands_for(dtype, count) for count in (1, 2, 3)}
    calls = [
        (ufunc, operands[ufunc.nin])
        for ufunc in UFUNCS
        if any(types.startswith(dtype.char * ufunc.nin + "-") for types in ufunc.types)
    ]
    a, b = operands[2]
    if dtype.kind == "i":
        calls = [(ufunc, [a, np.maximum(b, 0)] if ufunc is np.power else given) for ufunc, given in calls]
    if dtype.kind == "f":
        calls += [(np.ldexp, [a, b.astype(kind)]) for kind in (np.int32, np.int64)]
    check(calls)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind != "b"], ids=str)
def test_division_and_roots_give_numpys_bits_on_random_bits(native, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (2, 200_003 * dtype.itemsize), np.uint8).view(dtype)
    if dtype.kind in "iu":
        b = b >> rng.integers(0, 8 * dtype.itemsize, b.size).astype(dtype)
        check([(ufunc, [a, b]) for ufunc in (np.divmod, np.fmod, np.gcd)])
        return
    # Half of the pairs are of like size, where the quotient has a fraction.
    b[::2] = a[::2] * rng.lognormal(-3, 6, b[::2].size)
    if dtype.kind == "f":
        check(
            [
                (np.divide, [a, b]),
                (np.divmod, [a, b]),
                (np.fmod, [a, b]),
                (np.sqrt, [a]),
                (np.reciprocal, [a]),
            ]
        )
    else:
        check([(np.divide, [a, b]), (np.multiply, [a, b]), (np.absolute, [a]), (np.reciprocal, [a])])


def test_int64_and_uint64_compare_exactly(cl_device):
    signed, unsigned = (
        each.ravel() for each in np.meshgrid(special_values(np.dtype("i8")), special_values(np.dtype("u8")))
    )
    comparisons = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]
    check([(ufunc, pair) for pair in ([signed, unsigned], [unsigned, signed]) for ufunc in comparisons])


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast(native, source):
    values = special_values(source)
    if source.kind in "fc":
        edges = [
            2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0, 1, 2.0**bits / 4)
        ]
        edges += [1 + 2.0**-11 + 2.0**-40, 65519.99]  # rounding twice on the way to float16 gets these wrong
        values = np.concatenate([values, np.array([*edges, *(-np.array(edges))]).astype(source)])
    # Out of range, NumPy's vector loops differ from their scalar tails. This length leaves no tail.
    values = np.resize(values, 2048)
    tensor = gt.asarray(values)
    results = [tensor.astype(target) for target in DTYPES]
    gt.synchronize(*results)
    for target, result in zip(DTYPES, results, strict=True):
        got, want = np.asarray(result), values.astype(target)
        wrong = ulps(got, want) > 0
        assert not wrong.any(), (target, values[wrong][:6], got[wrong][:6], want[wrong][:6])


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind in "iu"], ids=str)
def test_division_by_any_scalar_is_one_kernel(cl_device, dtype):
    noise = np.random.default_rng(1).integers(0, 256, 4096, np.uint8).view(dtype)
    values = np.concatenate([special_values(dtype), noise])
    tensor = gt.asarray(values)
    with gt.profile() as profile:
        for divisor in [*special_values(dtype).tolist(), *noise[:20], *(noise[:20] >> 4 * dtype.itemsize)]:
            got = divmod(tensor, divisor)
            gt.synchronize(*got)
            np.testing.assert_array_equal(
                [np.asarray(each) for each in got], divmod(values, divisor), str(divisor)
            )
    assert profile.compiles <= 1


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f2", "f4", "f8", "c8"])
def test_scalar_exponents_as_the_operator_and_the_ufunc_take_them(native, dtype):
    dtype = np.dtype(dtype)
    values = operands_for(dtype, 2)[0] if dtype.kind == "c" else special_values(dtype)
    tensor = gt.asarray(values)
    exponents = [
        0,
        1,
        2,
        3,
        4,
        5,
        *([-1, 0.5, 2.0, -1.0, np.float16(0.5), -2.5] if dtype.kind in "fc" else []),
    ]
    for power in (pow, np.power):
        results = [power(tensor, exponent) for exponent in exponents]
        gt.synchronize(*results)
        for exponent, result in zip(exponents, results, strict=True):
            got, want = np.asarray(result), power(values, exponent)
            exact = exponent in (0, 1, 2, -1) or (exponent == 0.5 and dtype.char in "fd")
            assert got.dtype == want.dtype
            assert errors_of(np.power, [values], got, want).max() <= (0 if exact else 16), (power, exponent)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_and_logarithms_that_are_exact_come_out_exact(native, dtype):
    bases, exponents = np.arange(-60, 60, dtype=dtype)[:, None], np.arange(5, dtype=dtype)
    assert_same_as_numpy(np.power, bases, exponents)
    twos, tens = np.arange(-120, 120, dtype=dtype), np.arange(-10, 11, dtype=dtype)
    assert_same_as_numpy(lambda k: (2**k, np.log2(2**k)), twos)
    powers = 10 ** gt.asarray(tens)
    assert_equal(powers, np.array([f"1e{k:.0f}" for k in tens], dtype))
    assert_equal(np.log10(powers), tens)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whole_exponents_up_to_overflow(native, dtype):
    rng = np.random.default_rng(2)
    exponents = rng.choice([*range(-12, 13), -1024, -301, 500, 1023, 1025], 50_000).astype(dtype)
    reach = np.log2(np.finfo(dtype).max) * rng.uniform(-1.2, 1.2, exponents.size)
    bases = np.exp2(reach / np.maximum(abs(exponents), 2)) * rng.choice([-1, 1], exponents.size)
    check([(np.power, [bases.astype(dtype), exponents])])


def test_new_scalars_compile_nothing(native):
    x = gt.asarray(np.linspace(0.5, 4, 100, dtype=np.float32))

    def formula(number):
        return np.asarray(np.clip(x**number + np.float32(number), -number, number * 9) // number)

    formula(2.5)
    with gt.profile() as profile:
        for number in (1.5, 5, 7.25, 100):
            formula(number)
    assert (profile.compiles, profile.launches) == (0, 4)
