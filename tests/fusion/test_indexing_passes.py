"""How many kernels and read-backs indexing takes, and that what it remembers never goes stale."""

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, kernels_run, put, sample

import gputensor as gt

INDEX = np.array([3, 250, 0, 3])


def test_a_gather_fuses_and_checks_each_index_array_once(native):
    x, index = put((sample(300), INDEX))
    with gt.profile() as first:
        gt.synchronize(x[index] * 2 + x[index])
    with gt.profile() as again:
        gt.synchronize(x[index] * 2 + x[index])
    assert (first.launches, again.launches, again.bytes_to_host) == (2, 1, 0)


def test_indices_that_cannot_be_out_of_range_are_not_read_back(native):
    x, small = put((sample(300), INDEX.astype(np.uint8)))
    found = np.flatnonzero(x > 0)
    with gt.profile() as profile:
        gt.synchronize(x[small], x[INDEX], x[found])
    assert profile.bytes_to_host == 0


def test_a_host_range_of_indices_is_not_uploaded(cl_device):
    x, labels = put((np.zeros((4, 300)), INDEX))
    with gt.profile() as profile:
        x[np.arange(4), labels] -= 1
    assert profile.bytes_to_device == 0
    assert "claim_rows" not in kernels_run(profile)
    assert_equal(x, -np.eye(300)[INDEX])


def test_a_changed_index_array_is_checked_again(native):
    x, index = put((sample(300), INDEX))
    assert_equal(x[index], sample(300)[INDEX])
    with pytest.raises(IndexError):
        x[:100][index]
    index[1:2] += 50
    with pytest.raises(IndexError):
        x[index]


def test_filling_through_a_mask_is_one_select(native):
    x = put(sample(300))
    with gt.profile() as profile:
        y = x * 2
        y[x < 0] = 0
        gt.synchronize(y)
    assert (profile.launches, profile.bytes_to_host) == (1, 0)
    assert_equal(y, np.maximum(sample(300) * 2, 0))


def test_filling_through_a_mask_again_touches_only_what_it_selects(cl_device):
    x, mask = put((sample(300), sample(300, bool)))
    with gt.profile() as profile:
        for value in range(3):
            x[mask] = value
    assert profile.bytes_to_host == 0
    assert "move_selected" in kernels_run(profile)
    assert_equal(x, np.where(sample(300, bool), 2, sample(300)))


def test_a_mask_is_counted_once(native):
    z, c, active = put((sample(300), sample(300, seed=1), sample(300, bool)))
    with gt.profile() as profile:
        z[active] = z[active] ** 2 + c[active]
    assert (profile.launches, profile.bytes_to_host) == (5, 8)


def test_a_changed_mask_is_counted_again(native):
    def use_change_use(x, mask):
        before = x[mask]
        mask[::3] = True
        between = x[mask]
        mask &= x > 0
        x[mask] = 1
        x[mask] = 2
        mask[mask] = False
        x[mask] = 3
        return before, between, x[mask], x[mask[::-1]]

    assert_same_as_numpy(use_change_use, sample(300), sample(300, bool))


def test_even_bins_are_counted_in_one_pass(native):
    edges = np.linspace(-3, 3, 50)
    profile = assert_same_as_numpy(lambda x: np.histogram(x * 2, edges), sample(3000))
    assert kernels_run(profile) - {"add_tables", "map"} == {"count_bins"}


@pytest.mark.parametrize("key", [np.s_[:, np.arange(40)[::-1]], np.s_[:, np.arange(60).reshape(3, 20) % 50]])
def test_long_columns_are_read_along_the_table_and_then_transposed(cl_device, key):
    a = sample((300, 50))
    x = put(a)
    for _ in range(4):  # the later ones by a recipe
        with gt.profile() as profile:
            picked = x[put(key)]
            gt.synchronize(picked)
        assert_equal(picked, a[key])
        assert picked.strides == a[key].strides
    assert any(name.startswith("permute") for name in profile._calls)
    gradient = gt.grad(lambda x: x[key].sum())(x)
    assert_equal(gradient, np.tile(np.bincount(key[1].ravel(), minlength=50).astype("f"), (300, 1)))
