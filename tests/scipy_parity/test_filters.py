"""The filters and the morphology of `ndimage`, and their relatives in `signal`, against SciPy's."""

import filter_calls
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal, kernels_run, make_device, put, sample, shapes, strided_arrays

import gputensor as gt
from gputensor.scipy import ndimage, signal
from gputensor.scipy._mirroring import IMPLEMENTATIONS

KERNELS = {"stencil", "running_mean", "rank_filter", "sliding_rank"}
FAMILIES = ["linear", "extreme", "rank", "binary"]
DISC = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2
variant = pytest.mark.variant


def assert_same(name, x, *args, module=ndimage, tolerance=0.0, **named):
    """Our function gives what SciPy's does. Fallbacks raise in the tests. Returns the kernels that ran."""
    with np.errstate(invalid="ignore"):  # of a gradient's magnitude that has overflowed
        want = getattr(module, name)(x, *args, **named)
        with gt.profile() as profile:
            assert_equal(getattr(module, name)(put(x), *args, **named), want, tolerance, tolerance)
    return kernels_run(profile) & KERNELS


def tolerance_for(name, dtype):
    """Results have SciPy's bits, but for complex ones, a GPU's means, and float32 where float64 is slow."""
    backend = gt.default_device()._backend
    is_cpu = backend.device.kind == "cpu" and not backend.traits.gpu_shaped
    is_exact = dtype.kind != "c" and backend.has_fast_float64 and (is_cpu or "uniform" not in name)
    return 0.0 if is_exact else 1e-4 if dtype.char in "fF" else 1e-12


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=15 * settings().max_examples)
@given(st.data())
def test_arguments_mean_what_they_do_in_scipy(host, monkeypatch, family, data):
    """On the host, which compiles nothing. The router would leave that to SciPy, so this goes round it."""
    monkeypatch.setattr("gputensor.scipy.ndimage._binary.may_leave_cpu", lambda *_: False)
    kinds = ["?", "u1", "i2", "u4", "i8", "f4", "f8", *["c8"] * (family == "linear")]
    x = data.draw(strided_arrays(st.sampled_from(kinds), shapes(1, 4, 1, 6)))
    x = np.where(x > data.draw(st.sampled_from([0, 1, 90])), x, x.dtype.type(0)) if family == "binary" else x
    name, args, named = data.draw(getattr(filter_calls, family)(x))
    if (
        x.dtype.kind not in "bc"
        and not name.endswith("tophat")
        and "morphological" not in name
        and x.ndim > 1
    ):
        named["output"] = data.draw(st.sampled_from([None, "u1", np.int16, np.uint32, np.float32, float]))
    theirs = getattr(scipy.ndimage, name)
    with np.errstate(invalid="ignore"):
        want, got = theirs(x, *args, **named), IMPLEMENTATIONS[theirs].function(put(x), *args, **named)
    tolerance = 1e-4 if x.dtype.kind == "c" else 0.0
    assert_equal(got, want != 0 if want.dtype == bool else want, tolerance, tolerance)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", [pytest.param("gpu-shaped", marks=variant), "native"])
@settings(max_examples=max(settings().max_examples * 6 // 10, 1))
@given(st.data())
def test_kernels_match_scipy(shape, family, data):
    sides = st.lists(st.sampled_from([1, 3, 16, 37, 70]), min_size=1, max_size=3)
    x = data.draw(strided_arrays(st.sampled_from(["u1", "i2", "f4", "f8"]), sides))
    x = np.where(x > data.draw(st.sampled_from([0, 1, 90])), x, x.dtype.type(0)) if family == "binary" else x
    name, args, named = data.draw(getattr(filter_calls, family)(x))
    with gt.use_device(make_device(shape)):
        assert_same(name, x, *args, tolerance=tolerance_for(name, x.dtype), **named)


#: A call of each kernel, and of each way to use one.
CALLS = {
    "gaussian_filter": (2,),
    "convolve": (sample((3, 4), "f8"),),
    "uniform_filter": (6,),
    "maximum_filter": (20,),
    "grey_erosion": (None, DISC),
    "median_filter": (3,),
    "percentile_filter": (30, 9),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "dtype", ["u1", "f4", *(pytest.param(each, marks=variant) for each in ("i4", "u8", "f8"))]
)
def test_every_mode_over_many_tiles(cl_device, name, dtype):
    x = sample((150, 210), dtype)
    for mode in ("reflect", "constant", "nearest", "mirror", "wrap"):
        assert assert_same(name, x, *CALLS[name], mode=mode, cval=9, tolerance=tolerance_for(name, x.dtype))


@pytest.mark.parametrize(
    "shape", [(5000,), (700, 3), (3, 700), (90, 40, 3), (30, 11, 45), (4, 5, 6, 40)], ids=str
)
def test_long_windows_along_each_axis(native, shape):
    x = sample(shape, "f4")
    for axis in range(x.ndim):
        for name, size in (("gaussian_filter1d", 70), ("uniform_filter1d", 301), ("minimum_filter1d", 777)):
            assert assert_same(name, x, size, axis, tolerance=tolerance_for(name, x.dtype))


def test_long_medians_with_ties_and_the_extreme_keys(cl_device):
    values = np.array([-(2**31), 2**31 - 1, -1, 0, 5], "i4")[
        np.random.default_rng(0).integers(0, 5, (2, 3000))
    ]
    for rank in (1, 60, 150, 299):
        assert assert_same("rank_filter", values, rank, (1, 301))


def test_integers_truncate_as_in_scipy(cl_device):
    """A blur of a constant is within rounding of an integer, so only SciPy's very sums give its result."""
    x = np.repeat(np.arange(256, dtype="u1"), 30)[:, None].repeat(20, 1)
    assert assert_same("gaussian_filter", x, 1.7)
    assert assert_same("correlate", x, np.full((3, 3), 1 / 9))
    assert assert_same("correlate1d", x, np.full(6, 1 / 6), 0)
    assert assert_same("uniform_filter1d", x * 0.1, 5, 0, output=np.uint8)
    assert assert_same("sobel", x[::-1].copy(), 0)


def test_nan_spreads_only_through_weights_that_scipy_counts(native):
    x = sample((40, 50), "f4")
    x[10, 10], x[30, 0] = np.nan, np.inf
    for name, args in (("convolve", (DISC * 0.5,)), ("sobel", ()), ("gaussian_filter", (1,))):
        assert assert_same(name, x, *args, tolerance=tolerance_for(name, x.dtype))


def test_extremes_pass_over_nan_and_ranks_sort_it_last(cl_device):
    x = sample((40, 50), "f4")
    x[x > 0.3] = -np.nan
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "symmetric"), (3, 3)).reshape(40, 50, 9)
    assert_equal(ndimage.maximum_filter(put(x), 3), np.fmax.reduce(windows, -1))
    assert_equal(ndimage.median_filter(put(x), 3), np.sort(windows)[..., 4])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *CALLS.items(),
        ("laplace", ()),
        ("gaussian_gradient_magnitude", (1,)),
        ("white_tophat", (3,)),
        ("grey_closing", (3,)),
        ("morphological_laplace", (3,)),
        ("binary_dilation", ()),
    ],
)
def test_output_may_be_an_array_or_the_input(native, name, args):
    x, function = sample((30, 40), "f4"), getattr(ndimage, name)
    tolerance = tolerance_for(name, x.dtype)
    want = function(x, *args, output=np.empty_like(x))
    for output in (gt.zeros((40, 30), "f4").T, np.zeros_like(x)):
        assert function(put(x), *args, output=output) is output
        assert_equal(gt.asarray(output), want, tolerance, tolerance)
    ours = put(x)
    assert function(ours, *args, output=ours) is ours
    assert_equal(ours, function(x, *args, output=x), tolerance, tolerance)


def test_a_formula_is_read_through_the_fuser(cl_device):
    x = sample((60, 70), "f4")
    ours = put(x)
    for name, args in (("gaussian_filter1d", (2,)), ("median_filter", (3,))):
        with gt.profile() as profile:
            got = getattr(ndimage, name)(ours * ours + 1, *args)
        assert profile.launches == 1
        tolerance = tolerance_for(name, x.dtype)
        assert_equal(got, getattr(ndimage, name)(x * x + 1, *args), tolerance, tolerance)


def test_either_operand_may_be_the_ndarray(native):
    x, weights = sample((30, 40), "u1"), sample((3, 3), "f8")
    for operands in ((put(x), put(weights)), (x, put(weights))):
        with gt.profile() as profile:
            assert_equal(ndimage.convolve(*operands), ndimage.convolve(x, weights))
        assert "stencil" in kernels_run(profile)


def test_repeated_calls_follow_their_operands(native):
    """Recipes and replays must not keep the values of an earlier call."""
    x, weights = put(sample((30, 40), "f4")), put(sample((3, 3), "f8"))
    constants = np.empty((3, 3))
    with gt.CommandBuffer() as commands:
        replayed = ndimage.median_filter(ndimage.convolve(ndimage.gaussian_filter(x, 1), weights), 3)
    for seed in range(1, 5):
        x[...], weights[...] = sample(x.shape, "f4", seed), sample((3, 3), "f8", seed)
        want = ndimage.convolve(ndimage.gaussian_filter(x.download(), 1), weights.download())
        assert_equal(ndimage.convolve(ndimage.gaussian_filter(x, 1), weights), want, 1e-5, 1e-5)
        constants[...] = weights.download()
        for _ in range(3):
            assert_equal(ndimage.convolve(ndimage.gaussian_filter(x, 1), constants), want, 1e-5, 1e-5)
        commands.run()
        assert_equal(replayed, ndimage.median_filter(want, 3), 1e-5, 1e-5)


@pytest.mark.filterwarnings("ignore:.*has no float64")
def test_a_device_without_float64():
    x = sample((30, 40), "f4")
    with gt.use_device(make_device("no-float64")):
        assert assert_same("gaussian_filter", x, 2, tolerance=1e-6)
        for name in ("gaussian_filter", "uniform_filter"):  # these must be exact, so the host takes them
            assert not assert_same(name, sample((200, 400), "u1"), 3)


@pytest.mark.parametrize("iterations", [33, 130])
def test_many_steps_of_a_cross_take_a_few_passes(native, iterations):
    seeds = np.zeros((300, 420), bool)
    seeds[[5, 160], [400, 150]] = True
    for border in (0, 1):
        with gt.profile() as profile:
            assert_same("binary_dilation", seeds, None, iterations, border_value=border)
            assert_same("binary_erosion", ~seeds, None, iterations, border_value=border)
        assert 0 < profile.launches < 25


def test_a_cpu_leaves_many_passes_to_scipy(native):
    if not native._backend.works_in_place:
        pytest.skip("SciPy would need a download")
    gt.config.min_device_size = 1 << 16
    mask, seed = sample((400, 400), "f4") > -0.8, np.zeros((400, 400), bool)
    seed[200, 200] = True
    assert assert_same("binary_dilation", seed, None, 3, mask)
    assert assert_same("binary_propagation", seed, None, mask)
    assert assert_same("binary_dilation", seed, None, 60, mask, brute_force=True)
    assert not assert_same("binary_dilation", seed, None, 60, mask)
    assert not assert_same("binary_closing", seed, DISC, 60)
    assert not assert_same("binary_propagation", seed, np.tri(3), mask)


@pytest.mark.parametrize("value", [0.5, 256, 1.0, 255])
def test_later_steps_see_a_mask_as_int8(native, value):
    gt.config.fallback = "allow"
    for iterations in (1, 3, -1):
        assert_same("binary_dilation", np.eye(20, dtype=bool), None, iterations, np.full((20, 20), value))


def test_a_maze_is_flooded_in_a_few_passes(native):
    mask = np.ones((101, 101), bool)
    mask[1::4, :-1] = mask[3::4, 1:] = False
    seed = np.zeros_like(mask)
    seed[0, 0] = True
    with gt.profile() as profile:
        assert_equal(ndimage.binary_propagation(put(seed), mask=put(mask)), mask)
    assert profile.launches < 50
    assert assert_same("binary_fill_holes", sample((60, 70), bool), DISC)


@pytest.mark.parametrize(
    ("name", "args", "copies"),
    [
        ("gaussian_filter", (3,), 1),
        ("gaussian_gradient_magnitude", (1,), 2),
        ("median_filter", (3,), 0),
        ("grey_opening", (9,), 2),
        ("morphological_gradient", (9,), 2),
    ],
)
def test_memory_beyond_the_result(native, name, args, copies):
    """The second call is the one that a recipe is traced from."""
    x, pool = put(sample((64, 128, 256), "f4")), gt.memory_pool()
    scratch = min(native._backend.traits.compute_units * (512 << 10), x.nbytes)
    for output in (None, None, None, *[x * 2] * 3):
        gt.synchronize(x if output is None else output)
        before = pool.used
        pool.reset_peak()
        gt.synchronize(getattr(ndimage, name)(x, *args, output=output))
        assert pool.peak - before <= min(1 + copies, 3 if output is None else 2) * x.nbytes + scratch


@pytest.mark.parametrize(
    ("name", "args", "named", "error"),
    [
        ("gaussian_filter", (1,), {"mode": "round"}, RuntimeError),
        ("gaussian_filter", ((1, 2, 3),), {}, RuntimeError),
        ("gaussian_filter", (1, -1), {}, ValueError),
        ("convolve", (np.ones(3),), {}, RuntimeError),
        ("correlate1d", ([1, 2],), {"origin": 1}, ValueError),
        ("uniform_filter1d", (0,), {}, RuntimeError),
        ("maximum_filter", (), {"footprint": np.zeros((2, 2))}, ValueError),
        ("median_filter", (), {}, RuntimeError),
        ("median_filter", (-3,), {}, ValueError),
        ("rank_filter", (9, 3), {}, RuntimeError),
        ("sobel", (), {"output": np.zeros(3)}, RuntimeError),
        ("binary_erosion", (), {"iterations": 1.5}, TypeError),
    ],
)
def test_errors_are_scipys(native, name, args, named, error):
    gt.config.fallback = "allow"
    for x in (np.ones((4, 5)), gt.ones((4, 5))):
        with pytest.raises(error):
            getattr(ndimage, name)(x, *args, **named)


def test_empty_images(native):
    for name, args in (*CALLS.items(), ("binary_erosion", ()), ("binary_fill_holes", ())):
        assert not assert_same(name, np.zeros((0, 5), "f4"), *args)


@pytest.mark.parametrize("dtype", ["f4", "i2", "c8"])
@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_signals_2d_convolution(native, name, dtype):
    x, small = sample((21, 37), dtype), sample((4, 3), dtype)
    for mode in ("full", "same", "valid"):
        for boundary in ("fill", "wrap", "symm"):
            for a, b in ((x, small), (small, x)):
                assert assert_same(name, a, b, mode, boundary, 2, module=signal, tolerance=1e-4)


def test_signals_other_neighbourhoods(native):
    x = sample((30, 40), "f4")
    assert assert_same("medfilt", x, module=signal)
    assert assert_same("medfilt2d", x, (1, 9), module=signal)
    assert assert_same("order_filter", x, DISC, 3, module=signal)
    assert assert_same("wiener", x, (4, 5), module=signal, tolerance=1e-6)
    assert assert_same("generic_gradient_magnitude", x, scipy.ndimage.sobel, tolerance=1e-6)
