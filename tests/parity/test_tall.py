"""`svd`, `qr` and `lstsq` of tall matrices, which stay on the device."""

import numpy as np
import pytest
from finite_differences import assert_gradients
from support import assert_same_as_numpy, kernels_run, sample

import gputensor as gt

ROWS, COLUMNS = 400, 6


def conditioned(digits, dtype=np.float64):
    """A matrix whose singular values fall evenly through this many digits."""
    left, right = (np.linalg.qr(sample((n, COLUMNS), dtype, n)).Q for n in (ROWS, COLUMNS))
    return (left * np.logspace(0, -digits, COLUMNS) @ right).astype(dtype)


def factorisations(a, b):
    return (
        np.linalg.svd(a, full_matrices=False),
        np.linalg.svd(a.T, full_matrices=False),
        np.linalg.svdvals(a),
        np.linalg.qr(a),
        np.linalg.qr(a, "r"),
        np.linalg.lstsq(a, b),
        np.linalg.lstsq(a, b[:, 0], 0.05),
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("c16", 1e-11)])
def test_factors_are_numpys_signs_and_all(native, dtype, tolerance):
    a, b = conditioned(2, dtype), sample((ROWS, 2), dtype)
    profile = assert_same_as_numpy(factorisations, a, b, rtol=tolerance, atol=tolerance)
    assert kernels_run(profile)


HARD = {
    "ill-conditioned": conditioned(13),
    "beyond precision": conditioned(25),
    "zero and repeated columns": sample((ROWS, 3), "f8")[:, [0, 1, 1, 2, 0, 2]] * [1, 1, 1, 0, 3, 1],
    "repeated rows": np.tile(sample((2, COLUMNS), "f8"), (ROWS // 2, 1)),
    "scaled columns": sample((ROWS, COLUMNS), "f8") * np.logspace(-200, 200, COLUMNS),
    "far from the origin": sample((ROWS, COLUMNS), "f8") + 1e9,
    "zeros": np.zeros((ROWS, COLUMNS)),
}


@pytest.mark.parametrize("name", HARD)
def test_any_rank_or_scale_is_backward_stable(cl_device, name):
    a = HARD[name]
    u, s, vh = map(np.asarray, np.linalg.svd(gt.asarray(a), full_matrices=False))
    q, r = map(np.asarray, np.linalg.qr(gt.asarray(a)))
    want = np.linalg.svdvals(a)
    assert abs(s - want).max() <= 1e-14 * want[0]
    assert abs(u * s @ vh - a).max() <= 1e-14 * want[0]
    assert (abs(q @ r - a).max(axis=0) <= 1e-13 * abs(a).max(axis=0)).all()
    assert max(abs(each.T @ each - np.eye(COLUMNS)).max() for each in (u, q)) < 1e-13
    assert np.linalg.lstsq(gt.asarray(a), a[:, 0])[2] == np.linalg.lstsq(a, a[:, 0])[2]


@pytest.mark.parametrize(
    "call",
    [
        np.linalg.svd,
        lambda a: np.linalg.qr(a, "complete"),
        lambda a: np.linalg.qr(a[:20]),
        lambda a: np.linalg.svdvals(a.reshape(2, -1, COLUMNS)),
        lambda a: np.linalg.svdvals(a * 1e305),
        lambda a: np.linalg.svdvals(a * np.nan),
        lambda a: np.linalg.lstsq(a[:10], a[:10]),
    ],
)
def test_lapack_takes_the_rest_whole(processor, call):
    assert not assert_same_as_numpy(call, conditioned(1)).fallbacks


def test_gradients(native):
    with gt.profile() as profile:
        assert_gradients(lambda a: (np.linalg.svd(a, False), np.linalg.qr(a, "r")), conditioned(1), step=1e-7)
    assert "factorise_lapack" not in kernels_run(profile)


@pytest.mark.parametrize(("rows", "has_kernels"), [(22_000, False), (100_000, True)])
def test_products_must_repay_their_waits(native, rows, has_kernels):
    gt.config.min_device_size = 1 << 16
    profile = assert_same_as_numpy(np.linalg.svdvals, sample((rows, 3), "f8"), rtol=1e-12)
    assert bool(kernels_run(profile)) == (has_kernels or not native._backend.works_in_place)
