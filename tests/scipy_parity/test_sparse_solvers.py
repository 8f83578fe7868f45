"""`LinearOperator` and the iterative solvers against SciPy's."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg as theirs
from support import assert_equal, kernels_run, put, sample

import gputensor as gt
from gputensor.engine import savings, thrift
from gputensor.engine.marks import as_drop_in
from gputensor.scipy import sparse
from gputensor.scipy._mirroring import IMPLEMENTATIONS
from gputensor.scipy.sparse import linalg

SOLVERS = ["cg", "bicgstab", "gmres"]
COMPLEX = pytest.param("c16", marks=pytest.mark.variant)


def laplacian(side, other=None):
    lines = (
        scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
        for n in (side, other or side)
    )
    return scipy.sparse.kronsum(*lines, "csr")


def hermitian(dtype):
    matrix = laplacian(7, 9) + scipy.sparse.eye_array(63)
    turn = scipy.sparse.eye_array(63, k=2) * (0.3j if dtype == "c16" else 0)
    return scipy.sparse.csr_array(matrix + turn - turn.T, dtype=dtype)


def solve(module, name, matrix, b, **options):
    seen = []
    if name == "gmres":
        options = {"callback_type": "pr_norm", "restart": 6} | options
    x, info = getattr(module, name)(matrix, b, callback=lambda each: seen.append(np.array(each)), **options)
    return x, info, np.array(seen)


@pytest.mark.parametrize("dtype", ["f8", COMPLEX])
@pytest.mark.parametrize("options", ["", "maxiter", "x0", "M", "atol"])
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_take_scipys_steps(native, name, options, dtype):
    matrix, b = hermitian(dtype), sample(63, dtype)
    choices = {"maxiter": 2, "x0": sample((63, 1), dtype, 1), "atol": 0.01}
    choices["M"] = scipy.sparse.diags_array(1 / np.linspace(4, 6, 63))
    given = {options: choices[options]} if options else {}
    with gt.profile() as profile:
        x, info, seen = solve(linalg, name, matrix, put(b), **given)
    want, their_info, they_saw = solve(theirs, name, matrix, b, **given)
    assert_equal(x, want, 1e-8, 1e-10)
    assert info == their_info
    np.testing.assert_allclose(seen, they_saw, 1e-7, 1e-10, strict=True)
    assert kernels_run(profile) & {"sparse_rows", "sparse_stream"}


@pytest.mark.parametrize(
    "name", ["cg", *(pytest.param(each, marks=pytest.mark.variant) for each in SOLVERS[1:])]
)
def test_solvers_take_every_kind_of_operator(native, name):
    gt.config.fallback = "allow"
    matrix, b, kinds = hermitian("f8"), sample(63, "f8"), []
    ours, factors = sparse.csc_array(matrix), theirs.splu(matrix.tocsc())

    def multiply(x):
        kinds.append(type(x))
        return ours @ x

    operators = [
        ours,
        matrix.tocoo(),
        matrix.toarray(),
        put(matrix.toarray()),
        linalg.aslinearoperator(ours).H,
    ]
    operators += [0.5 * (theirs.aslinearoperator(matrix) + theirs.aslinearoperator(matrix).T)]
    operators += [each.LinearOperator(matrix.shape, multiply, dtype=float) for each in (theirs, linalg)]
    want = getattr(theirs, name)(matrix, b)[0]
    for operator in operators:
        assert_equal(getattr(linalg, name)(operator, put(b))[0], want, 1e-8, 1e-10)
    assert list(dict.fromkeys(kinds)) == [np.ndarray, gt.TensorBuffer]
    exact = getattr(linalg, name)(ours, b, M=linalg.LinearOperator(matrix.shape, factors.solve))[0]
    assert_equal(exact, factors.solve(b), 1e-9, 1e-12)


def test_a_matrix_is_uploaded_once_and_an_iteration_reads_one_number(cl_device):
    matrix, b = laplacian(30), gt.ones(900)
    counts = []
    for limit in (2, 12):
        with gt.profile() as profile:
            linalg.cg(matrix, b, maxiter=limit)
        counts.append((profile.bytes_to_device, profile.bytes_to_host))
    assert np.diff(counts, axis=0).tolist() == [[0, 80]]


@pytest.mark.parametrize("name", SOLVERS)
def test_degenerate_systems_and_bad_arguments(native, name):
    gt.config.fallback = "allow"
    solver, matrix = getattr(linalg, name), hermitian("f8")
    assert_equal(solver(matrix, gt.zeros(63)), (np.zeros(63), 0))
    assert_equal(solver(scipy.sparse.eye_array(63), gt.ones(63)), (np.ones(63), 0), 1e-14)
    for args, options in (
        ((matrix, gt.ones(62)), {}),
        ((matrix[:5], gt.ones(5)), {}),
        ((matrix, gt.ones(63)), {"atol": -1}),
    ):
        with pytest.raises(ValueError, match=r"shape|atol"):
            solver(*args, **options)


def test_a_solver_refuses_to_lose_a_gradient(native):
    with pytest.raises(Exception, match="gradient"):
        linalg.cg(hermitian("f8"), gt.ones(63, requires_grad=True))


@pytest.mark.parametrize(
    "options", [{}, {"damp": 0.7, "calc_var": True}, {"iter_lim": 3}, {"conlim": 5}, {"x0": np.ones(20)}]
)
@pytest.mark.parametrize("dtype", ["f8", COMPLEX])
def test_lsqr_reports_what_scipy_does(native, options, dtype):
    matrix, b = hermitian(dtype)[:, :20], sample(63, dtype)
    got, want = linalg.lsqr(matrix, put(b), **options), theirs.lsqr(matrix, b, **options)
    assert got[1:3] == want[1:3]
    np.testing.assert_allclose(got[3:9], want[3:9], 1e-6)
    assert_equal((got[0], got[9]), (want[0], want[9]), 1e-7, 1e-9)


@pytest.mark.parametrize("which", ["LM", pytest.param("SM", marks=pytest.mark.variant), "LA", "SA", "BE"])
def test_eigsh_gives_scipys_values_in_its_order(native, which):
    matrix = laplacian(7, 9) - 3.3 * scipy.sparse.eye_array(63)
    ours = sparse.csr_array(matrix)
    values, vectors = linalg.eigsh(ours, 3, which=which)
    assert_equal(values, theirs.eigsh(matrix, 3, which=which, rng=0)[0], 1e-11, 1e-12)
    assert_equal(ours @ vectors, (vectors * values).download(), 0, 1e-11)
    assert_equal(vectors.T @ vectors, np.eye(3), 0, 1e-12)
    options = {"which": which, "return_eigenvectors": False}
    assert_equal(linalg.eigsh(ours, 3, **options), theirs.eigsh(matrix, 3, rng=0, **options), 1e-11, 1e-12)


@pytest.mark.parametrize(
    "matrix", [laplacian(12), scipy.sparse.eye_array(30), scipy.sparse.csr_array(np.ones((25, 25)))]
)
def test_eigsh_finds_repeated_values(native, matrix):
    values, vectors = linalg.eigsh(sparse.csr_array(matrix), 4, which="LA")
    assert_equal(values, np.linalg.eigvalsh(matrix.toarray())[-4:], 1e-12, 1e-12)
    assert_equal(vectors.T @ vectors, np.eye(4), 0, 1e-12)


@pytest.mark.variant
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("c16", 1e-12)])
def test_eigsh_in_other_dtypes(native, dtype, tolerance):
    matrix = hermitian(dtype)
    values, vectors = linalg.eigsh(sparse.csr_array(matrix), 2, which="SA")
    assert_equal(values, np.linalg.eigvalsh(matrix.toarray())[:2], tolerance)
    assert_equal(vectors * values, matrix @ vectors.download(), 0, 10 * tolerance)


def test_eigsh_says_when_it_does_not_converge(native):
    with pytest.raises(theirs.ArpackNoConvergence) as caught:
        linalg.eigsh(sparse.csr_array(laplacian(20)), maxiter=1)
    assert caught.value.eigenvectors.shape == (400, len(caught.value.eigenvalues))


def test_operators_compose_and_keep_to_our_arrays(host):
    dense, x = sample((6, 6), "f8"), sample((6, 2), "f8", 1)
    ours = put(dense)

    def composed(module, a):
        made = module.LinearOperator((6, 6), lambda v: a @ v, lambda v: a.T @ v)
        return (made @ module.aslinearoperator(a).H - 2 * made.T + made**2) / 3

    got, want = composed(linalg, ours), composed(theirs, dense)
    for function in (
        lambda a, x: a @ x,
        lambda a, x: a.H @ x[:, 0],
        lambda a, x: x.T @ a,
        lambda a, x: a(x[:, :1]),
    ):
        assert_equal(function(got, put(x)), function(want, x), 1e-12, 1e-12)
        np.testing.assert_allclose(function(got, x), function(want, x), 1e-12, 1e-12)
    with pytest.raises(ValueError, match="dimension mismatch"):
        got @ gt.ones(5)


def test_operators_pickle_by_public_names(host):
    matrix, x = hermitian("f8"), sample(63, "f8")
    composed = 2 * linalg.aslinearoperator(sparse.csr_array(matrix)).T
    pickled = pickle.dumps(composed + linalg.LinearOperator(matrix.shape, np.negative, dtype=float))
    assert b"_operators" not in pickled
    assert_equal(pickle.loads(pickled) @ put(x), 2 * matrix.T @ x - x, 1e-12, 1e-12)


@pytest.mark.parametrize("error", [FloatingPointError, RuntimeWarning])
@pytest.mark.parametrize(("name", "options"), [("cg", {}), ("gmres", {"callback_type": "pr_norm"})])
def test_a_callbacks_error_does_not_start_the_solve_again(native, name, options, error):
    gt.config.fallback = "allow"
    calls = []

    def callback(value):
        calls.append(value)
        raise error("diverged")

    with pytest.raises(error, match="diverged"):
        getattr(linalg, name)(hermitian("f8"), put(sample(63, "f8")), callback=callback, **options)
    assert len(calls) == 1


@pytest.mark.parametrize("name", SOLVERS)
def test_a_drop_in_programs_solver_sees_what_its_callback_does_to_the_matrix(native, monkeypatch, name):
    monkeypatch.setattr("gputensor.scipy.sparse.linalg._steps._LEAST_ITERATION", 0)
    gt.config.min_device_size = 1

    def solved(module, b):
        matrix = hermitian("f8").tocsr()

        def callback(_):
            matrix.data *= 1.5

        options = {"callback_type": "x", "restart": 2} if name == "gmres" else {}
        return getattr(module, name)(matrix, b, maxiter=3, callback=callback, **options)[0]

    assert_equal(solved(linalg, as_drop_in(put(sample(63, "f8")))), solved(theirs, sample(63, "f8")))


@pytest.mark.parametrize("may_have_gpu", [False, True])
def test_thrift_credits_no_solve_that_scipy_will_keep(monkeypatch, may_have_gpu):
    monkeypatch.setattr(thrift, "is_in_force", lambda: True)
    monkeypatch.setattr(savings, "MAY_HAVE_GPU", may_have_gpu)
    gt.config.min_device_size = 1 << 16
    cg, eigsh = (IMPLEMENTATIONS[each].cost for each in (theirs.cg, theirs.eigsh))
    medium, large = scipy.sparse.eye_array(100_000), scipy.sparse.eye_array(200_000)
    opaque, b = theirs.LinearOperator(large.shape, np.negative, dtype=float), np.ones(200_000)
    assert cg(large, b) > cg(large, b, b) > 0 < eigsh(large)
    assert [each > 0 for each in (cg(medium, b), cg(opaque, b), cg(large, b, M=opaque))] == [may_have_gpu] * 3
    assert cg(large, b, callback=print) == 0
    assert eigsh(large, sigma=0) == eigsh(large, 3, rng=0) == 0
