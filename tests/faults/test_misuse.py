"""Bad indices, freed memory, and devices that do not exist."""

import pickle

import numpy as np
import pytest
from support import assert_equal, sample

import gputensor as gt

A = sample((20, 10))
BAD = np.array([0, 3, 500, 4])
WRITES = {
    "an integer": lambda x, i: x.__setitem__(20, 1),
    "rows": lambda x, i: x.__setitem__(i, 1),
    "the second of two arrays": lambda x, i: x.__setitem__((i % 20, -i), 1),
    "an update": lambda x, i: x.__setitem__(i, x[i] + 1),
    "a mask of the wrong length": lambda x, i: x.__setitem__(i > 0, 1),
    "put": lambda x, i: np.put(x, i, 1),
    "flat": lambda x, i: x.flat.__setitem__(i, 1),
    "put_along_axis": lambda x, i: np.put_along_axis(x, i[None], 1, axis=1),
    "add.at": lambda x, i: np.add.at(x, i, 1),
    "take into": lambda x, i: np.take(x[10:], i, axis=0, out=x[:4]),
}


@pytest.mark.parametrize("limit", [0, 1000])
@pytest.mark.parametrize("where", ["host", "native"])
@pytest.mark.parametrize("name", WRITES)
def test_a_bad_index_writes_nothing(native, name, where, limit):
    gt.config.min_device_size = limit
    with gt.use_device(native if where == "native" else where):
        x = gt.asarray(A)
        earlier = x + 1
        for index in (BAD, gt.asarray(BAD), gt.asarray(BAD) + 0):
            with pytest.raises(IndexError):
                WRITES[name](x, index)
            assert_equal([x, earlier], [A, A + 1])


USES = [
    np.asarray,
    np.sum,
    np.sort,
    np.cumsum,
    np.fft.fft,
    np.nonzero,
    np.linalg.svd,
    pickle.dumps,
    list,
    gt.synchronize,
    lambda x: x + 1,
    lambda x: x @ x.T,
    lambda x: x[0],
    lambda x: x[[0, 1]],
    lambda x: x.__iadd__(1),
    lambda x: x.fill(0),
    lambda x: x.upload(np.zeros(x.shape)),
    lambda x: x.buffer,
    lambda x: x.to_device("host").copy(),
    lambda x: np.concatenate([x, x]),
    lambda x: gt.ones(x.shape).__setitem__(..., x),
]


@pytest.mark.parametrize("limit", [0, 1000])
@pytest.mark.parametrize("pending", [False, True])
@pytest.mark.parametrize("device", ["host", "native"], indirect=True)
def test_freed_memory_raises_and_earlier_values_stay_right(device, limit, pending):
    gt.config.min_device_size, gt.config.fallback = limit, "allow"
    x = gt.asarray(A) + 0 if pending else gt.asarray(A)
    view, earlier = x[2:], [x * 2, x[3, 4], x.max(axis=1), x[[1, 5]]]
    x.free()
    successor = gt.asarray(-A)  # which takes the same buffer
    for use in USES:
        for freed in (x, view):
            with pytest.raises(gt.FreedBufferError):
                use(freed)
    assert_equal([*earlier, successor], [A * 2, A[3, 4], A.max(axis=1), A[[1, 5]], -A])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tpu", "unknown device 'tpu'; expected"),
        ("opencl:-1", "unknown device"),
        ("", "unknown device"),
        (3, "unknown device 3"),
        ("opencl:99", "cannot use device 'opencl:99'"),
    ],
)
def test_a_device_that_does_not_exist_is_named(name, message):
    x = gt.arange(3)
    for use in (lambda: gt.ones(3, device=name), lambda: x.to_device(name), gt.use_device(name).__enter__):
        with pytest.raises(gt.DeviceError, match=message):
            use()
    assert x.tolist() == [0, 1, 2]
