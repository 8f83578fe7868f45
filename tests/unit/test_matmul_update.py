"""Updating a block of a matrix in place by a product of two others."""

import numpy as np
import pytest
from support import make_device, put, sample

import gputensor as gt
from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.checks.cases.products import numpys_schur, schur
from gputensor.engine.work import Work


def check(shape, split, dtype, *how, order="C"):
    matrix = np.round(2 * sample(shape, dtype, 3))
    on_device = gt.asarray(matrix) if order == "C" else gt.asarray(matrix.mT.copy()).mT
    with gt.profile() as profile:
        schur(on_device, split, *how)
    np.testing.assert_array_equal(on_device.download(), numpys_schur(matrix, split, *how))
    return profile.launches


@pytest.mark.parametrize("order", "CF")
def test_every_kind_of_update(cl_device, order):
    for how in [(-1, 1, False), (1, 1, True), (-1, 0, False), (1, 0, True)]:
        assert check((3, 61, 55), 21, "f4", *how, order=order)


@pytest.mark.variant
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "split"),
    [((420, 420), 32), ((2, 301, 301), 33), ((1040, 1040), 1024), ((300, 201), 200), ((201, 300), 200)],
)
def test_updates_of_each_shape(cl_device, dtype, order, shape, split):
    assert check(shape, split, dtype, order=order)
    if shape[-1] == shape[-2]:
        assert check(shape, split, dtype, -1, 1, True, True, order=order)


def test_an_empty_product_is_zero(native):
    assert not check((9, 9), 0, "f4") and not check((9, 9), 9, "f4")
    assert check((9, 9), 0, "f4", 1, 0)


def test_old_values_do_not_matter_without_beta(native):
    matrix = gt.asarray(np.float32([[1, 2], [3, np.nan]]))
    assert schur(matrix, 1, -1, 0).download()[1, 1] == -6


def test_sizes_must_match(native):
    matrix = gt.asarray(np.ones((4, 5), "f4"))
    gt.synchronize(matrix)
    m = Matrices.of(matrix._view)
    with pytest.raises(ValueError, match="no product"):
        update(matrix._view.storage.backend, m, m, m)


@pytest.mark.parametrize("variant", ["native", pytest.param("wide-gpu", marks=pytest.mark.variant)])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 140, 19), (19, 140, 1), (19, 1, 19), (1, 1, 1)])
def test_vectors_repeats_and_reversed_strides(variant, rows, inner, columns):
    shapes = (2, rows, columns), (inner, rows), (2, inner, columns)
    c, a, b = (np.round(2 * sample(shape, "c8", 5))[..., ::-1, :] for shape in shapes)
    arrays = put((c, a, b), make_device(variant))
    views = [each._view for each in arrays]
    with Work(*views, writes=views[0]) as work:
        target = Matrices.of(work.target(views[0]))
        update(work.backend, target, Matrices.of(views[1]).H, Matrices.of(views[2]), -1, 1, lower=True)
    changed = np.tri(rows, columns, dtype=bool)
    np.testing.assert_array_equal(arrays[0].download(), np.where(changed, c - a.conj().T @ b, c))
