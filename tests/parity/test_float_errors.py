"""Where NumPy would raise, call or log a floating-point error, so do we, at the calling line."""

import io
import operator
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from interpreter import interpreter
from support import assert_equal, put

import gputensor as gt

INF, NAN = np.inf, np.nan
HOLES = np.array([[NAN, NAN], [1, 2]])


def assign(target, key, value):
    target[key] = value


CALLS = {
    "overflow": (np.exp, np.array([1.0, 1000])),
    "divide": (lambda x: 1 / x, np.array([1.0, 0])),
    "invalid": (np.sqrt, np.array([1.0, -1])),
    "underflow": (np.exp, np.array([1.0, -1000])),
    "underflow of a product": (lambda x: x * 1e-200, np.array([0, 1e-200])),
    "hidden by a later step": (lambda x: 1 / (1 + np.exp(x)), np.array([1.0, 1000])),
    "unused": (lambda x: [np.log(x), None][1], np.array([1.0, 0])),
    "a NaN passed on": (lambda x: x + 1, np.array([NAN, INF])),
    "exact zeros": (lambda x: x * 0.0, np.array([1.0, 0])),
    "inf - inf": (lambda x: x - x, np.array([NAN, INF])),
    "in place": (operator.itruediv, np.array([1.0, 2]), np.array([0.0, 2])),
    "in place on itself": (lambda x: operator.imul(x, x), np.array([1e200, 2])),
    "masked out": (lambda x: np.divide(1, x, out=x, where=x != 0), np.array([0.0, 2])),
    "integer division": (lambda x: 7 // x, np.array([1, 0])),
    "integer remainder": (lambda x: x % 0, np.array([1, 2])),
    "lowest integer": (lambda x: x // -1, np.array([1, -(2**63)])),
    "integer scalars": (lambda x: x.max() * x.max(), np.array([2**62, 1])),
    "integer arrays wrap": (lambda x: x * x, np.array([2**62, 1])),
    "complex": (lambda x: 1 / x, np.array([1j, 0])),
    "a large scalar": (lambda x: x < 1e300, np.float32([1, 2])),
    "NaN to integer": (lambda x: x.astype(int), np.array([1.0, NAN])),
    "a good cast": (lambda x: x.astype(int), np.array([1.5, -2])),
    "narrowing": (lambda x: x.astype(np.float32), np.array([1.0, 1e300])),
    "dividing scalars": (lambda x: x[0] / x[1], np.array([1.0, 0])),
    "a power of scalars": (lambda x: x[0] ** x[1], np.array([10.0, 400])),
    "a narrow out": (operator.isub, np.float32([0, 2]), np.array([1e-300, 1])),
    "narrowing a scalar": (lambda x: x[1].astype(np.float32), np.array([1.0, 1e300])),
    "an infinite scalar": (lambda x: x[1].astype(np.float32), np.array([1.0, INF])),
    "integer to half": (lambda x: x.astype(np.float16), np.array([1, 100_000])),
    "conversion": (lambda x: np.array(x, np.float32, like=x), np.array([1.0, 1e300])),
    "assignment": (lambda y, x: assign(y, slice(None), x), np.float32([1, 2]), np.array([1.0, 1e300])),
    "scatter": (lambda y, x: assign(y, [1, 0], x), np.float32([1, 2]), np.array([1.0, 1e300])),
    "joining": (lambda x: np.concatenate([x, x], dtype=np.float32), np.array([1.0, 1e300])),
    "at": (lambda x: np.multiply.at(x, [0, 0], 1e200), np.array([1.0, 2])),
    "sum": (np.sum, np.array([1e308, 1e308])),
    "prod": (np.prod, np.array([1e-200, 1e-200])),
    "cumsum": (np.cumsum, np.array([INF, -INF])),
    "matmul": (lambda x: x @ x, np.array([1e200, 1])),
    "var": (np.var, np.array([INF, 1])),
    "norm": (np.linalg.norm, np.array([1e200, 1])),
    "corrcoef": (np.corrcoef, np.array([[1.0, 1, 1], [1, 2, 4]])),
    "piecewise": (lambda x: np.piecewise(x, [x < 1], [np.log, 1]), np.array([0.0, 2])),
    "an empty mean": (lambda x: np.mean(x, where=x > 5), np.array([1.0, 2])),
    "sorting": (np.sort, np.array([NAN, INF, 1])),
    "nansum": (lambda x: np.nansum(x, 1), HOLES),
    "nanmax with a number": (lambda x: np.nanmax(x, 0), HOLES),
    **{
        name: (lambda x, name=name: getattr(np, name)(x, axis=1), HOLES)
        for name in ("nanmax", "nanmin", "nanmean", "nanmedian", "nanvar", "nanstd")
    },
    "nanquantile": (lambda x: np.nanquantile(x, 0.5, axis=1), HOLES),
}


@contextmanager
def heard(mode):
    """Collects what NumPy reports under one kind of setting."""
    reports, log = [], io.StringIO()
    state = {
        "raise": {"all": "raise"},
        "divide": {"all": "ignore", "divide": "raise"},
        "call": {"all": "call", "call": lambda what, flag: reports.append(what)},
        "log": {"all": "log", "call": log},
        "filter": {},
        "filter alone": {"all": "ignore"},
    }[mode]
    action = "error" if mode.startswith("filter") else "ignore"
    with warnings.catch_warnings(action=action, category=RuntimeWarning), np.errstate(**state):
        try:
            yield reports
        except (FloatingPointError, RuntimeWarning) as error:
            reports.append(repr(error))
    reports.append(log.getvalue())


@pytest.mark.parametrize("threshold", [0, 1 << 16])
@pytest.mark.parametrize("name", CALLS)
def test_errors_are_numpys(native, name, threshold):
    gt.config.min_device_size = threshold
    function, *operands = CALLS[name]
    for mode in ("raise", "divide", "call", "log", "filter", "filter alone"):
        theirs, ours = [each.copy() for each in operands], put(operands)
        got = want = None
        with heard(mode) as expected:
            want = function(*theirs)
        with heard(mode) as reports:
            got = function(*ours)
        assert reports == expected, mode
        assert_equal(got, want, rtol=1e-12)
        if not mode.startswith("filter"):  # which stops NumPy before some writes, and after others
            assert_equal(ours, theirs)


# These errors leave no mark on the result. Some results are undefined, so only the reports are compared.
UNMARKED = {
    "half's infinity to integer": (lambda x: x.astype(np.int32), np.float16([1, -INF])),
    "a narrow signature": (lambda x: np.less(x, x, signature="ee->?"), np.array([1.0, 1e300])),
    "a narrow dtype": (lambda x: np.add(x, x * NAN, dtype=np.float32), np.array([1.0, 1e300])),
    "integers through floats": (lambda x: np.divide.at(x, [0], 0), np.array([1, 2])),
    "rounding integers": (lambda x: np.round(x, -2), np.uint64([1, 2**64 - 1])),
    "a percentile of integers": (lambda x: np.percentile(x, 30), np.int8([-128, 127])),
    "logaddexp of integers": (lambda x: np.logaddexp(x, x[::-1]), np.array([0, 1000])),
    "a huge difference": (lambda x: np.isclose(x, -x), np.array([1.0, 1e308])),
    "a tiny tolerance": (lambda x: np.allclose(x, x), np.array([1.0, 1e-308])),
    "a tolerance for half": (lambda x: np.isclose(x, x), np.float16([1, 3])),
    "a tiny angle": (np.cos, np.float32([1, 1e-30])),
    "a sum that recovers": (np.sum, np.array([1e308, 1e308, -1e308])),
}


@pytest.mark.parametrize("name", UNMARKED)
def test_errors_that_leave_no_mark(name):
    function, operand = UNMARKED[name]
    with heard("call") as expected:
        function(operand.copy())
    with heard("call") as reports:
        function(put(operand, interpreter()))
    assert reports == expected


def test_a_complex_warning_comes_before_the_write():
    x, out = put([np.array([1.0, 2]), np.complex64([5, 6j])], interpreter())
    with warnings.catch_warnings(action="error"), pytest.raises(np.exceptions.ComplexWarning):
        np.add(x, x, out=out, where=x > 1, casting="unsafe")
    assert out.tolist() == [5, 6j]


SPECIAL = [0, 1, -1, 2.5, -2.5, 1e-300, 1e300, -1e300, INF, -INF, NAN]


@pytest.mark.parametrize(
    "ufunc",
    [np.arccos, np.exp2, np.log1p, np.tan, np.floor_divide, np.power, np.fmod, np.logaddexp, np.nextafter],
)
def test_each_special_value(native, ufunc):
    for values in np.array(np.meshgrid(*[SPECIAL] * ufunc.nin)).reshape(ufunc.nin, -1, 1).swapaxes(0, 1):
        with heard("call") as expected:
            ufunc(*values)
        with heard("call") as reports:
            ufunc(*put(list(values)))
        assert reports == expected, values


def test_conversions_in_our_namespace(native):
    x = gt.asarray([1.0, NAN])
    for convert in (gt.asarray, gt.array, gt.astype, gt.ascontiguousarray):
        with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
            convert(x, np.int32)


def test_clean_work_stays_on_the_device(native):
    x = gt.asarray(np.linspace(0, 1, 4096))
    with heard("raise") as reports, gt.profile() as profile:
        x += np.exp(x * x).sum()
    assert reports == [""] and profile.launches
    assert profile.bytes_to_host < 100


def test_default_settings_cost_no_launch(native):
    x = gt.asarray([0.0, 1000])
    with warnings.catch_warnings(action="error", category=gt.FallbackWarning), gt.profile() as profile:
        y = np.exp(1 / x)
    assert not profile.launches and y[0] == INF


def test_a_filter_for_one_module(native):
    x = gt.asarray([0.0, 1])
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", module="elsewhere")
        assert np.log(x)[0] == -INF
        warnings.filterwarnings("error", module=__name__)
        with pytest.raises(RuntimeWarning, match="divide by zero encountered in log"):
            np.log(x)


def test_a_tracked_array(native):
    x = gt.asarray([1.0, 2], requires_grad=True)
    with np.errstate(all="raise"):
        np.log(x).sum().backward()
        with pytest.raises(FloatingPointError):
            np.log(x - 1)
    assert x.grad.tolist() == [1, 0.5]


def test_a_recording_cannot_check(native):
    x = gt.asarray([1.0, 2])
    with np.errstate(over="raise"), pytest.raises(gt.ReplayError, match="floating-point"), gt.CommandBuffer():
        x *= 2
