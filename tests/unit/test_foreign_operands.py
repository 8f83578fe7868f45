"""Calls with another library's array in them, or with a keyword of a later NumPy."""

import operator

import numpy as np
import pandas as pd
import pytest

import gputensor as gt
from gputensor.engine.calls import FUNCTIONS


@pytest.fixture(autouse=True, params=[0, 1 << 16])
def _either_size(request, native):
    gt.config.min_device_size, gt.config.fallback = request.param, "allow"


class Deferring(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [each.view(np.ndarray) if isinstance(each, Deferring) else each for each in inputs]
        return super().__array_ufunc__(ufunc, method, *plain, **options)


class Declining:
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return NotImplemented


class Accepting:
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return [type(each) for each in inputs]


def test_a_subclass_that_defers_to_its_parent():
    theirs, x = np.arange(3.0).view(Deferring), gt.ones(3)
    assert (theirs + x).tolist() == (x + theirs).tolist() == [1, 2, 3]
    assert np.multiply.outer(x, theirs).tolist() == [[0, 1, 2]] * 3
    x += theirs
    assert isinstance(x, gt.TensorBuffer) and x.tolist() == [1, 2, 3]


def test_a_library_that_knows_only_ndarrays():
    x, nullable = gt.asarray([1.0, 2]), pd.array([3, None])
    assert np.multiply(x, nullable).tolist() == np.multiply(nullable, x).tolist() == [3, pd.NA]


def test_a_library_that_takes_ours_gets_them():
    assert np.add(gt.ones(2), Accepting()) == [gt.TensorBuffer, Accepting]
    with pytest.raises(TypeError, match="NotImplemented"):
        np.add(gt.ones(2), Declining())


def test_a_keyword_that_we_do_not_know_falls_back(monkeypatch):
    def older_sum(a, axis=None):
        raise AssertionError("it lacks the keyword")

    monkeypatch.setattr(FUNCTIONS[np.sum], "function", older_sum)
    x = gt.ones(3)
    assert np.sum(x, initial=2) == x.sum(initial=2) == 5
    gt.config.fallback = "raise"
    with pytest.raises(TypeError, match="nonsense"):
        x.sum(nonsense=2)


@pytest.mark.parametrize("operate", [operator.add, operator.mul, operator.truediv, operator.pow])
def test_a_masked_array_on_the_right_has_its_turn_first(native, operate):
    a, masked = np.arange(4.0), np.ma.array([0.0, 2, 0, 3], mask=[0, 1, 0, 0])
    gt.config.fallback = "allow"
    got, want = operate(gt.asarray(a), masked), operate(a, masked)
    np.testing.assert_equal((got.data, got.mask), (want.data, want.mask))


@pytest.mark.parametrize("size", [3, 70_000])
def test_an_operand_wraps_the_result(size):
    class Wrapping:
        def __init__(self, values):
            self.values = values

        def __array__(self, dtype=None, copy=None):
            return self.values

        def __array_wrap__(self, array, context=None, return_scalar=False):
            return Wrapping(array)

    x, other = gt.ones(size), Wrapping(np.full(size, 2.0))
    for result in (x + other, np.add(other, x), np.add(x, other, dtype=np.float32)):
        assert type(result) is Wrapping and (result.values == 3).all()
    x += other
    assert type(x) is gt.TensorBuffer and (x == 3).all()
