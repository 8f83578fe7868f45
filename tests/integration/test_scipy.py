"""SciPy outside its Array API mode: `scipy.special`'s ufuncs, and `gt.fft` as a back end of `scipy.fft`."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import scipy.special
from finite_differences import assert_gradients
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, sample

import gputensor as gt
from gputensor.functions.math.special import OPS

EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 0.5, -1.5, 1e-20, -1e-20, 12, -12, 30, -30]
NAMES = sorted(OPS)
# Errors are relative, except that these have zeros where SciPy's own result is only absolutely accurate.
CANCELLING = {"gammaln", "loggamma", "psi", "kl_div"}


def operands(function, dtype):
    """Every combination of edges, then values within (0, 1), near both its ends, and over the line."""
    rng = np.random.default_rng(0)
    inside, small = rng.random(200), np.exp(-60 * rng.random(200))
    values = np.concatenate([inside, small, 1 - small**0.25, 4 * rng.standard_normal(400)])
    edges = np.array([*itertools.product(EDGES, repeat=function.nin)]).T
    return [np.concatenate([each, rng.permutation(values)]).astype(dtype) for each in edges]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-5), (np.float64, 5e-13)])
@pytest.mark.parametrize("arity", [1, 2])
def test_special_functions_match_scipy(native, dtype, rtol, arity):
    functions = {name: f for name in NAMES if (f := getattr(scipy.special, name)).nin == arity}
    arrays = operands(next(iter(functions.values())), dtype)
    tensors = [gt.asarray(each) for each in arrays]
    with gt.profile() as profile:
        results = {name: function(*tensors) for name, function in functions.items()}
        gt.synchronize(*results.values())
    assert 0 < profile.launches < len(functions)
    for name, function in functions.items():
        got, want = np.asarray(results[name]), function(*arrays)
        atol = rtol / 10 if name in CANCELLING else np.finfo(dtype).tiny
        np.testing.assert_allclose(got, want, rtol, atol, err_msg=name, strict=True)


def test_special_functions_fuse(native):
    def formula(x):
        return scipy.special.xlogy(2, scipy.special.expit(x)).sum() + 0

    x = gt.asarray(sample(1000))
    with gt.profile() as profile:
        gt.synchronize(0.5 * x * (1 + scipy.special.erf(x)) - scipy.special.gammaln(abs(x)))
    assert (profile.launches, profile.bytes_to_host) == (1, 0)
    assert_same_as_numpy(formula, sample(1000), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_special_functions_have_scipys_dtypes(native, dtype):
    a = np.array([0, 1], dtype)
    assert_same_as_numpy(lambda x: (scipy.special.erf(x), scipy.special.entr(x)), a, rtol=1e-6)


def test_special_functions_take_a_ufuncs_keywords_and_methods(native):
    def body(x, y):
        scipy.special.expit(x, out=y, where=x > 1)
        return scipy.special.xlogy.outer(x, y)

    assert_same_as_numpy(body, np.arange(1.0, 4), np.ones(3), rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("erf", lambda x: scipy.special.erf(x * 1j)),
        ("xlogy.accumulate", lambda x: scipy.special.xlogy.accumulate(x + 1j)),
        ("j0", scipy.special.j0),
    ],
)
def test_complex_operands_and_other_ufuncs_fall_back(native, name, call):
    gt.config.fallback = "allow"
    assert assert_same_as_numpy(call, np.arange(1.0, 4)).fallbacks == [name]


def test_a_ufunc_that_only_shares_a_name_gets_no_kernel(native):
    def erf(x):
        return 7

    gt.config.fallback = "allow"
    assert np.frompyfunc(erf, 1, 1)(gt.zeros(2)).tolist() == [7, 7]


@pytest.mark.parametrize("name", NAMES)
def test_gradients_of_special_functions(name):
    function = getattr(scipy.special, name)
    arguments = [np.array([0.2, 0.45, 0.9]), np.array([0.7, 0.3, 1.6])][: function.nin]
    with gt.use_device(make_device("host")):
        assert_gradients(function, *arguments)


def test_scipy_is_never_imported():
    code = """
import sys, gputensor as gt, gputensor.fft, gputensor.special
assert not hasattr(gt.special, "erf") and "scipy" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0


KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
ARGUMENTS = {
    "": [(), (7, 0, "ortho", True, 2), (0,), (-1,), (4, 3), (4, 0, "wrong")],
    "2": [(), ((3, -1), (2, 0), "forward"), (None, (0, 0)), ((4,),)],
    "n": [(), (5,), ((2, 5),), (None, 1), ((-1, 4), [1, 2], "ortho"), (None, ()), ((2, 2, 2, 2),)],
}


@pytest.mark.parametrize("suffix", ARGUMENTS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_fft_back_end_takes_scipys_arguments(kind, suffix):
    """On the host, which compiles nothing: the kernels have tests of their own."""
    gt.config.fallback = "allow"
    function = getattr(scipy.fft, kind + suffix)

    def body(x, *arguments):
        with scipy.fft.set_backend(gt.fft if isinstance(x, gt.TensorBuffer) else "scipy", only=True):
            return function(x.copy(), *arguments)

    for dtype, arguments in itertools.product(("f2", "f4", "i4", "c16"), ARGUMENTS[suffix]):
        a = sample((3, 4, 6), dtype)
        assert_same_as_numpy(body, a, *arguments, device="host", rtol=1e-5, atol=1e-5)


def test_the_fft_back_end_returns_what_it_was_given(native):
    a = sample((4, 64), np.float64)
    want, smoothed = scipy.fft.rfft(a), scipy.signal.fftconvolve(a[0, :33], a[1, :32])
    with scipy.fft.set_backend(gt.fft):
        assert_equal(scipy.fft.rfft(x=gt.asarray(a), workers=-1), want, atol=1e-13)
        with gt.profile() as profile:
            got = scipy.fft.rfft(a), scipy.signal.fftconvolve(a[0, :33], a[1, :32])
    assert any("fft" in name for name in kernels_run(profile))
    for mine, theirs in zip(got, (want, smoothed), strict=True):
        assert type(mine) is np.ndarray
        np.testing.assert_allclose(mine, theirs, atol=1e-13)


def test_the_fft_back_end_leaves_the_rest_to_scipy_even_as_the_only_one(native):
    gt.config.fallback, gt.config.min_device_size = "allow", 100
    a = sample(8)
    want = scipy.fft.fft(a), scipy.fft.fht(a, 0.1, 0)
    with scipy.fft.set_backend(gt.fft, only=True), gt.profile() as profile:
        np.testing.assert_array_equal(scipy.fft.fft(a), want[0])
        assert_equal(scipy.fft.fht(gt.asarray(a), 0.1, 0), want[1])
    assert (profile.launches, profile.fallbacks) == (0, ["scipy.fft.fht"])
