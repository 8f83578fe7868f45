"""Top-k against a stable sort, and partitions against what NumPy promises of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    assert_equal,
    assert_same_as_numpy,
    axes_of,
    kernels_run,
    make_device,
    put,
    sample,
    shapes,
    strided_arrays,
)

import gputensor as gt
from gputensor.core.dtypes import DTYPES
from gputensor.functions.sorting import topk as selection


def expected_indices(a, k, axis=-1, largest=True):
    if largest:
        order = a.shape[axis] - 1 - np.flip(np.argsort(np.flip(a, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(a, axis, kind="stable")
    return np.take(order, range(k), axis)


def assert_topk(a, k, axis=-1, largest=True, device=None):
    """Returns the names of the kernels that ran."""
    x = put(a, device)
    with gt.profile() as profile:
        result = gt.topk(x, k, axis, largest)
        gt.synchronize(*result)
    want = expected_indices(a, k, axis, largest)
    assert_equal(result.indices, want)
    assert np.asarray(result.values).tobytes() == np.take_along_axis(a, want, axis).tobytes()
    assert result.values.dtype == a.dtype and profile.bytes_to_host == 0
    return kernels_run(profile)


def awkward(shape, dtype, seed=0):
    """A sample with many ties, and the dtype's extreme values among them."""
    rng, dtype, a = np.random.default_rng(seed), np.dtype(dtype), sample(shape, dtype, seed)
    if dtype.kind == "c":
        a.real, a.imag = (awkward(shape, a.real.dtype, seed + part) for part in (1, 2))
    elif dtype.kind != "b":
        info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        special = [info.min, info.max, 0, 1]
        if dtype.kind == "f":
            special += [
                np.nan,
                -np.nan,
                np.inf,
                -np.inf,
                -0.0,
                info.smallest_subnormal,
                -info.smallest_subnormal,
            ]
        chosen = rng.random(shape) < 0.3
        a[chosen] = rng.choice(np.array(special, dtype), chosen.sum())
    return a


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_with_ties_and_extremes(device, dtype):
    a = awkward((3, 100), dtype)
    for k in 2, 9, 50, 100:
        for largest in True, False:
            assert_topk(a, k, largest=largest)


@pytest.mark.parametrize(
    ("shape", "k", "kernel", "dtype"),
    [
        ((300, 13), 5, "select_rank", "f4"),
        ((5, 3001), 1, "select_values", "f4"),
        ((5, 3001), 1, "select_values", "u1"),
        ((5, 3001), 7, "select_minima", "f4"),
        ((5, 3001), 7, "select_minima", "f8"),
        ((5, 3001), 7, "select_minima", "u1"),
        ((2, 3001), 2500, "select_rank", "f8"),
        ((70_001,), 40, "select_minima", "f4"),
        ((70_001,), 30_000, "select_emit", "f4"),
    ],
)
def test_each_method_on_each_order_of_data(cl_device, shape, k, kernel, dtype):
    random = sample(shape, dtype)
    ascending = np.sort(random)
    for a in random, ascending, ascending[..., ::-1].copy(), np.ones(shape, dtype), awkward(shape, dtype):
        for largest in True, False:
            assert kernel in assert_topk(a, k, largest=largest)


def test_rows_longer_than_a_tile_that_are_not_shared(cl_device):
    assert "select_rows" in assert_topk(awkward((3, 20_011), "f8"), 5000)


def test_winners_in_a_last_segment_that_is_cut_short(cl_device):
    a = np.full((2, 3001), np.nan, "f4")
    a[0, -1], a[1, -3:] = 0, 1
    assert "select_minima" in assert_topk(a, 7, largest=False)


def test_long_columns(cl_device):
    assert "select_minima" in assert_topk(awkward((2, 2050, 21), "f4"), 6, axis=1)


@pytest.mark.parametrize("variant", ["small-gpu", "wide", "wide-gpu"])
def test_other_devices(variant):
    a = sample(70_001, "f8")
    for k in 3, 40_000:
        result = gt.topk(put(a, make_device(variant)), k, sorted=False)
        assert_equal(gt.asarray(np.sort(np.asarray(result.indices))), np.sort(expected_indices(a, k)))


@given(strided_arrays(np.float32, shapes(min_dims=1, max_dims=3, max_side=60)), st.booleans(), st.data())
def test_any_axis_strides_and_k(device, a, largest, data):
    axis = data.draw(axes_of(a))
    assert_topk(a, data.draw(st.integers(0, a.shape[axis])), axis, largest)


def test_unsorted_results_are_the_same_winners_every_time(device):
    a = awkward((5, 3001), "f4")
    values, indices = map(np.asarray, gt.topk(put(a), 20, sorted=False))
    np.testing.assert_array_equal(np.sort(indices), np.sort(expected_indices(a, 20)))
    np.testing.assert_array_equal(values, np.take_along_axis(a, indices, -1))
    assert_equal(gt.topk(put(a), 20, sorted=False).indices, indices)


def test_a_pending_formula_is_fused_into_the_load(cl_device):
    a, bias = sample((5, 3001)), sample(3001, seed=1)
    scores = put(a) * 2 - put(bias)
    with gt.profile() as profile:
        result = gt.topk(scores, 7)
    assert all(name.startswith("select_") for name in kernels_run(profile))
    assert scores._view.storage.mem is None
    assert_equal(result.indices, expected_indices(a * 2 - bias, 7))


def test_takes_ndarrays_and_lists(native):
    for x in np.array([1, 5, 3, 5]), [1, 5, 3, 5]:
        assert_equal(gt.topk(x, 3), gt.TopKResult(np.array([5, 5, 3]), np.array([1, 3, 2])))


@pytest.mark.parametrize(
    ("shape", "k", "axis", "error"),
    [
        ((4,), 5, -1, ValueError),
        ((4,), -1, -1, ValueError),
        ((4,), 1.0, -1, TypeError),
        ((4,), 1, 1, np.exceptions.AxisError),
        ((4,), 1, None, TypeError),
        ((), 1, -1, np.exceptions.AxisError),
    ],
)
def test_bad_arguments(native, shape, k, axis, error):
    with pytest.raises(error):
        gt.topk(put(np.zeros(shape)), k, axis)


@pytest.mark.large
def test_a_row_past_two_to_the_31(native):
    length = 2**31 + 1001
    x = gt.zeros(length, "u1")
    x[5], x[length - 2], x[2**31 + 7] = 8, 9, 8
    assert_equal(gt.topk(x, 4).indices, np.array([length - 2, 5, 2**31 + 7, 0]))
    assert_equal(np.partition(x, length - 3)[-4:-2], np.array([0, 8], "u1"))


def assert_partitions(a, kth, axis=-1):
    """In both results, each stretch between two `kth` has the values that a sort puts there."""
    x = put(a)
    with gt.profile() as profile:
        values, indices = np.partition(x, kth, axis), np.argpartition(x, kth, axis)
    assert (values.dtype, indices.dtype) == (a.dtype, np.int64)
    if axis is None:
        a, axis = a.ravel(), 0
    values, indices, want = np.asarray(values), np.asarray(indices), np.sort(a, axis)
    np.testing.assert_array_equal(np.sort(indices, axis), np.argsort(np.zeros(a.shape), axis, kind="stable"))
    cuts = sorted({k % a.shape[axis] + side for k in np.ravel(kth) for side in (0, 1)})
    for got in values, np.take_along_axis(a, indices, axis):
        got = np.concatenate([np.sort(part, axis) for part in np.split(got, cuts, axis)], axis)
        np.testing.assert_array_equal((got.real, got.imag), (want.real, want.imag))
    return kernels_run(profile)


@pytest.mark.parametrize("dtype", ["?", "f2", "f4", "f8", "c8"])
def test_partition_of_each_kind_of_dtype(device, dtype):
    for kth in 0, 17, 60, -1:
        assert_partitions(awkward((3, 100), dtype), kth)


@pytest.mark.parametrize(
    ("shape", "kernel"), [((50, 11), "select_rank"), ((3, 17_001), "select_rows"), ((70_001,), "select_emit")]
)
def test_partition_by_each_method(cl_device, shape, kernel):
    for a in sample(shape), np.sort(sample(shape)), np.ones(shape, "f4"), awkward(shape, "f4"):
        for kth in 3, shape[-1] // 2, -2:
            assert kernel in assert_partitions(a, kth)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("kth", [[30, 31], (-1, 4, 4, 20), np.arange(0, 40, 7)], ids=str)
def test_partition_at_several_places(native, kth, axis):
    assert_partitions(sample((70, 45)), kth, axis)


@pytest.mark.parametrize("function", [np.partition, np.argpartition])
@pytest.mark.parametrize(
    ("shape", "args"),
    [
        ((4,), (4,)),
        ((4,), (-5,)),
        ((4,), (1.0,)),
        ((4,), ([[1]],)),
        ((4,), (1, 1)),
        ((4,), (1, -1, "quick")),
        ((4,), (1, -1, "introselect", "field")),
        ((0,), (3,)),
        ((0, 3), (7,)),
        ((), (0,)),
        ((), (0, None)),
    ],
)
def test_partition_errors_and_empty_arrays(native, function, shape, args):
    assert_same_as_numpy(lambda x: function(x, *args), np.zeros(shape, "f4"))


def test_partition_keeps_the_memory_order(native):
    columns = np.asfortranarray(sample((4, 9)))
    assert_same_as_numpy(lambda x: (np.partition(x, 2).strides, np.argpartition(x, 2).strides), columns)


# NumPy 2.6's names and keywords. With an earlier NumPy nothing dispatches to them, so they are called here.

top_k = getattr(np, "top_k", selection.top_k)
HAS_DESCENDING = hasattr(np, "top_k")
partition = np.partition if HAS_DESCENDING else selection.partition
argpartition = np.argpartition if HAS_DESCENDING else selection.argpartition
KINDS = [np.bool_, np.uint8, np.int64, np.float16, np.float32, np.complex64]


def in_order(a, axis, descending):
    """Sorted, with NaN last in either direction."""
    if descending and HAS_DESCENDING:
        return np.sort(a, axis, descending=True)
    if descending and a.dtype.kind in "fc":
        return -np.sort(-a, axis)
    return np.flip(np.sort(a, axis), axis) if descending else np.sort(a, axis)


@pytest.mark.parametrize("mode", ["largest", "smallest"])
@pytest.mark.parametrize("dtype", KINDS)
def test_numpys_top_k_puts_nan_last_in_either_mode(native, dtype, mode):
    a = awkward((40, 50), dtype)
    for k, axis in [(0, -1), (7, -1), (40, 0), (9, None)]:
        with gt.profile() as profile:
            result = top_k(put(a), k, axis=axis, mode=mode)
            gt.synchronize(*result)
        assert type(result) is tuple and profile.bytes_to_host == 0
        want = np.take(in_order(a, axis, mode == "largest"), range(k), axis)
        assert_equal(result[0], want)
        np.testing.assert_array_equal(np.take_along_axis(a, np.asarray(result[1]), axis), want)
    loose, _ = top_k(put(a), 7, mode=mode, sorted=False)
    np.testing.assert_array_equal(
        np.sort(loose.download()), np.sort(in_order(a, -1, mode == "largest")[:, :7])
    )


def test_numpys_top_k_checks_its_arguments(native):
    x = gt.ones((2, 3))
    for k, options in [(-1, {}), (4, {}), (1, {"mode": "best"}), (1, {"axis": 2})]:
        with pytest.raises(ValueError):
            top_k(x, k, **options)
    with pytest.raises(TypeError):
        top_k(x, 1.0)
    assert [top_k(empty, 5)[1].shape for empty in (x[:0], x[:, :0])] == [(0, 3), (2, 0)]


def test_numpys_top_k_has_a_gradient(native):
    x = gt.asarray([1.0, 5.0, 3.0], requires_grad=True)
    (top_k(x, 2)[0] * gt.asarray([10.0, 20.0])).sum().backward()
    assert x.grad.tolist() == [0, 10, 20]


@pytest.mark.parametrize("kth", [7, [3, -2], [1, 5, 9, 20, 30]])
@pytest.mark.parametrize("dtype", KINDS)
def test_a_descending_partition(native, dtype, kth):
    a = awkward((3, 50), dtype)
    want, order = in_order(a, -1, True), argpartition(put(a), kth, descending=True).download()
    for got in (partition(put(a), kth, descending=True).download(), np.take_along_axis(a, order, -1)):
        for pivot in np.ravel(kth):
            np.testing.assert_array_equal(got[:, pivot], want[:, pivot])
            np.testing.assert_array_equal(np.sort(got[:, :pivot]), np.sort(want[:, :pivot]))
        np.testing.assert_array_equal(np.sort(got), np.sort(a))


def test_a_partition_takes_a_kind_or_a_direction(native):
    x = gt.asarray([2, 3, 1])
    assert [partition(x, 0, descending=each)[0] for each in (None, False, True)] == [1, 1, 3]
    with pytest.raises(ValueError, match="same time"):
        partition(x, 0, kind="introselect", descending=True)
