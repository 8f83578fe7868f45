"""The gradients of `np.linalg`'s factorisations, against differences."""

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from numpy import linalg
from support import kernels_run, make_device, sample

import gputensor as gt

DTYPES = [np.float64, np.complex128]
SHAPES = [(2, 3, 3), (5, 3), (2, 2, 4)]


def with_values(values, dtype, rows=None):
    """A matrix with these singular values. Without `rows` it is Hermitian, and they are its eigenvalues."""
    n = len(values)
    right = linalg.qr(sample((n, n), dtype, 1)).Q
    left = right if rows is None else linalg.qr(sample((rows, n), dtype, 2)).Q
    return left * values @ right.conj().T


def eigenvectors(a, triangle="L"):
    """Real vectors as they are, and complex ones as projectors, from which the phase cancels."""
    w, v = linalg.eigh(a, triangle)
    return w, v if a.dtype.kind == "f" else v[..., None, :] * v.conj()[..., None, :, :]


def singular_vectors(a, **options):
    u, s, vh = linalg.svd(a, **options)
    u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return (u, s, vh) if a.dtype.kind == "f" else (s, u[..., None] * vh[..., None, :, :], abs(u), abs(vh))


def complete_qr(a):
    q, r = linalg.qr(a, "complete")
    return q[..., : a.shape[-1]], r


def least_squares(a, b, *rcond):
    x, residuals, _, values = linalg.lstsq(a, b, *rcond)
    return x, residuals, values


OF_ANY_SHAPE = {
    "qr": linalg.qr,
    "r": lambda a: linalg.qr(a, "r"),
    "complete qr": complete_qr,
    "svd": lambda a: singular_vectors(a, full_matrices=False),
    "full svd": singular_vectors,
    "svdvals": linalg.svdvals,
    "pinv": linalg.pinv,
    "cond": lambda a: (linalg.cond(a), linalg.cond(a, -2)),
    "norms": lambda a: [linalg.norm(a, order, (-1, -2), order == 2) for order in (2, -2, "nuc")],
}
OF_SQUARES = {
    "eigh": eigenvectors,
    "upper eigh": lambda a: eigenvectors(a, "U"),
    "eigvalsh": lambda a: (linalg.eigvalsh(a), linalg.eigvalsh(a, "u")),
    "hermitian svd": lambda a: (singular_vectors(a, hermitian=True), linalg.svd(a, False, False, True)),
    "hermitian pinv": lambda a: linalg.pinv(a, hermitian=True),
    "other conditions": lambda a: [linalg.cond(a, order) for order in (1, "fro", -np.inf, "nuc")],
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, shape) for name in OF_ANY_SHAPE for shape in SHAPES),
        *((name, SHAPES[0]) for name in OF_SQUARES),
    ],
    ids=str,
)
def test_first_and_second_derivatives(host, name, shape, dtype):
    function, a = (OF_ANY_SHAPE | OF_SQUARES)[name], sample(shape, dtype)
    assert_gradients(function, a)
    assert_second_derivatives(function, a, rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "right"), [((6, 3), (6,)), ((6, 3), (6, 2)), ((3, 5), (3, 2)), ((3, 3), (3,))]
)
def test_least_squares(host, shape, right, dtype):
    a, b = sample(shape, dtype), sample(right, dtype, 1)
    assert_gradients(least_squares, a, b)
    assert_gradients(lambda b: least_squares(a, b), b)
    assert_second_derivatives(least_squares, a, b, rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("values", [[2, 2, 0, 0], [3, 2, 0.1, 0.05], [1, 1, 1, 1]], ids=str)
def test_inverses_with_values_that_repeat_or_are_cut_off(host, values, dtype):
    a = with_values(values, dtype, 6)
    assert_gradients(lambda a: (linalg.pinv(a, 0.1), linalg.pinv(a.T, 0.1)), a)
    assert_gradients(lambda a, b: linalg.lstsq(a, b, 0.1)[:2], a, sample(6, dtype))


@pytest.mark.parametrize("options", [{}, {"cov": True}, {"cov": "unscaled"}, {"full": True}], ids=str)
def test_polyfit(host, options):
    x, y, w = np.linspace(-1, 2, 8), sample((8, 2), "f8"), 2 + np.cos(np.arange(8.0))
    assert_gradients(lambda x, y, w: np.polyfit(x, y, 2, w=w, **options)[:4], x, y, w)


def every_factorisation(a):
    definite = a @ a.conj().mT + np.eye(a.shape[-1])
    return (
        *(linalg.solve(a, a.mT[..., :2]), linalg.inv(a), linalg.det(a / 3), linalg.slogdet(a)),
        *(linalg.cholesky(definite), linalg.qr(a), linalg.svdvals(a), linalg.pinv(a)),
        *(abs(each) for each in (*linalg.eigh(a), *linalg.svd(a))),
    )


@pytest.mark.parametrize("variant", ["native", "gpu-shaped"])
def test_beyond_the_size_of_kernels(variant):
    """LAPACK runs in place on a CPU, and a GPU works in blocks. The rules are small work, for the host."""
    a = sample((66, 66), "f8") / 9 + 3 * np.eye(66)
    gt.config.fallback, gt.config.min_device_size = "allow", a.size
    with gt.use_device(make_device(variant)) as device, gt.profile() as profile:
        assert_gradients(lambda a: (linalg.inv(a), linalg.slogdet(a), linalg.eigvalsh(a), linalg.qr(a)), a)
    assert ("factorise_lapack" if device._backend.works_in_place else "lu_leaf") in kernels_run(profile)
    assert not profile.fallbacks


def test_every_factorisation_of_a_large_matrix(host):
    assert_gradients(every_factorisation, sample((70, 70), "f8") / 9 + 3 * np.eye(70), step=1e-8, rtol=1e-5)


def test_through_kernels(native):
    a = sample((128, 3, 3), "f8")
    with gt.profile() as profile:
        assert_gradients(lambda a: (linalg.eigvalsh(a), linalg.svdvals(a)), a)
    assert {"eigh", "svd"} <= kernels_run(profile)


def test_single_precision(host):
    a = sample((2, 4, 4), "f4") + 3 * np.eye(4, dtype="f4")
    assert_gradients(every_factorisation, a, rtol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rank", [10, 11])
def test_determinant_of_a_large_singular_matrix(host, dtype, rank):
    a = sample((12, 12), dtype) / 2
    a[rank:] = 0
    assert_gradients(linalg.det, a)


def test_determinant_of_a_matrix_that_is_singular_but_for_rounding(host):
    a = with_values([2, 1, 0], "f8", 3)
    assert linalg.det(a) != 0
    assert_gradients(linalg.det, a)
    assert_second_derivatives(linalg.det, a)


def test_cofactors_outlast_a_determinant_that_underflows(host):
    (gradient,) = gradients_of(linalg.det, np.diag([1e-200, 1e-200]))
    np.testing.assert_allclose(gradient, np.diag([1e-200, 1e-200]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_repeated_values_whose_vectors_go_unused(host, dtype):
    a = with_values([0, 0, 1, 3], dtype)
    assert_gradients(lambda a: [abs(each[..., 2:]) for each in linalg.eigh(a)], a)
    assert_gradients(lambda a: np.exp(linalg.eigvalsh(a)).sum(), a)
    assert_gradients(lambda a: abs(linalg.svd(a).U[:, :2]), a)
    assert_gradients(lambda a: linalg.norm(a, "nuc"), with_values([2, 2, 1], dtype, 4))


def test_equal_values_share_a_gradient_and_zero_has_none(host):
    (gradient,) = gradients_of(lambda a: linalg.norm(a, 2), np.diag([2.0, 2, 1]))
    np.testing.assert_allclose(gradient, np.diag([0.5, 0.5, 0]), atol=1e-15)
    (gradient,) = gradients_of(lambda a: linalg.norm(a, "nuc"), np.diag([2.0, 0, 0]))
    np.testing.assert_allclose(gradient, np.diag([1, 0, 0]), atol=1e-15)


def test_tiny_values_are_neither_equal_nor_zero(host):
    values = np.array([1, 1e-9, 1e-12], np.float32)
    for function in (linalg.svdvals, linalg.eigvalsh):
        (gradient,) = gradients_of(lambda a, function=function: np.log(function(a)), np.diag(values))
        np.testing.assert_allclose(gradient, np.diag(1 / values), rtol=1e-6)


def rebuilt(a):
    w, v = linalg.eigh(a)
    return v * w @ v.T


@pytest.mark.parametrize(
    ("function", "a", "words"),
    [
        (lambda a: linalg.eigh(a).eigenvectors, with_values([1, 1, 2], "f8"), "repeated"),
        (lambda a: linalg.eigh(a).eigenvectors, with_values([300, *range(1, 301)], "f8"), "repeated"),
        (linalg.qr, sample((5000, 2), "f8")[:, [0, 1, 0]] * [1, 1, 0.3], "depends on those before"),
        (rebuilt, with_values([0, 0, 2], "f8"), "repeated"),
        (lambda a: linalg.svd(a).U, with_values([1, 1, 2], "f8", 3), "repeated"),
        (lambda a: linalg.svd(a, False).U, with_values([2, 1, 0], "f8", 4), "zero"),
        (lambda a: linalg.svd(a).U, sample((4, 2), "f8"), "complete a basis"),
        (lambda a: linalg.svd(a).Vh, sample((2, 4), "f8"), "complete a basis"),
        (lambda a: linalg.qr(a, "complete").Q, sample((4, 2), "f8"), "complete a basis"),
        (lambda a: linalg.eigh(a).eigenvectors, sample((3, 3), "c16"), "phase"),
        (lambda a: linalg.svd(a).U, sample((3, 3), "c16"), "phase"),
        (linalg.qr, with_values([2, 1, 0], "f8", 4), "depends on those before"),
        (linalg.qr, np.array([[1.0, 2, 0], [2, 4, 1]]), "depends on those before"),
        (lambda a: linalg.qr(a, "raw"), sample((3, 3), "f8"), "qr"),
        (gt.grad(lambda a: np.sum((linalg.eigvalsh(a) - 1) ** 2)), np.eye(3), "second derivative"),
        (gt.grad(lambda a: np.sum(linalg.svdvals(a) ** 2)), np.diag([2.0, 0]), "second derivative"),
        (gt.grad(lambda a: np.sum(linalg.pinv(a))), np.diag([2.0, 0]), "second derivative"),
    ],
)
def test_what_is_arbitrary_has_no_gradient(host, function, a, words):
    with pytest.raises(gt.GradientError, match=words):
        gradients_of(function, a)


def test_tracked_factors_are_separate_arrays_like_numpys(host):
    a = sample((2, 4, 3), "c8")
    for mine, theirs in zip(linalg.svd(gt.asarray(a, requires_grad=True)), linalg.svd(a), strict=True):
        assert mine.requires_grad and mine.flags.c_contiguous and mine.dtype == theirs.dtype
        np.testing.assert_array_equal(np.asarray(mine.detach()), theirs)
