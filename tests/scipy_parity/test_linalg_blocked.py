"""`gputensor.scipy.linalg` in a GPU's blocked kernels, beside SciPy's own. A fallback is an error here."""

import warnings

import numpy as np
import pytest
import scipy.linalg
from finite_differences import gradients_of
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, kernels_run, make_device, put, sample

import gputensor as gt
from gputensor.backends.primitives.substitute import System
from gputensor.functions.linalg.factorising import in_kernels
from gputensor.functions.linalg.substituting import substituted
from gputensor.scipy import linalg

N = 70
DTYPES = ["f8", *(pytest.param(each, marks=pytest.mark.variant) for each in ("f4", "c8", "c16"))]
STRUCTURES = ("sym", "her", "pos", "upper triangular", "lower triangular")
KERNELS = {"lu_leaf", "cholesky_leaf", "householder_leaf", "substitute", "tridiagonal"}


@pytest.fixture(autouse=True)
def gpu():
    real = make_device("native")
    with gt.use_device(real if real.kind == "gpu" else make_device("gpu-shaped")) as device:
        yield device


def dominant(shape, dtype):
    """Well conditioned, and definite in either triangle."""
    return sample(shape, dtype) / shape[-1] + np.eye(shape[-1], dtype=dtype)


def shuffled(a):
    return a[..., np.random.default_rng(0).permutation(a.shape[-1]), :]


#: Each takes the module, such matrices, and right-hand sides.
CALLS = {
    "solve": lambda la, a, b: (la.solve(shuffled(a), b), la.solve(a.real, b.real, transposed=True)),
    "structured solve": lambda la, a, b: [
        la.solve(a, b, lower=bool(k % 2), assume_a=kind) for k, kind in enumerate(STRUCTURES)
    ],
    "inv": lambda la, a, b: (la.inv(shuffled(a)), *(la.inv(a, assume_a=kind) for kind in STRUCTURES)),
    "det": lambda la, a, b: la.det(shuffled(a)),
    "lu_factor": lambda la, a, b: [
        tuple(la.lu_factor(x)) for x in (shuffled(a), a[..., :40], a[..., 39::-1, :])
    ],
    "lu_solve": lambda la, a, b: [la.lu_solve(la.lu_factor(shuffled(a)), b, trans) for trans in range(3)],
    "cholesky": lambda la, a, b: (la.cholesky(a), la.cholesky(a, True), tuple(la.cho_factor(a))),
    "cho_solve": lambda la, a, b: [la.cho_solve(la.cho_factor(a, lower), b) for lower in (False, True)],
    "solve_triangular": lambda la, a, b: [
        la.solve_triangular(a, b, *options)
        for options in [(), (0, True), ("T", True, True), (2, False, True), ("C", True)]
    ],
    "solve_banded": lambda la, a, b: la.solve_banded((1, 1), a[..., :3, :] + np.float32([[1], [4], [1]]), b),
    "qr": lambda la, a, b: [
        *(tuple(la.qr(a[..., :40], mode=mode)) for mode in ("full", "economic")),
        la.qr(a[..., :40], mode="r"),
    ],
}
#: These compile many formulas of their own, so they are left to `make test-variants`.
COSTLY = ("structured solve", "inv", "qr")


def orders(results):
    """Whether each matrix among them is stored by columns."""
    if isinstance(results, (tuple, list)):
        return [orders(each) for each in results]
    return np.ndim(results) > 1 and min(results.shape[-2:]) > 1 and results.strides[-2] < results.strides[-1]


def assert_same(call, *operands):
    tolerance = 2e-5 if operands[0].dtype.char in "fF" else 1e-11
    with gt.profile() as profile:
        got, want = call(linalg, *put(operands)), call(scipy.linalg, *operands)
        assert_equal(got, want, tolerance, tolerance)
    assert kernels_run(profile) & KERNELS and orders(got) == orders(want)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "right"), [((), (N,)), pytest.param((2,), (N, 3), marks=pytest.mark.variant)], ids=str
)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.variant] * (x in COSTLY)) for x in CALLS]
)
def test_values_and_dtypes_are_scipys(name, batch, right, dtype):
    assert_same(CALLS[name], dominant((*batch, N, N), dtype), sample(right, dtype, 1))


@pytest.mark.variant
def test_single_precision_needs_no_float64():
    with gt.use_device(make_device("no-float64-gpu")):
        for name in ("solve", "cho_solve", "qr"):
            assert_same(CALLS[name], dominant((N, N), "f4"), sample(N, "f4"))


@pytest.mark.variant
def test_raw_qr_and_least_squares():
    gt.config.min_device_size = 2000  # so that the triangle is small
    a, b = sample((N, 40), "f8"), sample((N, 2), "f8")
    assert_same(lambda la, a: (la.qr(a, mode="raw"), la.qr(a.T, mode="raw")), a)
    assert_same(lambda la, a, b: (la.lstsq(a, b), la.lstsq(a, b[:, 0]), la.lstsq(a.T, b[:40], 0.5)), a, b)


def test_ties_between_pivots_are_broken_as_lapack_does():
    """Elimination in a permuted triangle of ones is exact, and most pivots tie."""
    a = shuffled(np.tri(N) * np.sign(sample((N, 1), "f8")))
    assert_equal(linalg.lu_factor(put(a)), scipy.linalg.lu_factor(a))


@pytest.mark.variant
@pytest.mark.parametrize("shape", [(700, 37), (3000, 19), (9000, 5), (40, 300), (1, 1), (50, 3, 3)], ids=str)
def test_lu_of_other_shapes(shape):
    assert_same(lambda la, a: tuple(la.lu_factor(a)), sample(shape, "f8"))


@pytest.mark.variant
def test_an_inverse_keeps_the_structure_that_scipy_finds():
    a = dominant((N, N), "f8")
    lower, symmetric = np.tril(a) + np.eye(N, k=-1) * 1.1, a + a.T
    assert not np.triu(np.asarray(linalg.inv(put(lower))), 1).any()
    assert scipy.linalg.issymmetric(np.asarray(linalg.inv(put(symmetric))))
    assert_same(lambda la, a: la.inv(a), -symmetric)


@pytest.mark.variant
def test_an_ndarray_may_stand_beside_one_of_ours(gpu):
    a, b = shuffled(dominant((N, N), "f8")), sample((N, 300), "f8")
    gt.config.min_device_size = b.size
    with gt.profile() as profile:
        x = linalg.solve(a, put(b))
    assert "lu_leaf" in kernels_run(profile) and x.device == gpu
    assert_equal(x, scipy.linalg.solve(a, b), 1e-12, 1e-12)


@pytest.mark.variant
@given(st.integers(2, 3000), st.integers(1, 3), st.booleans())
def test_tridiagonal_systems_are_pivoted(n, columns, has_diagonal):
    bands = sample((2, 3, n), "f8")
    if not has_diagonal:  # a system of even size is regular without one
        bands = np.sign(sample((2, 3, 2 * n), "f8")) * [[1], [0], [1]]
    b = sample((bands.shape[-1], columns), "f8", 1)
    want = scipy.linalg.solve_banded((1, 1), bands, b)
    assert_equal(linalg.solve_banded((1, 1), put(bands), put(b)), want, 0, 1e-9 * abs(want).max())


def outcome(call, module, *operands):
    with warnings.catch_warnings(action="error"):
        try:
            call(module, *operands)
        except Exception as error:
            return type(error), str(error)


@pytest.mark.variant
@pytest.mark.parametrize(
    "call",
    [
        lambda la, a: la.solve(a * np.logspace(0, -20, N), a[0]),
        lambda la, a: la.solve(a[np.arange(N) % (N - 1)], a[0]),
        lambda la, a: la.solve(a, a[0] * np.nan),
        lambda la, a: la.solve(a, a[0, 1:]),
        lambda la, a: la.solve(-a, a[0], assume_a="pos"),
        lambda la, a: la.inv(a * np.logspace(0, -20, N)),
        lambda la, a: la.inv(a[1:]),
        lambda la, a: la.lu_factor(a * np.arange(N)),
        lambda la, a: la.cholesky(a - 1),
        lambda la, a: la.qr(a * np.nan),
        lambda la, a: la.solve_triangular(a * np.arange(N), a),
        lambda la, a: la.solve_banded((1, 1), a[:3] * (np.arange(N) != 9), a[0]),
        lambda la, a: la.solve_banded((1, 1), a[:4], a[0]),
    ],
)
def test_errors_and_warnings_are_scipys(call):
    gt.config.fallback, a = "allow", dominant((N, N), "f8")
    assert outcome(call, linalg, put(a)) == outcome(call, scipy.linalg, a) is not None


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [N, *(pytest.param(n, marks=pytest.mark.variant) for n in (3, 1001, 30_000))])
def test_a_singular_tridiagonal_system_with_solutions_raises(n, dtype):
    """Insulated ends make a second difference singular. With fixed ends it stays in the kernel."""
    fixed = np.repeat(np.array([[-1], [2], [-1]], dtype), n, axis=1)
    b = np.diff(np.arange(n + 1) % 3 * (np.arange(n + 1) < n)).astype(dtype)
    if n < 1000 or dtype in ("f8", "c16"):
        assert_equal(
            linalg.solve_banded((1, 1), put(fixed), put(b)),
            scipy.linalg.solve_banded((1, 1), fixed, b),
            1e-3,
            1e-3,
        )
    gt.config.fallback, insulated = "allow", fixed.copy()
    insulated[1, [0, -1]] = 1
    for bands in (insulated, 3 * insulated, 0.1 * abs(insulated)):
        for right in (b, 0 * b):
            errors = [
                outcome(lambda la, *x: la.solve_banded((1, 1), *x), module, *operands)
                for module, operands in [(linalg, put((bands, right))), (scipy.linalg, (bands, right))]
            ]
            assert errors[0] == errors[1] is not None


def test_an_ill_conditioned_system_warns():
    gt.config.fallback, a = "allow", dominant((N, N), "f8") * np.logspace(0, -20, N)
    with pytest.warns(scipy.linalg.LinAlgWarning):
        linalg.solve(put(a), put(a[0]))


@pytest.mark.parametrize(("order", "lower"), [("F", False), ("C", True)])
def test_a_result_overwrites_its_operand_where_scipys_does(order, lower):
    def call(la, a, b):
        a, cleared, b = a.copy(order), a.copy(order), b.copy()
        la.cho_solve(la.cho_factor(a, lower, overwrite_a=True), b, overwrite_b=True)
        la.cholesky(cleared, lower, overwrite_a=True)
        return a, cleared, b

    assert_same(call, dominant((N, N), "f8"), sample(N, "f8"))


def test_a_pivot_out_of_range_raises():
    with pytest.raises(ValueError, match="pivot"):
        linalg.lu_solve((put(np.eye(N)), np.full(N, N)), np.ones(N))


@pytest.mark.variant
@pytest.mark.parametrize("name", ["lu_solve", "cho_solve", "solve_banded"])
def test_gradients_are_those_of_the_host(name):
    def loss(a, b):
        return sum(np.sum(each**2) for each in CALLS[name](linalg, a, b))

    operands = dominant((N, N), "f8"), sample((N, 2), "f8")
    with gt.use_device("host"):
        want = gradients_of(loss, *operands)
    for mine, theirs in zip(gradients_of(loss, *operands), want, strict=True):
        np.testing.assert_allclose(mine, theirs, 1e-9, 1e-9)


def test_the_hosts_own_primitives():
    """A small call may come back to the host half way."""
    a, b = sample((2, 9, 9), "c16"), sample((2, 9, 2), "c16")
    with gt.use_device("host"):
        packed, pivots = in_kernels("lu", [put(a)._view], (a.shape, a.dtype), ((2, 9), np.dtype("i4")))
        assert_equal((packed, pivots), want := tuple(scipy.linalg.lu_factor(a)), 1e-12)
        for trans in range(3):
            x = substituted(System(trans), packed, put(b), pivots)
            assert_equal(x, scipy.linalg.lu_solve(want, b, trans), 1e-10)
        x = substituted(System(2, twice=True), put(np.triu(a) + 9 * np.eye(9) - a * np.eye(9)), put(b))
        assert_equal(x, scipy.linalg.cho_solve((np.triu(a, 1) + 9 * np.eye(9), False), b), 1e-10)
        x = substituted(System(tridiagonal=True), put(a[:, :3]), put(b))
        assert_equal(x, scipy.linalg.solve_banded((1, 1), a[:, :3], b), 1e-10)
