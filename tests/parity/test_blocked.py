"""Factorisations in blocks, in a GPU's shape. Its blocks have 32 columns here, so 70 rows take two panels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import linalg
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, put, sample

import gputensor as gt
from gputensor.backends.opencl.launchers.blocked import jobs
from gputensor.functions.linalg import factorising

N = 100
EPSILON = np.finfo(np.float64).eps
#: Each dtype and each height has kernels of its own to compile, so most are left to `make test-variants`.
DTYPES = ["f8", *(pytest.param(each, marks=pytest.mark.variant) for each in ("f4", "c8", "c16"))]


@pytest.fixture(autouse=True)
def gpu():
    real = make_device("native")
    with gt.use_device(real if real.kind == "gpu" else make_device("gpu-shaped")) as device:
        yield device


def run(kernel, function, *operands):
    with gt.profile() as profile:
        found = function(*put(operands))
    assert kernel in kernels_run(profile)
    return [*map(np.asarray, found)] if isinstance(found, tuple) else np.asarray(found)


def assert_close(kernel, function, *operands):
    """Single precision is worked out in double, so it is NumPy's but for the last rounding."""
    tolerance = 3e-7 if operands[0].dtype.char in "fF" else 1e-10
    assert kernel in kernels_run(assert_same_as_numpy(function, *operands, rtol=tolerance, atol=tolerance))


def definite(shape, dtype):
    a = sample(shape, dtype)
    return a @ a.conj().mT + np.eye(shape[-1], dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), pytest.param((2, 2), marks=pytest.mark.variant)], ids=str)
def test_results_are_numpys(dtype, batch):
    a = sample((*batch, N, N), dtype) / 12
    assert_close("lu_leaf", linalg.solve, a, sample((*batch, N, 11), dtype, 1))
    assert_close("lu_leaf", linalg.solve, a.mT, sample(N, dtype, 1))
    assert_close("lu_leaf", linalg.inv, a[..., ::-1, :])
    assert_close("determinant", lambda a: (linalg.det(a), linalg.slogdet(a)), a)
    assert_close(
        "cholesky_leaf", lambda a: [linalg.cholesky(a, upper=x) for x in (0, 1)], definite(a.shape, dtype)
    )
    for mode in ("reduced", "complete", "r", "raw"):
        assert_close("householder_leaf", lambda a, x=mode: (linalg.qr(a, x), linalg.qr(a.mT, x)), a[..., :70])


@pytest.mark.variant
def test_single_precision_is_worked_out_in_double(monkeypatch):
    """Its working copy is twice its size, so one matrix is inverted in place, and a stack goes in halves."""
    a = sample((3, N + 1, N + 1), "f4")
    assert_close("lu_leaf", linalg.inv, a[0])
    assert_close("householder_leaf", lambda a: linalg.qr(a, "complete"), a[0, :, :70])
    monkeypatch.setattr(jobs, "_LARGE_BYTES", 0)
    assert_close("lu_leaf", lambda a: (linalg.inv(a), linalg.slogdet(a), linalg.inv(a[:2])), a)


@pytest.mark.variant
def test_batches_broadcast():
    a, b = sample((2, 1, N, N), "f8"), sample((3, N, 2), "f8")
    assert_close("lu_leaf", lambda a, b: (linalg.solve(a, b), linalg.solve(a[0, 0], b)), a, b)


@pytest.mark.variant
@given(st.integers(1, 330), st.integers(1, 330), st.integers(1, 3), st.sampled_from(["f8", "c16"]))
def test_any_size(m, n, count, dtype):
    a, side = sample((count, m, n), dtype), m + 64
    assert_close("householder_leaf", linalg.qr, a)
    square = definite((count, side, side), dtype) / side + np.eye(side)
    assert_close("cholesky_leaf", linalg.cholesky, square)
    assert_close(
        "lu_leaf", lambda a, b: (linalg.solve(a, b), linalg.inv(a)), square[:, ::-1], square[..., :n]
    )


@pytest.mark.variant
@pytest.mark.parametrize("rows", [700, 3000, 9000])
def test_tall_panels(rows):
    assert_close("householder_leaf", lambda a: linalg.qr(a, "raw"), sample((2, rows, 21), "f8"))


@pytest.mark.variant
@pytest.mark.parametrize(("shape", "dtype"), [((9001, 21), "f8"), ((2, 4100, 5), "c8")], ids=str)
def test_very_tall_matrices_go_in_pieces(shape, dtype):
    gt.config.min_device_size, a = 2000, sample(shape, dtype)
    assert_close("householder_leaf", lambda a: (linalg.qr(a), linalg.qr(a, "r")), a)
    a = a.reshape(-1, shape[-1])
    assert_close("householder_leaf", lambda a: (linalg.lstsq(a[:, 1:], a[:, 0]), linalg.lstsq(a.T, a[0])), a)


def with_spectrum(values):
    left, right = (linalg.qr(sample((N, N), "f8", seed)).Q for seed in (1, 2))
    return left * values @ right


def invertible_but_hard():
    plain, grades = sample((N, N), "f8"), np.logspace(0, -100, N)
    ill, clustered = with_spectrum(np.logspace(0, -14, N)), with_spectrum(1 + 1e-15 * np.arange(N))
    graded = [plain * grades, plain * grades[::-1, None], plain * 1e290, plain * 1e-290]
    return np.stack(
        [ill, clustered, *graded, np.sign(plain), np.eye(N)[::-1], np.triu(plain) + 9 * np.eye(N)]
    )


def largest(a, axis=(-2, -1)):
    return abs(a).max(axis=axis, keepdims=True)


@pytest.fixture
def never_declined(monkeypatch):
    """The kernels' own results stand, even where a pivot is in doubt."""
    monkeypatch.setattr(factorising, "DECLINED", 0)


def test_solutions_and_inverses_are_backward_stable(never_declined):
    a = invertible_but_hard()
    for b, x in [(a[0], run("lu_leaf", linalg.solve, a, a[0])), (np.eye(N), run("lu_leaf", linalg.inv, a))]:
        assert (largest(a @ x - b, -2) <= 2 * N * EPSILON * largest(a) * largest(x, -2)).all()


def test_cholesky_is_backward_stable_element_by_element(never_declined):
    q, grades, plain = with_spectrum(1), np.logspace(100, -100, N), definite((N, N), "f8")
    a = np.stack([q * np.logspace(0, -13, N) @ q.T, plain * grades * grades[:, None], plain * 1e-290])
    unread = np.triu(np.full((N, N), np.nan), 1)
    lower, roots = run("cholesky_leaf", linalg.cholesky, a + unread), np.sqrt(a.diagonal(0, 1, 2))
    assert (abs(np.tril(lower @ lower.mT - a)) <= 20 * EPSILON * roots[:, None] * roots[..., None]).all()
    assert not np.triu(lower, 1).any()


def test_qr_is_backward_stable_at_any_rank():
    plain = sample((N, N), "f8")
    deficient = [np.ones((N, N)), plain[:, np.arange(N) % 7], plain * (np.arange(N) % 3 == 1), 0 * plain]
    a = np.stack([*invertible_but_hard(), *deficient, plain * np.logspace(-300, 300, N)])
    q, r = run("householder_leaf", linalg.qr, a)
    assert (largest(q @ r - a, -2) <= N * EPSILON * np.hypot.reduce(a, -2, keepdims=True)).all()
    assert (largest(q.mT @ q - np.eye(N)) <= 50 * EPSILON).all() and not np.tril(r, -1).any()


def test_columns_that_need_no_reflection_keep_their_signs():
    a = np.triu(sample((N, N), "f8"))
    a[60, 50] = 1e-200  # whose square is zero, but which LAPACK reflects all the same
    assert_close("householder_leaf", linalg.qr, a)


def test_one_bad_matrix_raises():
    a = definite((3, N, N), "f8")
    a[1, :, 77] = a[1, 77] = 0
    for function in (linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0, 0])):
        with pytest.raises(linalg.LinAlgError):
            function(put(a))
    assert_close("determinant", lambda a: (linalg.det(a / N), linalg.slogdet(a)), a)


def test_a_determinant_may_pass_through_any_range():
    a = sample((N, N), "f8") / 6 * np.logspace(-200, 200, N)
    assert_close("determinant", lambda a: (linalg.det(a), linalg.slogdet(a * 1e50), linalg.det(a * 1e50)), a)


def test_nan_spreads_and_raises_nothing():
    a = definite((2, N, N), "f8")
    a[1, 60, 40] = np.nan
    assert_close("lu_leaf", lambda a: (linalg.inv(a), linalg.det(a / N)), a)
    assert_close("cholesky_leaf", linalg.cholesky, a)
    gt.config.fallback = "allow"
    assert assert_same_as_numpy(linalg.qr, a).fallbacks == ["qr"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_wide", [False, True])
def test_least_squares(dtype, is_wide):
    gt.config.min_device_size = 2000  # so that the triangle is small
    full = sample((N, 40), dtype)
    for a in (full, full[:, np.arange(40) % 25], 0 * full):
        a = a.T if is_wide else a
        b = sample((len(a), 3), dtype, 1)
        assert_close("householder_leaf", linalg.lstsq, a, b)
        assert_close("householder_leaf", lambda a, b: linalg.lstsq(a, b, 0.5), a, b[:, 0])


@pytest.mark.variant
def test_least_squares_with_a_large_triangle():
    a, b = sample((N, 40), "f8"), sample(N, "f8", 1)
    assert_close("householder_leaf", lambda a, b: (linalg.lstsq(a, b), linalg.lstsq(a, b, 0.5)), a, b)


def test_a_large_factorisation_takes_under_two_copies(gpu, monkeypatch):
    if gpu._backend.traits.compute_units > N // 8:
        pytest.skip("the partial sums that fill so many compute units would dwarf this matrix")
    monkeypatch.setattr(jobs, "_LARGE_BYTES", 0)
    a, pool = put(definite((N, N), "f8")), gpu._backend.pool
    gt.synchronize(a + 0)
    for function in (linalg.inv, linalg.cholesky, linalg.qr) * 3:
        pool.peak_bytes = pool.used
        found = function(a)
        assert pool.peak_bytes - pool.used < 2 * a.nbytes
        del found


def test_a_determinant_can_be_replayed():
    a = sample((N, N), "f8")
    x = put(a)
    with gt.CommandBuffer() as commands:
        found = linalg.slogdet(x).logabsdet
    x *= 2
    commands.run()
    assert_equal(found, linalg.slogdet(2 * a).logabsdet, 1e-12)


def test_a_repeated_call_is_a_plan_with_the_same_bits():
    a = put(definite((N, N), "f8"))
    for function in (linalg.inv, linalg.cholesky, linalg.qr):
        first, *later = (np.array(function(a)) for _ in range(4))
        assert all(np.array_equal(first, each) for each in later)


@pytest.mark.variant
def test_gradients_need_no_fallback():
    def gradient(a):
        x = gt.asarray(a, requires_grad=True)
        (linalg.slogdet(x)[1] + linalg.cholesky(x).sum() + linalg.solve(x, a[0]).sum()).backward()
        return x.grad

    a = definite((N, N), "f8")
    with gt.use_device("host"):
        want = np.asarray(gradient(a))
    assert_equal(gradient(a), want, 1e-9, 1e-9)


@pytest.mark.parametrize(("n", "is_large"), [(130, False), (400, True)])
def test_a_large_matrix_in_host_memory_goes_to_a_gpu(gpu, n, is_large):
    gt.config.min_device_size = n * n + 1
    a = gt.asarray(np.eye(n))
    gt.config.min_device_size = 1 << 14
    with gt.profile() as profile:
        assert_equal(linalg.cholesky(a), np.eye(n))
    assert ("cholesky_leaf" in kernels_run(profile)) == is_large
