"""Small arrays at the default settings: the engine's short ways give NumPy's bits, layouts and complaints."""

import itertools
import operator
import warnings

import numpy as np
import pytest
from support import put, sample

import gputensor as gt
from gputensor.core.dtypes import DTYPES

LAYOUTS = {
    "line": lambda a: a[:19],
    "stepped": lambda a: a[1:39:2],
    "backwards": lambda a: a[18::-1],
    "matrix": lambda a: a[:20].reshape(4, 5),
    "transposed": lambda a: a[:20].reshape(5, 4).T,
    "gaps": lambda a: a[:40].reshape(4, 10)[::-1, ::2],
    "row": lambda a: a[7:12],
    "column": lambda a: a[:4].reshape(4, 1),
    "shuffled": lambda a: a[:40].reshape(5, 2, 4).transpose(1, 2, 0),
    "0-d": lambda a: a[3, ...],
    "scalar": lambda a: a[5],
    "empty": lambda a: a[:0].reshape(0, 5),
}
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
BINARY = [*ARITHMETIC, operator.pow, operator.lshift, operator.and_, operator.xor, operator.lt, operator.eq]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv, operator.ior]
NUMBERS = [0, 2, -1, 255, 300, 2**31, 2**53 + 1, 2**63, 2**70, 0.5, -0.0, 1e300, 1e-50, np.nan, 2j, True]
SCALARS = [np.int8(3), np.uint64(2**63), np.float32(0.1), np.float64(1e300)]
SPECIAL = np.array([0, -0.0, 1, -2.5, 0.5, 1e308, -1e308, 5e-324, np.inf, -np.inf, np.nan])
UFUNCS = [np.sqrt, np.exp, np.log, np.sin, np.tanh, np.sign, np.rint, np.isnan, np.reciprocal, np.square]


@pytest.fixture(autouse=True)
def _default_routing(_kernel_settings, native):
    gt.config.min_device_size, gt.config.fallback = 1 << 16, "allow"
    with gt.profile() as profile:
        yield
    assert not (profile.launches or profile.bytes_to_device)


def described(value):
    """All that can be told about a result, short of which NaN it holds."""
    if isinstance(value, (tuple, list)):
        return [described(each) for each in value]
    if isinstance(value, gt.TensorBuffer):
        is_scalar, values = value._scalar, np.array(value.download())
    elif isinstance(value, (np.ndarray, np.generic)):
        is_scalar, values = isinstance(value, np.generic), np.array(value)
    else:
        return repr(value)
    if values.dtype.kind in "fc":
        values[values != values] = np.nan
    strides = [step for step, n in zip(value.strides, value.shape, strict=True) if n > 1 and value.size]
    return is_scalar, value.shape, value.dtype, strides, values.tobytes()


def outcome(function, operands):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*operands)
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            result = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return described(result), [(each.category, str(each.message)) for each in caught], described(operands)


def assert_same(function, *arrays, case=None):
    """The result or error, the warnings, and what becomes of the operands all agree."""
    assert outcome(function, put(arrays)) == outcome(function, [each.copy() for each in arrays]), case


def assert_same_on_views(function, views, *arrays):
    """`assert_same` for a view of each array, which is named in `LAYOUTS`."""

    def on_views(*wholes):
        return function(*[LAYOUTS[name](whole) for name, whole in zip(views, wholes, strict=True)])

    assert_same(on_views, *arrays, case=(views, [each.dtype for each in arrays]))


def named(function):
    return getattr(function, "__name__", None)


@pytest.mark.parametrize("function", [*BINARY, *IN_PLACE], ids=named)
def test_operators_on_each_pair_of_dtypes(function):
    for first, second in itertools.product(DTYPES, repeat=2):
        assert_same(function, sample(19, first), sample(19, second, 1), case=(first, second))


@pytest.mark.parametrize("function", [*ARITHMETIC, operator.ge, operator.isub, np.arctan2], ids=named)
def test_each_pair_of_layouts(function):
    for views in itertools.product(LAYOUTS, repeat=2):
        for first, second in ("dd", "fd", "li"):
            assert_same_on_views(function, views, sample(40, first), sample(40, second, 1))


@pytest.mark.parametrize("function", BINARY, ids=named)
def test_numbers_on_either_side(function):
    for dtype, number in itertools.product(DTYPES, NUMBERS + SCALARS):
        a = sample(9, dtype)
        assert_same(lambda x, n=number: function(x, n), a, case=(dtype, number))
        assert_same(lambda x, n=number: function(n, x), a, case=(number, dtype))


@pytest.mark.parametrize("function", [*ARITHMETIC, operator.pow, operator.le], ids=named)
def test_scalars_overflow_and_warn_as_numpy_scalars_do(function):
    integers = np.array([0, -1, 3, 2**31, 2**62, -(2**63)])
    for a in (SPECIAL, integers, np.array([0, 3, 127, -128], np.int8)):
        for i, j in itertools.product(range(len(a)), repeat=2):
            assert_same(lambda x, i=i, j=j: function(x[i], x[j]), a, case=(a[i], a[j]))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=named)
def test_ufuncs_of_one_operand(ufunc):
    for name, dtype in itertools.product(LAYOUTS, DTYPES):
        assert_same_on_views(ufunc, [name], sample(40, dtype))
    assert_same(ufunc, SPECIAL)
    assert_same(lambda x: ufunc(x, out=x) is x, SPECIAL)


@pytest.mark.parametrize("mode", ["raise", "ignore", "warn"])
@pytest.mark.parametrize("function", [*ARITHMETIC, operator.imul, operator.matmul, np.dot], ids=named)
def test_errstate_is_obeyed(function, mode):
    with np.errstate(all=mode):
        for value in SPECIAL:
            assert_same(function, SPECIAL[:8], np.full(8, value), case=value)


def test_an_earlier_error_is_not_reported_again():
    x = gt.asarray([1.0, 2.0])
    with np.errstate(all="ignore"):
        x / 0
    with np.errstate(all="raise"):
        assert (x + 1).tolist() == [2, 3] and x.sum() == 3


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.add(x[:-1], x[1:], out=x[1:]),
        lambda x: np.subtract(x[1:], x[:-1], out=x[:-1]),
        lambda x: np.negative(x, out=x[::-1]),
        lambda x: operator.iadd(x, x[::-1]),
        lambda x: operator.imul(x, x[3:4]),
        lambda x: operator.isub(x.reshape(4, 4), x.reshape(4, 4).T),
        lambda x: operator.isub(x.reshape(4, 4), x[4:8]),
        lambda x: operator.setitem(x, slice(1, None), x[:-1]),
        lambda x: operator.setitem(x, ..., x[::-1]),
        lambda x: operator.setitem(x.reshape(4, 4), ..., x.reshape(4, 4).T),
    ],
)
def test_an_overlapping_write_reads_the_old_values(write):
    for dtype in (np.int64, np.float32, np.float64):
        assert_same(write, sample(16, dtype), case=dtype)


KEYS = [
    *(0, -1, 4, -5, 2**62, np.int8(1), np.uint64(2), 1.0, True, None, ..., (), [1, 1, 0], [9]),
    *(slice(None), slice(1, 99), slice(None, None, -2), slice(3, 1), slice(0, 1, 0), slice(-(2**70), 2**70)),
    *(
        (slice(None), [0, 0]),
        (..., [1], None),
        (slice(1), range(2)),
        ([0, 1], [[0], [1]]),
        (slice(0, 1, 0), [0]),
    ),
    *((1, 2), (-1, -1), (1, 9), (..., 0), (0, ..., 0), (..., ...), (None, 1, None), (0, 0, 0, 0)),
]


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_plain_keys(key):
    def is_view(x):
        return np.shares_memory(x[key], x)

    for name in [name for name in LAYOUTS if name != "scalar"]:
        for function in (lambda x: x[key], is_view, lambda x: operator.setitem(x, key, 7)):
            assert_same_on_views(function, [name], sample(40, np.float64))


@pytest.mark.parametrize("key", [2, slice(1, 4), ...], ids=repr)
def test_assigned_values_are_cast_or_refused(key):
    for dtype, value in itertools.product(DTYPES, [*NUMBERS, *SCALARS, [1, 2, 3], "x"]):
        assert_same(lambda x, v=value: operator.setitem(x, key, v), sample(6, dtype), case=(dtype, value))
    for first, second in itertools.product(DTYPES, repeat=2):
        a, b = sample(6, first), abs(sample(6, second, 1))
        assert_same(lambda x, y: operator.setitem(x, key, y[key]), a, b, case=(first, second))


@pytest.mark.parametrize("indices", [[], [3, 0, 3], [-4, -1], [0, 4], [1, -5], [2, 19]], ids=repr)
def test_arrays_of_indices(indices):
    for name, kind in itertools.product(("line", "backwards", "matrix", "transposed", "column"), "lib"):
        view, a, key = LAYOUTS[name], sample(40, np.float32), np.array(indices, kind)
        assert_same(lambda x, i, v=view: v(x)[i], a, key, case=(name, kind))
        assert_same(lambda x, i, v=view: operator.setitem(v(x), i, 2.5), a, key, case=(name, kind))
        assert_same(lambda x, i, v=view: operator.setitem(v(x), i, v(x)[i[::-1]] + 1), a, key)


@pytest.mark.parametrize("dtype", ["?", "h", "f", "d", "D"])
def test_masks_with_runs_of_every_length(dtype):
    a, b = sample(40, dtype), sample(40, dtype, 1)
    for start, stop in itertools.product((0, 3, 8), range(41)):
        mask = np.zeros(40, bool)
        mask[start:stop] = True
        assert_same(lambda x, m: (x[m], x[::-1][m], x.reshape(5, 8)[m.reshape(5, 8)]), a, mask)
        assert_same(lambda x, y, m: operator.setitem(x, m, y[m]), a, b, mask)
        assert_same(lambda x, m: operator.setitem(x, m, 1), a, mask)
    assert_same(lambda x, m: x[m[1:]], a, mask)
    assert_same(lambda x, y, m: operator.setitem(x, m, y[:3]), a, b, mask)


@pytest.mark.parametrize(
    "function",
    [
        *(np.sum, np.mean, np.max, np.min, np.any, np.all, np.argmax, np.argmin),
        *(np.copy, np.ravel, np.flip, np.transpose, np.zeros_like, np.ones_like, operator.neg, abs),
        *(np.linalg.norm, np.diff, np.real, np.imag, np.round, np.trace, np.add.reduce),
        lambda x: np.clip(x, 0, 1),
        lambda x: np.add(x, x, where=x != 0, out=np.ones_like(x)),
        lambda x: np.multiply(x, 2, dtype=complex),
        *map(operator.methodcaller, ("copy", "flatten", "tolist", "sum", "transpose")),
        *(operator.methodcaller("reshape", shape) for shape in (-1, (2, -1), (-1, -1), (5, 4), (0, -1), ())),
        *(operator.methodcaller("astype", dtype) for dtype in (bool, np.int64, np.float32, float, complex)),
    ],
    ids=lambda function: named(function) or repr(function),
)
def test_functions_of_one_array(function):
    for name, dtype in itertools.product(LAYOUTS, DTYPES):
        assert_same_on_views(function, [name], sample(40, dtype))
    for a in (SPECIAL, SPECIAL[:6], np.full(3, -0.0), np.full(4, 1e308), sample(5000)):
        assert_same(function, a, case=a)


@pytest.mark.parametrize(
    "function",
    [
        np.dot,
        operator.matmul,
        np.append,
        np.multiply.outer,
        np.outer,
        lambda x, y: x @ y.T,
        lambda x, y: np.concatenate([x, y]),
        lambda x, y: np.stack([x, y]),
        lambda x, y: np.hstack((x, y)),
        lambda x, y: np.vstack((x, y)),
        lambda x, y: np.where(x > 0, x, y),
        lambda x, y: (np.where(x > 0, y, 0), np.where(x > 0, 0.1, y)),
    ],
)
def test_functions_of_two_arrays(function):
    for views in itertools.product(LAYOUTS, [name for name in LAYOUTS if name != "scalar"]):
        for first, second in ("dd", "ff", "ld"):
            assert_same_on_views(function, views, sample(40, first), sample(40, second, 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, dtype: xp.zeros((2, 3), dtype),
        lambda xp, dtype: xp.ones(5, dtype=dtype),
        lambda xp, dtype: xp.ones((), dtype),
        lambda xp, dtype: xp.zeros((2, 0), dtype),
        lambda xp, dtype: xp.zeros(-1, dtype),
        lambda xp, dtype: xp.full(3, 2, dtype),
        lambda xp, dtype: xp.full((2, 2), -0.0, dtype),
        lambda xp, dtype: xp.full(3, 1.5, dtype),
        lambda xp, dtype: (xp.arange(5), xp.arange(0), xp.arange(-1), xp.full(2, 7), xp.full(2, 7.0)),
        lambda xp, dtype: xp.array([[1, 2], [3, 0]], dtype),
        lambda xp, dtype: xp.array([xp.ones(2), xp.zeros(2)], dtype),
        lambda xp, dtype: xp.asarray([xp.ones(2)[0], 2.5], dtype),
        lambda xp, dtype: xp.array([[1, 2], [3]], dtype),
        lambda xp, dtype: [
            xp.array(x) for x in ([1, -2], (1, 0.5), [np.float64(2), 2**53 + 1], [1, True], [])
        ],
        lambda xp, dtype: [xp.array(x) for x in ([2**63, 1], [-(2**63), 2**63 - 1], [2**63, 0.5], [-0.0])],
    ],
)
def test_creation(make):
    for dtype in (None, bool, int, float, np.float32, *DTYPES):
        assert outcome(make, [gt, dtype])[:2] == outcome(make, [np, dtype])[:2], dtype


def test_a_read_only_array_is_not_written():
    def written(write):
        return lambda x: write(np.broadcast_to(x, x.shape))

    for write in (
        lambda x: operator.iadd(x, 1),
        lambda x: np.sqrt(x, out=x),
        lambda x: operator.setitem(x, 0, 1),
        lambda x: operator.setitem(x[1:], ..., 1),
        lambda x: operator.setitem(x, x > 0, 1),
        lambda x: x.fill(1),
    ):
        assert_same(written(write), sample(6))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("shape", [None, (), (1,), (1, 1)], ids=str)
def test_products_of_one_complex_number_round_as_numpys_do(dtype, shape):
    def products(z):
        results, out = [], z[0, ...].reshape(shape or ()).copy()
        for k in range(len(z) - 1):
            a, b = (z[n] if shape is None else z[n, ...].reshape(shape) for n in (k, k + 1))
            results += [a**2, np.multiply(a, b), a * b, a * b.astype("c8"), a * z[k : k + 1], abs(a)]
            results += [np.multiply(a, b, out=out).copy(), operator.imul(a.copy(), b)]
            results += [operator.ipow(a.copy(), 2), z.dtype.type(a.item()) * b]
        return results

    assert_same(products, sample(30, dtype))
