"""NumPy 2.6's `minmax`. With an earlier NumPy, ours is called directly and compared with `min` and `max`."""

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, sample

import gputensor as gt
from gputensor.functions.math import minmax as ours


def minmax(a, **options):
    if hasattr(np, "minmax"):
        return np.minmax(a, **options)
    if isinstance(a, gt.TensorBuffer):
        return ours.minmax(a, **options)
    return tuple(
        extreme(a, **{k: v[side] if type(v) is tuple and k != "axis" else v for k, v in options.items()})
        for side, extreme in enumerate((np.min, np.max))
    )


@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.float32, np.complex64])
@pytest.mark.parametrize("axis", [None, 0, (0, -1), 3])
def test_it_matches_numpy(native, dtype, axis):
    a = sample((3, 4, 5), dtype)
    a[1, 2, 3] = np.nan if a.dtype.kind in "fc" else 1
    assert_same_as_numpy(lambda x: (minmax(x, axis=axis), minmax(x, axis=axis, keepdims=True)), a)


@pytest.mark.parametrize("initial", [{}, {"initial": None}, {"initial": 0.5}, {"initial": (-0.25, 9)}])
def test_initial_values_masks_and_empty_arrays(native, initial):
    assert_same_as_numpy(lambda x: minmax(x, axis=1, **initial), sample((4, 5)))
    assert_same_as_numpy(lambda x: minmax(x, axis=1, where=x > 0, **initial), sample((4, 5)))
    assert_same_as_numpy(lambda x: minmax(x, axis=1, **initial), sample((4, 0)))


@pytest.mark.parametrize("min_device_size", [0, 1000])
def test_it_writes_to_a_pair_of_outputs(native, min_device_size):
    def body(x, low, high):
        result = minmax(x, axis=0, out=(low, high))
        assert result[0] is low and result[1] is high
        return minmax(x * 2, axis=0, out=(None, high))

    gt.config.min_device_size = min_device_size
    assert_same_as_numpy(body, sample((4, 5)), np.zeros(5, np.float32), np.zeros(5))


def test_an_output_may_be_part_of_the_input(native):
    x = gt.asarray([[9, 1], [2, 8], [3, 4]])
    assert_equal(minmax(x, axis=0, out=(x[0], x[1])), (np.array([2, 1]), np.array([9, 8])))


def test_it_checks_its_pairs(native):
    x = gt.ones((2, 3))
    with pytest.raises(TypeError, match="tuple"):
        minmax(x, axis=0, out=gt.ones(3))
    for options in [{"out": (gt.ones(3),)}, {"initial": (1,)}, {"initial": (None, 1)}]:
        with pytest.raises(ValueError):
            minmax(x, axis=0, **options)
