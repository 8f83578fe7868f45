"""Products on NVIDIA's tensor cores. They have inline PTX, so these tests run only on such a GPU."""

import dataclasses
from functools import cache

import numpy as np
import pytest
from support import assert_equal, kernels_run, make_device, put, sample, start_device

import gputensor as gt
from gputensor.backends.opencl.launchers import matmul_plan
from gputensor.checks.cases.products import numpys_schur, schur

_TRAITS = make_device("native")._backend.traits
_CAPABILITY = _TRAITS.compute_capability if _TRAITS.nvidia else 0
pytestmark = pytest.mark.skipif(_CAPABILITY < 80, reason="it needs NVIDIA's compute capability 8.0")
on_hopper = pytest.mark.skipif(_CAPABILITY != 90, reason="it needs NVIDIA's compute capability 9.0")


@cache
def _as_ampere():
    real = make_device("native")
    traits = dataclasses.replace(_TRAITS, compute_capability=80)
    return start_device(f"{real} as 8.0", traits)


@pytest.fixture(params=["its own instructions", "those of 8.0"])
def nvidia(request):
    with gt.use_device(make_device("native") if "own" in request.param else _as_ampere()) as device:
        yield device


def whole(shape, dtype, seed=0):
    return np.round(2 * sample(shape, dtype, seed))


def flipped(array):
    return array.mT.copy().mT


def check(a, b, kernel, function=np.matmul):
    with gt.profile() as profile:
        got = function(*put((a, b)))
    summed = np.promote_types(a.dtype, "f4")
    with np.errstate(all="ignore"):
        assert_equal(got, function(a.astype(summed), b.astype(summed)).astype(a.dtype))
    assert kernel in kernels_run(profile)
    return kernels_run(profile)


@pytest.mark.parametrize("flip", ["", "a", "b", "ab"])
@pytest.mark.parametrize(
    ("batch", "rows", "inner", "columns"),
    [((), 2040, 328, 2056), ((2, 3), 131, 203, 77), ((), 20, 9001, 40)],
)
def test_float16(nvidia, batch, rows, inner, columns, flip):
    a, b = whole((*batch, rows, inner), "f2", 1), whole((*batch, inner, columns), "f2", 2)
    kernels = check(flipped(a) if "a" in flip else a, flipped(b) if "b" in flip else b, "matmul_tensor")
    assert ("matmul_planes" in kernels) == bool(inner % 8 and (rows % 8 or "a" not in flip or columns % 8))


def test_float16_ignores_what_lies_past_a_line(nvidia):
    a, b = np.full((2, 72, 80), np.nan, "f2")
    a[:70, :67], b[:67, :75] = whole((70, 67), "f2", 1), whole((67, 75), "f2", 2)
    kernels = check(a, b, "matmul_tensor", lambda a, b: a[:70, :67] @ b[:67, :75])
    assert "matmul_planes" not in kernels


def test_float16_of_any_strides_and_formulas(nvidia):
    a, b = whole((3, 50, 4, 96), "f2", 1), whole((3, 50, 4, 96), "f2", 2)
    check(a, b, "matmul_planes", lambda a, b: np.einsum("bqhd,bkhd->bqhk", a, b))
    check(a, b, "matmul_planes", lambda a, b: a[0, ::-1, 1, 1::2] @ b[1, :, 2, ::2].T)
    check(a, b, "matmul_planes", lambda a, b: (a[0, :, 1] + 1) @ b[1, :32, 2].T)
    check(a, b, "matmul_tensor", lambda a, b: a[0, ::-1, 1] @ b[1, :, 2].T)


def test_special_values_of_float16(nvidia):
    a, b = abs(whole((40, 64), "f2", 1)) + 1, abs(whole((64, 48), "f2", 2))
    a[0, 0], a[1, 1], a[2], a[3] = np.inf, np.nan, 2.0**-24, 60_000
    check(a, b, "matmul_tensor")


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("flip", ["", "ab"])
@pytest.mark.parametrize("shape", [(2031, 543, 2077), (2, 640, 2202, 766), (131, 203, 77)])
def test_double_precision(nvidia, dtype, shape, flip):
    a, b = whole(shape[:-1], dtype, 1), whole((*shape[:-3], *shape[-2:]), dtype, 2)
    is_copied = nvidia._backend.traits.compute_capability == 90 and shape[-1] > 512
    check(*(map(flipped, (a, b)) if flip else (a, b)), "matmul_doubles" if is_copied else "matmul_tiled")


@on_hopper
@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_double_precision_updates_a_triangle(native, dtype):
    matrix = whole((2700, 2700), dtype)
    with gt.profile() as profile:
        got = schur(gt.asarray(matrix), 600, lower=True)
    assert_equal(got, numpys_schur(matrix, 600, lower=True))
    assert "matmul_doubles" in kernels_run(profile)


@on_hopper
@pytest.mark.parametrize("flip", ["", "a", "b", "ab"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("f4", (1531, 1403, 1377)), ("f4", (515, 9001, 520)), ("c8", (1031, 803, 777))]
)
def test_single_precision_keeps_every_bit(native, dtype, shape, flip):
    a, b = sample(shape[:2], dtype, 1), np.zeros(shape[1:], dtype)
    b[np.random.default_rng(0).integers(0, shape[1], shape[2]), np.arange(shape[2])] = -0.25
    if dtype == "c8":
        b[:, ::2] *= 1j
    check(flipped(a) if "a" in flip else a, flipped(b) if "b" in flip else b, "matmul_tensor")


@on_hopper
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_single_precision_updates_a_triangle(native, dtype):
    matrix = whole((2700, 2700), dtype)
    with gt.profile() as profile:
        got = schur(gt.asarray(matrix), 601, lower=True)
    assert_equal(got, numpys_schur(matrix, 601, lower=True))
    assert "matmul_tensor" in kernels_run(profile)


def both_ways(a, b, monkeypatch):
    """A product by tensor cores, and by the plain kernel."""
    with gt.profile() as profile:
        split = (gt.asarray(a) @ gt.asarray(b)).download()
    assert "matmul_tensor" in kernels_run(profile)
    with monkeypatch.context() as patch, gt.profile() as profile:
        patch.setattr(matmul_plan, "_LARGE_WORK", 1 << 62)
        # With one more row it has another shape, and so a plan of its own.
        plain = (gt.asarray(np.vstack([a, a[:1]])) @ gt.asarray(b)).download()[:-1]
    assert "matmul_tensor" not in kernels_run(profile)
    return split, plain


@on_hopper
@pytest.mark.parametrize("kind", ["normal", "positive", "graded", "diagonal", "sparse"])
def test_float32_is_as_accurate_as_the_plain_kernel(native, kind, monkeypatch):
    a, b, c = sample((3, 1408, 1408))
    a, b = {
        "normal": lambda: (a, b),
        "positive": lambda: (abs(a), abs(b)),
        "graded": lambda: (a * np.exp(3 * c), b * np.exp(3 * c.T)),
        "diagonal": lambda: (a, np.diag(b[0])),
        "sparse": lambda: (abs(a), abs(b) * (c > 2.5)),
    }[kind]()
    want, scale = a.astype("f8") @ b, abs(a) @ abs(b) + 1e-30
    split, plain = (abs(got - want) / scale for got in both_ways(a, b, monkeypatch))
    assert np.linalg.norm(split) <= 1.01 * np.linalg.norm(plain) and split.max() <= 1.01 * plain.max()


@on_hopper
@pytest.mark.parametrize("value", [np.inf, np.nan, 1e-42, 1e-20, 1e20, 3.4e38])
def test_extreme_values_of_float32_go_to_the_plain_kernel(native, value, monkeypatch):
    a, b = sample((2, 1408, 1408))
    (a if value > 1 else b)[-1, -1] = value
    np.testing.assert_array_equal(*both_ways(a, b, monkeypatch))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize("shape", [(1201, 2003), (9001, 520)])
def test_a_matrix_by_its_transpose_is_symmetric(native, dtype, shape):
    values = sample(shape, dtype)
    matrix = gt.asarray(values)
    with gt.profile() as profile:
        got = (matrix.T @ matrix).download()
    assert "matmul_mirror" in kernels_run(profile) and (got == got.T).all()
    np.testing.assert_allclose(got, values.T @ values, atol=100 * len(values) * np.finfo(dtype).eps)


@on_hopper
@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_with_no_room_for_planes_the_plain_kernel_runs(native, earlier_calls):
    values = whole((2, 2048, 2048 + 8 * earlier_calls), "f4")
    a, b = gt.asarray(values[0]), gt.asarray(values[1]).T
    for _ in range(earlier_calls):  # which make a plan
        gt.synchronize(a @ b)
    pool = gt.memory_pool()
    before, pool.limit = pool.limit, pool.used + 2 * a.nbytes
    try:
        with gt.profile() as profile:
            got = a @ b
    finally:
        pool.limit = before
    assert_equal(got, values[0] @ values[1].T)
    assert kernels_run(profile) == {"matmul_tiled"}
