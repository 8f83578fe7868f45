"""The matmul primitive under each of its kernels, and the generalised ufuncs over it."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_as_numpy, kernels_run, make_device, put, sample, strided_arrays

import gputensor as gt
from gputensor.core.dtypes import DTYPES


def whole(shape, dtype="f4", seed=0):
    """Values whose sums of products are exact in any order. Integers use every bit, so that they wrap."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.random(shape) < 0.15 if dtype.kind == "b" else np.round(2 * sample(shape, dtype, seed))


def flipped(array):
    """The same values, with the last two axes stored the other way round."""
    return array.mT.copy().mT


def operands(first, second, dtype="f4"):
    return whole(first, dtype, 1), whole(second, dtype, 2)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_exact(device, dtype):
    assert_same_as_numpy(np.matmul, *operands((21, 37), (37, 35), dtype))


@pytest.mark.parametrize(
    ("first", "second", "dtype", "flip", "kernels"),
    [
        ((250, 68), (68, 244), "f4", "", {"matrix"}),
        ((2, 131, 77), (2, 77, 259), "f4", "ab", {"matrix"}),
        ((130, 46), (46, 100), "f8", "a", {"matrix"}),
        ((70, 3001), (3001, 6), "f8", "a", {"matrix", "matmul_shares"}),
        ((20, 9000), (9000, 40), "f2", "", {"matrix", "matmul_shares"}),
        ((5, 12_291), (12_291, 3), "c8", "b", {"matmul_dots", "matmul_shares"}),
        ((2, 20_001), (20_001, 3), "?", "", {"matmul_dots", "matmul_shares"}),
        ((301, 3, 3), (301, 3, 3), "i8", "", {"matmul_dots"}),
        ((1001, 3), (3, 3), "f4", "", {"matmul_dots"}),
        ((37, 515), (515,), "f8", "", {"matmul_dots"}),
    ],
)
def test_each_kernel(cl_device, first, second, dtype, flip, kernels):
    a, b = operands(first, second, dtype)
    profile = assert_same_as_numpy(
        np.matmul, flipped(a) if "a" in flip else a, flipped(b) if "b" in flip else b
    )
    traits = cl_device._backend.traits
    matrix = "matmul_tiled" if traits.gpu_shaped else "matmul_blocked"
    if dtype == "f2" and traits.nvidia and traits.compute_capability >= 80:
        matrix = "matmul_tensor"
    assert kernels_run(profile) == {matrix if name == "matrix" else name for name in kernels}


@pytest.mark.parametrize("variant", ["small-gpu", "wide", "wide-gpu"])
def test_other_limits_and_wide_addresses(variant):
    for a, b in (operands((70, 600), (600, 72), "c16"), operands((3, 5000), (5000, 2))):
        assert_same_as_numpy(np.matmul, a, b, device=make_device(variant))


def test_the_last_wave_of_tiles_is_shared_out():
    device = make_device("small-gpu")
    wave = 2 * device._backend.traits.compute_units
    a, b = operands((128 * wave + 100, 1000), (1000, 128))
    profile = assert_same_as_numpy(np.matmul, a, b, device=device)
    assert profile._calls == {"matmul_tiled": 2, "matmul_shares": 1}


def test_a_large_product_of_floats_is_accurate(native):
    a, b = sample((1024, 1100), seed=1), sample((1030, 1100), seed=2).T
    profile = assert_same_as_numpy(np.matmul, a, b, atol=3e-4)
    assert ("matmul_blas" in kernels_run(profile)) == native._backend.traits.shares_host_memory


@pytest.mark.parametrize("rows", [1, 2])
def test_vector_by_matrix(cl_device, rows):
    kernels = kernels_run(assert_same_as_numpy(np.matmul, *operands((rows, 301), (301, 4500))))
    on_gpu = "matmul_dots" if rows == 1 else "matmul_tiled"
    assert (on_gpu if cl_device._backend.traits.gpu_shaped else "matmul_streamed") in kernels


def test_rows_that_do_not_start_on_a_word(cl_device):
    for start in (1, 4):
        assert_same_as_numpy(
            lambda a, b, s=start: a[:, s : s + 36] @ b[:, s:36], *operands((21, 40), (36, 40))
        )


def test_padding_never_meets_infinity(cl_device):
    for a, b in (operands((21, 37), (37, 35)), operands((37, 515), (515,), "f8")):
        a, b = abs(a) + 1, abs(b) + 1
        a[0, 0] = a[-1, -1] = a[5, 4] = np.inf
        a[3, 3] = np.nan
        assert_same_as_numpy(np.matmul, a, b)


def test_a_shared_out_sum_gives_the_same_bits_every_time(cl_device):
    a, b = put((flipped(sample((70, 3001), "f8", 1)), sample((3001, 6), "f8", 2)))
    assert len({np.asarray(a @ b).tobytes() for _ in range(5)}) == 1


@given(st.data())
def test_any_strides_and_broadcast(device, data):
    n, k, m = (data.draw(st.sampled_from([1, 3, 19])) for _ in range(3))
    first, second = data.draw(st.sampled_from([((), ()), ((2, 1), (3,)), ((2,), (2,)), ((), (2, 2))]))
    a, b = data.draw(strided_arrays("i4", (*first, n, k))), data.draw(strided_arrays("i4", (*second, k, m)))
    assert_same_as_numpy(np.matmul, a, b)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((4, 1), (1, 5)), ((2, 1, 3), (2, 3, 1))],
        *[((0, 3), (3, 2)), ((2, 0), (0, 3)), ((0,), (0,)), ((0, 2, 3), (1, 3, 2))],
        *[((), (3,)), ((2, 3), (4, 2)), ((2, 3), (1, 2)), ((2, 3, 3), (4, 3, 3))],
    ],
)
def test_vectors_empties_and_mismatches(native, first, second):
    assert_same_as_numpy(np.matmul, *operands(first, second))


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: a.astype("i2") @ b.astype("u1").astype("f2"),
        lambda a, b: np.matmul(a, b, dtype="f8"),
        lambda a, b: np.matmul(a, b, dtype="i4"),
        lambda a, b: np.matmul(a, b, dtype="i4", casting="unsafe"),
        lambda a, b: np.matmul(a, b, out=a),
        lambda a, b: np.matmul(a[:1], b, out=np.zeros((3, 3), "f4", like=a)),
        lambda a, b: np.matmul(a[:2], b, out=np.zeros((3, 3), "f4", like=a)),
        lambda a, b: np.matmul(a, b, out=np.zeros((2, 3, 3, 3), "f8", like=a)),
        lambda a, b: np.matmul(a, b, out=np.zeros((3, 3, 3), "i8", like=a)),
        lambda a, b: np.matmul(a, b, out=np.zeros((3, 3, 2), "f4", like=a)),
        lambda a, b: np.matmul(a, b, axes=[(0, 2), (1, 0), (2, 0)]),
        lambda a, b: np.matmul(a, b, axes=[(0,), (1, 0), (2, 0)]),
        lambda a, b: np.matmul(a, b, order="F").strides,
        lambda a, b: np.matmul(a, b, axis=0),
        lambda a, b: operator.imatmul(a, b) is a,
        lambda a, b: operator.imatmul(a[0], b[0]),
        lambda a, b: operator.imatmul(a, b[:, :2]),
        lambda a, b: [[1, 2, 3]] @ a,
        lambda a, b: np.vecdot(a * 1j + 1, b),
        lambda a, b: np.vecdot(a, b, axis=0, keepdims=True),
        lambda a, b: np.vecdot(a, b, axes=[0, 1]),
        lambda a, b: np.vecdot(a, b[:, :1]),
        lambda a, b: np.matvec(a, b),
        lambda a, b: np.vecmat(b * 1j + 1, a),
    ],
)
def test_keywords_and_relatives(native, call):
    assert_same_as_numpy(call, *operands((3, 3, 3), (3, 3)))


def test_small_operands_with_a_large_result_run_on_the_device(native):
    gt.config.min_device_size = 1000
    assert not kernels_run(assert_same_as_numpy(np.matmul, *operands((9, 5), (5, 9))))
    assert kernels_run(assert_same_as_numpy(np.matmul, *operands((99, 5), (5, 99))))


def peak_bytes(device, function, *arrays):
    """The most device memory that a call takes, beyond its operands."""
    pool = device._backend.pool
    before, pool.peak_bytes = pool.used, 0
    gt.synchronize(function(*arrays))
    return pool.peak_bytes - before


def test_a_broadcast_operand_is_never_materialised(cl_device):
    a, b = put((whole((500, 2, 64)), whole((64, 64), "i1")))
    assert peak_bytes(cl_device, lambda: a @ np.broadcast_to(b, (500, 64, 64))) < 2 * a.nbytes


def test_a_formula_fuses_into_a_thin_product(cl_device):
    a, b = operands((300, 40), (40, 12))
    assert assert_same_as_numpy(lambda a, b: (a * 2 - a[0]) @ b, a, b).launches == 1


def test_einsum_never_forms_the_outer_product(native):
    a, b, c = put([whole((60, 60), seed=seed) for seed in range(3)])
    assert peak_bytes(native, np.einsum, "ij,kl,jk->il", a, b, c) < 4 * a.nbytes


@pytest.mark.large
def test_more_than_two_billion_elements(native):
    a = gt.ones((1 << 16, (1 << 15) + 8), np.int8)
    a[-1, -1] = 5
    result = np.asarray(a @ gt.ones((a.shape[1], 16), np.int8))
    assert (result[:-1] == 8).all() and (result[-1] == 12).all()
