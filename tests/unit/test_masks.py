"""The kernels that pack a mask, and move what it selects."""

import numpy as np
import pytest
from support import assert_same_as_numpy, kernels_run, make_device, sample

import gputensor as gt


def exchange(x, mask):
    taken = x[mask]
    x[mask] = taken[::-1]
    return taken, np.flatnonzero(mask)


@pytest.mark.parametrize("size", [1, 31, 33, 65, 8192, 8193, 70_001])
@pytest.mark.parametrize("share", [0.0, 0.01, 0.5, 1.0])
def test_any_size_and_density(device, size, share):
    mask = np.random.default_rng(size).random(size) < share
    profile = assert_same_as_numpy(exchange, sample(size), mask)
    if device.kind != "host":
        assert "pack" in kernels_run(profile)
        assert ("move_selected" in kernels_run(profile)) == mask.any()


@pytest.mark.parametrize("dtype", [bool, np.float16, np.complex128])
def test_strided_arrays_are_taken_in_c_order(cl_device, dtype):
    assert_same_as_numpy(exchange, sample((70, 130), dtype).T[::-1], sample((130, 140), bool)[:, ::2])


def test_more_tiles_than_work_items(cl_device):
    assert_same_as_numpy(np.flatnonzero, np.arange(8192 * 1030) % 8191 == 0)


@pytest.mark.parametrize("variant", ["small-gpu", "wide", "wide-gpu"])
def test_other_limits(variant):
    assert_same_as_numpy(exchange, sample(20_000), sample(20_000, bool), device=make_device(variant))


@pytest.mark.large
def test_past_two_billion_elements(native):
    size = (1 << 31) + 100
    x = gt.zeros(size, np.uint8)
    x[np.array([5, size - 1, 5])] = np.array([1, 2, 3], np.uint8)
    assert np.asarray(np.flatnonzero(x)).tolist() == [5, size - 1]
    assert np.asarray(x[x > 0]).tolist() == [3, 2]
    assert np.asarray(np.bincount(x)).tolist() == [size - 2, 0, 1, 1]


@pytest.mark.parametrize("patience", range(6))
def test_a_mask_is_right_when_its_operands_go_home_between_counting_and_moving(native, patience, monkeypatch):
    a = np.arange(10.0)
    x, mask = gt.asarray(a), gt.asarray(a % 3 == 0)
    monkeypatch.setattr(native._backend, "patience", patience)
    monkeypatch.setattr(native._backend, "small_streak", 0)
    gt.config.min_device_size = 100
    x[mask] = -x[mask]
    assert x.tolist() == np.where(a % 3 == 0, -a, a).tolist()
