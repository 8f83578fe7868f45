"""The gradients of indexing and assignment by arrays, and of sorting and selecting."""

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from hypothesis import given
from hypothesis import strategies as st
from support import axes_of, kernels_run, make_device, sample, shapes, strided_arrays

import gputensor as gt

DOUBLES = st.sampled_from([np.float64, np.complex128])
ARRAYS = strided_arrays(DOUBLES, shapes(1, 3, 1, 5))
MASK = sample((3, 4, 5), bool)
KEYS = [
    [2, 0, 2, -1],
    np.arange(3),
    np.array(1),
    [],
    (slice(None), [[1, 1], [3, 0]]),
    ([0, 2, 0], slice(None, None, -2), [4, 1, 4]),
    (..., None, [0, 0]),
    ([[0], [1]], [1, 1, 2], 3),
    MASK,
    MASK[:, :, 0],
    (1, MASK[0]),
    (MASK[0, 0, :3], ..., [2]),
    np.zeros((3, 4, 5), bool),
]
#: Each takes an array of shape (6, 4, 5) to a view of shape (3, 4, 5).
VIEWS = [
    lambda x: x[:3],
    lambda x: x[::-2, :, ::-1],
    lambda x: x.reshape(5, 4, 6).T[1::2],
    lambda x: x[3:].imag if x.dtype.kind == "c" else x[3:],
]


def assigned(view, key):
    def assign(x, values):
        x = x.copy()
        view(x)[key] = values
        return x

    return assign


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("view", VIEWS)
def test_reading_and_writing(host, view, key):
    a = sample((6, 4, 5), np.complex128)
    values = sample(view(a)[key].shape, view(a).dtype, 1)
    assert_gradients(lambda x: view(x)[key], a)
    assert_gradients(assigned(view, key), a, values)
    assert_gradients(assigned(view, key), a, np.array(0.5))


@pytest.mark.parametrize("key", KEYS[::2])
def test_second_derivatives(host, key):
    a = sample((6, 4, 5), np.float64)
    assert_second_derivatives(lambda x: assigned(VIEWS[1], key)(x, np.sin(x[:3][key])), a)


def test_reading_views_that_repeat(host):
    def read(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, 3)
        return (
            windows[[0, 1, 1]],
            windows[np.arange(3)],
            np.broadcast_to(x, (3, 6))[np.array([1, 1, 0], bool)],
        )

    assert_gradients(read, sample(6, np.float64))


def test_only_the_last_write_to_an_element_gets_its_gradient(native):
    of_x, of_values = gradients_of(assigned(np.ravel, [1, 3, 1, 1]), np.zeros(4), np.zeros(4))
    assert (of_x.tolist(), of_values.tolist()) == ([1, 0, 1, 0], [0, 1, 0, 1])


@pytest.mark.parametrize("key", [[2, 2, 0], [True, False, True]])
def test_an_index_may_change_before_the_backward_pass(native, key):
    x, index = gt.ones(3, requires_grad=True), gt.asarray(key)
    y = x[index]
    index[...] = 1
    y.backward()
    assert x.grad.tolist() == np.bincount(np.arange(3)[key]).tolist()


def test_a_mask_that_is_used_again(native):
    def fill_twice(x):
        x, mask = x.copy(), gt.asarray(MASK)
        x[mask] = 1
        x *= x
        x[mask] = 2
        return x

    assert_gradients(fill_twice, sample(MASK.shape, np.float64))


def test_long_rows_are_taken_and_added_up_whole(native):
    with gt.profile() as profile:
        assert_gradients(lambda table, i: table[i], sample((5, 64), np.float64), np.array([[4, 0], [4, -1]]))
    assert "take_rows" in kernels_run(profile)


@pytest.mark.parametrize("key", [KEYS[0], KEYS[5], MASK])
def test_indexing_on_the_device(native, key):
    assert_gradients(lambda x: assigned(VIEWS[0], key)(x, x[3:][key]), sample((6, 4, 5), np.float64))


@pytest.mark.parametrize("key", [KEYS[0], MASK])
def test_values_on_a_device_go_into_an_array_on_the_host(native, key):
    def assign(values):
        target = gt.zeros(MASK.shape, device=make_device("host"))
        target[key] = values
        return target

    assert_gradients(assign, sample(np.zeros(MASK.shape)[key].shape, np.float64))


@given(ARRAYS, st.data())
def test_sort(host, a, data):
    axis = data.draw(st.none() | axes_of(a))
    assert_gradients(lambda x: np.sort(x, axis, stable=True), a)


@given(ARRAYS, st.booleans(), st.data())
def test_topk(host, a, largest, data):
    axis = data.draw(axes_of(a))
    k = data.draw(st.integers(0, a.shape[axis]))
    assert_gradients(lambda x: gt.topk(x, k, axis, largest), a)


@given(ARRAYS, st.data())
def test_partition(host, a, data):
    axis = data.draw(axes_of(a))
    kth = data.draw(st.lists(st.integers(0, a.shape[axis] - 1), min_size=1, max_size=4))
    assert_gradients(lambda x: np.take(np.partition(x, kth, axis), kth, axis), a)


@pytest.mark.parametrize("method", ["linear", "hazen", "midpoint", "nearest", "averaged_inverted_cdf"])
@pytest.mark.parametrize("function", [np.quantile, np.nanquantile])
def test_quantile(host, function, method):
    a = sample((3, 7), np.float64)
    a[0, 2] = np.nan
    assert_gradients(lambda x, q: function(x, q, axis=1, method=method), a, np.array([0.22, 0.77]))


def test_second_derivatives_of_selections(host):
    assert_second_derivatives(lambda x: (np.sort(x), x.topk(2), np.median(x, 0)), sample((4, 5), np.float64))


def test_ties_pass_their_gradient_on_in_order(native):
    (of_sort,) = gradients_of(lambda x: np.sort(x) * np.arange(4), np.array([2.0, 1, 2, 1]))
    (of_topk,) = gradients_of(lambda x: x.topk(1), np.array([2.0, 1, 2, 1]))
    assert (of_sort.tolist(), of_topk.tolist()) == ([2, 0, 3, 1], [1, 0, 0, 0])


def test_joining_does_not_bring_back_a_detached_gradient(native):
    (gradient,) = gradients_of(lambda x: np.stack([x[0].detach(), x[1], x[2:].detach()[0]]), np.ones(3))
    assert gradient.tolist() == [0, 1, 0]
