"""np.linalg: stacks of small factorisations, norms and chains of products."""

import numpy as np
import pytest
from numpy import linalg
from support import assert_same_as_numpy, kernels_run, make_device, put, sample


def assert_close(function, *arrays, device=None):
    tolerance = 1e-6 if arrays[0].dtype.char in "fF" else 1e-10
    return assert_same_as_numpy(function, *arrays, device=device, rtol=tolerance, atol=tolerance)


def positive_definite(shape, dtype):
    a = sample(shape, dtype)
    return a @ a.conj().mT + np.eye(shape[-1], dtype=dtype)


@pytest.mark.parametrize(("n", "dtype"), [(3, "f4"), (4, "c16"), (7, "c8"), (31, "f8"), (33, "f8")])
def test_stacks_of_small_matrices(device, n, dtype):
    a = sample((2, 35, n, n), dtype)
    calls = [
        (linalg.inv, a),
        (linalg.solve, a.mT, sample(n, dtype, 1)),
        (linalg.det, a),
        (linalg.slogdet, a),
        (linalg.cholesky, positive_definite(a.shape, dtype)),
    ]
    for call in calls:
        kernels = kernels_run(assert_close(*call))
        assert device.kind == "host" or kernels & {"eliminate", "factorise_lapack", "copy_band"}


@pytest.mark.parametrize("variant", ["small-gpu", "wide-gpu"])
def test_a_matrix_that_fills_local_memory(variant):
    assert_close(linalg.inv, sample((3, 32, 32), "c16"), device=make_device(variant))


@pytest.mark.parametrize(("n", "dtype"), [(3, "f4"), (7, "c8"), (33, "f8")])
def test_one_bad_matrix_raises(device, n, dtype):
    a = positive_definite((2, 35, n, n), dtype)
    a[1, 20, :, 1] = a[1, 20, 1, :] = 0
    for function in (linalg.inv, linalg.cholesky):
        with pytest.raises(linalg.LinAlgError):
            function(put(a))
    assert np.asarray(linalg.det(put(a)))[1, 20] == 0
    assert [np.asarray(each)[1, 20] for each in linalg.slogdet(put(a))] == [0, -np.inf]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("n", "dtype"), [(3, "f4"), (4, "c16")])
def test_textbook_singular_matrices_raise(cl_device, n, dtype, first):
    a = np.broadcast_to(np.arange(first, first + n * n, dtype=dtype).reshape(n, n), (2, 35, n, n)).copy()
    with pytest.raises(linalg.LinAlgError):
        linalg.inv(put(a))
    assert not np.asarray(linalg.det(put(a))).any()


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.solve(a[:, None], np.stack([np.tile(a[0], 3)] * 4)),
        lambda a: linalg.solve(a, a[:, 0]),
        lambda a: linalg.solve(a, a[0, 0, 0]),
        lambda a: linalg.solve(a.astype("f4"), np.arange(3)),
        lambda a: linalg.solve(a, a[..., :0]),
        lambda a: linalg.solve(a * 0, a[..., :0]),
        lambda a: linalg.solve(a[0] * 0 + [[0, 1, 0], [1e-30, 0, 1], [1, 1, 1]], a[0, 0]),
        lambda a: linalg.inv(a[0] * np.nan),
        lambda a: linalg.inv(a[:0]),
        lambda a: linalg.inv(a[:, :1, :1]),
        lambda a: linalg.inv(a[0, 0]),
        lambda a: linalg.inv(a[:, :2]),
        lambda a: linalg.inv(a.astype("f2")),
        lambda a: linalg.det((9 * a[0]).astype("i2")),
        lambda a: linalg.det(a[0] * [1e200, 1e200, 1e-300]),
        lambda a: linalg.det(a[:, :0, :0]),
        lambda a: linalg.slogdet(a[0] * 1e200),
        lambda a: linalg.slogdet(a[:, :0, :0]),
        lambda a: linalg.cholesky(a * (1 + 1j) + 9 * np.eye(3), upper=True),
        lambda a: linalg.tensorinv(a[0, :2, :2].reshape(2, 1, 2), 1),
        lambda a: linalg.tensorsolve(a[:1], a[1, 0], axes=(0,)),
        *[lambda a, n=n: linalg.matrix_power(a, n) for n in (-2, 0, 1, 11, 1.5)],
        lambda a: linalg.multi_dot([a[0, 0], a[0], a[1, :, :2], a[1, :2], a[1, 0]]),
        lambda a: linalg.multi_dot([a[0], a[1], a[0]], out=a[1]),
        lambda a: linalg.multi_dot([a[0], a, a[0]]),
        lambda a: linalg.multi_dot([a[0]]),
        lambda a: (linalg.matmul(a, a), linalg.vecdot(a, a, axis=0), linalg.tensordot(a, a[0], axes=1)),
        lambda a: (linalg.outer(a[0, 0], a[1, 0]), linalg.cross(a, a[0], axis=-2), linalg.trace(a, offset=1)),
        lambda a: linalg.outer(a, a),
        lambda a: linalg.cross(a, a, axis=0),
    ],
)
def test_options_and_edges(native, call):
    assert_close(call, sample((2, 3, 3), "f8"))


@pytest.mark.parametrize("ord", [None, "fro", 0, 1, -1, 2, 3, 0.5, np.inf, -np.inf, "bad"])
def test_norms(native, ord):
    a = sample((4, 5, 6), "f4")
    assert_close(lambda x: linalg.norm(x, ord, -1), a)
    assert_close(lambda x: linalg.norm(x, ord), a)
    assert_close(lambda x: linalg.vector_norm(x, axis=(1, 2), keepdims=True, ord=ord), a)
    if ord != 2:
        assert_close(lambda x: linalg.matrix_norm(x, ord=ord), a)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.norm((9 * a).astype("i1"), keepdims=True),
        lambda a: linalg.norm(a + 1j * a[0], axis=0),
        lambda a: linalg.norm(a, 1, (2, 0), True),
        lambda a: linalg.norm(a[:0]),
        lambda a: linalg.norm(a[0, 0, 0]),
        lambda a: linalg.norm(a, axis=(0, -3)),
        lambda a: linalg.norm(a, axis=3),
    ],
)
def test_norm_options(native, call):
    assert_close(call, sample((4, 5, 6), "f8"))
