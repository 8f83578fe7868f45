"""Where work runs: small arrays in NumPy, large ones on the device, and the moves between."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal, assert_same_as_numpy, make_device, sample, shapes, strided_arrays

import gputensor as gt

LIMIT = 1000


@pytest.fixture(autouse=True)
def _tiered(_kernel_settings):
    gt.config.min_device_size = LIMIT


# Each runs twice on the same operands, since the first use is what makes their mirrors.
SMALL_WORK = {
    "operators": lambda a, b: (
        a + b,
        2 * a,
        a / 3,
        -b,
        a**2,
        a > b,
        a == b,
        abs(a),
        divmod(a, 3),
        a.round() @ b.round().T,
    ),
    "mixed": lambda a, b: (a + np.ones(a.shape), np.float32(2) * a, np.ones(a.shape) - a, a + [1], a * True),  # noqa: RUF005
    "ufuncs": lambda a, b: (np.exp(a), np.maximum(a, b), np.add(a, b, out=a) is a, np.add.reduce(a)),
    "scalars": lambda a, b: (
        a[0, 0] * b[0, 0] + 1,
        a[0, 0] ** 2,
        a.max() - 1,
        a[0, 0].astype("f4"),
        1j + a[0, 0],
    ),
    "views": lambda a, b: (
        a.T,
        a[::-1, None],
        a.reshape(-1),
        np.flip(a),
        a[0][...],
        a.diagonal(),
        a[0, 0, ...],
    ),
    "functions": lambda a, b: (
        a.sum(0),
        np.sort(a),
        np.concatenate([a, b]),
        np.where(a > 0, a, b),
        np.nonzero(a),
    ),
    "indexing": lambda a, b: (a[a > 0], a[b.argmax(0)], a[b.argmax(0), 0], a[[0, 0]], a[b.argmin(0)[0]]),
    "writes": lambda a, b: (
        a.__iadd__(1) is a,
        a.T.__setitem__(0, b[:, 0]),
        a.__setitem__(a > 0, 7),
        a[:1].fill(3),
    ),
    "bad shapes": lambda a, b: a + np.ones((7, 7, 7)),
    "bad index": lambda a, b: a[99],
    "bad cast": lambda a, b: a.__iadd__(1j),
}


@pytest.mark.parametrize("name", SMALL_WORK)
@settings(max_examples=30)
@given(data=st.data())
def test_small_work_is_numpys_own_and_launches_nothing(native, name, data):
    shape = data.draw(shapes(min_dims=2, max_dims=2, min_side=1, max_side=4))
    a, b = (data.draw(strided_arrays(st.sampled_from([np.int64, np.float64]), shape)) for _ in range(2))
    work = SMALL_WORK[name]
    profile = assert_same_as_numpy(lambda a, b: (a + b, a[0], work(a, b), work(a, b)), a, b)
    assert (profile.launches, profile.bytes_to_device) == (0, 0)


def test_a_small_array_belongs_to_the_device_and_moves_once(cl_device):
    small, large = gt.asarray(sample(10)) + 1, gt.asarray(sample((LIMIT, 10)))
    window = small[2:5]
    with gt.profile() as profile:
        results = [large * small, large - small]
        gt.synchronize(results)
    assert (small.device, profile.bytes_to_device) == (cl_device, 40)
    window[:] = 0
    assert np.asarray(small)[1:6].tolist() == [sample(10)[1] + 1, 0, 0, 0, sample(10)[5] + 1]
    assert_equal(results[0], sample((LIMIT, 10)) * (sample(10) + 1))


def test_small_operands_with_a_large_result_run_on_the_device(native):
    for function in (lambda a: a[:, None] + a, lambda a: np.outer(a, a), lambda a: a[:, None] @ a[None]):
        assert assert_same_as_numpy(lambda a, function=function: function(a + 1), sample(100)).launches


def test_a_small_array_padded_to_a_large_transform_runs_on_the_device(native):
    a = sample((3, 5, 7), np.float64)
    for function in (lambda a: np.fft.rfft2(a + 1, (32, 32)), lambda a: np.fft.fft(a + 1, n=128)):
        profile = assert_same_as_numpy(function, a, rtol=1e-12, atol=1e-12)
        assert profile.launches
    assert not assert_same_as_numpy(lambda a: np.fft.fft(a, 8), a).launches


def test_a_loop_over_elements_brings_a_large_array_home(cl_device):
    def loop(a):
        earlier = a * 2
        for i in range(1, 2000):
            a[i] += a[i - 1]
        return earlier, a + 1

    assert assert_same_as_numpy(loop, sample(20_000, np.int64)).launches < 100


def test_scalar_writes_between_whole_array_steps_move_nothing(cl_device):
    def loop(a):
        for i in range(100):
            a[i] = a[i + 1] + 1
            a[-1] = 0
            a += 1

    a = sample(20_000, np.int64)
    x = gt.asarray(a)
    with gt.profile() as profile:
        loop(x)
    assert profile.bytes_to_host + profile.bytes_to_device < a.nbytes / 10
    loop(a)
    assert_equal(x, a)


def test_a_mirror_follows_flags_shapes_and_freeing(native):
    x = gt.arange(6) + 0
    view = x[1:]
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        x[1:] += 1
    x.flags.writeable = True
    x.shape = (2, 3)
    x[1] = 9
    assert_equal(view + 0, np.array([1, 2, 9, 9, 9]))
    x.free()
    for use in (lambda: x + 1, lambda: view[0], lambda: np.asarray(view), view.sum):
        with pytest.raises(gt.FreedBufferError):
            use()


@pytest.mark.parametrize("size", [4, LIMIT])
def test_arithmetic_keeps_the_layout_of_the_axes(native, size):
    x = gt.ones((2, size, 5, 3), layout="NHWC")
    assert np.exp(1 - x * 2)[:1].convert_layout("NCHW").shape == (1, 3, size, 5)


def test_the_host_gives_way_and_two_devices_are_an_error(native):
    other = make_device("wide")
    for size in (4, LIMIT):
        here, there, host = (gt.ones(size, device=device) for device in (native, other, "host"))
        assert ((host + here).device, (there * host).device, (host * 2).device) == (native, other, "host")
        with pytest.raises(gt.DeviceError, match=f"{native} .* and {other} "):
            here + there


def test_uploads_that_go_round_the_pinned_ring_keep_their_values():
    source, uploads = np.empty(100_001), []
    for number in range(24):  # 19 MB, and the source changes as soon as each call returns
        source[:] = np.arange(number, number + source.size)
        uploads.append(gt.asarray(source, device=make_device("gpu-shaped")))
        source[:] = -1
    assert make_device("gpu-shaped")._backend._transfers._ring._other_is_free is not None
    for number, upload in enumerate(uploads):
        np.testing.assert_array_equal(upload.download(), np.arange(number, number + source.size))
