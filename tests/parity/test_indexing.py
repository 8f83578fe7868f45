"""Advanced indexing and assignment against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, assert_same_as_numpy, kernels_run, put, sample, shapes, strided_arrays

import gputensor as gt

ALL = slice(None)
ROWS = np.array([2, -1, 0, 2])
COLUMNS = np.array([[1], [-4]])
FLAGS = np.array([True, False, True])
PLANE = sample((3, 4), bool)

KEYS = {
    "rows": (ROWS,),
    "list": ([0, 2, 2],),
    "middle axis": (ALL, ROWS),
    "last axis": (..., COLUMNS),
    "adjacent": (ALL, COLUMNS, ROWS),
    "apart": (ROWS, slice(None, None, -2), COLUMNS),
    "integer apart": (1, ALL, COLUMNS),
    "empty ellipsis apart": (ALL, ROWS, ..., ROWS),
    "new axes": (None, ROWS, None),
    "every axis": (ROWS, ROWS, ROWS),
    "no axes": (np.array(1), np.array(2), np.array(3)),
    "unsigned": (np.array([2, 0], np.uint8),),
    "even steps": (np.arange(3)[::-1, None], ALL, np.arange(0, 5, 2)),
    "nearly even steps": (..., np.array([0, 1, 1, 3])),
    "even steps, too far": (np.arange(4),),
    "nothing": ([],),
    "row mask": (FLAGS,),
    "plane mask": (PLANE, slice(1, 4)),
    "mask and integers": (FLAGS, ALL, COLUMNS),
    "mask after an integer": (1, sample((4, 5), bool)),
    "whole mask": (sample((3, 4, 5), bool),),
    "true": (True,),
    "false": (ALL, False),
    "too high": (np.array([0, 3]),),
    "too low": (ALL, np.array([0, -5])),
    "second of two too high": (ROWS, np.array([0, 1, 2, 4])),
    "shapes differ": (ROWS, np.array([0, 1])),
    "mask too short": (ALL, FLAGS),
    "floats": (np.array([1.0]),),
    "text": ("x",),
    "too many": (PLANE, ROWS, ROWS),
    "two ellipses": (..., ROWS, ...),
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_reading(native, key):
    a = sample((3, 4, 5))
    assert_same_as_numpy(lambda x, *items: x[items], a, *key)
    assert_same_as_numpy(lambda x: x[key], a)


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_writing(native, key):
    def assign(x, *items):
        x[items] = sample(np.empty(x.shape)[key].shape, seed=1)

    def assign_one(x, *items):
        x[items] = 7

    assert_same_as_numpy(assign, sample((3, 4, 5)), *key)
    assert_same_as_numpy(assign_one, sample((3, 4, 5)), *key)


@st.composite
def keys_for(draw, shape):
    key, rng = [], np.random.default_rng(draw(st.integers(0, 99)))
    for length in shape:
        index = rng.integers(-length, length, draw(st.sampled_from([(3,), (2, 1)])))
        key += draw(st.sampled_from([[index], [index], [slice(None, None, -2)], [-1], [None, ALL]]))
    return tuple(key)


@given(strided_arrays(shape=shapes(1, 3, 1, 5)), st.data())
def test_any_strides_and_dtype(native, a, data):
    def swap(x, *key):
        taken = x[key] * np.ones((), x.dtype)
        x[key] = sample(taken.shape, x.dtype, 1)
        return taken

    assert_same_as_numpy(swap, a, *data.draw(keys_for(a.shape)))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ((ROWS,), np.ones((3, 4))),
        ((ROWS,), np.arange(4, dtype=np.int8)),
        ((ROWS,), np.ones((1, 1, 4))),
        ((PLANE,), np.ones(100)),
        ((PLANE,), np.ones((1, 1))),
        ((PLANE,), [2.5]),
        ((0, 0), np.ones(2)),
        ((ROWS,), "x"),
    ],
)
def test_values_are_cast_and_checked(native, key, value):
    assert_same_as_numpy(lambda x, v, *items: x.__setitem__(items, v), sample((3, 4)), value, *key)


def test_target_value_and_index_may_overlap(cl_device):
    def shuffle(x, mask):
        # NumPy guards only some of these overlaps, so it is given copies.
        held = np.copy if type(x) is np.ndarray else lambda view: view
        x[held(x)] = held(x[::-1])
        x[x[::-1] % 7] = held(x)
        mask[held(mask[::-1])] = False
        x[mask] = held(x[: int(np.sum(mask))])

    assert_same_as_numpy(shuffle, np.random.default_rng(0).permutation(3000), sample(3000, bool))


def test_a_pending_read_ignores_later_writes(native):
    def read_then_write(x, index):
        before = x[index]
        index[:] = 0
        x[index] = -1
        return before

    assert_same_as_numpy(read_then_write, sample(9), ROWS)


def test_writing_to_overlapping_windows_keeps_the_last(cl_device):
    memory, values = put(np.zeros(8)), sample((3, 4), np.float64)
    windows = memory._derive(memory._view.strided((5, 4), (1, 1)))
    windows[put(np.array([1, 3, 0]))] = values
    assert_equal(memory, np.concatenate([values[2], values[1, 1:], [0]]))


def test_a_read_only_array_refuses(native):
    x = put(sample(4))
    x._writeable = False
    with pytest.raises(ValueError, match="read-only"):
        x[[0]] = 1


def test_elements_in_host_memory_are_values():
    def swap(x):
        x[0, 0], x[1, -1] = x[1, -1], x[0, 0]
        x[0, 1] = 2.9
        x[1, 0] = np.int8(3)
        return x[np.int64(1), 1], x[1, 1, ...]

    assert_same_as_numpy(swap, sample((2, 3), np.int16), device="host")
    assert_same_as_numpy(lambda x: x.__setitem__(0, 300), sample(2, np.uint8), device="host")


def test_small_arrays_use_numpy(native):
    gt.config.min_device_size = 1000
    profile = assert_same_as_numpy(lambda x, index: (x[index], x[x > 0]), sample(9), ROWS)
    assert not kernels_run(profile)


def test_a_host_array_takes_a_device_index(native):
    x = put(np.zeros(4), "host")
    x[put(ROWS)] = put(np.arange(4.0))
    assert x.device == "host"
    assert_equal(x, np.array([2.0, 0, 3, 1]))
