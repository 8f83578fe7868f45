"""`gputensor.scipy.linalg` beside SciPy's own."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from support import assert_equal, kernels_run, make_device, put, sample

import gputensor as gt
import gputensor.numpy as drop_in
from gputensor.engine import route
from gputensor.scipy import linalg


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)


def magnitudes(parts):
    """Vectors have no gradient along their phase."""
    return [abs(each) for each in parts]


#: Each takes the module, square matrices, and right-hand sides.
CALLS = {
    "solve": lambda la, a, b: la.solve(a, b),
    "solve transposed": lambda la, a, b: la.solve(a.real, b.real, transposed=True),
    **{
        f"solve {kind}": lambda la, a, b, kind=kind: [
            la.solve(a + 9 * np.eye(4, dtype=a.dtype), b, lower=lower, assume_a=kind)
            for lower in (False, True)
        ]
        for kind in ("sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular", "lower triangular")
    },
    "inv": lambda la, a, b: (la.inv(a), la.inv(a, assume_a="sym", lower=True)),
    "det": lambda la, a, b: la.det(a),
    "norm": lambda la, a, b: (la.norm(a), la.norm(a, "nuc", (-2, -1)), la.norm(b, 1, 0, True)),
    "cholesky": lambda la, a, b: (la.cholesky(definite(a)), la.cholesky(a + 9 * np.eye(4), lower=True)),
    "cho_solve": lambda la, a, b: [la.cho_solve(la.cho_factor(definite(a), low), b) for low in (False, True)],
    "lu_factor": lambda la, a, b: la.lu_factor(a),
    "lu_solve": lambda la, a, b: [la.lu_solve(la.lu_factor(a), b, trans) for trans in range(3)],
    "solve_triangular": lambda la, a, b: [
        la.solve_triangular(a + 3 * np.eye(4), b, *options)
        for options in [(), (0, True), ("T", True, True), (2, False, True), ("C", True)]
    ],
    "solve_banded": lambda la, a, b: (
        la.solve_banded((1, 1), a[..., 1:, :], b),
        la.solve_banded((2, 1), a, b),
    ),
    "qr": lambda la, a, b: (la.qr(a), la.qr(a[..., :2], mode="economic"), la.qr(a[..., :3], mode="r")),
    "pivoted qr": lambda la, a, b: (la.qr(a, pivoting=True), la.qr(a[..., :3, :], mode="r", pivoting=True)),
    "eigh": lambda la, a, b: magnitudes((*la.eigh(a), *la.eigh(a, lower=False, subset_by_index=[1, 2]))),
    "generalised eigh": lambda la, a, b: [
        magnitudes(la.eigh(a, definite(a), type=kind)) for kind in (1, 2, 3)
    ],
    "eigvalsh": lambda la, a, b: (la.eigvalsh(a), la.eigh(a, definite(a), eigvals_only=True)),
    "svd": lambda la, a, b: magnitudes((*la.svd(a), *la.svd(a[..., :2], False), la.svd(a, compute_uv=False))),
    "svdvals": lambda la, a, b: la.svdvals(a[..., :3]),
    "pinv": lambda la, a, b: (la.pinv(a[..., :3]), la.pinv(a, rtol=0.4, return_rank=True)),
    "lstsq": lambda la, a, b: (la.lstsq(a[:, :2], b), la.lstsq(a[:2], b[:2], lapack_driver="gelsy")),
    "expm": lambda la, a, b: la.expm(a),
}
OPERANDS = [
    ((4, 4), (4,), "f8"),
    ((4, 4), (4, 2), "c16"),
    ((2, 4, 4), (4,), "c16"),
    ((4, 4), (2, 4, 3), "f8"),
]
CASES = [
    (name, *each) for name in CALLS for each in OPERANDS if name != "lstsq" or len(each[0] + each[1]) < 5
]
CASES.remove(("lstsq", *OPERANDS[2]))


@pytest.mark.parametrize(("name", "shape", "right", "dtype"), CASES, ids=str)
def test_gradients(host, name, shape, right, dtype):
    def function(a, b):
        return CALLS[name](linalg, a, b)

    a, b = sample(shape, dtype), sample(right, dtype, 1)
    assert_gradients(function, a, b)
    if len(right) == 2:
        assert_second_derivatives(function, a, b, rtol=1e-5)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", ["f4", "c8", "f8", "i4"])
def test_values_and_dtypes_are_scipys(host, name, dtype):
    a, b = (2 * sample((4, 4), "c16")).real.astype(dtype), sample((4, 2), dtype, 1)
    assert_equal(CALLS[name](linalg, put(a), put(b)), CALLS[name](scipy.linalg, a, b), 1e-5, 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.qr(a, mode="raw"),
        lambda a: linalg.lu_factor(a[:2]),
        lambda a: linalg.eigh(a, subset_by_value=[0, 9]),
        lambda a: linalg.lstsq(a[None], a[0]),
        lambda a: linalg.lstsq(a, a[0], 0.9, lapack_driver="gelsy"),
        linalg.sqrtm,
    ],
)
def test_what_has_no_gradient_raises(host, call):
    with pytest.raises(gt.GradientError, match=r"scipy\.linalg"):
        call(gt.asarray(sample((3, 3), "f8"), requires_grad=True))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.det(a[..., None, None]),
        lambda a: linalg.solve(a[0, 0], a[1]),
        lambda a: linalg.solve(a[:1, :1], a),
        lambda a: np.diagonal(linalg.inv(a, assume_a="diagonal")),
        lambda a: linalg.lstsq(a[:, [0, 1, 1]], a[0], 1e-9, lapack_driver="gelsy")[0],
    ],
)
def test_gradients_of_scipys_special_cases(host, call):
    assert_gradients(call, sample((3, 3), "f8"))


@pytest.mark.parametrize("ord", [None, 1, 2, np.inf])
def test_a_norm_is_pythons_float_where_scipys_is(native, ord):
    a = sample((6, 4), "f4")
    for each in (a, a.T, a[::2], a[:1], a[0]):
        got, want = linalg.norm(put(each), ord), scipy.linalg.norm(each, ord)
        assert (type(got) is float) == (type(want) is float) and float(got) == pytest.approx(want, 1e-5)


def test_single_precision_needs_no_float64_of_the_device(monkeypatch):
    monkeypatch.setattr(route, "has_noticed_doubles", False)
    gt.config.fallback, device, a = "allow", make_device("no-float64-gpu"), sample((130, 3, 3), "f4")
    for name in ("expm", "norm"):
        assert_equal(getattr(linalg, name)(put(a, device)), getattr(scipy.linalg, name)(a), 1e-5)
    gt.config.fallback, a = "raise", definite(a)  # this has a kernel in single precision
    assert_equal(linalg.inv(put(a, device)), scipy.linalg.inv(a), 1e-5, 1e-6)
    assert not route.has_noticed_doubles


def test_the_length_of_a_huge_or_tiny_vector(native):
    if native.kind == "gpu":  # near the ends of the range SciPy does the scaling, which there takes a copy
        gt.config.fallback = "allow"
    for size in (1e-200, 1, 1e200):
        x = np.array([3, 4.0]) * size
        assert float(linalg.norm(put(x))) == pytest.approx(5 * size, abs=0)
        np.testing.assert_allclose(gradients_of(linalg.norm, x)[0], [0.6, 0.8])


def test_a_tracked_operand_is_never_overwritten(host):
    a = np.asfortranarray(definite(sample((4, 4), "f8")))
    x = gt.asarray(a, requires_grad=True)
    linalg.cholesky(x, overwrite_a=True)
    assert_equal(x.detach(), a)


STACKED = {
    "solve": (lambda la, a, b: (la.solve(definite(a), b), la.inv(definite(a)), la.det(a)), "eliminate"),
    "cholesky": (lambda la, a, b: la.cho_solve((la.cholesky(definite(a)), False), b[0, :, 0]), "eliminate"),
    "solve_triangular": (lambda la, a, b: la.solve_triangular(a, b, "T", False, True), "eliminate"),
    "qr": (lambda la, a, b: tuple(la.qr(a)), "qr"),
    "eigh": (lambda la, a, b: (*magnitudes(la.eigh(a, lower=False)), la.eigvalsh(a)), "eigh"),
    "svd": (lambda la, a, b: (*magnitudes(la.svd(a)), la.svdvals(a), la.pinv(definite(a))), "svd"),
}


@pytest.mark.parametrize("name", STACKED)
def test_big_stacks_run_in_kernels(native, name):
    (call, kernel), a, b = STACKED[name], sample((130, 3, 3), "f4"), sample((130, 3, 2), "f4")
    with gt.profile() as profile:
        assert_equal(call(linalg, put(a), put(b)), call(scipy.linalg, a, b), 1e-4, 1e-4)
    assert kernel in kernels_run(profile)


def test_a_stack_has_scipys_containers_and_signs(native):
    gt.config.fallback, a = "allow", sample((130, 3, 3), "f4")
    for name in ("eigh", "svd", "qr"):
        for x in (put(a), gt.asarray(a, requires_grad=True)):
            assert type(getattr(linalg, name)(x)) is type(getattr(scipy.linalg, name)(a))
    assert_equal(linalg.eigh(drop_in.array(a)), scipy.linalg.eigh(a))


def test_exponentials_of_a_stack_take_products(native):
    a = sample((130, 3, 3), "c16") * np.logspace(-9, 1.5, 130)[:, None, None]
    a[0], a[1] = 0, [[1, 1e6, 0], [0, -1, 0], [0, 0, 0]]  # the second's norm is far above that of its powers
    with gt.profile() as profile:
        got = np.asarray(linalg.expm(put(a)))
    want = scipy.linalg.expm(a)
    assert (np.linalg.matrix_norm(got - want) < 1e-12 * np.linalg.matrix_norm(want)).all()
    assert any(name.startswith("matmul") for name in kernels_run(profile))


def test_a_stack_has_scipys_errors_and_warnings(native):
    gt.config.fallback, a = "allow", definite(sample((130, 3, 3), "f4"))
    a[77] = [[1, 1, 0], [0, 1e-9, 0], [1, 1, 1]]
    with pytest.warns(scipy.linalg.LinAlgWarning):
        linalg.inv(put(a))
    with pytest.raises(linalg.LinAlgError, match=r"leading minor|potrf"):
        linalg.cholesky(put(a))
    a[77] = np.nan
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.svd(put(a))


@pytest.mark.parametrize("variant", ["native", "gpu-shaped"])
def test_which_calls_are_fallbacks(variant):
    gt.config.fallback, gt.config.min_device_size = "allow", 100
    device, a = make_device(variant), definite(sample((20, 20), "f4"))
    with gt.profile() as profile:
        assert_equal(linalg.qr(put(a, device), pivoting=True), scipy.linalg.qr(a, pivoting=True))
        assert_equal(linalg.sqrtm(put(a, device)), scipy.linalg.sqrtm(a))
        assert_equal(linalg.schur(put(a[:5, :5].copy(), device)), scipy.linalg.schur(a[:5, :5]))
    expected = ["sqrtm"] if device._backend.works_in_place else ["qr", "sqrtm"]
    assert profile.fallbacks == [f"scipy.linalg.{name}" for name in expected]


def test_every_name_is_offered_with_scipys_signature():
    assert linalg.__all__ == scipy.linalg.__all__ and linalg.lapack is scipy.linalg.lapack
    assert inspect.signature(linalg.eigh) == inspect.signature(scipy.linalg.eigh)
    assert pickle.loads(pickle.dumps(linalg.solve)) is linalg.solve
    assert gt.scipy.linalg is linalg and gt.scipy.constants is scipy.constants


def test_a_result_is_of_its_operands_kind():
    assert type(linalg.inv(np.eye(2))) is np.ndarray
    assert type(linalg.det(drop_in.eye(2))) is np.float64
    assert all(each._is_drop_in for each in linalg.qr(drop_in.eye(2)))


def test_without_scipy_only_this_module_fails():
    code = (
        "import sys; sys.modules['scipy'] = None; import gputensor as gt; from gputensor import *; dir(gt)\n"
    )
    code += "import inspect; inspect.getmembers(gt); print('fine'); import gputensor.scipy"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "fine\n" and "gputensor.scipy needs SciPy" in run.stderr, run.stderr
