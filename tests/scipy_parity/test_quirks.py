"""Where SciPy's answer is an accident of its algorithm, a drop-in program gets that very answer."""

import numpy as np
import pytest
from support import assert_equal, kernels_run, put, sample

import gputensor as gt
from gputensor.engine.marks import as_drop_in
from gputensor.scipy import ndimage, signal

IMAGE = sample((40, 50), "f8")
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
GREY = [ndimage.grey_erosion, ndimage.grey_closing, ndimage.white_tophat, ndimage.morphological_gradient]


def spoiled(value):
    return np.where(IMAGE > 0.7, value, IMAGE)


def marked(args):
    return [as_drop_in(put(each)) if isinstance(each, np.ndarray) else each for each in args]


def assert_left_to_scipy(function, *args, **named):
    gt.config.fallback = "allow"
    with np.errstate(all="ignore"), gt.profile() as profile:
        assert_equal(function(*marked(args), **named), function(*args, **named))
    assert len(profile.fallbacks) == 1


@pytest.mark.parametrize(
    ("function", "args"),
    [
        *[(each, [3]) for each in (ndimage.minimum_filter, ndimage.maximum_filter1d, *GREY)],
        *[(each, [3]) for each in (ndimage.median_filter, signal.medfilt, signal.medfilt2d)],
        (ndimage.maximum_filter, [None, CROSS]),
        (ndimage.percentile_filter, [30, 5]),
        (ndimage.rank_filter, [2, 3]),
        (signal.order_filter, [CROSS, 1]),
    ],
)
def test_comparisons_with_nan(native, function, args):
    assert_left_to_scipy(function, spoiled(np.nan), *args)


def test_nan_from_other_arguments(native):
    assert_left_to_scipy(ndimage.median_filter, IMAGE, size=3, mode="constant", cval=np.nan)
    assert_left_to_scipy(ndimage.uniform_filter, IMAGE, mode="constant", cval=np.inf)
    assert_left_to_scipy(ndimage.grey_dilation, spoiled(np.inf), structure=np.where(CROSS, 0, -np.inf))
    assert_left_to_scipy(ndimage.grey_erosion, IMAGE, structure=np.where(CROSS, 0, np.nan))


@pytest.mark.filterwarnings("ignore:Use of fft convolution")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_sums_that_are_not_finite(native, value):
    x = spoiled(value)
    assert_left_to_scipy(ndimage.uniform_filter, x)
    assert_left_to_scipy(ndimage.uniform_filter1d, x, 5)
    assert_left_to_scipy(ndimage.spline_filter, x)
    assert_left_to_scipy(signal.wiener, x, 3, 0.1)
    assert_left_to_scipy(signal.welch, x, nperseg=16, detrend=False)
    assert_left_to_scipy(signal.convolve2d, x + 1j, IMAGE[:3, :3])
    assert_left_to_scipy(signal.lfilter, IMAGE[0, :5], 1, x + 1j)
    for function in (signal.stft, signal.spectrogram):
        assert_left_to_scipy(function, x, nperseg=16)
    assert_left_to_scipy(signal.istft, x[:9] + 0j)


@pytest.mark.parametrize(("mode", "value"), [("nearest", np.inf), ("nearest", 1e300), ("wrap", np.inf)])
def test_far_coordinates(native, mode, value):
    points = np.array([[1.5, value], [2, 3]])
    assert_left_to_scipy(ndimage.map_coordinates, IMAGE, points, order=1, mode=mode)
    assert_left_to_scipy(ndimage.affine_transform, IMAGE, np.eye(2), value, order=0, mode="nearest")
    assert_left_to_scipy(ndimage.shift, IMAGE, -value, order=0, mode="nearest")


def test_a_window_far_larger_than_an_axis(native):
    """SciPy 1.17 reads just before each line, so the first line has no answer to compare."""
    gt.config.fallback, x = "allow", sample((12, 3), "f8")
    for function, window in (
        (ndimage.correlate, {"weights": np.ones((1, 25))}),
        (ndimage.median_filter, {"size": (1, 25)}),
        (ndimage.maximum_filter, {"footprint": [np.arange(25) % 24 == 0]}),
    ):
        with gt.profile() as profile:
            got = function(*marked([x]), **window)
        assert_equal(got[1:], function(x, **window)[1:])
        assert len(profile.fallbacks) == 1
    assert_left_to_scipy(ndimage.median_filter, IMAGE[0], 60)


def test_wiener_of_flat_windows(native):
    x = np.repeat(np.repeat(np.arange(200, 0, -50, "u1").reshape(2, 2), 20, 0), 20, 1)
    assert_left_to_scipy(signal.wiener, x, 5)
    assert_left_to_scipy(signal.wiener, x.astype("f8"), 5, 0)


@pytest.mark.parametrize("place", [1, -2])
def test_savgol_of_a_nan_at_an_end(native, place):
    gt.config.fallback, x = "allow", IMAGE.copy()
    x[place, 20] = np.nan

    def outcome(given):
        try:
            return np.asarray(signal.savgol_filter(given, 7, 2, axis=0))
        except ValueError as error:
            return str(error)

    with gt.profile() as profile:
        np.testing.assert_equal(outcome(*marked([x])), outcome(x))
    assert len(profile.fallbacks) == 1


def test_an_input_that_is_also_the_output_is_checked_first(native):
    gt.config.fallback, x = "allow", spoiled(np.nan)
    (ours,) = marked([x])
    assert_equal(ndimage.grey_opening(ours, 3, output=ours), ndimage.grey_opening(x, 3, output=x))


def test_other_data_stays_in_kernels(native):
    for function, args, kernel in (
        (ndimage.median_filter, [spoiled(np.inf), 3], "rank_filter"),
        (ndimage.maximum_filter, [IMAGE[:, :3], 25], "stencil"),
        (ndimage.map_coordinates, [IMAGE, np.array([[np.nan, 2], [1, 9e9]]), None, 1, "wrap"], "interpolate"),
    ):
        with gt.profile() as profile:
            assert_equal(function(*marked(args)), function(*args), 1e-12)
        assert kernel in kernels_run(profile)


def test_other_arrays_are_not_checked(native):
    x = put(spoiled(np.nan))
    with gt.profile() as profile:
        ndimage.median_filter(x, 3)
    assert kernels_run(profile) == {"rank_filter"}
