"""Each primitive on more elements than an unsigned 32-bit index can count, with marks on both sides."""

import numpy as np
import pytest

import gputensor as gt

pytestmark = pytest.mark.large

COLUMNS = 1 << 16
SIZE = (1 << 32) + 3 * COLUMNS
MARKS = {5: 1, (1 << 31) + 7: 2, (1 << 32) - 1: 3, (1 << 32) + 5: 9, SIZE - 1: 4}
PLACES, VALUES = list(MARKS), list(MARKS.values())


@pytest.fixture
def x(native):
    array = gt.zeros(SIZE, np.uint8)
    for place, value in MARKS.items():
        array[place] = value
    with gt.profile() as p:
        yield array
    assert p.launches
    del array
    gt.memory_pool().release()


def test_formulas_and_reductions(x):
    y = x[::-1] * 2 + 1
    gt.synchronize(y)
    assert (y.sum(), y.argmax(), x.argmax()) == (SIZE + 2 * sum(VALUES), SIZE - 1 - PLACES[3], PLACES[3])
    assert x.reshape(-1, COLUMNS).sum(0)[[5, 7, -1]].tolist() == [10, 2, 7]
    assert x.reshape(-1, COLUMNS).max(1)[-4:].tolist() == [3, 9, 0, 4]


def test_transposes_and_joins(x):
    turned = x.reshape(-1, COLUMNS).T.copy()
    assert [turned[place % COLUMNS, place // COLUMNS] for place in PLACES] == VALUES
    assert np.roll(x, 10)[[9, PLACES[3] + 10]].tolist() == [4, 9]


def test_gathers_scatters_and_masks(x):
    assert x[gt.asarray(PLACES)].tolist() == x[x > 0].tolist() == VALUES
    assert np.flatnonzero(x).tolist() == PLACES
    x[gt.asarray(PLACES)] = 7
    np.add.at(x, [PLACES[3]] * 2, 1)
    assert (x[PLACES[3]], x[5], x.sum()) == (9, 7, 37)
    assert np.bincount(x)[[0, 7, 9]].tolist() == [SIZE - 5, 4, 1]


def test_scans(x):
    assert np.cumsum(x, dtype=np.uint8)[gt.asarray(PLACES)].tolist() == np.cumsum(VALUES).tolist()


def test_selections_and_sorts(x):
    assert gt.topk(x, 3).indices.tolist() == [PLACES[3], PLACES[4], PLACES[2]]
    ordered = np.sort(x)
    assert ordered[-6:].tolist() == [0, *sorted(VALUES)]
    assert np.searchsorted(ordered, np.uint8(1)) == SIZE - 5


def test_products_and_convolutions(x):
    assert (x.reshape(-1, COLUMNS) @ gt.ones(COLUMNS, np.uint8))[-4:].tolist() == [3, 9, 0, 4]
    assert np.convolve(x, np.uint8([1, 2]))[PLACES[3] :][:3].tolist() == [9, 18, 0]


def test_transfers_and_random_numbers(x):
    assert np.asarray(x)[PLACES].tolist() == VALUES
    drawn = gt.random.DeviceGenerator(0).integers(0, 256, SIZE, np.uint8)
    assert not np.array_equal(drawn[:COLUMNS], drawn[1 << 32 :][:COLUMNS])
    assert abs(drawn[1 << 32 :].mean() - 127.5) < 1


def test_fourier_transforms(x):
    spectra = np.fft.rfft(x.reshape(-1, 256).astype(np.float32))
    assert spectra[[place // 256 for place in PLACES], 0].tolist() == VALUES
