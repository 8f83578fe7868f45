"""`gputensor.scipy.signal` and `gputensor.scipy.fft` against SciPy. A fallback is an error in every test.

What only composes primitives is also run on the host, which compiles nothing, and so affords many more cases.
"""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.signal
from finite_differences import assert_gradients, assert_second_derivatives
from hypothesis import given, settings
from hypothesis import strategies as st
from support import axes_of, kernels_run, make_device, put, sample, shapes, strided_arrays

import gputensor as gt
from gputensor.core.errors import NoKernel
from gputensor.functions.fft import cosines
from gputensor.scipy import fft, signal
from gputensor.scipy._mirroring import IMPLEMENTATIONS, mirrored
from gputensor.scipy.signal import _spectra, _spectral_convolution

DTYPES = st.sampled_from([np.dtype(each) for each in ("f4", "f8", "c8", "c16", "i2", "u1")])
REALS = DTYPES.filter(lambda dtype: dtype.kind != "c")
MODES = st.sampled_from(["full", "same", "valid"])
FEW = settings(max_examples=max(settings().max_examples // 3, 3))
MANY = settings(max_examples=6 * settings().max_examples)
SOS = scipy.signal.butter(4, 0.1, output="sos")


def _tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_like_scipy(function, *args, digits=1.0, **options):
    """Our implementation, even on the host, has SciPy's shapes, dtypes and values that are not finite.

    The others agree to all but a few digits of the largest. `digits` is the share of those that must.
    """
    with np.errstate(all="ignore"):
        want = function(*args, **options)
    with gt.profile() as profile:
        got = IMPLEMENTATIONS[function].function(
            *put(args), **{key: put(each) for key, each in options.items()}
        )
        got = [each.download() for each in _tuple(got)]
    is_single = any(getattr(each, "dtype", np.dtype(float)).char in "efF" for each in (*args, *_tuple(want)))
    for mine, theirs in zip(got, _tuple(want), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
        share = (3e-5 if is_single else 1e-12) ** digits if theirs.dtype.kind in "fc" else 0
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=share * float(largest))
    return profile


@st.composite
def signals(draw, dtypes=DTYPES, shortest=1, longest=90, max_others=2):
    """An array with one long axis, and that axis."""
    others = draw(shapes(0, max_others, 1, 5))
    axis = draw(st.integers(0, len(others)))
    shape = (*others[:axis], draw(st.integers(shortest, longest)), *others[axis:])
    return draw(strided_arrays(dtypes, shape)), axis - draw(st.sampled_from([0, len(shape)]))


def _replaced(shape, axis, length):
    return tuple(length if each == axis % len(shape) else n for each, n in enumerate(shape))


def _check_recursive(data):
    x, axis = data.draw(signals(shortest=30))
    kind = np.result_type(x.dtype, data.draw(st.sampled_from(["f4", "f8"])))
    sos = scipy.signal.cheby1(data.draw(st.sampled_from([1, 4, 14])), 3, 0.5, output="sos").astype(kind)
    b, a = (
        sample(data.draw(st.sampled_from([1, 3, 40])), kind),
        np.array([2, -1, 0.5], kind)[: data.draw(st.integers(1, 3))],
    )
    pad = {
        "padtype": data.draw(st.sampled_from(["odd", "even", "constant", None])),
        "padlen": data.draw(st.integers(0, 29)),
    }
    order = max(len(a), len(b)) - 1
    calls = [
        (scipy.signal.lfilter, (b, a, x, axis), {}),
        (scipy.signal.lfilter, (b, a, x, axis, sample(_replaced(x.shape, axis, order), kind)), {}),
        (scipy.signal.sosfilt, (sos, x, axis, sample((len(sos), *_replaced(x.shape, axis, 2)), kind)), {}),
        (scipy.signal.sosfiltfilt, (sos, x, axis), pad),
        *[(scipy.signal.filtfilt, (b, a, x, axis), pad)] * bool(order),
    ]
    function, args, options = data.draw(st.sampled_from(calls))
    return assert_like_scipy(function, *args, digits=0.8, **options)


def _check_resampling(data):
    x, axis = data.draw(signals(shortest=30))
    up, down = data.draw(st.integers(1, 7)), data.draw(st.integers(2, 7))
    modes = ["constant", "edge", "wrap", "symmetric", "reflect", "antisymmetric", "antireflect"]
    modes += ["smooth", "line"]
    mode, taps = data.draw(st.sampled_from(modes)), sample(data.draw(st.integers(1, 45)), "f4")
    window = data.draw(st.sampled_from([None, "hann", sample(x.shape[axis], "f8")]))
    calls = [
        (scipy.signal.upfirdn, (taps, x, up, down, axis, mode, 1.5)),
        (
            scipy.signal.resample_poly,
            (x, up, down, axis, "hamming", data.draw(st.sampled_from([mode, "mean"]))),
        ),
        (scipy.signal.decimate, (x, down, 3, data.draw(st.sampled_from(["iir", "fir"])), axis, bool(up % 2))),
        (scipy.signal.resample, (x, data.draw(st.integers(1, 100)), None, axis, window)),
        (scipy.signal.hilbert, (x.real, data.draw(st.none() | st.integers(1, 100)), axis)),
        (scipy.signal.detrend, (x, axis, data.draw(st.sampled_from(["linear", "constant"])), [0, up, 20])),
        (
            scipy.signal.savgol_filter,
            (x.real, 5 + up, 3, down % 5, 0.5, axis, ("interp", "mirror")[down % 2]),
        ),
    ]
    function, args = data.draw(st.sampled_from(calls))
    return assert_like_scipy(function, *args, digits=0.8)


def _check_convolution(data):
    x, axis = data.draw(signals(longest=700, max_others=1))
    shape = _replaced(
        [data.draw(st.integers(1, n)) for n in x.shape],
        axis,
        data.draw(st.integers(1, min(x.shape[axis], 40))),
    )
    y, mode = data.draw(strided_arrays(DTYPES, shape)), data.draw(MODES)
    batch = sample(
        _replaced([data.draw(st.sampled_from([1, n])) for n in x.shape], axis, shape[axis]), y.dtype
    )
    method = data.draw(st.sampled_from(["auto", "direct", "fft"]))
    calls = [
        (scipy.signal.fftconvolve, (x, y), None),
        (scipy.signal.oaconvolve, (x, batch), axis),
        (scipy.signal.convolve, (x, y), method),
        (scipy.signal.correlate, (x, y), method),
    ]
    function, operands, last = data.draw(st.sampled_from(calls))
    return assert_like_scipy(function, *operands[:: data.draw(st.sampled_from([1, -1]))], mode, last)


def _check_spectra(data):
    x, axis = data.draw(signals(shortest=40))
    length = data.draw(st.sampled_from([8, 15, 16]))
    y = sample(_replaced(x.shape, axis, x.shape[axis] - data.draw(st.integers(0, 2))), x.dtype, 7)
    options = {
        "fs": 3.0,
        "window": data.draw(st.sampled_from(["hamming", ("kaiser", 3), 1 + sample(length, "f8") ** 2])),
        "nfft": length + data.draw(st.sampled_from([0, 0, 5])),
        "detrend": data.draw(st.sampled_from(["constant", "linear", False])),
        "axis": axis,
    }
    sides = {"return_onesided": x.dtype.kind != "c" and data.draw(st.booleans())}
    cut = {"nperseg": length, "noverlap": data.draw(st.none() | st.integers(0, length - 1))}
    average = {"average": data.draw(st.sampled_from(["mean", "median"])), "scaling": "spectrum"}
    ends = {
        "boundary": data.draw(st.sampled_from(["zeros", "odd", "even", "constant", None])),
        "scaling": "psd",
    }
    calls = [
        (scipy.signal.welch, (x,), sides | cut | average),
        (scipy.signal.csd, (x, y), sides | cut | average),
        (scipy.signal.coherence, (x, y), cut),
        (scipy.signal.periodogram, (x,), sides | {"window": "hann", "nfft": 3 * length}),
        (
            scipy.signal.spectrogram,
            (x,),
            sides | cut | {"mode": data.draw(st.sampled_from(["psd", "complex"]))},
        ),
        (scipy.signal.stft, (x,), sides | cut | ends),
    ]
    function, args, own = data.draw(st.sampled_from(calls))
    return assert_like_scipy(function, *args, digits=0.8, **options | own)


def _check_istft(data):
    length, is_onesided = data.draw(st.sampled_from([8, 9])), data.draw(st.booleans())
    shape = (2, length // 2 + 1 if is_onesided else length, data.draw(st.integers(3, 14)))
    order = data.draw(st.permutations(range(3)))
    spectra = sample(shape, data.draw(st.sampled_from(["c8", "c16"]))).transpose(order)
    options = data.draw(st.integers(0, length - 1)), length, is_onesided, data.draw(st.booleans())
    return assert_like_scipy(
        scipy.signal.istft, spectra, 2.0, "hamming", length, *options, order.index(2), order.index(1)
    )


def _check_cosines(data):
    x, axis = data.draw(signals(shortest=2))
    name, type = data.draw(st.sampled_from(["dct", "idct", "dst", "idst"])), data.draw(st.integers(1, 4))
    norm, n = (
        data.draw(st.sampled_from([None, "ortho", "forward"])),
        data.draw(st.none() | st.integers(65, 80)),
    )
    orthogonalize = data.draw(st.sampled_from([None, False, True]))
    if data.draw(st.booleans()):
        return assert_like_scipy(
            getattr(scipy.fft, name), x, type, n, axis, norm, orthogonalize=orthogonalize
        )
    axes = sorted({axis % x.ndim, data.draw(axes_of(x)) % x.ndim})
    lengths = [n or 3] * len(axes)
    return assert_like_scipy(
        getattr(scipy.fft, f"{name}n"), x, type, lengths, axes, norm, orthogonalize=orthogonalize
    )


CHECKS = [
    _check_recursive,
    _check_resampling,
    _check_convolution,
    _check_spectra,
    _check_istft,
    _check_cosines,
]


@pytest.mark.parametrize("check", CHECKS)
@MANY
@given(st.data())
def test_arguments_mean_what_they_do_to_scipy(host, check, data):
    check(data)


@pytest.mark.parametrize("check", CHECKS)
@FEW
@given(st.data())
def test_kernels_give_scipys_answers(cl_device, check, data):
    assert check(data).launches


@pytest.mark.parametrize("longest_kept", [0, 100])
def test_every_cosine_transform_by_fft(host, monkeypatch, longest_kept):
    monkeypatch.setattr(cosines, "_LONGEST_KEPT", longest_kept)
    for function, type, n, norm in itertools.product(
        (scipy.fft.dct, scipy.fft.dst), (1, 2, 3, 4), (65, 66), (None, "ortho")
    ):
        assert_like_scipy(function, sample((n, 2), "f8"), type, None, 0, norm)


@pytest.mark.parametrize("back_end", [gt.fft, fft])
def test_set_backend_reaches_the_cosine_transforms(native, back_end):
    x = sample((3, 80), "f8")
    want = scipy.fft.idct(x, norm="ortho")
    with scipy.fft.set_backend(back_end, only=True), gt.profile() as profile:
        got = scipy.fft.idct(x, norm="ortho"), scipy.fft.idct(gt.asarray(x), norm="ortho")
    assert [type(each) for each in got] == [np.ndarray, gt.TensorBuffer]
    assert any("fft" in name for name in kernels_run(profile))
    np.testing.assert_allclose(got[0], want, atol=1e-13)
    np.testing.assert_allclose(got[1].download(), want, atol=1e-13)
    np.testing.assert_allclose(fft.irfft(fft.rfft(gt.asarray(x))).download(), x, atol=1e-13)


def test_blocks_along_two_axes(native):
    profile = assert_like_scipy(
        scipy.signal.fftconvolve, sample((1100, 1300), "f4"), sample((9, 6), "f4"), "same"
    )
    assert any("fft" in name for name in kernels_run(profile))


def test_a_convolution_is_repeated_from_a_recipe(native):
    x, recipes = gt.asarray(sample(9000, "f8")), _spectral_convolution._convolved.count_recipes()
    for seed in range(4):
        taps = sample(11, "f8", seed)
        got = signal.fftconvolve(x, gt.asarray(taps)).download()
        np.testing.assert_allclose(got, scipy.signal.fftconvolve(x.download(), taps), atol=1e-12)
    assert _spectral_convolution._convolved.count_recipes() == recipes + 1


def test_a_nan_spreads_through_a_convolution_as_it_does_in_scipy(host):
    x, taps = sample((2, 9000), "f8"), sample((1, 11), "f8")
    x[1, 77] = np.nan
    assert_like_scipy(scipy.signal.fftconvolve, x, taps, "same", 1)
    assert_like_scipy(scipy.signal.convolve, x[1], taps[0])
    image = np.tile(x[:, :200], (100, 1))
    with pytest.warns(RuntimeWarning, match="fft convolution") as seen:
        assert_like_scipy(scipy.signal.convolve, image, sample((7, 7), "f8"))
    assert len(seen) == 2


def test_large_integers_are_convolved_exactly(host):
    assert_like_scipy(scipy.signal.convolve, sample(3000, "i8") << 21, sample(3000, "i8", 1) << 21)


@pytest.mark.parametrize("dtype", ["i2", "i4"])
@pytest.mark.parametrize("taps", [99, 3000])
def test_integer_sums_that_overflow_are_scipys(host, dtype, taps):
    gt.config.fallback, x = "allow", (30_000 * np.sin(np.arange(3600))).astype(dtype)
    x, y = (x, x[:taps]) if taps > 100 else (x.reshape(60, 60), x[:taps].reshape(9, 11))
    with np.errstate(invalid="ignore"):
        want = scipy.signal.correlate(x, y)
        with pytest.raises(NoKernel):
            IMPLEMENTATIONS[scipy.signal.correlate].function(*put((x, y)))
        np.testing.assert_array_equal(signal.correlate(*put((x, y))).download(), want)


def test_a_nan_spoils_scipys_blocks_in_oaconvolve(native):
    gt.config.fallback, x, taps = "allow", sample(9000, "f8"), sample(11, "f8")
    x[777] = np.nan
    got = signal.oaconvolve(gt.asarray(x), taps).download()
    np.testing.assert_allclose(got, scipy.signal.oaconvolve(x, taps), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        *[(name, "i2", {}) for name in ("welch", "periodogram", "spectrogram", "stft")],
        ("stft", "f4", {}),
        ("welch", "f4", {"detrend": False}),
    ],
)
def test_weak_bins_beside_a_loud_tone_have_scipys_digits(host, name, dtype, options):
    x, function = (30_000 * np.sin(0.3 * np.arange(4096))).astype(dtype), getattr(scipy.signal, name)
    options = options | {"window": ("kaiser", 14)}
    want, got = function(x, **options)[-1], IMPLEMENTATIONS[function].function(put(x), **options)[-1]
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got.download(), want, rtol=2e-6)


@pytest.mark.filterwarnings("ignore:.*has no float64")  # which the frequencies are in
def test_spectra_of_16_bits_need_no_float64():
    with gt.use_device(make_device("no-float64-gpu")):
        profile = assert_like_scipy(scipy.signal.welch, sample(2000, "i2"), nperseg=16)
    assert any("fft" in name for name in kernels_run(profile))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_result_is_in_c_order_where_scipys_is(host, order, axis):
    x = sample((40, 70), "f8").copy(order)
    calls = [
        (each, x) for each in (scipy.fft.rfft, scipy.fft.dct, scipy.signal.hilbert, scipy.signal.detrend)
    ]
    calls += [(scipy.signal.lfilter, B, A, x), (scipy.signal.sosfilt, SOS, x), (scipy.signal.resample, x, 9)]
    for function, *args in [*calls, (scipy.signal.upfirdn, B, x)]:
        got = IMPLEMENTATIONS[function].function(*put(args), axis=axis)
        assert got.flags.c_contiguous or not function(*args, axis=axis).flags.c_contiguous, function


def test_a_cpu_leaves_short_transforms_to_scipy(native):
    gt.config.min_device_size, x = 1024, gt.asarray(sample((64, 1024), "f8"))
    with gt.profile() as profile:
        got = fft.dct(x).download()
    assert bool(profile.launches) != native._backend.works_in_place
    np.testing.assert_allclose(got, scipy.fft.dct(x.download()), atol=1e-11)


def test_an_argument_that_only_scipy_has_makes_a_fallback(native, monkeypatch):
    def newer(x, *, twice=False):
        return x * (1 + twice)

    monkeypatch.setitem(IMPLEMENTATIONS, newer, IMPLEMENTATIONS[scipy.signal.hilbert])
    gt.config.fallback = "allow"
    with gt.profile() as profile:
        assert mirrored("newer", newer)(gt.ones(3), twice=True).tolist() == [2, 2, 2]
    assert profile.fallbacks


def test_an_average_in_batches(host, monkeypatch):
    monkeypatch.setattr(_spectra, "_LEAST_BATCH", 1)
    assert_like_scipy(
        scipy.signal.coherence, sample(200, "f8"), sample(200, "f8", 1), nperseg=16, noverlap=13
    )


def test_a_long_window_is_uploaded_once(native):
    x = sample(1 << 17, "f4")
    assert_like_scipy(scipy.signal.periodogram, x, window="hann")
    x = gt.asarray(x)
    with gt.profile() as profile:
        gt.synchronize(signal.periodogram(x, window="hann")[1], signal.periodogram(x)[1])
    assert profile.launches and not profile.bytes_to_device


@pytest.mark.parametrize(
    "function",
    [
        lambda x: signal.sosfiltfilt(SOS, x),
        lambda x: signal.fftconvolve(x, np.ones(101)),
        lambda x: signal.resample_poly(x, 2, 3),
        lambda x: signal.welch(x, noverlap=224)[1],
    ],
)
def test_a_filter_needs_two_copies_at_most(native, function):
    x, pool = gt.asarray(sample(1 << 21, "f8")), gt.default_device()._backend.pool
    gt.synchronize(x)
    before, pool.peak_bytes = pool.used, 0
    gt.synchronize(result := function(x))
    assert 0 < pool.peak_bytes - before <= result.nbytes + 2.1 * x.nbytes


def test_istft_warns_of_gaps_between_windows(host):
    with pytest.warns(UserWarning, match="NOLA") as seen:
        assert_like_scipy(scipy.signal.istft, sample((5, 9), "c16"), noverlap=0)
    assert len(seen) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: m.lfilter([1], [0, 1], x),
        lambda m, x: m.lfilter([1], [1, 0.5], x, zi=np.zeros(3)),
        lambda m, x: m.sosfilt(2 * SOS, x),
        lambda m, x: m.sosfilt(SOS, x, axis=1),
        lambda m, x: m.filtfilt([1], [1, 0.5], x, padlen=40),
        lambda m, x: m.fftconvolve(x, x[None]),
        lambda m, x: m.convolve(x, x, "half"),
        lambda m, x: m.welch(x, nperseg=8, noverlap=8),
        lambda m, x: m.resample_poly(x, 0, 1),
        lambda m, x: m.savgol_filter(x, 5, 7),
        lambda m, x: m.detrend(x * np.inf),
    ],
)
def test_errors_are_scipys(native, call):
    gt.config.fallback, x = "allow", sample(30, "f8")
    with pytest.raises((ValueError, IndexError)) as theirs:
        call(scipy.signal, x)
    with pytest.raises(theirs.type) as ours:
        call(signal, gt.asarray(x))
    assert str(ours.value) == str(theirs.value)


# Recursive filters on one long line, which is cut into chunks.

LONG = 140_001
HARD_FILTERS = {
    "narrow sections": ("f8", scipy.signal.ellip(4, 0.1, 80, 2e-4, output="sos")),
    "single precision": ("f4", scipy.signal.butter(4, 0.01, output="sos")),
    "direct form": ("f8", scipy.signal.butter(8, 0.03)),
    "crowded poles": ("f8", scipy.signal.butter(8, 0.012)),
    "on the circle": ("f8", ([1.0, 0, 0], [1, -2 * np.cos(1e-3), 1])),
}


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the reference needs extended precision")
@pytest.mark.parametrize("name", HARD_FILTERS)
def test_a_recursive_filter_is_as_accurate_as_scipys(cl_device, name):
    dtype, design = HARD_FILTERS[name]
    gt.config.fallback = "allow" if name == "crowded poles" else "raise"
    function, design = ("lfilter", design) if isinstance(design, tuple) else ("sosfilt", (design,))
    args = [np.asarray(each, dtype) for each in (*design, 5 + sample(LONG, "f8"))]
    exact = getattr(scipy.signal, function)(*(each.astype(np.longdouble) for each in args))
    with gt.profile() as profile:
        ours = getattr(signal, function)(*put(args)).download()
    theirs = getattr(scipy.signal, function)(*args)
    assert np.linalg.norm(ours - exact) <= 3 * np.linalg.norm(theirs - exact)
    # Where rounding errors show, the line is not cut up, and a GPU leaves it to SciPy.
    assert bool(profile.fallbacks) == (name == "crowded poles" and not cl_device._backend.works_in_place)
    assert ("recur_finish" in kernels_run(profile)) == (name != "crowded poles")
    np.testing.assert_array_equal(getattr(signal, function)(*put(args)).download(), ours)


@pytest.mark.parametrize("place", [0, 4095, 40_000, LONG - 1])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_wild_samples_do_what_they_do_in_scipy(cl_device, place, value):
    x = sample((2, LONG), "f8")
    x[1, place] = value
    for b, a in ([1.0, 1, 1], [1, -0.5, -0.25]), ([1.0, 0, 0], [1, -1.2, 0.5]):  # the first keeps an infinity
        want = scipy.signal.lfilter(b, a, x, zi=np.ones((2, 2)))
        with gt.profile() as profile:
            got = signal.lfilter(b, a, gt.asarray(x), zi=np.ones((2, 2)))
        assert "recur_finish" in kernels_run(profile)
        for mine, theirs in zip(got, want, strict=True):
            np.testing.assert_allclose(mine.download(), theirs, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("a", [[1, -1.02, 0], [1, -1, 1.03], [1, np.nan, 0]])
def test_an_unstable_filter_gets_scipys_bits(cl_device, a):
    x = sample((11, 40_000), "f8")
    np.testing.assert_array_equal(
        signal.lfilter([1, 1], a, gt.asarray(x)).download(), scipy.signal.lfilter([1, 1], a, x)
    )


@pytest.mark.parametrize("channels", [3, 9])
def test_long_interleaved_lines_there_and_back(cl_device, channels):
    profile = assert_like_scipy(scipy.signal.sosfiltfilt, SOS, sample((40_003, channels), "f8"), 0)
    assert "recur_finish" in kernels_run(profile)


def test_a_tap_that_is_not_finite_spares_the_samples_before_it(host):
    assert_like_scipy(scipy.signal.lfilter, np.array([1, 2, np.inf]), 1, sample(9, "f8"))


def test_a_replay_filters_new_samples(native):
    x = gt.zeros(500)
    with gt.CommandBuffer() as tape:
        y = signal.sosfilt(SOS, x)
    x[...] = values = sample(500, "f8")
    tape.run()
    np.testing.assert_allclose(y.download(), scipy.signal.sosfilt(SOS, values), atol=1e-13)


def test_a_filter_reads_through_the_fuser(native):
    x = gt.asarray(sample((64, 300), "i2"))
    with gt.profile() as profile:
        got = signal.sosfilt(SOS, x * 0.5)
    assert kernels_run(profile) == {"recur_chunks"}
    np.testing.assert_allclose(got.download(), scipy.signal.sosfilt(SOS, x.download() * 0.5), atol=1e-12)


def test_single_precision_needs_no_float64():
    x = sample(2000, "f4")
    with gt.use_device(make_device("no-float64-gpu")):
        profile = assert_like_scipy(scipy.signal.sosfilt, SOS.astype("f4"), x)
        assert "recur_carry" in kernels_run(profile)


# Gradients.

X, Z = sample((2, 21), "f8"), sample((2, 21), "c16")
B, A = np.array([0.5, -0.3, 0.2]), np.array([1.5, -0.6, 0.3, 0.1])


def _with_ones(coefficients):
    return np.concatenate([coefficients[:, :3], np.ones((2, 1)), coefficients[:, 3:]], 1)


DIFFERENTIABLE = {
    "lfilter": (lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), B, A, X, sample((1, 3), "f8")),
    "short lfilter": (
        lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi),
        B,
        A,
        X[:, :2],
        sample((2, 3), "f8"),
    ),
    "complex lfilter": (lambda b, a, x: signal.lfilter(b, a, x.T, 0), B + 0.2j, A - 0.1j, Z),
    "FIR": (lambda b, x, zi: signal.lfilter(b, 2, x, zi=zi), B, X, sample((2, 2), "f8")),
    "sosfilt": (
        lambda c, x, zi: signal.sosfilt(_with_ones(c), x, zi=zi),
        np.delete(SOS, 3, 1),
        X,
        sample((2, 2, 2), "f8"),
    ),
    "filtfilt": (signal.filtfilt, B, A, X),
    "sosfiltfilt": (lambda c, x: signal.sosfiltfilt(_with_ones(c), x), sample((2, 5), "f8") / 4, X),
    "upfirdn": (lambda h, x: signal.upfirdn(h, x, 4, 6, mode="reflect"), sample(11, "c16"), Z),
    "resample_poly": (lambda x, h: signal.resample_poly(x, 3, 2, 1, h), X, sample(9, "f8")),
    "down columns": (lambda x: (signal.resample_poly(x.T, 3, 2), signal.detrend(x.T, 0)), X),
    "decimate": (lambda x: signal.decimate(x, 2, 2), X),
    "resample": (lambda x, z: (signal.resample(x, 8, axis=1), signal.resample(z[:, 1:], 30, axis=1)), X, Z),
    "hilbert": (signal.hilbert, X),
    "fftconvolve": (signal.fftconvolve, X, sample((2, 4), "f8")),
    "blocks": (signal.fftconvolve, sample(3000, "f8"), sample(4, "f8")),
    "correlate": (lambda x, y: signal.correlate(x, y, "same", "direct"), Z, sample((2, 4), "c16")),
    "savgol_filter": (lambda x: signal.savgol_filter(x, 7, 2), X),
    "detrend": (lambda x: signal.detrend(x, bp=9), X),
    "welch": (lambda x: signal.welch(x, nperseg=8)[1], X),
    "coherence": (lambda x: signal.coherence(x[0], x[1], nperseg=8, detrend="linear")[1], X),
    "stft": (lambda x: signal.stft(x, nperseg=8, boundary="odd")[2], X),
    "istft": (lambda z: signal.istft(z)[1], sample((5, 7), "c16")),
    "cosines": (
        lambda x: [fft.dctn(x, type) + fft.idst(x, type, norm="ortho") for type in (1, 2, 3, 4)],
        sample((2, 66), "f8"),
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(host, name):
    assert_gradients(*DIFFERENTIABLE[name])


@pytest.mark.parametrize("name", ["lfilter", "upfirdn"])
def test_gradients_in_kernels(native, name):
    function, *coefficients = DIFFERENTIABLE[name]
    with gt.profile() as profile:
        assert_gradients(function, *coefficients)
    assert kernels_run(profile) & {"recur_chunks", "polyphase"}


@pytest.mark.parametrize(
    "call", [lambda x, p: signal.welch(x, p, nperseg=8), lambda x, p: signal.savgol_filter(x, 5, 2, 1, p)]
)
def test_a_parameter_with_no_gradient_says_so(native, call):
    with pytest.raises(gt.GradientError):
        call(gt.asarray(X), gt.asarray(2.0, requires_grad=True))


def test_second_derivatives(host):
    assert_second_derivatives(signal.lfilter, B, A, X)
