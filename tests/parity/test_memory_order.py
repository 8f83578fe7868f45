"""Results have their axes stored in NumPy's order, which `flags`, `ravel("K")` and `tobytes("A")` show."""

import numpy as np
import pytest
from support import put, sample

import gputensor as gt

ROWS = np.array([2, 0, 2])
GRID = np.array([[0, 2, 1], [1, 1, 0]])
KEYS = [
    np.s_[ROWS],
    np.s_[:, ROWS],
    np.s_[..., ROWS],
    np.s_[ROWS, :, ROWS],
    np.s_[:, ROWS, ROWS],
    np.s_[ROWS[:1], ::-1],
    np.s_[:, ROWS[:1]],
    np.s_[None, GRID],
    np.s_[GRID.T],
    np.s_[:, GRID.T, 1],
    np.s_[GRID.T, GRID.T, ROWS[:, None]],
    np.s_[ROWS > 0],
    np.s_[:, np.array([True, False, True, True])],
    np.s_[ROWS > 0, :, GRID.T],
]


@pytest.fixture(autouse=True, params=[0, 1 << 16], ids=["device", "numpy"])
def _threshold(request, _kernel_settings):
    gt.config.min_device_size = request.param


def assert_stored_alike(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    assert [s for s, n in zip(got.strides, got.shape, strict=True) if n > 1] == [
        s for s, n in zip(want.strides, want.shape, strict=True) if n > 1
    ]


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)], ids=str)
@pytest.mark.parametrize("number", range(len(KEYS)))
def test_indexing(number, axes):
    values = sample((3, 4, 5)).transpose(axes).copy().transpose(np.argsort(axes))
    assert_stored_alike(put(values)[put(KEYS[number])], values[KEYS[number]])


def test_a_gradient_passes_through_a_reordered_result():
    weights = sample((3, 3, 5))
    want = np.zeros((3, 4, 5), np.float32)
    np.add.at(want, np.s_[:, ROWS], weights)
    got = gt.grad(lambda x: (x[:, ROWS] * weights).sum())(put(np.asfortranarray(sample((3, 4, 5)))))
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("side", [3, 400])
@pytest.mark.parametrize("orders", ["CC", "FF", "CF"])
@pytest.mark.parametrize(
    "arrange",
    [lambda a, b: a, lambda a, b: [a, b], lambda a, b: [[a, b], [b, a]], lambda a, b: [[a[1:]], [b[:1]]]],
    ids=["alone", "row", "square", "slices"],
)
def test_block(arrange, orders, side):
    parts = [sample((side, side), seed=seed).copy(order) for seed, order in enumerate(orders)]
    assert_stored_alike(np.block(arrange(*put(parts))), np.block(arrange(*parts)))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[2:], np.s_[:, 2:], np.s_[:1]], ids=str)
@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_pad(part, mode):
    values = sample((5, 6)).T
    assert_stored_alike(np.pad(put(values)[part], 1, mode), np.pad(values[part], 1, mode))
