"""ndarray's own attributes, methods and Python protocols, and NumPy's scalars."""

import copy
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal, assert_same_as_numpy, sample, shapes

import gputensor as gt


def by_line(body):
    return f"line{body.__code__.co_firstlineno}"


def test_every_public_name_of_ndarray_exists():
    gone_from_numpy = {"itemset", "newbyteorder", "ptp", "tostring"}
    names = {name for name in dir(np.ndarray) if not name.startswith("_")} - gone_from_numpy
    assert names <= set(dir(gt.TensorBuffer))


def set_flat(key, values):
    return lambda x: operator.setitem(x.flat, key, values)


METHODS = [
    lambda x: (x.T, x.mT, x.transpose(1, 0), x.transpose([0, 1]), x.reshape(2, -1), x.swapaxes(0, 1)),
    lambda x: (x.nbytes, x.itemsize, x.strides, len(x), x[:1].squeeze(0), x.diagonal(1), x.conj() is x),
    lambda x: x.reshape(),
    lambda x: (x.sum(0), x.prod(axis=1, keepdims=True), x.min(), x.max(1), x.mean(), x.any(), x.all(0)),
    lambda x: (x.argmin(), x.argmax(1), x.var(ddof=1), x.std(0)),
    lambda x: (x.cumsum(), x.cumprod(1), x.trace(), x.dot(x.T), x.round(-1), x.repeat(2, 0)),
    lambda x: (x.clip(2, 5), x.clip(max=3), x.take([1, 5]), x.compress([True, False, True], 0), x.nonzero()),
    lambda x: (x.argsort(0), x[0].argpartition(3)[3], np.sort(x[0]).searchsorted(3), (x % 2).choose(7, x)),
    lambda x: x.sort(),
    lambda x: x[::-1].sort(axis=0, kind="stable"),
    lambda x: x.sort(axis=None),
    lambda x: x[0, :2].partition(1),
    lambda x: x.put([0, -1], [40, 41]),
    lambda x: x[1:].fill(2.9),
    lambda x: x.fill(x[1, 1]),
    lambda x: x.fill([1, 2, 3, 4]),
    lambda x: (x.item(5), x.item(-1), x.item(1, 2), x.item((2, 0)), x[:1, :1].item(), x.T.item(1)),
    lambda x: x.item(),
    lambda x: x.item(12),
    lambda x: (
        x.T.tolist(),
        x.T.tobytes(),
        x.T.tobytes("A"),
        x.T[::2].tobytes("A"),
        bytes(x),
        x.data.tolist(),
    ),
    lambda x: (list(x), list(x[0]), list(reversed(x[0])), list(x.T.flat), len(x.flat), x.flat.copy()),
    lambda x: (x.flat[-2], x.T.flat[1:9:3], x.flat[[[0], [5]]], x.flat > 4, np.asarray(x.T.flat).tolist()),
    lambda x: x.flat[12],
    lambda x: x.flat[:3].fill(0),
    set_flat(5, 99),
    set_flat(slice(None, None, 5), 99),
    set_flat(slice(1, 8), [1, 2, 3]),
    set_flat([4, 2], [7.5, 8, 9]),
    lambda x: set_flat(slice(1, 4), [7, 8, 9])(x.T),
    lambda x: setattr(x.T, "flat", range(12)),
    lambda x: setattr(x, "flat", [1, 2]),
    lambda x: setattr(x, "real", 3),
    lambda x: setattr(x, "imag", 3),
    lambda x: (4 in x, -1 in x, None in x, "a" in x, x == None, x != "a"),  # noqa: E711
    lambda x: (copy.copy(x.T).strides, copy.deepcopy([x])[0]),
    lambda x: (str(x.flags), str(x.T.flags), x.flags["C"], x.T.flags.fnc, x[:, ::2].flags.forc),
    lambda x: operator.delitem(x, 0),
    lambda x: bool(x),
    lambda x: bool(x[:0]),
    lambda x: bool(x[:1, :1]),
    lambda x: float(x),
    lambda x: operator.index(x[0]),
    lambda x: hash(x),
    lambda x: hash(x[0, 0, ...]),
    lambda x: iter(x[0, 0, ...]),
    lambda x: format(x, ".2f"),
    lambda x: ((x > 3) ** 2, operator.ipow(x, 2), (x / -np.inf - np.inf) ** 0.5),
]


@pytest.mark.parametrize("body", METHODS, ids=by_line)
def test_method_matches_numpy(native, body):
    values = np.array([[5, 1, 9, 4], [0, 7, 3, 8], [11, 2, 10, 6]])
    assert_same_as_numpy(body, values, rtol=1e-14)


@pytest.mark.parametrize("min_device_size", [0, 1 << 16])
def test_only_what_shares_its_memory_keeps_an_array_from_being_resized(native, min_device_size):
    gt.config.min_device_size = min_device_size
    x = gt.ones(5000) + 0
    lent = np.asarray(x)
    with pytest.raises(ValueError, match="referenced"):
        x.resize(6000)
    del lent
    assert x.ctypes.data
    for size in (6000, 7000, 8000):
        x[1:] += x[:-1] * 0
        results = x + 1, x[::2] * 2, x.sum(), x.max(), x.copy(), x[0], np.roll(x, 1), x.astype(np.float32)
        x.resize(size)
        assert (x.size, x.sum(), results[0][0], results[2]) == (size, 5000, 2, 5000)


def test_shape_and_size_change_in_place(native):
    x = gt.arange(6) + 0
    tail = x[4:]
    x.shape = (2, -1)
    assert_equal(x, np.arange(6).reshape(2, 3))
    with pytest.raises(AttributeError):
        x.T.shape = 6
    with pytest.raises(ValueError, match="referenced"):
        x.resize(2, 4)
    x.resize(3, 2)
    x.resize(2, 4, refcheck=False)
    assert_equal(x, np.array([[0, 1, 2, 3], [4, 5, 0, 0]]))
    assert_equal(tail, np.array([4, 5]))
    with pytest.raises(ValueError, match="own"):
        tail.resize(3)
    x.dtype = np.uint32
    assert (x.shape, x.dtype) == ((2, 8), np.uint32)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.fill(0),
        lambda x: x.sort(),
        lambda x: x.upload([1, 2, 3]),
        lambda x: x.byteswap(True),
        lambda x: operator.iadd(x[1:], 1),
        lambda x: np.copyto(x.view(np.int64), 0),
        lambda x: x[1:].setflags(write=True),
        set_flat(0, 1),
    ],
    ids=by_line,
)
def test_a_read_only_array_refuses_writes(native, write):
    x = gt.array([3.0, 2.0, 1.0])
    x.flags.writeable = False
    with pytest.raises(ValueError):
        write(x)
    x.flags["W"] = True
    x[0] = 4
    assert x.tolist() == [4, 2, 1]


def test_iteration_launches_nothing_and_sees_writes(native):
    x = gt.asarray(np.arange(1000))
    with gt.profile() as profile:
        assert [int(value) for value in x] == list(range(1000))
    assert (profile.launches, profile.bytes_to_host) == (0, x.nbytes)

    def running_sum(a):
        for index, value in enumerate(a[:-1]):
            a[index + 1] += value

    assert_same_as_numpy(running_sum, np.arange(6))
    walk = gt.ones((2, 3)).flat
    assert [(next(walk), walk.index, walk.coords) for _ in range(4)][-1] == (1, 4, (1, 1))


SCALAR_USES = [
    lambda s: "yes" if s else "no",
    lambda s: (int(s), float(s), complex(s)),
    lambda s: list(range(s)),
    lambda s: "abcde"[s],
    lambda s: round(s),
    lambda s: float(round(s, 1)),
    lambda s: (math.sqrt(s), math.floor(s), math.ceil(s), math.isnan(s)),
    lambda s: math.trunc(s),
    lambda s: (str(s), repr(s), f"{s}", f"{s:>8.2f}", "%.1f" % s),  # noqa: UP031
    lambda s: f"{s:d}",
    lambda s: (hash(s), {3: "a", 2.75: "b", True: "c"}.get(s), s in ["x", None, 3]),  # noqa: RUF100
    lambda s: np.zeros((s, 1)).shape,
    lambda s: ([1] * s, s * (1,), "ab" * s),
    lambda s: s.is_integer(),
    lambda s: s.as_integer_ratio(),
    lambda s: (s.numerator, s.denominator, s.bit_count()),
    lambda s: s.hex(),
    lambda s: (s.item(), s.tolist(), s.ndim, s.shape, s.size, np.iterable(s), s.flags.writeable),
    lambda s: len(s),
    lambda s: np.array([s, s]).tolist(),
    lambda s: Fraction(1, 2) * s.item(),
]


@pytest.mark.filterwarnings("ignore", "error:In future, it will be an error for 'np.bool'")
@pytest.mark.parametrize(
    "value", [np.int32(3), np.float64(2.75), np.float16(2.5), np.True_, np.complex64(3)], ids=repr
)
def test_scalars_act_as_numpys(native, value):
    for use in SCALAR_USES:
        scalar = gt.asarray(np.array([value]))[0]
        try:
            want = use(value)
        except DeprecationWarning:  # a bool as an index, which later releases refuse
            with pytest.raises(TypeError):
                use(scalar)
        except (TypeError, ValueError, AttributeError) as error:
            with pytest.raises(type(error)):
                use(scalar)
        else:
            assert use(scalar) == want, by_line(use)


def test_scalars_are_values(native):
    def body(a):
        a[0], a[1] = a[1], a[0]
        s = kept = a[2]
        s += 1
        a[2] = 0
        view = kept.reshape(1)
        view[0] = 5
        cell = a[3, ...]
        cell += 1
        return (
            s,
            kept,
            kept.T,
            kept.copy(),
            kept.astype(int),
            kept.real,
            kept[...],
            kept[()],
            cell,
            copy.copy(s),
        )

    assert_same_as_numpy(body, sample(4))
    assert_same_as_numpy(lambda a: operator.setitem(a[0], ..., 1), sample(4))


def test_numpy_scalars_setting(native):
    gt.config.scalars = "numpy"
    assert {type(value) for value in gt.arange(3.0)} == {np.float64}


@settings(max_examples=60)
@given(
    shapes(max_dims=3, max_side=7),
    st.sampled_from([np.float32, np.int64, np.complex128]),
    st.fixed_dictionaries(
        {
            "threshold": st.integers(0, 40),
            "edgeitems": st.integers(0, 3),
            "linewidth": st.integers(20, 80),
            "precision": st.integers(1, 8),
        }
    ),
)
def test_printing_is_numpys(native, shape, dtype, options):
    a = sample(shape, dtype).T
    x = gt.asarray(a)
    with np.printoptions(**options):
        for show in (repr, str, format, np.array_repr, np.array_str, np.array2string):
            assert show(x) == show(a)
    assert np.array2string(x, separator=";", threshold=3) == np.array2string(a, separator=";", threshold=3)


def test_printing_downloads_only_the_corners(native):
    a = sample((600, 700))
    x = gt.asarray(a)
    with gt.profile() as profile:
        assert repr(x) == repr(a)
    assert profile.bytes_to_host == 36 * a.itemsize


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.5])
def test_filling_integers_with_a_float_scalar_raises_where_numpy_does(native, value):
    assert_same_as_numpy(lambda a, b: a.fill(b.max()), np.zeros(5, np.int32), np.array([value, 1.0]))


@pytest.mark.parametrize("value", [70000, 1j, 7])
def test_setting_one_flat_item_raises_where_numpy_does(native, value):
    assert_same_as_numpy(lambda a: a.flat.__setitem__(-1, value), np.zeros((2, 3), np.int16))
