"""Other array types get the turn that NumPy's override protocols (NEP 13 and NEP 18) give them."""

import operator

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


IN_PLACE = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"


@pytest.mark.parametrize("name", IN_PLACE.split())
@pytest.mark.parametrize("min_device_size", [0, 1 << 16])
def test_an_operand_that_refuses_ufuncs_takes_no_operator_in_place(name, min_device_size):
    gt.config.min_device_size = min_device_size
    other = type("Refusing", (), {"__array_ufunc__": None, f"__r{name}__": lambda self, x: "theirs"})()
    for x in (np.arange(4), gt.arange(4)):
        with pytest.raises(TypeError, match="does not support ufuncs"):
            getattr(operator, f"__i{name}__")(x, other)
        assert getattr(operator, f"__{name}__")(x, other) == "theirs"
        assert getattr(operator, f"__i{name}__")(x[0], other) == "theirs"


PANDAS = {
    "nullable": lambda pd: pd.array([1, None, 3, 4]),
    "boolean": lambda pd: pd.array([True, None, False, True]),
    "NA": lambda pd: pd.NA,
    "Index": lambda pd: pd.Index([1, 2, 3, 4]),
    "Series": lambda pd: pd.Series([1.0, 2, 3, 4]),
    "its array": lambda pd: pd.Series([1.0, 2, 3, 4]).array,
    "sparse": lambda pd: pd.arrays.SparseArray([1.0, 0, 3, 4]),
    "Timedelta": lambda pd: pd.Timedelta("1s"),
}


@pytest.mark.parametrize("name", PANDAS)
@pytest.mark.parametrize("min_device_size", [0, 1 << 16])
def test_operators_with_pandas_operands(name, min_device_size):
    pd = pytest.importorskip("pandas")
    gt.config.min_device_size, gt.config.fallback = min_device_size, "allow"

    def outcome(function, x, step):
        try:
            return repr(function(*(x, PANDAS[name](pd))[::step])), repr(x)
        except (TypeError, ValueError) as error:
            return type(error)

    for function in (operator.add, operator.mul, operator.lt, operator.matmul, operator.iadd, np.maximum):
        for step in (1, -1):
            assert outcome(function, gt.asarray(VALUES), step) == outcome(function, VALUES.copy(), step)


@pytest.mark.parametrize(
    "call", [lambda x: np.add.reduce(array=x), lambda x: np.add.reduceat(x, indices=[0, 2])]
)
def test_a_method_takes_its_inputs_by_keyword(native, call):
    assert_same_as_numpy(call, VALUES, device=native)
