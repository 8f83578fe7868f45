"""A bool is true if its byte is not 0. Pillow's 1-bit images store 255."""

import numpy as np
import pytest
from support import assert_equal, put, sample

import gputensor as gt

CLEAN = sample((40, 33), bool)
ODD = (CLEAN * np.random.default_rng(0).choice(np.uint8([1, 2, 128, 255]), CLEAN.shape)).view(bool)


def updated(ufunc):
    def update(m):
        ufunc.at(m, (np.arange(33), np.arange(33)), m[-1].copy())
        return m

    return update


CALLS = {
    "sum": lambda m: (m.sum(), m.sum(0), m.mean(1), np.count_nonzero(m)),
    "logic": lambda m: (~m, m & m[::-1], m ^ m[::-1], m == m[::-1], m < m[::-1], m * m[::-1]),
    "casts": lambda m: (m * 1.5, m.T.astype(np.uint8, "C")),
    "masks": lambda m: (np.nonzero(~m), np.cumsum(m)[m.ravel()]),
    "extremes": lambda m: (m.argmax(1), m.argmin(0), m[:, :2].all(1), np.logical_xor.reduce(m, 1)),
    "gathers": lambda m: (m[[3, 1]] + 0, m[[3, 1], [0, 2]] + 0, m[m].sum()),
    "sorts": lambda m: (np.argsort(m, kind="stable"), np.argsort(m, None, kind="stable"), np.sort(m) + 0),
    "partition": lambda m: np.partition(m, 15)[:, 15] + 0,
    "search": lambda m: np.searchsorted(m[0][np.argsort(m[0])], m),
    "unique": lambda m: (np.unique(m, return_counts=True), np.unique(m[:, :3], return_counts=True, axis=0)),
    "products": lambda m: (m[:, :2] @ m[:2], np.convolve(m[0], m[1, :2])),
    "counts": lambda m: (np.bincount(m[0]), np.isin(m, m[0])),
    "bits": lambda m: np.packbits(m[:, :32].reshape(-1)),
    "all bits": np.packbits,
    "and.at": updated(np.bitwise_and),
    "xor.at": updated(np.bitwise_xor),
}


@pytest.mark.parametrize("name", CALLS)
def test_any_byte_is_true(cl_device, name):
    got = CALLS[name](put(ODD))
    assert_equal(got, CALLS[name](CLEAN.copy()))


def test_a_view_of_bytes(native):
    bytes_ = gt.asarray(ODD.view(np.uint8))
    assert int((bytes_ * 2).view(bool).sum()) == np.count_nonzero(ODD.view(np.uint8) * 2)
    assert_equal(bytes_.view(bool).view(np.uint8), ODD.view(np.uint8))
    assert_equal(gt.topk(bytes_.view(bool), 5).indices, np.argsort(~CLEAN, kind="stable")[:, :5])
