"""The functions that take, put and make indices, against NumPy."""

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, put, sample

INDEX = np.array([[2, -1], [0, 2]])
WILD = np.array([-9, -1, 3, 40])
ALONG = np.argsort(sample((3, 4), seed=3), axis=1)[:, :2]

# Each takes a transposed (3, 4) array, and `on`, which places an ndarray beside it.
CALLS = {
    "take": lambda x, on: np.take(x, on(INDEX)),
    "take, axis": lambda x, on: np.take(x, on(INDEX), axis=-1),
    "take, scalar": lambda x, on: np.take(x, 5),
    "take, booleans": lambda x, on: np.take(x, on(INDEX > 0)),
    "take, wrap": lambda x, on: np.take(x, on(WILD), 0, mode="wrap"),
    "take, clip": lambda x, on: np.take(x, on(WILD), mode="clip"),
    "take, out": lambda x, on: np.take(x, [1, 0], 0, on(np.zeros((2, 4), "f4"))),
    "take, wider out": lambda x, on: np.take(x, [1, 0], 0, on(np.zeros((2, 4)))),
    "take, integer out": lambda x, on: np.take(x, [1, 0], 0, on(np.zeros((2, 4), "i2"))),
    "take, out of range": lambda x, on: np.take(x, on(WILD)),
    "take, floats": lambda x, on: np.take(x, on(np.ones(2))),
    "take, bad mode": lambda x, on: np.take(x, [0], mode="nearest"),
    "take, bad axis": lambda x, on: np.take(x, [0], 2),
    "take, from nothing": lambda x, on: np.take(x[:0], [0], 0, mode="wrap"),
    "take, empty rows": lambda x, on: np.take(x[:0], [9], 1),
    "take_along_axis": lambda x, on: np.take_along_axis(x, on(ALONG), 1),
    "take_along_axis, broadcast": lambda x, on: np.take_along_axis(x, on(INDEX[:, :1]), 0),
    "take_along_axis, flat": lambda x, on: np.take_along_axis(x, on(INDEX[0]), None),
    "take_along_axis, rank": lambda x, on: np.take_along_axis(x, on(INDEX[0]), 0),
    "take_along_axis, out of range": lambda x, on: np.take_along_axis(x, on(ALONG + 3), 1),
    "put_along_axis": lambda x, on: np.put_along_axis(x, on(ALONG), on(sample((3, 2))), 1),
    "put": lambda x, on: np.put(x, on(INDEX), [7, 8, 9]),
    "put, clip": lambda x, on: np.put(x, on(WILD), on(np.arange(9)), "clip"),
    "put, no values": lambda x, on: np.put(x, [0], []),
    "put, into a list": lambda x, on: np.put([0], on(INDEX), x),
    "putmask": lambda x, on: np.putmask(x, x > 0, [1, 2, 3, 4, 5]),
    "putmask, itself": lambda x, on: np.putmask(x, x > 0, x[::-1] * 2),
    "putmask, size": lambda x, on: np.putmask(x, [True], 1),
    "putmask, unsafe": lambda x, on: np.putmask(x, x > 0, on(np.ones(2))),
    "place": lambda x, on: np.place(x, x > 0, [1, 2]),
    "place, one value": lambda x, on: np.place(x, x > 0, 4),
    "place, no values": lambda x, on: np.place(x, x > 0, []),
    "fill_diagonal": lambda x, on: np.fill_diagonal(x, [5, 6]),
    "fill_diagonal, wrap": lambda x, on: np.fill_diagonal(x.T[:, :2], [5, 6, 7], wrap=True),
    "fill_diagonal, 1-D": lambda x, on: np.fill_diagonal(x[0], 1),
    "nonzero": lambda x, on: np.nonzero(x * (x > 0)),
    "nonzero, empty": lambda x, on: np.nonzero(x[:0]),
    "nonzero, 0-D": lambda x, on: np.nonzero(x[0, 0, ...]),
    "flatnonzero": lambda x, on: np.flatnonzero(on(np.array([0, 1j, np.nan, -0.0]))),
    "argwhere": lambda x, on: np.argwhere(x > 0),
    "argwhere, 0-D": lambda x, on: np.argwhere(x[0, 0, ...]),
    "compress": lambda x, on: np.compress(on(np.array([1, 0, 2])), x, axis=1),
    "compress, too long": lambda x, on: np.compress([0, 1, 0, 1], x, axis=0),
    "compress, 2-D": lambda x, on: np.compress(x > 0, x),
    "extract": lambda x, on: np.extract(x > 0, x),
    "choose": lambda x, on: np.choose(on(ALONG[:, :1]), [x, 1, x[0], 2.5]),
    "choose, one": lambda x, on: np.choose(on(WILD * 0), [x]),
    "choose, array": lambda x, on: np.choose(on(WILD), x, mode="wrap"),
    "choose, many": lambda x, on: np.choose(on(WILD), [x, *range(11)], mode="clip"),
    "choose, out of range": lambda x, on: np.choose(on(INDEX[0]), [x[0, 0]] * 3),
    "ix_": lambda x, on: np.ix_(x[:, 0] > 0, on(INDEX[0]), [1]),
    "ravel_multi_index": lambda x, on: np.ravel_multi_index(on(ALONG.T), (4, 5), order="F"),
    "ravel_multi_index, modes": lambda x, on: np.ravel_multi_index((on(WILD), 7), (4, 5), ("wrap", "clip")),
    "ravel_multi_index, outside": lambda x, on: np.ravel_multi_index((on(INDEX), 0), (4, 5)),
    "unravel_index": lambda x, on: np.unravel_index(on(ALONG * 7), (2, 3, 4), "F"),
    "unravel_index, scalar": lambda x, on: np.unravel_index(np.argmax(x), x.shape),
    "unravel_index, outside": lambda x, on: np.unravel_index(on(INDEX), (2, 3)),
    "diag_indices_from": lambda x, on: np.diag_indices_from(x[:, 1:]),
    "diag_indices_from, oblong": lambda x, on: np.diag_indices_from(x),
    "tril_indices_from": lambda x, on: np.tril_indices_from(x, -1),
    "triu_indices_from": lambda x, on: np.triu_indices_from(x, 1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_matches_numpy(native, call):
    assert_same_as_numpy(lambda x: call(x, np.array if type(x) is np.ndarray else put), sample((4, 3)).T)


def test_a_bad_index_writes_nothing(native):
    x = put(np.zeros(4))
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4"):
        np.put(x, put(np.array([0, 4])), 1)
    assert_equal(x, np.zeros(4))


def test_an_ndarray_is_changed_in_place(native):
    x = np.zeros(3)
    np.put(x, put(np.array([2])), 5)
    np.add.at(x, put(np.array([0, 0])), 1)
    assert x.tolist() == [2, 0, 5]
