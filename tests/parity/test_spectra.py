"""`eigh` and `svd` of any size in a GPU's kernels: their accuracy, their signs and their memory."""

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, put, sample

import gputensor as gt
import gputensor.numpy as drop_in
from gputensor.backends import lapack
from gputensor.backends.primitives.spectrum import deflation_of
from gputensor.functions.linalg import spectra
from gputensor.scipy import linalg as ours

IS_GPU = make_device("native").kind == "gpu"


@pytest.fixture(autouse=True)
def gpu():
    with gt.use_device(make_device("native" if IS_GPU else "gpu-shaped")):
        yield


def slow(*values):
    """A case that builds kernels of its own, which takes a CPU long."""
    return pytest.param(*values, marks=() if IS_GPU else pytest.mark.variant)


def in_kernels(function, a, *args, **options):
    with gt.profile() as profile:
        found = function(put(a), *args, **options)
    assert {"condense", "condense_small"} & kernels_run(profile) and not profile.fallbacks
    return [*map(np.asarray, found)] if isinstance(found, (tuple, list)) else np.asarray(found)


@pytest.fixture
def any_range(monkeypatch):
    """The kernels' own results stand, however tiny some values are."""
    monkeypatch.setattr(spectra, "_TINY", {"f": 0, "d": 0})


def hermitian(a):
    return (a + a.conj().mT) / 2


def assert_rounding(errors, scales):
    """Each matrix of errors is within a small multiple of the roundoff."""
    assert (abs(errors).max(axis=(-2, -1)) <= 100 * np.finfo(errors.dtype).eps * scales).all()


def assert_orthonormal(q):
    assert_rounding(q.conj().mT @ q - np.eye(q.shape[-1], dtype=q.dtype), 1)


def check_eigh(module, a):
    (w, v), alone, want = in_kernels(module.eigh, a), in_kernels(module.eigvalsh, a), linalg.eigvalsh(a)
    largest = abs(want).max(axis=-1)
    assert (w.dtype, v.dtype, alone.dtype) == (want.dtype, a.dtype, want.dtype)
    assert_rounding(v * w[..., None, :] @ v.conj().mT - a, largest)
    assert_rounding(np.stack([w - want, alone - want], -1), largest)
    assert (np.diff(w) >= 0).all() and (np.diff(alone) >= 0).all()
    assert_orthonormal(v)


def check_svd(module, a):
    (u, s, vh), alone = in_kernels(module.svd, a, False), in_kernels(module.svdvals, a)
    want = linalg.svdvals(a)
    assert (u.dtype, s.dtype, vh.dtype, alone.dtype) == (a.dtype, want.dtype, a.dtype, want.dtype)
    assert_rounding(u * s[..., None, :] @ vh - a, want[..., 0])
    assert_rounding(np.stack([s - want, alone - want], -1), want[..., 0])
    assert all((np.diff(each) <= 0).all() and not np.signbit(each).any() for each in (s, alone))
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)


def hard_matrices(n, dtype):
    """Hermitian matrices, and then general ones, of every awkward kind."""
    limits, steps, random = np.finfo(dtype), np.arange(n), np.random.default_rng(n)
    plain, double = sample((n, n), dtype), np.promote_types(dtype, "f8")
    q, square = linalg.qr(sample((n, n), double, 1)).Q, hermitian(plain)
    grades, is_kept = np.geomspace(1, float(limits.eps) ** 2, n), random.random(n) < 0.8
    spectra = [
        np.geomspace(1, limits.eps, n),  # ill-conditioned
        steps == 0,  # of rank one
        steps % 2,
        1 + 4 * limits.eps * steps,  # clustered
        1 + np.sqrt(limits.eps) * steps,
        (-1.0) ** steps,
    ]
    glue = np.where(steps[1:] % 11, 1, 100 * limits.eps)
    bands = [(steps * 0 + 2, steps[1:] * 0 - 1), (abs(steps - n // 2), glue**0), (abs(steps % 11 - 5), glue)]
    found = [q * each @ q.conj().T for each in spectra] + [np.diag(d) + 2 * np.diag(e, 1) for d, e in bands]
    found += [square * grades * grades[:, None], np.flip(square * grades * grades[:, None])]
    found += [square * (limits.max / n / 8), square * (limits.tiny / limits.eps), square * 0, np.eye(n)]
    found += [
        square * np.eye(n),
        np.ones((n, n)),
        square * (abs(square) > 1.8),
        1 / (1 + steps + steps[:, None]),
    ]
    found += [square * (steps // 29 == steps[:, None] // 29), square * is_kept * is_kept[:, None]]
    found += [plain * 2.0 ** random.integers(limits.minexp // 2, limits.maxexp // 2, (n, n))]
    found = hermitian(np.array(found, dtype))
    general = [plain * grades, plain * grades[::-1, None], np.triu(plain, 1), plain * is_kept, q]
    general += [np.triu(np.tril(plain, 1)) * np.where(np.eye(n), limits.eps**2, 1)]
    return found, np.concatenate([found, np.array(general, dtype)])


@pytest.mark.parametrize(
    ("module", "n", "dtype"),
    [
        (linalg, 60, "f8"),
        *[
            slow(linalg, n, dtype)
            for n, dtype in [(1, "f8"), (2, "c16"), (25, "f8"), (161, "f8"), (130, "c16")]
        ],
        *[slow(ours, n, dtype) for n, dtype in [(20, "f4"), (161, "f4"), (60, "c8")]],
    ],
)
def test_backward_stable(any_range, module, n, dtype):
    symmetric, general = hard_matrices(n, dtype)
    check_eigh(module, symmetric)
    check_svd(module, general)


@pytest.mark.parametrize("n", [slow(9), slow(60)])
def test_a_big_stack_is_backward_stable(any_range, n):
    """It is not searched for blocks, so here the merges meet the zeros."""
    symmetric, general = (np.tile(each, (6, 1, 1)) for each in hard_matrices(n, "f8"))
    check_eigh(linalg, symmetric)
    check_svd(linalg, general)
    check_svd(linalg, general[..., : n * 2 // 3, :])


@pytest.mark.parametrize("shape", [slow((3, 8000, 40)), slow((40, 1000, 20)), slow((300, 300))], ids=str)
def test_vectors_of_a_constant_matrix_are_orthonormal(shape):
    """Its sums have equal terms, whose errors add up. So would those of a check by BLAS: `sum` has a tree."""
    u, _, vh = in_kernels(linalg.svd, np.ones(shape), False)
    for rows in (u.mT.copy(), vh):
        gram = np.stack([(rows * row[..., None, :]).sum(-1) for row in np.moveaxis(rows, -2, 0)], -1)
        assert_rounding(gram - np.eye(shape[-1]), 1)


def as_columns(factors):
    """The vectors of `eigh`, or those of `svd` one above the other, but for those that complete a basis."""
    if len(factors) == 2:
        return factors[1]
    u, s, vh = factors
    return np.concatenate([u[..., : s.shape[-1]], vh.mT[..., : s.shape[-1]]], -2)


def assert_numpys(function, a, *args):
    """The factors are NumPy's. A vector may have the other sign only if rounding can flip NumPy's too."""
    found, want = in_kernels(function, a, *args), function(a, *args)
    theirs = as_columns(want).conj()
    signs = np.sign((as_columns(found) * theirs).sum(-2).real)
    is_unexplained = signs < 0
    for seed in range(200):
        if is_unexplained.any():
            nudged = function(a * (1 + 2e-16 * sample(a.shape, "f8", seed + 1)), *args)
            is_unexplained &= (as_columns(nudged) * theirs).sum(-2).real > 0
    assert not is_unexplained.any()
    for vectors in [found[1]] if len(found) == 2 else [found[0], found[2].mT]:
        vectors[..., : signs.shape[-1]] *= signs[..., None, :]
    tolerance = 1e-5 if a.dtype.char in "fF" else 1e-9
    for mine, numpys in zip(found, want, strict=True):
        assert mine.flags.c_contiguous
        np.testing.assert_allclose(mine, numpys, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("triangle", ["L", "U"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 2, 60, 60), "f8"), slow((170, 170), "f8"), slow((7, 7), "f4"), slow((2, 140, 140), "c16")],
)
def test_eigenvectors_have_numpys_signs(shape, dtype, triangle):
    assert_numpys(linalg.eigh, sample(shape, dtype), triangle)


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[(shape, "f8") for shape in [(60, 60), (2, 60, 45), (45, 60)]],
        slow((170, 140), "f8"),
        *[slow(shape, "f8") for shape in [(2, 109, 60), (2, 110, 60), (60, 110), (800, 70), (2, 1, 9)]],
        *[slow(shape, "c16") for shape in [(112, 60), (113, 60), (60, 112), (60, 113), (140, 170)]],
        slow((3, 7, 5), "f4"),
    ],
)
def test_singular_vectors_have_numpys_signs(shape, dtype, is_full):
    """Some of these shapes lie on either side of where LAPACK starts with QR."""
    assert_numpys(linalg.svd, sample(shape, dtype), is_full)


@pytest.mark.parametrize(("shape", "dtype"), [slow((9000, 70), "f4"), slow((2, 7, 4500), "c16")])
def test_a_very_tall_or_wide_matrix(shape, dtype):
    assert_numpys(linalg.svd, a := sample(shape, dtype), False)
    np.testing.assert_allclose(in_kernels(linalg.svdvals, a), linalg.svdvals(a), 1e-6, strict=True)


@pytest.mark.parametrize("deflation", [8, 64])
def test_either_of_lapacks_tolerances_is_recognised(deflation, monkeypatch):
    """With our own kernels as the library."""
    monkeypatch.setattr(spectra, "deflation_of", lambda *_: deflation)
    assert deflation_of(lambda a: in_kernels(linalg.eigh, a), False) == deflation
    assert deflation_of(lambda a: in_kernels(linalg.svd, a), True) == deflation


def test_values_of_a_matrix_in_several_tiles_and_panels():
    a = sample((170, 170), "f8")
    low_rank = a[:, :2] @ a[:, :2].T  # whose later columns are reduced to rounding errors
    for each in (a, low_rank):
        np.testing.assert_allclose(in_kernels(linalg.eigvalsh, each), linalg.eigvalsh(each), 0, 1e-12)
    np.testing.assert_allclose(in_kernels(linalg.svdvals, a[:140]), linalg.svdvals(a[:140]), 0, 1e-12)


def test_deflated_vectors_have_numpys_signs():
    """A falling spectrum deflates its leading vectors, and blocks are divided one by one."""
    steps = np.arange(60)
    falling = sample((8, 60, 60), "f8") / (1 + steps)
    in_blocks = falling * (steps // 29 == steps[:, None] // 29)
    a = np.concatenate([falling, in_blocks[:2], falling[:1] * np.eye(60)])
    assert_numpys(linalg.eigh, a.mT @ a + np.diag(steps / 1e3))
    assert_numpys(linalg.svd, a)


@pytest.mark.parametrize("function", [slow(linalg.eigh), slow(linalg.svd)])
@pytest.mark.parametrize("n", [7, 130])
def test_the_sign_of_a_zero_decides_as_in_lapack(function, n):
    a = sample((4, n, n), "c16")
    a[..., 0] = a[..., 0].imag * 1j  # with real parts of 0 and of -0
    assert_numpys(function, a)


def test_values_that_can_be_exact_are():
    a = np.diag(np.arange(60.0) - 7)
    assert np.array_equal(in_kernels(linalg.eigvalsh, a), a.diagonal())
    assert np.array_equal(in_kernels(linalg.svdvals, a), np.sort(abs(a.diagonal()))[::-1])
    assert in_kernels(linalg.cond, a) == np.inf and in_kernels(linalg.matrix_rank, a) == 59


def test_small_singular_values_of_a_graded_matrix_keep_their_digits():
    a = np.triu(np.tril(sample((60, 60), "f8"), 1)) * np.logspace(0, -60, 60)
    np.testing.assert_allclose(in_kernels(linalg.svdvals, a), linalg.svdvals(a), rtol=1e-12)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_lapack_takes_what_is_not_finite(value):
    gt.config.fallback, a = "allow", sample((2, 60, 60), "f8")
    a[1, 3, 40] = value
    assert_numpys(linalg.eigh, a)  # which does not read that triangle
    for function in (linalg.eigh, linalg.eigvalsh, linalg.svdvals):
        assert assert_same_as_numpy(function, a.mT).fallbacks


@pytest.mark.parametrize(
    ("module", "oracle", "dtype"), [(linalg, linalg, "f8"), slow(ours, scipy.linalg, "f4")]
)
def test_tiny_values_are_not_flushed_to_zero(module, oracle, dtype):
    gt.config.fallback, limits = "allow", np.finfo(dtype)
    blocks = scipy.linalg.block_diag(np.eye(30), hermitian(sample((30, 30), "f8")) * limits.tiny**0.6)
    for a in (np.diag(np.geomspace(limits.max**0.4, limits.tiny**0.7, 60)), blocks):
        for name in ("eigvalsh", "svdvals"):
            a = a.astype(dtype)
            assert_equal(getattr(module, name)(put(a)), getattr(oracle, name)(a), 1e-4)
    a = (np.eye(60, k=1) + np.eye(60) * (1e4 * limits.tiny) ** (1 / 60)).astype(dtype)  # with no tiny element
    np.testing.assert_allclose(in_kernels(module.svdvals, a).prod(), 1e4 * limits.tiny, 1e-3)


@pytest.mark.parametrize(
    ("function", "oracle"),
    [(linalg.eigh, linalg.eigh), slow(linalg.svd, linalg.svd), slow(ours.eigh, scipy.linalg.eigh)],
)
def test_a_drop_in_program_gets_lapacks_signs_for_a_mirrored_matrix(function, oracle):
    gt.config.fallback, second_difference = "allow", 2 * np.eye(60) - np.eye(60, k=1) - np.eye(60, k=-1)
    for a in (second_difference + np.diag(np.linspace(-1, 1, 60) ** 2), np.tril(second_difference)):
        if function is not linalg.svd or a[0, 1]:
            assert_equal(function(drop_in.array(a)), oracle(a))
    with gt.profile() as profile:
        function(drop_in.array(sample((60, 60), "f8")))
    assert "condense_small" in kernels_run(profile) and not profile.fallbacks


def test_a_small_matrix_goes_to_lapack():
    a = put(sample((60, 60), "f8"))
    gt.config.fallback, gt.config.min_device_size = "allow", 1 << 14
    with gt.profile() as profile:
        linalg.eigh(a)
    assert not kernels_run(profile)


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        *[(function, (4, 60, 60), "f8") for function in (linalg.eigh, linalg.svd, linalg.eigvalsh)],
        *[slow(linalg.svd, shape, "c16") for shape in [(170, 170), (900, 70), (70, 900), (200, 12, 12)]],
    ],
)
def test_memory(function, shape, dtype):
    a, pool = put(sample(shape, dtype)), gt.memory_pool()
    gt.synchronize(a)
    before = pool.used
    pool.reset_peak()
    found = function(a)
    found = found if isinstance(found, tuple) else (found,)
    gt.synchronize(*found)
    assert pool.peak - before - sum(each.nbytes for each in found) < 5 * a.nbytes


@pytest.mark.parametrize(
    "options",
    [
        {"driver": "evd", "lower": False},
        {"subset_by_index": (55, 59)},
        {"subset_by_value": (-1, 2), "eigvals_only": True},
        {"eigvals_only": True, "driver": "ev"},
        *[slow({"b": True, "type": kind, "lower": kind == 2}) for kind in (1, 2, 3)],
        slow({"b": True, "subset_by_index": [0, 3]}),
    ],
    ids=str,
)
def test_scipys_eigh(options):
    a = sample((60, 60), "f8")
    options = options | {"b": a @ a.T / 60 + np.eye(60)} if "b" in options else options
    assert_equal(ours.eigh(put(a), **options), scipy.linalg.eigh(a, **options), 1e-10, 1e-10)


def test_scipys_svd_and_pinv():
    a = sample((60, 45), "f8")
    assert_equal(ours.svd(put(a)), scipy.linalg.svd(a), 1e-10, 1e-10)
    for options in ({}, {"atol": 2.0, "rtol": 0.2, "return_rank": True}):
        assert_equal(ours.pinv(put(a), **options), scipy.linalg.pinv(a, **options), 1e-10, 1e-10)


@pytest.mark.parametrize(
    "call",
    [
        lambda module, a: module.eigh(a[:, 1:]),
        lambda module, a: module.eigh(a + np.triu(np.full(a.shape, np.nan), 1)),
        lambda module, a: module.eigh(a, driver="gvd"),
        lambda module, a: module.eigh(a, driver="evd", subset_by_index=(0, 1)),
        lambda module, a: module.eigh(a, subset_by_index=(0, 60)),
        lambda module, a: module.eigh(a, subset_by_value=(1, 1)),
        lambda module, a: module.svd(a * np.nan),
        lambda module, a: module.svd(a, compute_uv=False, lapack_driver="other"),
        lambda module, a: module.svd(np.tile(a[:, :1], (800, 1))),  # whose U has over 2**31 elements
        lambda module, a: module.pinv(a, atol=-1),
    ],
)
def test_scipys_errors(call):
    gt.config.fallback, a = "allow", sample((60, 60), "f8")
    with pytest.raises(ValueError) as theirs:
        call(scipy.linalg, a)
    with pytest.raises(ValueError) as mine:
        call(ours, put(a))
    assert str(mine.value) == str(theirs.value)


@pytest.mark.parametrize("variant", [slow("no-float64-gpu")])
def test_single_precision_needs_no_float64(variant):
    with gt.use_device(make_device(variant)):
        check_eigh(ours, hermitian(sample((140, 140), "f4")))
        check_svd(ours, sample((45, 60), "f4"))


@pytest.mark.parametrize(("dtype", "is_full"), [("f8", True), ("c16", False), ("f4", False)])
def test_a_cpu_calls_lapack_without_numpys_copies(processor, dtype, is_full, monkeypatch):
    a, calls, original = sample((30, 39), dtype), [], lapack.svd
    monkeypatch.setattr(lapack, "LEAST_SIDE", 30)
    monkeypatch.setattr(lapack, "svd", lambda *args: calls.append(original(*args)))
    assert_equal(linalg.svd(put(a, processor), is_full), linalg.svd(a, is_full))
    assert calls or not lapack.is_available()
