"""DLPack in both directions, with NumPy and PyTorch."""

import gc

import numpy as np
import pytest
from capsules import COPIED, IMPORTS_ARE_WRITEABLE, consume, flags_of
from support import assert_equal, kernels_run, make_device, put, sample

import gputensor as gt
from gputensor.core.dtypes import DTYPES

# Enough elements that a kernel which nobody waited for would still be running.
LARGE = 1 << 21


def shares(device):
    return device.kind == "host" or device._backend.traits.shares_host_memory


@pytest.fixture(params=["host", "native"])
def sharing_device(request):
    device = make_device(request.param)
    if not shares(device):  # the default is a GPU
        device = next(each for each in gt.devices() if shares(each))
    with gt.use_device(device):
        yield device


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_both_ways(device, dtype):
    a = sample((3, 4), dtype)
    got = consume(gt.asarray(a))
    assert got.dtype == dtype and np.array_equal(got, a)
    x = gt.from_dlpack(a, device=device)
    assert x.device is device
    assert_equal(x, a)


VIEWS = [np.s_[...], np.s_[1:, ::2], np.s_[::-1], np.s_[1:0:-1], np.s_[:0], np.s_[1, 2, ...]]


@pytest.mark.parametrize("key", VIEWS, ids=str)
def test_views_keep_their_values_and_share_where_they_can(device, key):
    a = sample((3, 4))
    x = gt.asarray(a).T[key]
    got = consume(x)
    assert got.shape == x.shape and np.array_equal(got, a.T[key])
    assert min(got.strides, default=0) >= 0
    is_shared = key != np.s_[::-1] and x.size > 0
    assert np.shares_memory(x, got) == is_shared
    assert got.flags.writeable == (key != np.s_[::-1])
    if is_shared or not x.size:
        consume(x, copy=False)
    else:
        with pytest.raises(BufferError, match="without a copy"):
            consume(x, copy=False)

    imported = gt.from_dlpack(a.T[key], device=device)
    assert_equal(imported, a.T[key])
    assert np.shares_memory(imported, a) == (shares(device) and x.size > 0)


@pytest.mark.parametrize("direction", ["export", "import"])
def test_writes_are_seen_both_ways_and_in_order(sharing_device, direction):
    if direction == "export":
        x = gt.ones(LARGE, np.float32) * 2
        earlier = x + 1
        a = consume(x)
    else:
        a = np.full(LARGE + 1, 2, np.float32)[1:]
        x = gt.from_dlpack(a, device=sharing_device, copy=False)
        earlier = x + 1
    assert a[-1] == 2
    for step in range(5):
        a[:] = step
        read = x + 1
        a[-1] = -1
        x += 10
        assert (a[0], a[-1], a[-2]) == (step + 10, 9, step + 10)
        assert read[-1] == step + 1
    x[-2:] = np.array([7, 8], np.float32)
    assert a[-1] == 8
    assert np.all(np.asarray(earlier) == 3) and x.device is sharing_device


def test_small_arrays_stay_shared_and_skip_the_device(sharing_device):
    gt.config.min_device_size = 1000
    x = gt.arange(4.0)
    part = x[1:]
    a, b = consume(x), np.zeros(4)
    y = gt.from_dlpack(b, device=sharing_device)
    with gt.profile() as profile:
        part[0] = 9
        y += x
    assert not profile.launches and a[1] == b[1] == 9
    gt.synchronize(gt.ones((1000, 4)) * x * y)
    a[0] = b[0] = 5
    assert x[0] == y[0] == 5


def test_two_imports_of_one_memory_may_overlap(sharing_device):
    a = np.arange(LARGE, dtype=np.float32)
    x, y = gt.from_dlpack(a, device=sharing_device), gt.from_dlpack(a[::-1], device=sharing_device)
    assert np.shares_memory(x, y)
    x[...] = y
    assert np.array_equal(a, np.arange(LARGE)[::-1])
    x[1:] = a[:-1]
    assert np.array_equal(a[1:], np.arange(1, LARGE)[::-1])


def test_an_export_outlives_its_array_and_free(sharing_device):
    x = gt.asarray(np.ones(5000, np.float32))
    freed, dropped = consume(x), consume(gt.asarray(np.ones(5000, np.float32)))
    imported = gt.from_dlpack(np.ones(5000, np.float32), device=sharing_device)
    x.free()
    gc.collect()
    others = [gt.asarray(np.zeros(5000, np.float32)) for _ in range(4)]
    gt.synchronize(others)
    assert freed.all() and dropped.all() and np.asarray(imported).all()
    with pytest.raises(gt.FreedBufferError):
        consume(x)


def test_copies_are_independent_and_leave_fusion_alone(device):
    x, a = gt.asarray(np.ones(4, np.float32)), np.ones(4, np.float32)
    exported, imported = consume(x, copy=True), gt.from_dlpack(a, device=device, copy=True)
    exported[0] = a[0] = 0
    gt.from_dlpack(x, copy=True)[0] = 0
    assert x[0] == imported[0] == 1
    assert np.shares_memory(gt.from_dlpack(x), x)
    with gt.profile() as profile:
        pending = x + 1
    assert not kernels_run(profile) and pending[0] == 2


def test_read_only_arrays_and_scalars_cannot_be_changed(sharing_device):
    x = gt.asarray(np.ones(3, np.float32))
    repeated = np.broadcast_to(x, (2, 3))
    got = consume(repeated)
    assert not got.flags.writeable and np.shares_memory(got, x)
    repeated.__dlpack__()  # a consumer of the first version gets a copy
    with pytest.raises(BufferError, match="read-only"):
        repeated.__dlpack__(copy=False)
    scalar = x[0]
    consume(scalar)[...] = 5
    assert scalar == 1 and not consume(scalar, copy=False).flags.writeable

    imported = gt.from_dlpack(np.frombuffer(bytes(16), np.float32), device=sharing_device)
    with pytest.raises(ValueError, match="read-only"):
        imported[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        imported.flags.writeable = True


def test_a_capsule_says_whether_it_is_a_copy(sharing_device):
    for x in (np.arange(4.0), gt.arange(4.0), gt.zeros(0)):
        for copy in (True, None, False):
            assert bool(flags_of(x, copy=copy) & COPIED) == bool(copy)
    assert flags_of(gt.arange(4.0)[::-1]) & COPIED


def test_refusals():
    gpu = make_device("gpu-shaped")
    x = gt.ones(3, device=gpu)
    assert x.__dlpack_device__() == (1, 0)
    for keywords in ({"dl_device": (2, 0)}, {"stream": 1}):
        with pytest.raises(BufferError):
            x.__dlpack__(**keywords)
    with pytest.raises(BufferError, match="in place"):
        gt.from_dlpack(np.ones(3), device=gpu, copy=False)
    assert np.shares_memory(gt.from_dlpack(x, device="host", copy=False), x)
    with pytest.raises(AttributeError, match="asarray"):
        gt.from_dlpack([1, 2])
    assert gt.from_dlpack(x, device="host").device == "host"
    assert gt.from_dlpack(np.ones(3)).device == "host"


def test_a_gpus_array_is_lent_while_its_consumer_lives():
    x = gt.asarray(np.ones(LARGE, np.float32), device=make_device("gpu-shaped"))
    earlier, a = x + 1, consume(x, copy=False)
    a[0] = 5
    x += 1
    assert (a[0], a[1], x[0], earlier[0]) == (6, 2, 6, 2)
    del a
    with gt.profile() as profile:
        assert x.sum() == 2 * LARGE + 4
    assert profile.launches


def test_pytorchs_asarray_does_not_take_our_arrays_for_bytes(device):
    import torch

    x = put(np.arange(6).reshape(2, 3))
    assert torch.asarray(x, dtype=torch.float64).tolist() == [[0, 1, 2], [3, 4, 5]]
    torch.asarray(x).add_(1)
    assert x.tolist() == [[1, 2, 3], [4, 5, 6]] and torch.asarray(x.max()).item() == 6
    with torch.device("meta"):
        assert torch.asarray([1.0]).is_meta


def test_unaligned_memory_is_copied():
    a = np.zeros(33, np.uint8)[1:].view(np.float64)
    assert not np.shares_memory(gt.from_dlpack(a), a)
    assert not gt.from_dlpack(a).flags.writeable and gt.from_dlpack(a, copy=True).flags.writeable
    with pytest.raises(BufferError, match="aligned"):
        gt.from_dlpack(a, copy=False)


def test_pytorch(device):
    import torch

    for dtype in ("?", "f2", "f4", "c8"):
        a = sample((3, 4), dtype)
        for view in (a, a.T, a[::-1], a[:1][::-1], a[0, 0, ...]):
            assert np.array_equal(torch.from_dlpack(put(view)).numpy(), view)
        assert_equal(gt.from_dlpack(torch.from_numpy(a).T, device=device), a.T)
    x, t = gt.asarray(np.zeros(3, np.float32)), torch.zeros(3)
    torch.from_dlpack(x).add_(1)
    imported = gt.from_dlpack(t, device=device)
    t[1] = 2
    assert x[0] == 1 and imported[1] == 2 * shares(device)
    assert imported.flags.writeable == (IMPORTS_ARE_WRITEABLE or not shares(device))
    if imported.flags.writeable:
        imported[...] = np.ones(3, np.float32)
        assert t[0].item() == shares(device)
    with pytest.raises(BufferError):
        gt.from_dlpack(torch.ones(1, requires_grad=True))


def test_a_tracked_value_is_refused_and_a_saved_one_is_safe(sharing_device):
    w, a = gt.ones(3, np.float32, requires_grad=True), np.full(3, 2, np.float32)
    with pytest.raises(BufferError, match="detach"):
        consume(w)
    x = gt.asarray(a)
    loss = (w * x + w * gt.from_dlpack(a, device=sharing_device)).sum()
    a[:] = consume(x)[:] = 0
    loss.backward()
    assert w.grad.tolist() == [4, 4, 4]


def test_a_replay_is_ordered_with_shared_memory(sharing_device):
    a, total = np.ones(LARGE, np.float32), gt.zeros(LARGE, np.float32)
    x = gt.from_dlpack(a, device=sharing_device)
    with gt.CommandBuffer() as commands:
        total += x
    seen = consume(total)
    for _ in range(3):
        a[-1] += 1
        commands.run()
    assert (seen[0], seen[-1]) == (4, 10)
    with pytest.raises(gt.ReplayError), gt.CommandBuffer():
        gt.from_dlpack(a)


@pytest.mark.parametrize("min_device_size", [0, 16, 1000])
@pytest.mark.parametrize("imported", [False, True])
def test_assignment_from_another_name_for_the_memory(sharing_device, monkeypatch, min_device_size, imported):
    monkeypatch.setattr(gt.config, "min_device_size", min_device_size)
    a = np.arange(64.0)
    x = gt.from_dlpack(a, device=sharing_device)
    for _ in range(2):  # the second time may take the short way
        a[:] = np.arange(64)
        x[::2] = gt.from_dlpack(a[:32], device=sharing_device) if imported else a[:32]
        assert a[::2].tolist() == list(range(32))


def test_a_structured_view_of_an_exported_array(sharing_device):
    x = put(np.zeros(6))
    a, pairs = consume(x), x.view("f8,f8")
    pairs["f0"] = 2
    x += 1
    assert a.tolist() == [3, 1] * 3 and pairs.tolist() == [(3, 1)] * 3


@pytest.mark.parametrize("lend", [np.asarray, np.from_dlpack])
def test_exporting_an_array_that_is_already_lent_leaves_it_to_its_device(cl_device, lend):
    x = gt.ones(LARGE, np.float32)
    first, second = lend(x), consume(x)
    second[0] = 5
    x += 1
    assert first[0] == second[0] == x[0] == 6
    del first, second
    with gt.profile() as profile:
        assert x.sum() == 2 * LARGE + 4
    assert profile.launches and x.device is cl_device
