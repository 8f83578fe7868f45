"""Matrices whose fate rounding decides, and those with NaN or infinity: LAPACK has the last word on them."""

import numpy as np
import pytest
from numpy import linalg
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, put, sample

import gputensor as gt

# The sides and dtypes are those of `test_linalg.py` and `test_blocked.py`, and so are the kernels.
STACKS = [
    ("native", 31, "f8"),
    *(
        pytest.param(*each, marks=pytest.mark.variant)
        for each in [
            ("native", 3, "f4"),
            ("native", 4, "c16"),
            ("gpu-shaped", 31, "f8"),
            ("gpu-shaped", 7, "c8"),
        ]
    ),
]


def with_equal_rows(count, n, dtype):
    """Symmetric matrices, which would be definite but for that. Every other one is sparse."""
    random = np.random.default_rng(n)
    a = np.round(3 * sample((count, n, 2 * n), dtype))
    a[::2] *= random.random((n, 2 * n)) < 0.3
    a += 9 * np.eye(n, 2 * n, dtype=dtype)
    for each in a:
        first, second = random.choice(n, 2, replace=False)
        each[first] = each[second]
    return a @ a.conj().mT


def outcome(function, a):
    try:
        return np.asarray(function(a))
    except linalg.LinAlgError:
        return None


@pytest.mark.parametrize(("variant", "n", "dtype"), [*STACKS, ("gpu-shaped", 100, "f8")])
def test_a_singular_matrix_raises_just_where_numpy_does(variant, n, dtype):
    raised = set()
    with gt.use_device(make_device(variant)), gt.profile() as profile:
        for a in with_equal_rows(12, n, dtype):
            for function in (linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0])):
                got, want = outcome(function, put(a)), outcome(function, a)
                np.testing.assert_array_equal(got, want)
                raised.add(want is None)
    assert kernels_run(profile) & {"eliminate", "check_pivots"} and raised == {False, True}


@pytest.mark.parametrize(("variant", "n", "dtype"), [*STACKS, ("gpu-shaped", 100, "f8")])
def test_a_determinant_is_zero_just_where_numpys_is(variant, n, dtype):
    a = sample((2, 35, n, n), dtype)
    a[1, :30] = with_equal_rows(30, n, dtype) / 128
    with gt.use_device(make_device(variant)):
        found, (signs, _) = linalg.det(put(a)), linalg.slogdet(put(a))
    assert_equal(found, linalg.det(a), 1e-5)
    assert_equal(signs, linalg.slogdet(a).sign, 1e-5)


@pytest.mark.parametrize(("variant", "n", "dtype"), [*STACKS, ("gpu-shaped", 100, "f8")])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity_spread_as_in_lapack(variant, n, dtype, value):
    random = np.random.default_rng(0)
    a = sample((2, 35, n, n), dtype) * (random.random((2, 35, n, n)) < 0.1) + 9 * np.eye(n, dtype=dtype)
    b = sample(n, dtype)
    a[1, np.arange(30), *random.integers(0, n, (2, 30))] = value
    calls = [(linalg.inv, a), (linalg.det, a), (linalg.cholesky, a), (linalg.solve, a.mT, b)]
    for call in [*calls, (linalg.solve, a[0], np.where(np.arange(n) == n // 2, value, b))]:
        assert_same_as_numpy(*call, device=make_device(variant), rtol=1e-5, atol=1e-9)


def test_only_the_doubtful_matrices_of_a_stack_leave_a_gpu():
    a = sample((2, 35, 31, 31), "f8")
    a[1, 20, 5] = a[1, 20, 6] * (1 + 1e-14 * a[0, 0, 0])
    with gt.use_device(make_device("gpu-shaped")):
        x = put(a)
        with gt.profile() as profile:
            inverses = linalg.inv(x)
    assert profile.fallbacks == ["inv"] and profile.bytes_to_host < a.nbytes / 10
    np.testing.assert_array_equal(np.asarray(inverses)[1, 20], linalg.inv(a[1, 20]))
    assert_equal(inverses[0], linalg.inv(a[0]), 1e-8)


@pytest.mark.variant
def test_a_stack_with_a_doubtful_matrix_keeps_its_gradients(native):
    def gradient():
        x = gt.asarray(a, requires_grad=True)
        (linalg.det(x).sum() + linalg.eigh(x).eigenvalues[:, -1].sum()).backward()
        return x.grad

    a = sample((130, 5, 5), "f8")
    a[77] = np.arange(25).reshape(5, 5)
    with gt.use_device("host"):
        want = np.asarray(gradient())
    assert_equal(gradient(), want, 1e-9, 1e-9)
