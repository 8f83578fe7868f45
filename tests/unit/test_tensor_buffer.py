"""What a TensorBuffer has beyond ndarray: its constructor, layouts, memory and pickles."""

import gc
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from support import assert_equal, make_device, sample

import gputensor as gt


@pytest.fixture(params=["host", "native"])
def place(request):
    with gt.use_device(make_device(request.param)) as device:
        yield device


def test_the_constructor_views_a_storage(place):
    x = gt.arange(24)
    view = gt.TensorBuffer(x.storage, (2, 3), (-6, 2), 7)
    assert_equal(view, np.array([[7, 9, 11], [1, 3, 5]]))
    assert (view.storage, view.element_strides, view.strides) == (x.storage, (-6, 2), (-48, 16))
    assert (view.storage_offset, view.numel, view.rank, view.owns_buffer) == (7, 6, 2, False)
    view[1, 0] = -1
    assert x[1] == -1
    batch = gt.TensorBuffer(gt.TensorStorage(24), (1, 2, 3, 4), memory_format="channels_last")
    assert (batch.element_strides, batch.memory_format) == ((24, 1, 8, 2), "channels_last")
    assert_equal(batch, np.zeros((1, 2, 3, 4), np.float32))
    assert gt.TensorBuffer(x.storage, (0, 99), storage_offset=24).size == 0


@pytest.mark.parametrize(
    "geometry",
    [
        ((7,),),
        ((6,), None, 1),
        ((2,), (-1,)),
        ((2, 2), (5, 1)),
        ((1,), None, -1),
        ((0,), None, 7),
        ((2,), (1 << 64,)),
    ],
)
def test_the_constructor_rejects_a_view_outside_its_storage(geometry):
    with pytest.raises(gt.BufferSizeError, match="outside its storage"):
        gt.TensorBuffer(gt.TensorStorage(6), *geometry)


def test_the_constructor_rejects_malformed_arguments():
    storage = gt.TensorStorage(6)
    for args in [((-1,),), ((2, 3), (1,)), ((2, 3), None, 0, "channels_last"), ((6,), None, 0, "packed")]:
        with pytest.raises(ValueError):
            gt.TensorBuffer(storage, *args)
    for args in [(np.ones(6), (6,)), (storage, (1.5,)), (storage, (2,), (1.5,))]:
        with pytest.raises(TypeError):
            gt.TensorBuffer(*args)


def test_a_storage_outlives_its_pending_array(native):
    source = gt.asarray([1, 2])
    storage = (source * 2).storage
    gc.collect()
    source[...] = 0
    assert gt.TensorBuffer(storage, 2).tolist() == [2, 4]


def test_compute_strides():
    assert gt.compute_strides((2, 3, 4, 5)) == (60, 20, 5, 1)
    assert gt.compute_strides([2, 3, 4, 5], "channels_last") == (60, 1, 15, 3)
    assert gt.compute_strides(()) == ()


def test_descriptions(place):
    x = gt.zeros((4, 6))
    views = [x, x[1:3], x.T, x[::-1], x[:, :3], np.broadcast_to(x[0], (2, 6))]
    assert [each.is_contiguous for each in views] == [True, True, False, False, False, False]
    assert [each.is_viewable for each in views] == [True, True, True, True, False, False]
    assert [each.owns_buffer for each in views] == [True] + [False] * 5
    assert len({each.id for each in views * 2}) == len(views)
    x.label = "weights"
    assert (x.label, x.clone().label, x.T.label) == ("weights", "weights", None)


def test_named_views_launch_nothing_and_write_through(place):
    a = sample((4, 3, 2))
    x = gt.asarray(a)
    with gt.profile() as profile:
        got = [x.narrow(1, 1, 2), x.narrow(0, -1, 1), x.select(-1, 1), x.slice_first(1, 3), x.unsqueeze(-1)]
        got += [*x.unbind(2), x[0, 0].select(0, -1)]
    assert profile.launches == 0
    x[...] = a[...] = a[::-1] + 1
    assert_equal(
        got, [a[:, 1:], a[3:], a[..., 1], a[1:3], a[..., None], a[..., 0], a[..., 1], a[0, 0, 1, ...]]
    )


@pytest.mark.parametrize(
    "call",
    [
        ("narrow", 0, 1, 2),
        ("narrow", 0, 0, -1),
        ("narrow", 2, 0, 1),
        ("select", 1, 3),
        ("slice_first", 1, 3),
        ("unbind", -3),
    ],
)
def test_named_views_must_fit(call):
    with pytest.raises(IndexError):
        getattr(gt.zeros((2, 3)), call[0])(*call[1:])


def test_layouts(place):
    a = sample((2, 3, 4, 5))
    x, nhwc = gt.asarray(a), a.transpose(0, 2, 3, 1)
    view, converted = x.to_channels_last(), x.convert_layout("NHWC")
    assert_equal([view, converted], [nhwc, nhwc])
    assert (np.shares_memory(view, x), converted.is_contiguous) == (True, True)
    kept = [view, converted, converted[1:], converted.clone(), view.contiguous(), converted.astype(float)]
    assert {each.layout for each in kept} == {"NHWC"}
    assert converted.transpose(0, 3, 1, 2).layout == converted[0].layout == "NCHW"
    back = converted.to_channels_first()
    assert (back.layout, back.memory_format, back.clone().memory_format) == ("NCHW", *["channels_last"] * 2)
    assert_equal([back, converted.convert_layout("NCHW"), x.convert_layout("NCHW")], [a, a, a])
    assert not np.shares_memory(x.convert_layout("NCHW"), x)
    assert x.contiguous() is x
    assert back.contiguous().memory_format == "contiguous"
    for bad in (
        x[0].to_channels_last,
        lambda: x.convert_layout("CHWN"),
        lambda: setattr(x, "layout", "nhwc"),
    ):
        with pytest.raises(ValueError):
            bad()


def test_upload(place):
    x = gt.zeros((2, 3), np.int32)
    earlier = x + 1
    x.upload(np.arange(6.0))
    x[:, 0].upload([8, 9])
    x[0, 1:].upload(np.array([-1, -2], np.int32).tobytes())
    for wrong in (np.ones(5), 1, gt.ones(7), b"123"):
        with pytest.raises(gt.BufferSizeError):
            x.upload(wrong)
    assert x.download().tolist() == [[8, -1, -2], [9, 4, 5]]
    assert_equal(earlier, np.ones((2, 3), np.int32))


def test_free(place):
    x = gt.asarray([1.0, 2.0])
    view, earlier = x[:1], x * 2
    view.free()
    assert x.tolist() == [1, 2]
    x.free()
    x.free()
    assert earlier.tolist() == [2, 4]
    uses = [np.asarray, str, list, pickle.dumps, np.sum, np.exp, np.transpose, np.copy, lambda y: y.buffer]
    uses += [lambda y: y.fill(0), lambda y: y[0], lambda y: y.upload(np.ones(y.shape)), lambda y: y + 1]
    for use in uses:
        for freed in (x, view):
            with pytest.raises(gt.FreedBufferError):
                use(freed)
    assert "freed" in repr(x)


def test_the_raw_buffer(native):
    x = gt.arange(4, dtype=np.int32) * 2
    earlier, buffer = x + 1, x.buffer
    assert x.uses_context(buffer.context)
    assert not x.uses_context(cl.Context(buffer.context.devices))
    assert not x.to_device("host").uses_context(buffer.context)
    cl.enqueue_copy(cl.CommandQueue(buffer.context), buffer, np.array([7], np.int32))
    assert (x.tolist(), earlier.tolist()) == ([7, 2, 4, 6], [1, 3, 5, 7])


def test_to_device(native):
    x = gt.asarray(sample((2, 3))).T
    x.label = "x"
    on_host = x.to_device("cpu")
    assert (on_host.device, on_host.label, x.to_device(native) is x) == ("host", "x", True)
    assert_equal([on_host.to_device(native), x[0, 1].to_device("host")], [np.asarray(x), np.asarray(x)[0, 1]])
    assert np.shares_memory(on_host.buffer, on_host)


def test_topk_is_a_method(native):
    values, indices = gt.array([3, 9, 5]).topk(2)
    assert (values.tolist(), indices.tolist()) == ([9, 5], [1, 2])


def test_a_pickle_is_plain_data_that_opens_on_any_device(native):
    a = sample((2, 3, 4, 5))
    x = gt.asarray(a, label="batch", layout="NHWC")
    data = pickle.dumps((x, x[0, ::-1] * 2, x[0, 0, 0, 0]))
    words = {arg for _, arg, _ in pickletools.genops(data) if isinstance(arg, str)}
    assert {word for word in words if "gputensor" in word or "opencl" in word} == {"gputensor"}
    with gt.use_device("host"):
        opened = pickle.loads(data)
    assert_equal(opened, (a, a[0, ::-1] * 2, a[0, 0, 0, 0]))
    assert (opened[0].device, opened[0].label, opened[0].layout) == ("host", "batch", "NHWC")


def test_the_first_pickle_format_still_opens(place):
    """The fixture must never be regenerated: it stands for the files that users have kept."""
    batch, scalar, cell = pickle.loads((Path(__file__).parent / "fixtures" / "format_1.pickle").read_bytes())
    assert_equal(batch, np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4))
    assert (batch.label, batch.layout, batch.device) == ("batch", "NHWC", place)
    assert_equal((scalar, cell), (np.complex64(1 + 2j), np.array(True)))


def test_a_stored_input_still_opens_as_one(place):
    x = pickle.loads((Path(__file__).parent / "fixtures" / "format_1_input.pickle").read_bytes())
    (x * x).backward()
    assert_equal(x.grad, np.array([2.0, 4.0]))


def test_a_pickle_from_a_later_release_says_to_upgrade():
    load, (version, state) = gt.ones(1).__reduce__()
    with pytest.raises(ValueError, match="Upgrade"):
        load(version + 1, state)
