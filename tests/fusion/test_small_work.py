"""Work that takes few launches or none: writes to pending values, and small work on a large array."""

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, make_device, put, sample

import gputensor as gt

N = 1 << 17


def accumulate(x):
    total = x * 2
    for k in range(5):
        total += x * k
        total[...] = total * total / 100
    total.T[...] -= 1
    return total


def test_a_chain_of_writes_to_a_pending_value_is_one_launch(cl_device):
    assert assert_same_as_numpy(accumulate, sample((5, 7))).launches == 1


def kept_between_writes(x):
    total = x + 1
    row, before = total[0], total * 2
    total += x
    middle = total - 1
    total *= middle
    x[...] = 0
    total[...] = total[::-1] + before
    return total, row, before, middle


def test_readers_and_views_of_a_rewritten_value_stay_right(cl_device):
    assert_same_as_numpy(kept_between_writes, sample((5, 7)))


def test_a_long_chain_of_writes_is_cut_into_few_kernels(native):
    x = put(sample(9, np.int64))
    total = np.zeros_like(x)
    with gt.profile() as profile:
        for k in range(300):
            total += x * k
        assert_equal(total, sample(9, np.int64) * sum(range(300)))
    assert profile.compiles <= 4


SMALL_WORK = {
    "interp": lambda x, mask: np.interp(0.3, x, x),
    "searchsorted": lambda x, mask: np.searchsorted(x, [0.25, 0.5]),
    "take": lambda x, mask: np.take(x, [1, 5, 9]),
    "add.at": lambda x, mask: np.add.at(x, [1, 1], 0.0),
    "any": lambda x, mask: mask.any(),
    "argmax": lambda x, mask: np.argmax(mask),
}


@pytest.mark.parametrize("variant", ["native", "gpu-shaped"])
@pytest.mark.parametrize("name", SMALL_WORK)
def test_repeated_small_work_on_a_large_array_ends_up_in_numpy(name, variant):
    gt.config.min_device_size = 1 << 16
    a, work = np.linspace(0, 1, N), SMALL_WORK[name]
    x, mask = put([a, a > 0.5], make_device(variant))
    for _ in range(150):
        work(x, mask)
    with gt.profile() as profile:
        got = work(x, mask)
    assert_equal(got, work(a, a > 0.5))
    assert profile.launches == profile.bytes_to_host == 0


def test_slices_of_a_large_array_stay_on_its_device(cl_device):
    gt.config.min_device_size = 1 << 16
    cells = put(sample((150, 150, 4)))
    with gt.profile() as profile:
        for step in range(200):
            cells[:, :, step % 4] = cells[:, :, 0] * 0.5
    assert profile.launches == 200 and profile.bytes_to_host == profile.bytes_to_device == 0


@pytest.mark.parametrize("join", [np.concatenate, np.stack, gt.array])
def test_many_small_parts_are_joined_on_the_host(native, join):
    gt.config.min_device_size = 1 << 16
    parts = [gt.full(10, float(k)) for k in range(10_000)]
    with gt.profile() as profile:
        joined = join(parts)
    assert profile.launches == profile.bytes_to_device == 0
    assert_equal(joined.ravel(), np.repeat(np.arange(10_000.0), 10))


def test_host_memory_is_used_again_and_zeros_in_it_are_zeros():
    x = gt.ones(40_000, device="host")
    addresses = {np.asarray(x + k).ctypes.data for k in range(20)}
    assert len(addresses) == 1
    for _ in range(3):
        np.roll(x, 1)
        assert not np.bincount(gt.asarray(np.full(40_000, 39_999), device="host"))[:-1].any()
