"""`qr`, `eigh` and `svd`, and what is built on them: in kernels, in LAPACK, and shared out over threads."""

import threading

import numpy as np
import pytest
from interpreter import interpreter
from numpy import linalg
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, put, sample

import gputensor as gt
from gputensor.backends import lapack
from gputensor.core import blas
from gputensor.core.cores import cores_to_use
from gputensor.engine import host_shares, host_stacks, route, savings

# Enough matrices for every kernel, and no multiple of a work-group.
COUNT = 150
EPSILON = np.finfo(np.float64).eps
#: Tests share these sides and dtypes, and so their kernels.
KINDS = [(3, "f8"), (6, "c16")]


def in_kernel(name, function, a):
    with gt.profile() as profile:
        found = function(put(a))
    assert name in kernels_run(profile)
    return [*map(np.asarray, found)] if isinstance(found, tuple) else np.asarray(found)


@pytest.mark.parametrize(("n", "dtype"), [*KINDS, (2, "f4")])
@pytest.mark.parametrize(
    ("name", "function"),
    [("qr", linalg.qr), ("eigh", linalg.eigh), ("eigh", lambda a: linalg.eigh(a, "U")), ("svd", linalg.svd)],
    ids=["qr", "eigh", "upper eigh", "svd"],
)
def test_kernels_give_lapacks_factors_signs_and_all(cl_device, name, function, n, dtype):
    a, tolerance = sample((COUNT, n, n), dtype), 1e-6 if dtype == "f4" else 1e-11
    is_same = np.ones(COUNT, bool)
    for mine, theirs in zip(in_kernel(name, function, a), function(a), strict=True):
        assert mine.dtype == theirs.dtype
        np.testing.assert_allclose(abs(mine), abs(theirs), rtol=tolerance, atol=tolerance)
        is_same &= np.isclose(mine, theirs, 1e-5, 1e-5).reshape(COUNT, -1).all(axis=1)
    # Rounding can change how many steps an iteration takes, and so a sign. QR does not iterate.
    assert np.count_nonzero(~is_same) <= (0 if name == "qr" else 2)


def hard_matrices(n, dtype):
    """Hermitian matrices, and then general ones, of every awkward kind."""
    q, plain = linalg.qr(sample((COUNT, n, n), dtype)).Q, sample((COUNT, n, n), dtype, 1)
    grades, whole = np.logspace(0, -40, n), 101 * np.round(plain)  # LAPACK would get smaller integers
    spectra = [
        np.logspace(0, -15, n),  # ill-conditioned
        np.arange(n) == 0,  # of rank one
        np.arange(n) % 2,
        np.ones(n),
        1 + 1e-15 * np.arange(n),  # clustered
        1 + 1e-8 * np.arange(n),
        (-1.0) ** np.arange(n),
    ]
    square = plain + plain.conj().mT
    hermitian = [q * each @ q.conj().mT for each in spectra]
    hermitian += [square * grades * grades[:, None], (square * grades * grades[:, None])[:, ::-1, ::-1]]
    hermitian += [square * 1e95, square * 1e-90, whole + whole.conj().mT, square * np.eye(n), square * 0]
    hermitian += [square * (1 - np.eye(n)), np.full_like(square, 101), square * (abs(square) > 2)]
    wild = np.tril(sample((20 * COUNT, n, n), dtype))  # so that even ratios of squares underflow
    wild *= 10.0 ** np.random.default_rng(0).integers(-94, 95, wild.shape)
    hermitian += [wild + wild.conj().mT]
    general = [plain * grades, plain * grades[::-1, None], whole, np.triu(plain, 1), np.tril(whole)]
    general += [np.triu(np.tril(plain, 1)) * np.where(np.eye(n), 1e-20, 1), q]
    return np.concatenate(hermitian), np.concatenate(hermitian + general)


def assert_small(errors, scales):
    assert (abs(errors).max(axis=(-2, -1)) <= 100 * EPSILON * scales).all()


def assert_orthonormal(q):
    assert_small(q.conj().mT @ q - np.eye(q.shape[-1]), 1)


@pytest.mark.parametrize(("n", "dtype"), [*KINDS, (0, "f8")])
def test_kernels_are_backward_stable(cl_device, n, dtype):
    n = n or (16 if cl_device._backend.works_in_place else 8)  # the largest that has a kernel
    hermitian, a = hard_matrices(n, dtype)
    w, v = in_kernel("eigh", linalg.eigh, hermitian)
    assert_small(v * w[:, None] @ v.conj().mT - hermitian, abs(w).max(axis=1))
    assert_small((w - linalg.eigh(hermitian).eigenvalues)[:, None], abs(w).max(axis=1))
    assert_small((w - in_kernel("eigh", linalg.eigvalsh, hermitian))[:, None], abs(w).max(axis=1))
    assert_orthonormal(v)

    u, s, vh = in_kernel("svd", linalg.svd, a)
    assert_small(u * s[:, None] @ vh - a, s[:, 0])
    assert_small((s - linalg.svdvals(a))[:, None], s[:, 0])
    assert (np.diff(w) >= 0).all() and (np.diff(s) <= 0).all() and not np.signbit(s).any()
    assert_orthonormal(u)
    assert_orthonormal(vh)

    q, r = in_kernel("qr", linalg.qr, a)
    assert (abs(q @ r - a).max(axis=1) <= 100 * EPSILON * abs(a).max(axis=1)).all()  # column by column
    assert not np.tril(r, -1).any()
    assert_orthonormal(q)


def test_small_values_of_graded_matrices_keep_their_digits(cl_device):
    grades = np.logspace(0, -24, 3)
    a = np.triu(np.tril(sample((COUNT, 3, 3), "f8"), 1)) * grades
    np.testing.assert_allclose(in_kernel("svd", linalg.svdvals, a), linalg.svdvals(a), rtol=1e-13)
    core = np.tanh(sample((COUNT, 3, 3), "f8")) / 3 + np.eye(3)
    core = np.tril(core) + np.tril(core, -1).mT
    a, exact = core * grades * grades[:, None], linalg.det(core) * grades.prod() ** 2
    ours, numpys = (
        abs(w.prod(axis=1) / exact - 1).max()
        for w in (in_kernel("eigh", linalg.eigvalsh, a), linalg.eigvalsh(a))
    )
    assert ours < 2 * numpys + 100 * EPSILON


@pytest.mark.parametrize("value", [np.nan, 1e300, 1e-300])
@pytest.mark.parametrize("function", [linalg.qr, linalg.eigh, linalg.svd])
def test_lapack_takes_over_a_matrix_with_nan_or_extreme_values(cl_device, function, value):
    a = sample((COUNT, 3, 3), "f8")
    a[77] *= value
    profile = assert_same_as_numpy(lambda a: [each[77] for each in function(a)], a)
    assert function.__name__ in kernels_run(profile)
    assert profile.fallbacks == ([] if cl_device._backend.works_in_place else [function.__name__])


@pytest.mark.parametrize("function", [linalg.qr, linalg.eigh, linalg.svd])
def test_matrices_of_small_integers_have_numpys_signs(cl_device, function):
    """They are full of exact ties, which rounding would break. Zeros stay in the kernel."""
    a = np.random.default_rng(0).integers(-2, 3, (COUNT, 3, 3)) / 2
    assert_same_as_numpy(function, a)
    assert_same_as_numpy(function, a * np.eye(3))
    with gt.profile() as profile:
        assert_equal(function(put(0 * abs(a))), function(0 * abs(a)))
    assert not profile.fallbacks


def test_the_triangle_that_is_not_read_may_hold_anything(cl_device):
    a = sample((COUNT, 3, 3), "f8") + np.triu(np.full((3, 3), np.nan), 1)
    assert_equal(put(in_kernel("eigh", linalg.eigvalsh, a)), linalg.eigvalsh(a), 1e-13, 1e-13)


@pytest.mark.parametrize(("shape", "mode"), [((5, 2), "reduced"), ((5, 2), "complete"), ((1, 3), "r")])
def test_qr_of_other_shapes(cl_device, shape, mode):
    a = sample((COUNT // 2, *shape[::-1], 2), "f8").transpose(0, 3, 2, 1)
    assert "qr" in kernels_run(assert_same_as_numpy(lambda a: linalg.qr(a, mode), a, rtol=1e-12, atol=1e-12))


def test_a_few_matrices_get_lapacks_own_bits(processor):
    for function in (linalg.qr, linalg.eigh, linalg.svd):
        assert function.__name__ not in kernels_run(assert_same_as_numpy(function, sample((9, 3, 3), "f8")))


OPTIONS = [
    *[lambda a, mode=mode: linalg.qr(a, mode) for mode in ("complete", "r", "raw", "economic", "bad")],
    lambda a: (linalg.qr(a[:, :0]), linalg.qr(a[..., :0], "complete"), linalg.qr(a[:0].astype("i1"))),
    lambda a: linalg.qr(a[0, 0]),
    lambda a: (linalg.eigh(a[:, :3], "u"), linalg.eigvalsh(a[0, :3].astype("?")), linalg.eigh(a[:, :0, :0])),
    lambda a: linalg.eigh(a),
    lambda a: linalg.eigvalsh(a[:, :3], "X"),
    lambda a: linalg.eigh(a[:, :3].astype("f2")),
    lambda a: (linalg.svd(a), linalg.svd(a.mT, False), linalg.svd(a[:, :0]), linalg.svdvals(a[..., :0])),
    lambda a: (linalg.svd(a[:, :3] * 1j, hermitian=True), linalg.svd(a[:, :3], True, False, True)),
    lambda a: linalg.svd(a * np.nan),
    lambda a: (linalg.pinv(a), linalg.pinv(a.astype("f4"), rtol=None), linalg.pinv(a, [0.5, 0.1])),
    lambda a: (linalg.pinv(a[:, :3] + 1j, hermitian=True), linalg.pinv(a[:, :0]), linalg.pinv(a * 0)),
    lambda a: linalg.pinv(a, 0.1, rtol=0.1),
    lambda a: linalg.pinv(a[0], [0.1, 0.2]),
    lambda a: (
        linalg.matrix_rank(a[..., [0, 1, 1]]),
        linalg.matrix_rank(a, [1, 2]),
        linalg.matrix_rank(a[0, 0]),
    ),
    lambda a: (linalg.matrix_rank(a[0], rtol=0.5), linalg.matrix_rank(a[:, :3], hermitian=True)),
    lambda a: [linalg.cond(a[:, :3].astype("f4"), p) for p in (None, -2, 1, "fro", -np.inf)],
    lambda a: [linalg.cond(a[:, :3] * np.array([0, 1])[:, None, None], p) for p in (None, -2, 1)],
    lambda a: (linalg.cond(a[0]), linalg.cond(a[0, :3] * np.nan, 1)),
    lambda a: linalg.cond(a, 1),
    lambda a: linalg.cond(a[:, :0]),
    lambda a: [linalg.norm(a, order, (2, 0), keeps) for order in (2, -2, "nuc") for keeps in (False, True)],
    lambda a: (linalg.lstsq(a[0], a[1]), linalg.lstsq(a[0].T, a[1, 0]), linalg.lstsq(a[0], a[1, :, :0])),
    lambda a: linalg.lstsq(a[0], a[0, 0]),
    lambda a: linalg.lstsq(a, a),
    lambda a: np.polyfit(a[0, :, 0], a[1], 1, w=a[0, :, 1], cov=True),
    lambda a: np.polyfit(a[0, :, 0].astype("f4"), a[1, :, 0], 4, full=True),
    lambda a: np.polyfit(a[0, :, 0], a[1, :, 0], 3, cov=True),
    lambda a: np.polyfit(a[0, :, 0], a[1, 0], 1),
    lambda a: np.polyfit(a[0, 0], a[1, 0], -1),
]


@pytest.mark.parametrize("call", OPTIONS)
def test_options_and_edges(call):
    """The interpreter runs the functions as any device does, and compiles nothing."""
    gt.config.fallback = "allow"
    assert_same_as_numpy(call, sample((2, 4, 3), "f8"), device=interpreter(), rtol=1e-6, atol=1e-6)


def test_polyfit_warns_of_a_poor_fit_from_the_calling_line(host):
    with pytest.warns(np.exceptions.RankWarning) as caught:
        np.polyfit(gt.asarray([1.0, 2], requires_grad=True), [1, 2], 3)
    assert caught[0].filename == __file__


# Large matrices.

SIDE = lapack.LEAST_SIDE + 45


def on_a_large_matrix(function, a, tolerance):
    profile = assert_same_as_numpy(function, a, rtol=tolerance, atol=tolerance)
    assert "factorise_lapack" in kernels_run(profile)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-11), ("c16", 1e-11)])
def test_large_matrices_in_place(processor, dtype, tolerance):
    a = sample((SIDE, SIDE + 30), dtype)
    square = a[:, :SIDE] + np.diag(np.full(SIDE, 120, dtype))  # definite in either triangle
    on_a_large_matrix(lambda a: (linalg.inv(a), linalg.inv(a.T), linalg.solve(a, a[0])), square, tolerance)
    on_a_large_matrix(lambda a: (linalg.cholesky(a), linalg.cholesky(a, upper=True)), square, tolerance)
    on_a_large_matrix(lambda a: (linalg.qr(a), linalg.qr(a.T), linalg.qr(a.T, "r")), a, tolerance)
    on_a_large_matrix(lambda a: linalg.qr(a.mT, "complete"), np.stack([a, a[::-1]]), tolerance)


def test_large_matrices_that_fail_or_are_hard(processor):
    a = sample((SIDE, SIDE), "f8")
    a[200] = 0
    for function in (linalg.inv, linalg.cholesky):
        on_a_large_matrix(function, a, 0)
    on_a_large_matrix(lambda a: np.isnan(linalg.inv(a)).all(), a * np.nan, 0)
    a = a[:, np.arange(SIDE) % 100] * np.logspace(100, -100, SIDE)
    q, r = map(np.asarray, linalg.qr(put(a)))
    assert (abs(q @ r - a).max(axis=0) <= 100 * EPSILON * abs(a).max(axis=0)).all()
    assert_orthonormal(q)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("c16", 1e-11)])
def test_least_squares_of_a_large_matrix(native, dtype, tolerance):
    gt.config.fallback, a, b = "allow", sample((300, 130), dtype), sample((300, 2), "f4", 1)
    for operands in [(a, b), (a[:, np.arange(130) % 99], b[:, 0]), (a, b * np.nan), (a, b, 0.5)]:
        assert_same_as_numpy(linalg.lstsq, *operands, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", savings.FACTORISATIONS)
def test_one_middling_matrix_goes_straight_to_numpy(processor, name):
    gt.config.fallback, gt.config.min_device_size = "allow", 1 << 14
    function, a = getattr(linalg, name), sample((130, 130), "f8") + 50 * np.eye(130)
    operands = [a, a] if name in ("solve", "lstsq") else [a]
    profile = assert_same_as_numpy(function, *operands)
    assert not (gt.default_device()._backend.works_in_place and kernels_run(profile))


@pytest.mark.parametrize("variant", ["no-float64", "no-float64-gpu"])
def test_lapack_needs_no_float64_of_the_device(variant, monkeypatch):
    monkeypatch.setattr(route, "has_noticed_doubles", False)
    gt.config.fallback, device = "allow", make_device(variant)
    for function, shape in [(linalg.inv, (70, 70)), (linalg.qr, (12, 12)), (linalg.svd, (COUNT, 12, 12))]:
        profile = assert_same_as_numpy(function, sample(shape, "f4"), device=device)
        assert profile.fallbacks == ([] if device._backend.works_in_place else [function.__name__])
    assert_same_as_numpy(linalg.lstsq, sample((9, 9), "f4"), sample(9, "f4"), device=device)
    assert not route.has_noticed_doubles


def test_a_cutoff_may_be_one_of_our_scalars(native):
    a, b = sample((90, 3), "f8") * [1, 1, 1e-3], sample(90, "f8")
    assert_same_as_numpy(lambda a, b: linalg.lstsq(a, b, a.max() / 100), a, b, rtol=1e-10, atol=1e-12)


def test_a_numpy_with_another_blas(processor, monkeypatch):
    monkeypatch.setattr(blas, "_symbol", lambda name: None)
    on_a_large_matrix(linalg.qr, sample((SIDE, SIDE), "f8"), 0)
    on_a_large_matrix(linalg.eigh, sample((150, 20, 20), "f8"), 0)


# Stacks in several threads.


@pytest.fixture
def two_threads():
    if not blas.has_thread_control() or min(cores_to_use(), blas.thread_count()) < 2:
        pytest.skip("it needs two cores, and NumPy's own OpenBLAS")


@pytest.mark.parametrize(
    "call",
    [
        lambda a: (linalg.eigh(a[:, :70, :20, :20]), linalg.qr(a[:, :70]), linalg.svd(a[:1, :70], False)),
        lambda a: (linalg.solve(a[..., :20], a[0, 0]), linalg.slogdet(a[..., :20])),
        lambda a: linalg.inv(np.where(np.arange(600)[:, None, None] == 555, 0, a[..., :20])),
    ],
)
def test_shared_stacks_have_numpys_bits(processor, two_threads, call):
    gt.config.fallback, gt.config.min_device_size, before = "allow", 1 << 14, blas.thread_count()
    assert_same_as_numpy(call, sample((2, 600, 20, 36), "c8"))
    assert blas.thread_count() == before


def test_threads_share_a_stack_while_blas_keeps_to_one(two_threads):
    meeting, seen = threading.Barrier(2, timeout=20), {}

    def doubled(piece):
        if threading.get_ident() not in seen:
            seen[threading.get_ident()] = blas.thread_count()
            meeting.wait()
        return piece * 2

    a = sample((3, 500, 8, 8), "f8")
    host_stacks.fill(host_stacks.copying(doubled), [a], [result := np.empty_like(a)], 2)
    assert list(seen.values()) == [1, 1] and np.array_equal(result, a * 2)


def test_a_limit_on_blas_holds_for_stacks_too(two_threads):
    assert host_stacks.threads_for("eigh", (1000, 30, 30)) > 1
    with blas.single_threaded():
        assert host_stacks.threads_for("eigh", (1000, 30, 30)) == 1


@pytest.mark.parametrize(
    ("function", "rest", "options"),
    [
        (linalg.eigh, ("U",), {}),
        (linalg.qr, (), {"mode": "raw"}),
        (linalg.svd, (), {"compute_uv": False}),
        (linalg.pinv, (np.linspace(0, 1, 2500),), {}),
        (linalg.matrix_rank, (0.5,), {}),
        (linalg.cond, ("fro",), {}),
        (linalg.solve, (np.ones(4),), {}),
    ],
)
def test_the_drop_ins_way_on_the_host_is_numpys_to_the_bit(two_threads, function, rest, options):
    a = sample((2500, 4, 4), "f4")
    got, want = (
        host_shares.SHARES[function.__name__](function, a, *rest, **options),
        function(a, *rest, **options),
    )
    assert type(got) is type(want)
    for mine, theirs in zip(*map(host_stacks.as_tuple, (got, want)), strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)


def test_one_thread_takes_a_long_stack_in_pieces():
    a, sizes = sample((3000, 10, 10), "f8"), []
    doubled = host_stacks.copying(lambda piece: sizes.append(piece.size) or piece * 2)
    host_stacks.fill(doubled, [a], [result := np.empty_like(a)], 1)
    assert max(sizes) <= a.size // 4 and np.array_equal(result, a * 2)
