"""Every ufunc and every cast, in every dtype, over special values. `make sweep` goes further."""

import itertools

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy
from ulps import calls_of, combinations, errors_of, loops_of, measure, operands_for, special_values, ulps

import gputensor as gt
from gputensor.core import numpy_release
from gputensor.core.dtypes import DTYPES
from gputensor.core.ops import UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def check(calls):
    failures = [line for finding in measure(calls) for line in finding.failures]
    assert not failures, "\n".join(failures)


def test_every_elementwise_ufunc_is_declared():
    public = {each for each in vars(np).values() if isinstance(each, np.ufunc) and each.signature is None}
    assert public - set(UFUNCS) == {np.isnat}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_loop_on_special_values(cl_device, dtype):
    calls = []
    for inputs, ufuncs in loops_of(dtype).items():
        is_mixed = len(set(inputs)) > 1
        operands = combinations(map(special_values, inputs)) if is_mixed else operands_for(dtype, len(inputs))
        calls += calls_of(ufuncs, operands)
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


def test_float_power_of_a_half_is_no_square_root(native):
    check([(np.float_power, [special_values(np.dtype("f8")), np.float64(0.5)])])


def test_a_complex_power_recovers_an_infinite_product(native):
    huge = np.finfo(np.float32).max
    exponents = np.array(
        [complex(-huge, np.nan), complex(np.nan, huge), complex(np.nan, -huge)], np.complex64
    )
    check([(np.power, [np.full(3, -3, np.complex64), exponents])])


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
            if power is np.power and exponent in (-1, 0.5) and not numpy_release.is_at_least("2.3"):
                exact = False  # those releases call `pow`, where later ones divide or take a root
            assert got.dtype == want.dtype
            errors = errors_of(np.power, [values, np.asarray(exponent)], got, want)
            assert errors.max() <= (0 if exact else 16), (power, exponent)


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


@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "c8"])
@pytest.mark.parametrize("min_device_size", [0, 1000])
def test_the_type_of_an_exponent_counts_as_in_numpy(native, dtype, min_device_size):
    gt.config.min_device_size = min_device_size
    values = np.array([0, 1, 4], dtype)
    for number, kind in itertools.product(
        [0, 1, 2, 0.5], [float, np.int64, np.float32, np.float64, np.array]
    ):
        want = values ** kind(number)
        assert_equal(gt.asarray(values) ** kind(number), want, rtol=1e-6)
