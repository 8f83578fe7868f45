"""Formulas whose leaves run along another axis than their target."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, put, sample, strided_arrays

import gputensor as gt


def assign(out, x):
    out[...] = x


def assert_tiled(function, *args, device=None):
    profile = assert_same_as_numpy(function, *args, device=device)
    assert kernels_run(profile) in ({"permute_tiles"}, {"permute_blocks"})
    return profile


def assert_copy_is_tiled(x, device=None):
    assert_tiled(assign, np.zeros(x.shape, x.dtype), x, device=device)


@pytest.mark.parametrize("dtype", ["?", "i2", "f2", "f4", "f8", "c8", "c16"])
def test_transpose_of_each_size_of_element(cl_device, dtype):
    for shape in (128, 64), (301, 67):
        assert_copy_is_tiled(sample(shape, dtype).T)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 41, 37, 3), (0, 3, 1, 2)),
        ((2, 3, 41, 37), (0, 2, 3, 1)),
        ((1001, 10), (1, 0)),
        ((10, 1001), (1, 0)),
        ((7, 5, 9, 6, 11), (4, 2, 0, 3, 1)),
    ],
)
def test_short_and_many_axes(cl_device, shape, axes, dtype):
    assert_copy_is_tiled(sample(shape, dtype).transpose(axes))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_gpu_moves_whole_pixels(dtype):
    assert_copy_is_tiled(np.rot90(sample((70, 45, 3), dtype)), make_device("gpu-shaped"))


@pytest.mark.parametrize("variant", ["small-gpu", "wide", "wide-gpu"])
def test_other_devices(variant):
    assert_copy_is_tiled(sample((3, 70, 90), "f8")[::-1, ::2, ::-1].transpose(0, 2, 1), make_device(variant))


def test_a_formula_with_leaves_in_both_orders_is_one_kernel(cl_device):
    def formula(out, a, b, bias):
        out[...] = (a + a.T) * b.T - bias

    a = sample((75, 75))
    assert assert_tiled(formula, np.zeros_like(a), a, sample(a.shape, "u1"), sample(75)).launches == 1


def test_an_update_in_place_is_applied_once_at_the_edges(cl_device):
    def update(a, b):
        a += b.T

    assert_tiled(update, sample((75, 83)), sample((83, 75), seed=1))


def test_two_results_share_a_kernel(cl_device):
    a = sample((75, 75))
    x = put(a)
    total, difference = x + x.T, x - x.T
    with gt.profile() as profile:
        gt.synchronize(total, difference)
    assert profile.launches == 1 and kernels_run(profile) <= {"permute_tiles", "permute_blocks"}
    assert_equal((total, difference), (a + a.T, a - a.T))


def test_more_crossing_leaves_than_tiles(cl_device):
    def total(out, *terms):
        out[...] = sum(term.T for term in terms)

    assert_tiled(total, np.zeros((70, 65), "f4"), *(sample((65, 70), seed=seed) for seed in range(10)))


@given(st.data())
def test_any_strides_on_both_sides(cl_device, data):
    shape = tuple(data.draw(st.permutations([2, 3, 33, 47])))
    dtype = data.draw(st.sampled_from(["u1", "f4"]))
    assert_same_as_numpy(assign, *(data.draw(strided_arrays(dtype, shape)) for _ in range(2)))
