"""Stride arithmetic, against what NumPy does with real memory."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import shapes, strided_arrays

from gputensor.engine import layout as layouts
from gputensor.engine.layout import may_repeat
from gputensor.engine.overlap import overlaps
from gputensor.engine.patterns import magic_for
from gputensor.engine.storage import View, adopt

many = settings(max_examples=300)
arrays = strided_arrays(np.int64, shapes(min_side=1, max_side=6))


def layout_of(array):
    return layouts.layout_of(array.shape, tuple(stride // array.itemsize for stride in array.strides))


def addresses(layout, offset=0):
    return offset + sum(
        (i * s for i, s in zip(np.indices(layout.shape), layout.strides, strict=True)), np.int64(0)
    )


@st.composite
def factorings(draw, size):
    shape = []
    while size > 1:
        shape.append(draw(st.sampled_from([n for n in range(2, size + 1) if size % n == 0])))
        size //= shape[-1]
    shape.insert(draw(st.integers(0, len(shape))), 1)
    return tuple(shape)


@st.composite
def views_of(draw, array):
    """A reshaped, sliced, transposed and broadcast view."""
    array = array.reshape(draw(factorings(array.size)))
    key = [
        slice(draw(st.integers(0, n - 1)), None, draw(st.sampled_from([1, 1, 2, -1]))) for n in array.shape
    ]
    array = array[tuple(key)].transpose(draw(st.permutations(range(array.ndim))))
    return np.broadcast_to(array, (draw(st.integers(1, 2)), *array.shape))


@many
@given(arrays, st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(a, data):
    shape = data.draw(factorings(a.size))
    result = layouts.reshaped(layout_of(a), shape)
    assert (result is not None) == np.shares_memory(a.reshape(shape), a)
    if result is not None:
        np.testing.assert_array_equal(addresses(result), addresses(layout_of(a)).reshape(shape))


@many
@given(st.data())
def test_memory_order_is_that_of_a_ufuncs_result(data):
    shape = data.draw(shapes(min_dims=1, min_side=2, max_side=4))
    a, b = (data.draw(strided_arrays(np.int64, shape)) for _ in range(2))
    order = layouts.memory_order([layout_of(a), layout_of(b)])
    assert layouts.contiguous(shape, order).strides == layout_of(a + b).strides


@many
@given(arrays, st.data())
def test_composed_layouts_reach_the_same_elements(a, data):
    picked = data.draw(views_of(np.arange(a.size)))
    composed = layouts.compose(layout_of(picked), int(picked.flat[0]), layout_of(a))
    if a.flags.c_contiguous:
        assert composed is not None
    if composed is not None:
        np.testing.assert_array_equal(addresses(*composed), addresses(layout_of(a)).ravel()[picked])


@many
@given(st.data())
def test_overlap_is_exact_on_small_views(data):
    memory = np.arange(48)
    storage = adopt(memory, None).storage
    a, b = data.draw(views_of(memory)), data.draw(views_of(memory))
    first, second = (View(storage, x.dtype, layout_of(x), int(x.flat[0])) for x in (a, b))
    assert overlaps(first, second) == bool(np.intersect1d(a, b).size)
    assert may_repeat(first.layout) or np.unique(a).size == a.size


@many
@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1))
def test_division_by_multiplication_is_exact(n, divisor):
    multiplier, shift = magic_for(divisor)
    assert ((n * (multiplier % 2**32) >> 32) + n) % 2**32 >> shift == n // divisor
