"""What an FFT costs: launches, memory, compilations and uploads."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_equal, put, sample

import gputensor as gt
from gputensor.backends.opencl.launchers import fft as launcher
from gputensor.backends.opencl.launchers import fft_lanes, fft_tiles
from gputensor.backends.opencl.launchers.fft_passes import Limits


def test_a_formula_padding_and_normalisation_share_the_kernel(cl_device):
    def spectrogram(audio, window):
        return np.fft.rfft(sliding_window_view(audio, 50, axis=-1)[:, ::20] * window, 64, norm="ortho")

    inputs = sample((2, 300)), np.hanning(50).astype(np.float32)
    placed = put(inputs)
    with gt.profile() as profile:
        assert_equal(spectrogram(*placed), spectrogram(*inputs), atol=1e-5)
    assert profile.launches == 1


def test_each_axis_is_one_launch_and_a_new_batch_compiles_nothing(cl_device):
    np.fft.rfft2(put(sample((2, 24, 40))))
    with gt.profile() as profile:
        gt.synchronize(np.fft.rfft2(put(sample((5, 24, 40)))))
    assert (profile.launches, profile.compiles) == (2, 0)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "copies"),
    [
        (np.fft.fft2, (64, 128, 128), np.complex64, 1),
        (np.fft.fft, (16, 1 << 16), np.complex64, 1),
        (np.fft.rfft, (16, 1 << 17), np.float32, 2),
    ],
)
def test_memory_beyond_the_result(cl_device, function, shape, dtype, copies):
    x, pool = put(sample(shape, dtype)), cl_device._backend.pool
    gt.synchronize(function(x))
    before, pool.peak_bytes = pool.used, 0
    result = function(x)
    scratch = cl_device._backend.traits.compute_units << 21 if cl_device.kind == "cpu" else 0
    assert pool.peak_bytes - before <= 1.07 * copies * result.nbytes + scratch


def test_the_cache_is_bounded_and_a_plan_outlives_it(native, monkeypatch):
    monkeypatch.setattr(launcher, "MAX_TABLE_SHARE", 0)
    plan, frames, other = gt.fft.Fft1dPlan(400), put(sample((11, 400))), put(sample((3, 8)))

    def uploads(function):
        function(frames)
        np.fft.rfft(other[:2])
        np.fft.rfft(other[:1])
        with gt.profile() as profile:
            function(frames)
        return profile.bytes_to_device

    assert uploads(np.fft.rfft) > 0
    assert uploads(plan) == 0


@pytest.mark.parametrize(("n", "launches"), [(8 * 6 * 5, 3), (101, 5)])
def test_a_line_of_three_factors(cl_device, monkeypatch, n, launches):
    """Real limits need millions of values for that, so they are lowered."""
    for shape in (fft_lanes, fft_tiles):
        monkeypatch.setattr(shape, "limits", lambda *_: Limits(8, 8))
    a = sample((3, n), np.complex128)
    with gt.profile() as profile:
        assert_equal(np.fft.fft(put(a)), np.fft.fft(a), atol=1e-12)
    assert profile.launches == launches
