"""Creation and conversion: NumPy's values to the bit, always in memory of their own."""

import inspect
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal, assert_same_as_numpy, make_device, put, sample, shapes, strided_arrays

import gputensor as gt


@pytest.fixture(params=["host", "native"])
def place(request):
    with gt.use_device(make_device(request.param)) as device:
        yield device


def check(body, values=True):
    """`body(np)` and `body(gt)` agree: in type of error, or in bits and in the order of the axes."""
    try:
        with np.errstate(all="ignore"):
            want = body(np)
    except Exception as error:
        with pytest.raises(next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")):
            body(gt)
        return
    got = body(gt)
    for mine, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        if isinstance(theirs, np.ndarray):
            assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
            assert (mine.flags.c_contiguous, mine.flags.f_contiguous) == (
                theirs.flags["C"],
                theirs.flags["F"],
            )
        if values:
            assert_equal(mine, theirs)
            assert np.asarray(mine).tobytes() == np.asarray(theirs).tobytes()


CALLS = [
    lambda xp: xp.zeros((2, 3), order="F"),
    lambda xp: xp.zeros(()),
    lambda xp: xp.zeros((2, 0), bool),
    lambda xp: xp.zeros(-1),
    lambda xp: xp.zeros(2.0),
    lambda xp: xp.zeros(2, order="K"),
    lambda xp: xp.ones(xp.array([2, 3]), np.complex64),
    lambda xp: xp.ones(xp.arange(4)[3], np.float16),
    lambda xp: xp.full((2, 3), 7),
    lambda xp: xp.full(3, 2.7, np.int8),
    lambda xp: xp.full(3, 300, np.int8),
    lambda xp: xp.full(3, -0.0),
    lambda xp: xp.full((2, 3), [[[1, 2, 3]]], float, "F"),
    lambda xp: xp.full((2, 3), [1, 2]),
    lambda xp: xp.full((2, 3), xp.arange(3.0)[1]),
    lambda xp: xp.full_like(xp.arange(3), 2.7),
    lambda xp: xp.full_like(xp.arange(3), xp.array([0.5, 1.5, 2.5]), shape=(2, 3)),
    lambda xp: xp.ones_like([[1, 2]]),
    lambda xp: xp.ones_like(np.array(["a", "b"]), float),
    lambda xp: xp.zeros_like(xp.arange(3)[0]),
    lambda xp: xp.eye(3, 5, 1, np.int8, "F"),
    lambda xp: xp.eye(4, k=-(2**70)),
    lambda xp: xp.eye(-1),
    lambda xp: xp.identity(3),
    lambda xp: xp.tri(3, 5, -1, bool),
    lambda xp: xp.tri(3, k=1),
    lambda xp: xp.tri(0, 2),
    lambda xp: xp.indices((2, 3, 4), np.int32),
    lambda xp: xp.indices((2, 3), sparse=True),
    lambda xp: xp.indices(()),
    lambda xp: xp.fromfunction(lambda i, j, scale: i * scale + j, (2, 3), scale=10),
    lambda xp: xp.arange(7),
    lambda xp: xp.arange(stop=7, step=2),
    lambda xp: xp.arange(),
    lambda xp: xp.arange(9, -4, -3, np.int8),
    lambda xp: xp.arange(300, dtype=np.uint8),
    lambda xp: xp.arange(-3, 3, 0.5, dtype=int),
    lambda xp: xp.arange(-0.0, 5),
    lambda xp: xp.arange(0.1, 3000, 0.7, np.float16),
    lambda xp: xp.arange(np.float32(0.1), np.float32(5)),
    lambda xp: xp.arange(xp.arange(9)[5]),
    lambda xp: xp.arange(0, 5, 0),
    lambda xp: xp.arange(np.nan),
    lambda xp: xp.arange(5, dtype=bool),
    lambda xp: xp.arange(5, 1),
    lambda xp: xp.linspace(0, 1, 7, retstep=True),
    lambda xp: xp.linspace(-5, 5, 7, False, dtype=int),
    lambda xp: xp.linspace(np.float32(1), 2, 9),
    lambda xp: xp.linspace(1j, 2, 9),
    lambda xp: xp.linspace([0, 1], xp.array([[2.0], [1.0]]), 5, retstep=True, axis=-1),
    lambda xp: xp.linspace(0, 5e-324, 5),
    lambda xp: xp.linspace(0, 1, 1, retstep=True),
    lambda xp: xp.linspace(0, 1, -1),
    lambda xp: xp.linspace(0, 1, 2.0),
    lambda xp: xp.logspace(0, xp.arange(9)[3], 4, dtype=int),
    lambda xp: xp.geomspace(-1, -256, 9),
    lambda xp: xp.geomspace(0, 1),
    lambda xp: xp.array([[1, 2.5]], ndmin=3, order="F"),
    lambda xp: xp.array(xp.arange(3), ndmin=2),
    lambda xp: xp.array([xp.arange(3).sum(), 0.5, xp.ones(2, np.float32)[0]]),
    lambda xp: xp.array([[xp.arange(2), [0.5, 1]], [np.ones(2), xp.zeros(2, bool)]]),
    lambda xp: xp.array([xp.arange(2), xp.arange(3)]),
    lambda xp: xp.array([1, xp.ones(1, complex)[0]]),
    lambda xp: xp.array([300], np.int8),
    lambda xp: xp.asarray(xp.arange(3)[1]),
    lambda xp: xp.asarray(xp.arange(3), float, copy=False),
    lambda xp: xp.ascontiguousarray(xp.ones((2, 3)).T),
    lambda xp: xp.ascontiguousarray(2.0),
    lambda xp: xp.asfortranarray(xp.ones((2, 3)), np.int8),
    lambda xp: xp.asarray_chkfinite([1, np.inf]),
    lambda xp: xp.require(xp.ones((2, 3))[:, 1:], None, ["F", "OWNDATA"]),
    lambda xp: xp.astype(xp.arange(3)[1], float),
    lambda xp: xp.astype([1], float),
    lambda xp: xp.frombuffer(b"\1\2\3\4\5", np.int16, offset=1),
    lambda xp: xp.fromiter(xp.arange(3), float),
    lambda xp: xp.fromstring("1, 2", int, sep=","),
    lambda xp: xp.loadtxt(io.StringIO("1 2\n3 4"), unpack=True),
    lambda xp: xp.genfromtxt(io.StringIO("1,\n3,4"), delimiter=","),
]


@pytest.mark.parametrize("body", CALLS, ids=lambda body: f"line{body.__code__.co_firstlineno}")
def test_creation_matches_numpy(place, body):
    for size in (0, 1 << 16):
        gt.config.min_device_size = size
        check(body)


numbers = st.one_of(st.integers(-50, 50), st.floats(-50, 50))


@settings(max_examples=100)
@given(numbers, numbers, st.integers(2, 300), st.booleans(), st.sampled_from([None, np.float32]))
def test_ranges_agree_to_the_bit(native, start, stop, count, endpoint, dtype):
    check(lambda xp: xp.linspace(start, stop, count, endpoint, dtype=dtype))
    check(lambda xp: xp.arange(start, stop, (stop - start) / count, dtype=dtype))


def test_patterns_are_made_on_the_device_and_fuse(native):
    with gt.profile() as profile:
        total = (gt.tri(40) * gt.linspace(0, 1, 40) + gt.eye(40) * gt.arange(40) + gt.ones((40, 1))).sum()
        assert profile.launches <= 2
        gt.synchronize(total)
    assert profile.bytes_to_device == 0
    assert profile.launches <= 2


@settings(max_examples=100)
@given(strided_arrays(np.int16, shapes(min_side=1, max_side=3)), st.sampled_from("CFAK"), st.booleans())
def test_like_and_copy_store_axes_as_numpy_does(a, order, as_tensor):
    with gt.use_device("host"):
        source = put(a) if as_tensor else a
        for name in ("empty_like", "zeros_like", "copy", "array"):
            got, want = getattr(gt, name)(source, order=order), getattr(np, name)(a, order=order)
            assert np.squeeze(got).strides == np.squeeze(want).strides, name


@pytest.mark.parametrize("size", [0, 1 << 20], ids=["on the device", "small"])
@pytest.mark.parametrize(
    "convert", [gt.asarray, gt.array, gt.asanyarray, gt.ascontiguousarray, gt.frombuffer]
)
def test_an_upload_and_a_download_are_copies(place, convert, size):
    gt.config.min_device_size = size
    source = np.arange(4.0)
    x = convert(source)
    back = x.download()
    source[0], back[1] = 9, 9
    assert_equal(x, np.arange(4.0))


def test_copy_false_raises_unless_it_is_already_a_tensor(place):
    x = gt.arange(3)
    assert gt.asarray(x) is gt.asarray(x, int, "C", copy=False) is x.astype(int, copy=False) is x
    assert not np.shares_memory(gt.array(x), x)
    assert np.shares_memory(np.asarray(x, copy=False), np.asarray(x))
    for refused in (lambda: gt.asarray(np.ones(2), copy=False), lambda: np.asarray(x, float, copy=False)):
        with pytest.raises(ValueError, match="copy"):
            refused()


def test_an_upload_converts_foreign_byte_order_unless_it_is_asked_for(place):
    big = np.arange(3).astype(">i4")
    for x in (gt.asarray(big), gt.array(big), gt.frombuffer(big.tobytes(), ">i4", device=place)):
        assert_equal(x, big)
    for kept in (gt.arange(3).astype(">i4"), gt.array([0, 1, 2], ">i4"), gt.arange(3, dtype=">i4")):
        assert kept.tobytes() == big.tobytes()


@pytest.mark.parametrize(
    "body",
    [
        lambda xp: xp.array(["a", "bc"]),
        lambda xp: xp.array([1, None]),
        lambda xp: xp.array([["mean", xp.arange(4.0).mean()]]),
        lambda xp: xp.array([2**70]),
        lambda xp: xp.zeros((2, 3), "i4,f4", "F"),
        lambda xp: xp.full(2, "text"),
        lambda xp: xp.full(2, None),
        lambda xp: xp.full_like(xp.arange(2), 5, object),
        lambda xp: xp.ones_like(np.array(["a"])),
        lambda xp: xp.arange("2020-01", "2020-04", dtype="datetime64[M]"),
        lambda xp: xp.arange(3).astype(str),
        lambda xp: xp.asarray(xp.arange(3), np.longdouble),
        lambda xp: xp.asanyarray(np.ma.array([1, 2], mask=[0, 1])),
        lambda xp: xp.zeros_like(np.ma.array([1, 2], mask=[0, 1])),
    ],
)
def test_other_data_stays_numpys_own(native, body):
    got, want = body(gt), body(np)
    assert (type(got), got.dtype, got.strides, got.tolist()) == (
        type(want),
        want.dtype,
        want.strides,
        want.tolist(),
    )


def test_array_copies_what_stays_numpys_own():
    text = np.array(["a"])
    assert gt.asarray(text) is text
    assert not np.shares_memory(gt.array(text), text)


MAKERS = [
    lambda **extras: gt.empty((2, 3, 4, 5), **extras),
    lambda **extras: gt.full((2, 1, 4, 5), 3, **extras),
    lambda **extras: gt.asarray(sample((2, 3, 4, 5)), **extras),
    lambda **extras: gt.asarray(gt.ones((2, 3, 4, 5)), **extras),
    lambda **extras: gt.ones_like(np.ones((2, 3, 4, 5)), **extras),
    lambda **extras: gt.indices((3, 4, 5), **extras),
]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("where", ["host", "native"])
def test_extra_keywords(make, where):
    device = make_device(where)
    x = make(device=device, label="batch", memory_format="channels_last")
    assert (x.device, x.label, x.layout, x.memory_format) == (device, "batch", "NCHW", "channels_last")
    assert x.element_strides == gt.compute_strides(x.shape, "channels_last")
    assert make(layout="NHWC", like=x).layout == "NHWC"
    assert make(like=x).device == device
    if make is not MAKERS[0]:
        assert_equal(x, np.asarray(make()))
    for bad in ({"layout": "HWC"}, {"memory_format": "packed"}, {"device": "tpu"}):
        with pytest.raises(ValueError):
            make(**bad)


def test_extras_are_keyword_only_and_leave_the_source_alone(native):
    assert inspect.signature(gt.linspace).parameters["label"].kind is inspect.Parameter.KEYWORD_ONLY
    x = gt.ones(3, label="old")
    assert (gt.asarray(x, label="new").label, x.label) == ("new", "old")
    with pytest.raises(ValueError, match="4-D"):
        gt.ones(3, memory_format="channels_last")
    with pytest.raises(TypeError, match="colour"):
        gt.ones(3, colour="red")


def test_numpys_like_follows_the_tensor(place):
    x = gt.ones(2)
    with gt.use_device("host"):
        made = [np.zeros(3, like=x), np.arange(3, like=x), np.array([1], like=x), np.eye(2, like=x)]
        made += [
            np.full(2, 1, like=x),
            np.tri(2, like=x),
            np.identity(2, like=x),
            np.ones_like(x),
            np.copy(x),
        ]
        made += [np.fromfunction(np.add, (2, 2), like=x), np.loadtxt(["1 2"], like=x), np.linspace(x, 2, 3)]
    assert {each.device for each in made} == {place}


@pytest.mark.parametrize(
    "make", [gt.ones, gt.empty, gt.arange, lambda n: gt.linspace(0, 1, n), lambda n: gt.eye(1, n)]
)
def test_an_impossible_size_is_refused_at_the_call(native, make):
    with pytest.raises(MemoryError):
        make(1 << 42)


@pytest.mark.parametrize(
    "body",
    [
        lambda d, s: np.copyto(d, s[0]),
        lambda d, s: np.copyto(d, d[::-1], where=s > 0),
        lambda d, s: np.copyto(d, 3, where=[True, False, True]),
        lambda d, s: np.copyto(d, 1j),
        lambda d, s: np.copyto(s, d),
        lambda d, s: np.copyto(s, d, "unsafe"),
        lambda d, s: np.copyto(s, 300),
        lambda d, s: np.copyto(d, s, where=s),
        lambda d, s: np.copyto(d[0], s),
        lambda d, s: np.copyto(d[0, 0], 1),
        lambda d, s: d.astype(np.int8, casting="safe"),
        lambda d, s: s.astype(np.float32, "F", "safe").flags.f_contiguous,
    ],
)
def test_copyto_and_casting(native, body):
    assert_same_as_numpy(body, sample((2, 3)), sample((2, 3), np.int8))


def test_files_round_trip(native, tmp_path):
    a = sample((3, 2))
    x = gt.asarray(a)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    np.savetxt(tmp_path / "x.txt", x)
    x.T.tofile(tmp_path / "x.bin")
    assert_equal(gt.load(tmp_path / "x.npy"), a)
    assert_equal(gt.loadtxt(tmp_path / "x.txt", np.float32), a)
    assert_equal(gt.fromfile(tmp_path / "x.bin", np.float32), a.T.ravel())
    with gt.load(tmp_path / "x.npz") as archive:
        np.testing.assert_array_equal(archive["x"], a)


@pytest.mark.large
def test_a_range_past_two_to_the_31(native):
    x = gt.arange(2**31 + 5, dtype=np.uint8)
    assert x[-7:].tolist() == [254, 255, 0, 1, 2, 3, 4]
    assert str(x) == "[0 1 2 ... 2 3 4]"
