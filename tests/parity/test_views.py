"""Functions that return views: NumPy's results and errors, written through, and never a launch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_equal, assert_same_as_numpy, dtypes, put, sample, shapes, strided_arrays

import gputensor as gt
from gputensor.functions.manipulation.views import as_strided

axis = st.integers(-4, 3)
axes = st.one_of(st.none(), axis, st.lists(axis, max_size=3).map(tuple), st.lists(axis, max_size=3))
cuts = st.one_of(st.integers(-1, 4), st.lists(st.integers(-3, 6), max_size=3))
small = strided_arrays(shape=shapes(max_side=4))

VIEWS = {
    np.squeeze: [axes],
    np.expand_dims: [axes],
    np.atleast_1d: [],
    np.atleast_2d: [],
    np.atleast_3d: [],
    np.transpose: [st.one_of(axes, st.permutations(range(3)))],
    np.matrix_transpose: [],
    np.swapaxes: [axis, axis],
    np.moveaxis: [st.one_of(axis, axes), st.one_of(axis, axes)],
    np.rollaxis: [axis, axis],
    np.flip: [axes],
    np.fliplr: [],
    np.flipud: [],
    np.rot90: [st.integers(-5, 5), st.tuples(axis, axis)],
    np.broadcast_to: [shapes(max_side=3)],
    np.diagonal: [st.integers(-5, 5), axis, axis],
    np.linalg.diagonal: [],
    np.real: [],
    np.split: [cuts, axis],
    np.array_split: [cuts, axis],
    np.hsplit: [cuts],
    np.vsplit: [cuts],
    np.dsplit: [cuts],
    sliding_window_view: [st.one_of(st.integers(-1, 3), st.just((2, 1))), axes],
}


def geometry(array):
    moving = [stride for stride, n in zip(array.strides, array.shape, strict=True) if n > 1 and array.size]
    return moving, array.flags.writeable, array.flags.c_contiguous, array.flags.f_contiguous


def check_view(function, a):
    """Beyond the values: the strides and flags are NumPy's, and memory is shared where NumPy shares it."""
    x = put(a)
    try:
        want = function(a)
    except Exception as error:
        with pytest.raises(type(error)):
            function(x)
        return
    with gt.profile() as profile:
        got = function(x)
    assert (profile.launches, profile.bytes_to_host) == (0, 0)
    assert_equal(got, want)
    for mine, theirs in zip(got, want, strict=True) if isinstance(want, (list, tuple)) else [(got, want)]:
        if isinstance(theirs, np.ndarray):
            assert geometry(mine) == geometry(theirs)
            assert np.shares_memory(mine, x) == np.shares_memory(theirs, a)


@pytest.mark.parametrize("function", VIEWS, ids=lambda function: function.__name__)
@settings(max_examples=40)
@given(a=small, data=st.data())
def test_view_matches_numpy(native, function, a, data):
    args = [data.draw(strategy) for strategy in VIEWS[function]]
    check_view(lambda x: function(x, *args), a)


RESHAPES = {
    "reshape": lambda x, order, shape, copy: np.reshape(x, shape, order=order, copy=copy),
    "ravel": lambda x, order, *_: x.ravel(order),
    "flatten": lambda x, order, *_: x.flatten(order),
    "copy": lambda x, order, *_: x.copy(order),
}


@pytest.mark.parametrize("name", RESHAPES)
@settings(max_examples=200)
@given(a=strided_arrays(np.int32, shapes(max_side=4)), order=st.sampled_from("CFAKX"), data=st.data())
def test_reshaping_copies_only_where_numpy_does(name, a, order, data):
    shape = data.draw(
        st.one_of(st.permutations(a.shape), st.sampled_from([-1, (2, -1), (-1, 1, 3), (-1, -1)]))
    )
    copy = data.draw(st.sampled_from([None, None, True, False]))
    with gt.use_device("host"):
        check_view(lambda x: RESHAPES[name](x, order, shape, copy), a)


@pytest.mark.parametrize("order", "CFK")
def test_reshaping_copies_on_the_device(native, order):
    check_view(lambda x: x.transpose(1, 0, 2).flatten(order).reshape(4, -1, order="F"), sample((2, 3, 4)))


def test_cached_geometry_still_refuses_floats(native):
    x = gt.zeros((2, 3))
    x.reshape(3, 2), x.transpose(1, 0)
    for bad in (lambda: x.reshape(3.0, 2), lambda: x.transpose(1.0, 0)):
        with pytest.raises(TypeError):
            bad()


def test_tensors_serve_as_shapes_axes_and_cuts(native):
    def body(x, numbers):
        return x.reshape(numbers), x.reshape(numbers[1], -1), np.split(x, numbers), np.flip(x, numbers[0] - 2)

    assert_same_as_numpy(body, sample(8), np.array([2, 4]))
    host = np.arange(6)
    assert np.split(host, gt.array([2]))[1].base is host


def test_views_of_a_pending_value_write_through(device):
    def body(x):
        y = x + 1
        np.rot90(y)[0] = -1
        np.split(y, 2)[1][...] = 7
        return y

    assert_same_as_numpy(body, sample((4, 3)))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_unstack(native, shape):
    assert_same_as_numpy(lambda x: np.unstack(x, axis=-1), sample(shape))


def test_broadcast_arrays_mixes_operands(native):
    column, row, number = np.broadcast_arrays(gt.arange(2).reshape(2, 1), np.arange(3), gt.arange(3)[1])
    assert_equal(column, np.array([[0, 0, 0], [1, 1, 1]]))
    assert_equal(number, np.ones((2, 3), int))
    assert (type(row), row.shape, number.strides) == (np.ndarray, (2, 3), (0, 0))
    with pytest.raises(ValueError, match="broadcast"):
        np.broadcast_arrays(gt.zeros(2), gt.zeros(3))


@settings(max_examples=150)
@given(small, dtypes("iu"))
def test_view_as_another_dtype(native, a, dtype):
    x = put(a)
    try:
        want = a.view(dtype)
    except ValueError:
        with pytest.raises(ValueError):
            x.view(dtype)
    else:
        assert_equal(x.view(dtype), want)


def test_parts_and_bytes_write_through(device):
    def body(z):
        w = z * 2
        w.real[::2] = 5
        w.imag = z.real
        z.view(np.uint8)[3] = 0x41
        z.setfield(9, np.float32, 4)
        return w, z[1].imag, z.real.imag, z.real.imag.flags.writeable, z.byteswap().view(np.uint32)

    assert_same_as_numpy(body, sample(6, np.complex64))
    assert_same_as_numpy(lambda x: x[::-2].byteswap(inplace=True), sample(7, np.int16))


def test_an_unaligned_view_writes_through(native):
    a = np.arange(9, dtype=np.uint8)
    x = gt.asarray(a)
    for each in (a, x):
        each[1:].view(np.int32)[1] += 1 << 8
    assert_equal(x + 0, a)


@pytest.mark.parametrize("kind", [">i4", [("low", "u2"), ("high", "u2")], np.recarray])
def test_a_view_that_only_numpy_can_be_writes_through(cl_device, kind):
    a = np.arange(9, dtype=np.uint8)
    x = gt.asarray(a)
    before, ours, theirs = x + 1, x[1:].view(kind), a[1:].view(kind)
    assert type(ours) is type(theirs)
    for array, view in ((x, ours), (a, theirs)):
        array += 1
        view[0] = view[1]
    np.testing.assert_array_equal(ours, theirs)
    del ours
    assert x.device is cl_device
    assert_equal(x + 1, a + 1)
    assert_equal(before, np.arange(1, 10, dtype=np.uint8))


def test_as_strided_is_checked_against_the_storage(device):
    x = gt.arange(10, dtype=np.int32)
    pairs = as_strided(x[4:], (3, 2), (-8, 4))
    assert_equal(pairs, np.array([[4, 5], [2, 3], [0, 1]], np.int32))
    pairs[2, 0] = 9
    assert x[0] == 9
    assert not as_strided(x, writeable=False).flags.writeable
    for shape, strides in [((11,), (4,)), ((2,), (-4,)), ((3, 3), (16, 4))]:
        with pytest.raises(gt.BufferSizeError):
            as_strided(x, shape, strides)
    with pytest.raises(ValueError, match="multiples"):
        as_strided(x, (2,), (3,))


@pytest.mark.parametrize("unused", [3, -5, 1 << 40, 1 << 62, (1 << 63) - 1, -(1 << 63)])
def test_as_strided_takes_any_stride_that_is_never_stepped_along(device, unused):
    def body(x):
        rows = as_strided(x[1:], (2, 1, 3), (16, unused, 4))
        rows[1] += 100
        empty = as_strided(x, (0, 4), (unused, unused))
        return rows, rows.T * 2, rows.sum(0), np.sort(rows), rows[[1, 0]], rows[:, 0], empty, empty.sum(0)

    assert_same_as_numpy(body, np.arange(10, dtype=np.int32))


def test_as_strided_takes_check_bounds(native):
    x = gt.arange(4, dtype=np.int32)
    assert as_strided(x, (2,), (8,), check_bounds=True).tolist() == [0, 2]
    with pytest.raises(ValueError, match="outside"):
        as_strided(x, (3,), (8,), check_bounds=True)


@pytest.mark.parametrize("trim", ["fb", "f", "B", "x"])
@pytest.mark.parametrize("values", [[0, 0, 1, 0, 2, 0], [0, 0], [3], []])
def test_trim_zeros(native, values, trim):
    assert_same_as_numpy(lambda x: np.trim_zeros(x, trim), np.array(values, np.float32))


def test_queries_read_nothing(native):
    def body(x, z):
        return [
            (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1), np.iscomplexobj(z), np.isrealobj(z)),
            (np.result_type(x, z, 1.0), np.can_cast(x, np.int8), np.common_type(x, z)),
            (np.shares_memory(x[:, 0], x[:, 1]), np.may_share_memory(x[:, 0], x[:, 1])),
            (np.shares_memory(x, x.T), np.may_share_memory(x, z), np.shares_memory(np.ones(1), x)),
        ]

    operands = sample((2, 3), np.int16), sample(2, np.complex64)
    tensors = put(operands)
    with gt.profile() as profile:
        assert body(*tensors) == body(*operands)
    assert profile.bytes_to_host == profile.launches == 0


def test_the_imaginary_part_of_a_real_array_keeps_fortran_order(native):
    a = np.ones((2, 3), order="F")
    assert gt.asarray(a).imag.strides == a.imag.strides
