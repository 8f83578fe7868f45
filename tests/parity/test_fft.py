"""np.fft against NumPy: every path through the kernels, then the arguments of each function."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    assert_equal,
    assert_same_as_numpy,
    axes_of,
    kernels_run,
    make_device,
    put,
    sample,
    shapes,
    strided_arrays,
)

import gputensor as gt
from gputensor.core.dtypes import DTYPES

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
MANY_AXES = ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"]
# The error of a transform, in epsilons of its result's norm. NumPy's own reaches 2.5 on a large prime.
EPSILONS = 4


def check(name, a, *args, device=None, **kwargs):
    """A transform has NumPy's shape and dtype, is near its double-precision values, and changes nothing."""
    function, x = getattr(np.fft, name), put(a, device)
    with gt.profile() as profile:
        got = np.asarray(function(x, *args, **kwargs))
    want = function(a, *args, **kwargs)
    exact = function(a.astype(np.result_type(a, np.float64)), *args, **kwargs)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert np.linalg.norm(got - exact) <= EPSILONS * np.finfo(got.dtype).eps * np.linalg.norm(exact)
    assert_equal(x, a)
    if x.device.kind != "host":
        assert kernels_run(profile) & {"fft_lanes", "fft_tiles"}
    return got


def signal(name, shape, precision=np.float32):
    return sample(shape, precision if name.startswith(("rfft", "ihfft")) else np.result_type(precision, 1j))


# A function, its input's shape, n, the axis and the precision.
SHORT = [
    ("fft", (5, 1), None, -1, "f"),
    ("fft", (37, 256), None, -1, "f"),
    ("ifft", (3, 7 * 11 * 13), None, -1, "d"),
    ("fft", (2, 8192), None, -1, "d"),
    ("ifft", (2, 31 * 6, 19), 31 * 4, 1, "f"),
    ("fft", (3, 50, 3), 60, 1, "d"),
    ("rfft", (11, 400), None, -1, "f"),
    ("rfft", (3, 2), None, -1, "d"),
    ("rfft", (9, 33), 45, -1, "f"),
    ("rfft", (37, 21), 54, 0, "d"),
    ("irfft", (9, 442), None, -1, "d"),
    ("irfft", (9, 14), 45, -1, "f"),
    ("irfft", (12, 17), 30, 0, "f"),
    ("irfft", (2, 30, 2), 20, 1, "f"),
]
PRIME = [
    ("fft", (9, 151), None, -1, "d"),
    ("rfft", (37, 10), None, 0, "f"),
    ("rfft", (3, 302), None, -1, "f"),
    ("irfft", (3, 42), 82, -1, "d"),
]
LONG = [
    ("fft", (2, 3**9), None, -1, "f"),
    ("ifft", (17000, 9), 20000, 0, "d"),
    ("rfft", (2, 70000), None, -1, "f"),
    ("irfft", (20001, 2), None, 0, "d"),
    ("fft", (2, 10007), None, -1, "d"),
    ("irfft", (5004,), 10007, -1, "f"),
]


@pytest.mark.parametrize(("name", "shape", "n", "axis", "precision"), SHORT + PRIME + LONG, ids=str)
def test_each_path_through_the_kernels(device, name, shape, n, axis, precision):
    check(name, signal(name, shape, np.dtype(precision)), n, axis)


@pytest.mark.parametrize(
    ("variant", "name", "shape"),
    [
        ("small-gpu", "fft", (2, 5000)),
        ("small-gpu", "rfft2", (1080, 10)),
        ("wide", "rfft", (2, 40000)),
        ("wide-gpu", "irfft", (2, 20001)),
    ],
)
def test_other_devices(variant, name, shape):
    check(name, signal(name, shape), device=make_device(variant))


@given(st.data())
def test_any_strides_length_and_norm(native, data):
    name = data.draw(st.sampled_from(ONE_AXIS))
    dtype = signal(name, (), data.draw(st.sampled_from([np.float32, np.float64]))).dtype
    a = data.draw(strided_arrays(dtype, shapes(min_dims=1, min_side=2)))
    n = data.draw(st.none() | st.integers(1, 40))
    check(
        name, a, n, data.draw(axes_of(a)), data.draw(st.sampled_from([None, "backward", "ortho", "forward"]))
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_result_dtypes(dtype):
    """Promotion is the same on every back end, and the host's compiles nothing."""
    x = gt.asarray(sample((2, 4), dtype), device="host")
    for name in ONE_AXIS + MANY_AXES:
        if dtype.kind != "c" or not name.startswith(("rfft", "ihfft")):
            ours = getattr(gt.functions.fft.transforms, name)(x)
            assert_equal(ours, getattr(np.fft, name)(sample((2, 4), dtype)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("name", "dtype"), [("rfft", "i2"), ("fft", "?"), ("fft", "f4"), ("irfft", "f2")])
def test_other_dtypes_are_cast_in_the_kernel(native, name, dtype):
    check(name, sample((3, 8), dtype))


@pytest.mark.parametrize("name", MANY_AXES)
def test_several_axes(native, name):
    a = signal(name, (8, 8, 8))
    check(name, a)
    check(name, a, s=(8, -1), axes=(0, -1), norm="ortho")
    check(name, a, s=(6, 9), axes=(2, 1))
    check(name, a, axes=(1, 1))


def test_a_long_axis_after_another(cl_device):
    check("fftn", signal("fftn", (2, 3**9)), axes=(0, 1))
    check("fftn", signal("fftn", (2, 3**9)), axes=(1, 0))


def test_large_primes_are_accurate_in_every_bin(native):
    plane = sample((151, 302), np.complex128)
    assert_same_as_numpy(lambda x: (np.fft.fft2(x), np.fft.ifft2(np.fft.fft2(x))), plane, rtol=1e-10)


def test_rows_do_not_disturb_each_other(cl_device):
    a = sample((11, 400))
    a[3], a[4], a[5, 7] = 0, 1e30, np.nan
    got = np.asarray(np.fft.rfft(put(a)))
    assert not got[3].any()
    assert np.isnan(got[5]).all()
    np.testing.assert_allclose(got[6:], np.fft.rfft(a[6:]), atol=1e-4)


@pytest.mark.parametrize(("shape", "axis"), [((11, 400), -1), ((37, 10), 0), ((2, 70000), -1)])
def test_the_real_bins_of_a_real_transform_are_real(cl_device, shape, axis):
    bins = np.moveaxis(check("rfft", sample(shape), axis=axis), axis, 0)
    assert not bins[0].imag.any()
    assert shape[axis] % 2 or not bins[-1].imag.any()


def test_an_inverse_real_transform_ignores_the_imaginary_parts_of_real_bins(cl_device):
    a = sample((9, 442), np.complex128)
    a.imag[:, [0, -1]] = np.inf
    check("irfft", a)


@pytest.mark.parametrize("name", ["fft", "ihfft", "irfft", "fftn", "irfftn"])
def test_out(native, name):
    a, function = signal(name, (8, 8)), getattr(np.fft, name)
    want = function(a)
    for out in (put(np.zeros_like(want, order="F")), np.zeros(want.shape, np.complex128)):
        assert function(put(a), out=out) is out
        np.testing.assert_allclose(np.asarray(out), want, atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: np.fft.fft(x, out=x),
        lambda x: np.fft.fft(x[:1], out=x),
        lambda x: np.fft.fft(x[:0]),
        lambda x: np.fft.fft(x[:, :0], 4),
        lambda x: np.fft.rfft2(x.real[:0], (3, 4), (0, 1)),
        lambda x: np.fft.fftn(x, axes=()),
        lambda x: np.fft.fftn(x, s=(8,)),
        lambda x: np.fft.fft(x[:, :0]),
        lambda x: np.fft.fft(x, 0),
        lambda x: np.fft.fft(x, 2.5),
        lambda x: np.fft.fft(x, axis=2),
        lambda x: np.fft.fft(x, 8, axis=2),
        lambda x: np.fft.fft(x[0, 0, ...]),
        lambda x: np.fft.fft(x, norm="unit"),
        lambda x: np.fft.hfft(x, norm="unit"),
        lambda x: np.fft.irfft(x[:, :1]),
        lambda x: np.fft.rfft(x),
        lambda x: np.fft.rfftn(x.real, axes=()),
        lambda x: np.fft.irfftn(x, axes=()),
        lambda x: np.fft.fft2(x[0]),
        lambda x: np.fft.fftn(x, (2, 3), (0,)),
        lambda x: np.fft.fft(x, out=x[:, :4]),
        lambda x: np.fft.fft(x, out=x[:4]),
        lambda x: np.fft.fft(x, out=x.real),
        lambda x: np.fft.fft(x, out=np.broadcast_to(x, x.shape)),
    ],
)
def test_edges_and_errors(native, body):
    assert_same_as_numpy(body, sample((8, 8), np.complex64), atol=1e-5)


def test_sizes_without_axes_are_deprecated(native):
    with pytest.warns(DeprecationWarning, match="axes"):
        np.fft.fftn(put(sample((8, 8), np.complex64)), s=(8,))


@pytest.mark.parametrize("axes", [None, 0, (-1,), (0, 0), 2])
@pytest.mark.parametrize("shift", [np.fft.fftshift, np.fft.ifftshift])
def test_shifts(native, shift, axes):
    assert_same_as_numpy(lambda x: shift(x, axes), sample((5, 6)))


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(device, name):
    ours, theirs = getattr(gt.fft, name), getattr(np.fft, name)
    for args in [(1,), (8,), (9, 0.1), (np.int32(400), np.float32(1 / 16000))]:
        assert ours(*args).device is device
        assert_equal(ours(*args), theirs(*args))
    assert ours(8, device="cpu").device.kind == "host"
    with pytest.raises(ValueError, match="integer"):
        ours(8.0)
    with pytest.raises(ZeroDivisionError):
        ours(0)


def test_the_module_has_all_of_numpys_names():
    assert set(gt.fft.__all__) == {*np.fft.__all__, "Fft1dPlan"}


def test_a_plan_transforms_real_frames(device):
    plan, frames = pickle.loads(pickle.dumps(gt.fft.Fft1dPlan(400))), sample((11, 400))
    for given_as in (put(frames), frames):
        assert_equal(plan(given_as), np.fft.rfft(frames), atol=1e-4)
    with pytest.raises(ValueError, match="400 samples"):
        plan(frames[:, 1:])
    with pytest.raises(TypeError, match="real"):
        plan(frames + 0j)
    with pytest.raises(ValueError, match="data points"):
        gt.fft.Fft1dPlan(0)


@pytest.mark.large
@pytest.mark.parametrize("axis", [0, 1])
def test_more_than_2_31_elements(native, axis):
    """The input is a formula, so only the result takes memory."""
    n, lines = 256, (1 << 23) + 5
    wave, gain = sample(n), gt.arange(lines, dtype=np.float32) % 7
    x = gain[:, None] * put(wave) if axis else put(wave)[:, None] * gain
    last = np.moveaxis(np.fft.rfft(x, axis=axis), axis, 1)[-3:]
    assert_equal(last, np.fft.rfft(np.asarray(gain[-3:])[:, None] * wave), atol=1e-3)
