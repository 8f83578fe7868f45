"""Other array types get the turn that NumPy's override protocols (NEP 13 and NEP 18) give them."""

import numpy as np
import pytest
from support import assert_same_as_numpy, put

import gputensor as gt

pytestmark = pytest.mark.usefixtures("native")

VALUES = np.arange(4.0)


class Duck:
    def __array_ufunc__(self, *args, **kwargs):
        return "theirs"


class WithUnits(np.ndarray):
    def __array_function__(self, func, types, args, kwargs):
        return "theirs" if all(issubclass(each, np.ndarray) for each in types) else NotImplemented


class WithPriority:
    __array_priority__ = 100

    def __radd__(self, other):
        return "theirs"


def test_a_foreign_mask_takes_the_call():
    assert np.add(put(VALUES), 1, where=Duck()) == "theirs"
    assert np.add.reduce(put(VALUES), where=Duck()) == "theirs"


def test_a_subclass_that_overrides_functions_is_not_bypassed(monkeypatch):
    monkeypatch.setattr(gt.config, "fallback", "allow")
    assert np.concatenate([put(VALUES), VALUES.view(WithUnits)]) == "theirs"
    assert np.dot(VALUES.view(WithUnits), put(VALUES)) == "theirs"


def test_an_operator_in_place_defers_to_a_higher_priority(monkeypatch):
    monkeypatch.setattr(gt.config, "fallback", "allow")
    x = put(VALUES)
    x += WithPriority()
    assert x == "theirs"


@pytest.mark.parametrize(
    "call", [lambda x: np.add.reduce(array=x), lambda x: np.add.reduceat(x, indices=[0, 2])]
)
def test_a_method_takes_its_inputs_by_keyword(native, call):
    assert_same_as_numpy(call, VALUES, device=native)
