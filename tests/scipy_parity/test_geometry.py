"""Resampling, labelling, measuring and the distance transform, against SciPy. Any fallback is an error."""

import platform
import warnings

import numpy as np
import pytest
import scipy.ndimage
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, kernels_run, make_device, put, sample, shapes, strided_arrays

import gputensor as gt
from gputensor.scipy import ndimage

IS_X86 = platform.machine() in ("x86_64", "AMD64")
MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"]
IMAGES = strided_arrays(st.sampled_from(["?", "u1", "i2", "u4", "i8", "f4", "f8", "c8"]), shapes(1, 3, 1, 12))
SPLINES = st.fixed_dictionaries(
    {"order": st.integers(0, 5), "mode": st.sampled_from(MODES), "cval": st.sampled_from([0, 3.5])}
)


def same(name, *args, kernel=None, tolerance=0, **options):
    """By default the very bits agree, as they must for integer results to round alike."""
    want = getattr(scipy.ndimage, name)(*args, **options)
    with gt.profile() as profile:
        assert_equal(getattr(ndimage, name)(*put(args), **options), want, tolerance, tolerance)
    assert kernel is None or any(kernel in each for each in kernels_run(profile))


def resamples(name, *args, **options):
    # On other processors, SciPy's compiler fuses products into sums.
    same(name, *args, kernel="interpolate", tolerance=0 if IS_X86 else 1e-6, **options)


def variants(*values):
    return [pytest.param(value, marks=pytest.mark.variant) for value in values]


def mask(share, *shape):
    return np.random.default_rng(sum(shape)).random(shape) < share


@pytest.mark.variant
@given(IMAGES, SPLINES, st.data())
def test_map_coordinates(native, image, options, data):
    points = data.draw(strided_arrays(st.sampled_from(["f8", "f4", "i4"]), (image.ndim, 5, 7)))
    resamples("map_coordinates", image, points * 6, prefilter=data.draw(st.booleans()), **options)


@given(IMAGES, SPLINES, st.sampled_from(["shift", "zoom", "diagonal", "matrix", "rotate"]))
def test_transforms(native, image, options, kind):
    numbers = np.linspace(0.75, 2.5, image.ndim)
    if kind in ("shift", "zoom"):
        resamples(kind, image, numbers.tolist(), **options)
    elif kind == "rotate" and image.ndim > 1:
        resamples("rotate", image, 33, (-1, 0), **options)
    else:
        matrix = numbers if kind == "diagonal" else sample((image.ndim, image.ndim + 1), "f8")
        resamples("affine_transform", image, matrix, 0.5, **options)


@pytest.mark.parametrize("order", [1, 5, *variants(0, 2, 3, 4)])
def test_every_mode_far_outside_and_halfway(native, order):
    points = np.concatenate([sample((2, 200), "f8") * 40, sample((2, 200), "i8") / 2, [[np.nan], [1]]], 1)
    for mode in MODES:
        resamples("map_coordinates", sample((3, 70), "f8"), points, order=order, mode=mode, cval=-2)


@pytest.mark.parametrize("mode", ["mirror", *variants("nearest", "grid-wrap")])
def test_integers_that_lie_halfway_round_as_in_scipy(cl_device, mode):
    steps = np.kron(mask(0.5, 4, 5), np.full((40, 30), 255, np.uint8))
    resamples("shift", steps, 0.5, mode=mode)


def test_repeated_calls_see_new_values(native):
    for seed in range(4):
        image, matrix = sample((9, 8), "f8", seed), sample((2, 3), "f8", seed // 3)
        resamples("affine_transform", image, matrix.tolist(), order=3)
        resamples("affine_transform", image, matrix=matrix, order=3)
        resamples("map_coordinates", image, coordinates=abs(matrix))
        same("distance_transform_edt", image > -1, kernel="envelopes")


def test_a_device_without_float64():
    gt.config.fallback, image = "allow", sample((9, 8), "f4")
    with gt.use_device(make_device("no-float64-gpu")), warnings.catch_warnings(action="ignore"):
        same("label", image > 0, kernel="paint")
        same("rotate", image, 20)
        same("distance_transform_edt", image > 0)
        same("mean", image, (image > 0).astype("i4"), [0, 1], tolerance=1e-14)


def test_zoom_on_the_grid_of_pixels(native):
    resamples("zoom", sample((6, 5), "f4"), 1.7, order=1, mode="grid-constant", grid_mode=True)
    with pytest.warns(UserWarning, match="grid-constant") as caught:
        ndimage.zoom(put(sample((6, 5), "f4")), 1.7, order=1, grid_mode=True)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("place", [put, np.copy])
def test_results_go_to_output(native, place):
    image, want = sample((6, 9), "f8") * 200, np.zeros((6, 9), np.int8)
    scipy.ndimage.shift(image, 0.3, want, order=1)
    output = place(np.zeros_like(want))
    assert ndimage.shift(put(image), 0.3, output, order=1) is output
    np.testing.assert_array_equal(output, want)


def test_coordinates_and_pending_images_take_no_memory_of_their_own(native):
    image, rows, columns = put([sample((9, 8), "f8"), sample((5, 7), "f8"), sample((5, 7), "f8", 1)])
    with gt.profile() as profile:
        ndimage.map_coordinates(image * 2, [rows + 4, abs(columns)])
    assert kernels_run(profile) == {"prefilter", "interpolate"}


def test_coordinates_that_would_not_fit_among_the_arguments():
    with gt.use_device(make_device("small-gpu")):
        resamples("affine_transform", sample((2, 3, 2, 3, 2, 3), "f4"), np.eye(6) * 0.7 + 0.05, order=0)


@given(
    strided_arrays(st.sampled_from(["u1", "f4", "c16"]), shapes(1, 3, 2, 80)), st.integers(2, 5), st.data()
)
@pytest.mark.variant
def test_spline_filter(native, image, order, data):
    output = data.draw(st.sampled_from(["c8", "c16"] if image.dtype.kind == "c" else ["f8", "f4", "i4"]))
    options = {"order": order, "output": output, "mode": data.draw(st.sampled_from(MODES))}
    same("spline_filter", image, kernel="prefilter", tolerance=1e-13, **options)
    same("spline_filter1d", image, axis=0, kernel="prefilter", tolerance=1e-13, **options)


@pytest.mark.parametrize("mode", ["mirror", "reflect", "grid-wrap"])
def test_long_lines_are_filtered_in_stretches(cl_device, mode):
    lines = sample((20_001, 2), "f8")
    lines[700, 1] = np.nan
    same("spline_filter1d", lines, 5, 0, mode=mode, kernel="stretches", tolerance=1e-13)
    same("spline_filter1d", lines[:, 0].copy(), 5, mode=mode, kernel="stretches", tolerance=1e-13)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(6))
def test_gradients_of_interpolation(host, order, mode):
    def function(image, points):
        return ndimage.map_coordinates(image, points, order=order, mode=mode, cval=0.5)

    assert_gradients(function, sample((4, 5), "f8"), sample((2, 3, 6), "f8") * 5 + 2)


def test_gradients_of_the_transforms(host):
    image = sample((5, 6, 2), "c16")
    assert_gradients(lambda x, angle: ndimage.rotate(x, angle, reshape=False), image, np.array(20.0))
    assert_gradients(lambda x, by: ndimage.shift(x, by, order=2, mode="mirror"), image, sample(3, "f8"))
    assert_gradients(lambda x: ndimage.zoom(x, 1.4, mode="nearest"), image)
    assert_gradients(
        lambda x, m: ndimage.affine_transform(x, m, mode="reflect"), image.real, sample((3, 4), "f8")
    )
    assert_gradients(lambda x: ndimage.spline_filter(x, 4, mode="reflect"), sample((40, 2), "f8"))
    assert_second_derivatives(ndimage.map_coordinates, sample((4, 5), "f8"), sample((2, 6), "f8") + 2)


@pytest.mark.variant
def test_gradients_on_the_device_repeat_their_bits(cl_device):
    def gradients():
        return gradients_of(lambda x, at: ndimage.map_coordinates(x, at, order=2), *arguments)

    arguments = sample((4, 5), "f8"), sample((2, 3000), "f8") + 2
    first = gradients()
    with gt.use_device(make_device("host")):
        np.testing.assert_allclose(
            np.concatenate(first, None), np.concatenate(gradients(), None), 1e-11, 1e-11
        )
    np.testing.assert_equal(gradients(), first)


@given(strided_arrays(st.sampled_from(["?", "f4"]), shapes(1, 4, 1, 9)), st.integers(0, 99))
def test_label_with_any_structure(cl_device, image, seed):
    structure = np.random.default_rng(seed).random((3,) * image.ndim) < 0.3
    same("label", image * (image > 0), structure | np.flip(structure), kernel="paint")


@pytest.mark.parametrize("shape", [(70_001,), (300, 257), (9000, 5), (40, 32, 64), (3, 200, 100)])
def test_label_across_words_and_bands(cl_device, shape):
    for share in (0.3, 0.6, 0.99):
        same("label", mask(share, *shape), kernel="paint")
        same("label", mask(share, *shape), np.ones((3,) * len(shape)), kernel="paint")


def test_label_follows_a_snake(cl_device):
    snake = np.zeros((400, 199), bool)
    snake[:, ::2], snake[0, 1::4], snake[-1, 3::4] = True, True, True
    same("label", snake, kernel="paint")


def test_label_numbers_in_the_order_of_its_output(native):
    image, want = mask(0.4, 9, 11), np.zeros((9, 11), np.uint8, "F")
    output = put(want)
    assert ndimage.label(put(image), output=output) == scipy.ndimage.label(image, output=want)
    assert_equal(output, want)


@pytest.mark.parametrize(
    "name", ["sum_labels", "mean", "variance", "standard_deviation", "minimum", "maximum"]
)
@pytest.mark.parametrize("index", [2, [[3, 1], [3, 99]], *variants(None, range(-1, 6))])
def test_measurements(native, name, index):
    labels = np.repeat(sample((6, 5), "u1") % 5, 9, 1).astype(np.int32)
    for values, names in (sample((6, 45), "f8"), labels), (sample(45, "i2"), labels - 1.0):
        with np.errstate(all="ignore"):
            same(name, values, names, index, kernel="", tolerance=1e-13)


def test_extremes_sort_nan_last(cl_device):
    values, labels = np.array([1, np.nan, 3, np.nan, -2], "f4"), np.array([1, 1, 1, 2, 3])
    same("minimum", values, labels, [1, 2, 3, 4], kernel="")
    same("maximum", values, labels, [1, 2, 3, 4], kernel="")


@pytest.mark.parametrize("name", ["sum_labels", "mean", "minimum", "maximum"])
def test_one_label_ignores_the_others(host, name):
    labels = np.array([1, 2, 2, 1])
    for values in np.array([-3, np.nan, np.inf, -5], "f4"), np.array([3, 0, 255, 5], "u1"), labels == 2:
        same(name, values, labels, 1)


def test_counting_objects_does_not_download_the_image(cl_device):
    image = scipy.ndimage.gaussian_filter(sample((300, 400), "f8"), 12)
    labels, count = scipy.ndimage.label(image > 0.02)
    with gt.profile() as profile:
        ours, _ = ndimage.label(put(image) > 0.02)
        centres = ndimage.center_of_mass(put(image), ours, range(1, count + 1))
        assert ndimage.find_objects(ours) == scipy.ndimage.find_objects(labels)
    # A real GPU also sends two partial extremes for each of its many compute units.
    extremes = 16 * cl_device._backend.traits.compute_units if cl_device.kind == "gpu" else 0
    assert profile.bytes_to_host < 2000 + extremes
    assert {type(each) for each in centres} == {tuple}
    np.testing.assert_allclose(centres, scipy.ndimage.center_of_mass(image, labels, range(1, count + 1)))


@pytest.mark.variant
@given(strided_arrays(st.just("i1"), shapes(1, 3, 1, 9)), st.sampled_from([0, 2, 40]))
def test_find_objects(native, labels, max_label):
    assert ndimage.find_objects(put(labels // 9), max_label) == scipy.ndimage.find_objects(
        labels // 9, max_label
    )


def test_gradients_of_measurements(host):
    labels = sample((4, 5), "u1") % 3
    for function in ndimage.sum_labels, ndimage.mean, ndimage.standard_deviation, ndimage.center_of_mass:
        assert_gradients(function, sample((4, 5), "f8") + 3, labels, [2, 1])
        assert_gradients(function, sample((4, 5), "f8") + 3, labels, 2)


@pytest.mark.parametrize("shape", [(37, 101), *variants((1,), (90,), (80, 1), (9, 11, 70))])
def test_distances_and_ties(cl_device, shape):
    for share in (0, 0.004, 0.1):
        image, spacings = ~mask(share, *shape), (0.3, 0.4, 0.7)[: len(shape)]
        same("distance_transform_edt", image, return_indices=True, kernel="scan")
        same("distance_transform_edt", image, spacings, return_indices=True, kernel="scan")
        same("distance_transform_edt", image, spacings, kernel="scan", tolerance=1e-15)


def test_distances_go_to_given_arrays(native):
    image = sample((7, 9), "i1") // 30
    distances, indices = put(np.zeros((7, 9))), np.zeros((2, 7, 9), np.int32)
    assert ndimage.distance_transform_edt(put(image), 2, True, True, distances, indices) is None
    want = scipy.ndimage.distance_transform_edt(image, 2, True, True)
    np.testing.assert_equal((np.asarray(distances), indices), want)


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("shift", (1, None, 6), RuntimeError),
        ("shift", ((1, 2, 3),), RuntimeError),
        ("zoom", (2, None, 1, "edge"), RuntimeError),
        ("zoom", (-1,), ValueError),
        ("rotate", (5, (0, 2)), ValueError),
        ("affine_transform", (np.ones((3, 3)),), ValueError),
        ("map_coordinates", (np.ones((3, 4)),), RuntimeError),
        ("map_coordinates", (np.ones((2, 4), complex),), TypeError),
        ("label", (np.ones((3, 5)),), ValueError),
        ("label", (np.triu(np.ones((3, 3))),), AssertionError),
        ("distance_transform_edt", (None, False), RuntimeError),
    ],
)
def test_bad_arguments_raise_scipys_errors(native, name, arguments, error):
    gt.config.fallback = "allow"
    with pytest.raises(error):
        getattr(ndimage, name)(put(sample((4, 5))), *arguments)
