"""Bad input through public names raises, or works as in NumPy. It never takes the interpreter down."""

import contextlib
import copy
import gc
import operator
import weakref

import numpy as np
import pytest
from interpreter import interpreter

import gputensor as gt
from gputensor import nn

USES = {
    "add": lambda x: x + 1,
    "add to": lambda x: operator.iadd(x, 1),
    "ufunc": lambda x: np.negative(x),
    "view": lambda x: x[...],
    "assign": lambda x: operator.setitem(x, ..., 1),
    "as a value": lambda x: operator.setitem(gt.ones(x.shape), ..., x),
    "copy": lambda x: x.copy(),
    "copy.copy": copy.copy,
    "flatten": lambda x: x.flatten(),
    "astype": lambda x: x.astype(np.float32),
    "sum": np.sum,
    "argmax": np.argmax,
    "dot": lambda x: np.dot(x, x),
    "where": lambda x: np.where(gt.ones(x.shape, bool), x, x),
    "stack": lambda x: np.stack([x, x]),
    "tolist": lambda x: x.tolist(),
    "download": lambda x: x.download(),
}
TOO_BIG = (ValueError, MemoryError, OverflowError)


@pytest.fixture(autouse=True, params=[1 << 16, 0], ids=["short ways", "pending"])
def _routing(request, _kernel_settings):
    gt.config.min_device_size, gt.config.fallback = request.param, "allow"
    with gt.use_device(interpreter()):
        yield


class Subclass(gt.TensorBuffer):
    pass


class Index:
    """The number 1, which does something first, once."""

    def __init__(self, action):
        self.actions = [action]

    def __index__(self):
        while self.actions:
            self.actions.pop()()
        return 1


@pytest.mark.parametrize("kind", [gt.TensorBuffer, Subclass])
def test_an_array_that_was_never_initialised_is_an_empty_value(kind):
    for use in USES.values():
        with contextlib.suppress(TypeError, ValueError):
            use(kind.__new__(kind))
    blank = kind.__new__(kind)
    assert blank.shape == () and not blank


def test_a_storage_that_was_never_initialised_holds_nothing():
    storage = gt.TensorStorage.__new__(gt.TensorStorage)
    assert storage.size == storage.nbytes == 0 and "TensorStorage" in repr(storage)
    for shape in ((), (0,), (4,)):
        with pytest.raises(gt.FreedBufferError):
            gt.TensorBuffer(storage, shape)


def test_a_storage_cannot_be_made_again_under_its_arrays():
    x = gt.arange(6.0)
    with pytest.raises(TypeError):
        x.storage.__init__(1)
    assert x.tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", USES)
def test_a_freed_array_raises(name):
    x = gt.arange(6.0)
    view = x[1:]
    x.free()
    for each in (x, view):
        with pytest.raises(gt.FreedBufferError):
            USES[name](each)


def test_a_freed_key_or_iterator_raises():
    x, indices, mask = gt.arange(6.0), gt.asarray([1, 0, 4]), gt.ones(6, bool)
    for key in (indices, mask):
        key.free()
        for use in (operator.getitem, lambda x, key: operator.setitem(x, key, 1)):
            with pytest.raises(gt.FreedBufferError):
                use(x, key)
    rows = iter(x.reshape(3, 2))
    next(rows)
    x.free()
    with pytest.raises(gt.FreedBufferError):
        next(rows)


@pytest.mark.parametrize("shape", [2**62, 2**63, 2**200, (2**31,) * 3, (2**39,) * 64, (2**32, 2**32), -2])
def test_a_huge_or_negative_shape_is_refused(native, shape):
    for make in (gt.zeros, gt.empty, gt.ones, gt.ones(4).reshape, lambda shape: gt.full(shape, 1.5)):
        if shape != -2 or make.__name__ != "reshape":  # NumPy takes any negative length for the unknown one
            with pytest.raises(TOO_BIG):
                make(shape)


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        ((5,), (1,), 0),
        ((2,), (-1,), 0),
        ((1,), (1,), 4),
        ((1,), (1,), -1),
        ((2,), (2**62,), 0),
        ((5,), (2**62,), 0),  # whose reach wraps around to 0
        ((2, 2), (2**63 - 1, -(2**63) + 1), 0),
        ((1,), (2**70,), 0),
        ((1,), (1,), 2**64),
        ((2**40, 2**40), (0, 0), 0),
        ((2, 2), (1,), 0),
    ],
)
def test_a_view_outside_its_storage_is_refused(shape, strides, offset):
    with pytest.raises(TOO_BIG):
        gt.TensorBuffer(gt.TensorStorage(4), shape, strides, offset)


def test_huge_slices_and_indices():
    a, x = np.arange(6.0), gt.arange(6.0)
    for n in (2**62, 2**63 - 1, -(2**63), 2**100):
        for key in (slice(None, None, n), slice(n, None), slice(-n, n, n)):
            assert x[key][key].tolist() == a[key][key].tolist()
        for use in (operator.getitem, lambda x, key: operator.setitem(x, key, 1)):
            with pytest.raises(IndexError):
                use(x, n)
            if n < 2**63:
                with pytest.raises(IndexError):
                    use(x, gt.asarray([0, n]))
    assert x.tolist() == a.tolist()


def test_64_axes_work_and_65_do_not():
    a = np.arange(6.0).reshape((1,) * 62 + (2, 3))
    x = gt.asarray(a)
    for use in (lambda x: x.T + 1, lambda x: x.sum(-1), lambda x: x[x > 2], lambda x: np.concatenate([x, x])):
        np.testing.assert_array_equal(use(x).download(), use(a), strict=True)
    for use in (
        lambda: x[None],
        lambda: x[(0,) * 65],
        lambda: x[(None,) * 500],
        lambda: x.reshape((1,) * 64 + (6,)),
        lambda: x.transpose((0,) * 64),
        lambda: np.stack([x, x]),
        lambda: gt.zeros((1,) * 65),
        lambda: gt.zeros((1,) * 500),
    ):
        with pytest.raises((IndexError, ValueError)):
            use()


@pytest.mark.parametrize(
    "use", [gt.array, nn.relu, lambda v: gt.ones(2) + v, lambda v: np.concatenate([gt.ones(2), v])]
)
def test_endless_lists_of_numbers_are_refused(use):
    circular, deep = [1.0], [1.0]
    circular.append(circular)
    for _ in range(20_000):
        deep = [deep]
    for value in (circular, deep):
        with pytest.raises((ValueError, RecursionError)):
            use(value)


def test_an_index_that_frees_the_array():
    for use in (lambda x, i: x[i:], lambda x, i: x[i], lambda x, i: operator.setitem(x, slice(i, None), 1)):
        x = gt.arange(6.0)
        with pytest.raises(gt.FreedBufferError):
            use(x, Index(x.free))


def test_an_index_that_shrinks_or_reshapes_the_array():
    x = gt.arange(600.0)
    assert x[Index(lambda: x.resize(3, refcheck=False)) :].tolist() == [1, 2]
    y = gt.arange(600.0)
    y[Index(lambda: y.resize(3, refcheck=False)) :] = 7
    assert y.tolist() == [0, 7, 7]
    z = gt.arange(6.0)
    assert z[Index(lambda: z.resize(3, 2)) :].tolist() == [[2, 3], [4, 5]]


def test_an_array_that_shrinks_ends_its_iterator():
    x = gt.ones((50, 2))
    rows = iter(x)
    next(rows)
    x.resize((2, 2), refcheck=False)
    assert [row.tolist() for row in rows] == [[1, 1]]


def test_a_subclass_works_and_is_collected():
    x = Subclass(gt.arange(6.0).storage, (6,))
    x.itself = x
    for use in USES.values():
        use(x)
    view, reference = x[1:].copy(), weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None and view.tolist() == [1] * 5


def test_methods_refuse_what_is_not_an_array():
    for name in ("sum", "copy", "reshape", "tolist", "fill", "__getitem__", "__iadd__", "__len__"):
        for args in ((), (None,), (np.ones(2), 1)):
            with pytest.raises(TypeError):
                getattr(gt.TensorBuffer, name)(*args)


def test_a_long_graph_is_dropped_without_recursion():
    gt.config.min_device_size = 1 << 16
    y = w = gt.ones(2, requires_grad=True)
    for _ in range(30_000):
        y = y + 1
    reference = weakref.ref(y)
    del y
    assert reference() is None and w.grad is None


def test_a_container_that_holds_itself_and_an_array():
    x, endless, table = gt.arange(6.0), [], {}
    endless += [endless, x]
    table |= {"self": table, "array": x}
    for use in (lambda: x + endless, lambda: np.isin(x, endless), lambda: np.sum(x, axis=table)):
        with pytest.raises((ValueError, TypeError, RecursionError)):
            use()
    with pytest.raises((ValueError, RecursionError)):
        x[:] = endless


def test_an_index_that_reshapes_the_array_every_time():
    x = gt.arange(6.0)

    class Restless:
        def __index__(self):
            x.shape = (2, 3) if x.ndim == 1 else (6,)
            return 0

    with contextlib.suppress(IndexError, ValueError):
        x[Restless() :] = x[Restless() :].sum()
    assert x.size == 6


def test_an_array_cannot_be_a_label():
    with pytest.raises(TypeError, match="cannot be an array"):
        gt.ones(2).label = gt.ones(2)
