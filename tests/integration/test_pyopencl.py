"""Working beside pyopencl: its queues as devices, and arrays passed both ways with no copy."""

import gc
import threading
from functools import cache

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest
from support import assert_equal, kernels_run, make_device, sample

import gputensor as gt

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
ONES = np.ones(1000, np.float32)


@cache
def users_context():
    return cl.Context([make_device("native").queue.device])


@cache
def users_queue():
    """A plain queue, which keeps no times, in a context that gputensor did not make."""
    return cl.CommandQueue(users_context())


@pytest.fixture(params=["same", "another", "out-of-order"])
def queue(request):
    """The queue of the user's device, or another in its context."""
    first = gt.pyopencl_device(users_queue()).queue
    properties = OUT_OF_ORDER if request.param == "out-of-order" else 0
    return first if request.param == "same" else cl.CommandQueue(first.context, properties=properties)


def hold_up(queue):
    """Stall a queue for a moment, so that whatever is not ordered after it runs too soon."""
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    threading.Timer(0.05, gate.set_status, [cl.command_execution_status.COMPLETE]).start()


def fill(queue, array, value):
    return cl.enqueue_fill_buffer(queue, array.base_data, np.float32(value), 0, array.nbytes)


def test_a_queue_or_context_gives_one_device():
    queue = users_queue()
    device = gt.pyopencl_device(queue)
    assert device.queue == queue and device.context == queue.context
    assert gt.pyopencl_device(cl.CommandQueue.from_int_ptr(queue.int_ptr)) is device
    assert gt.pyopencl_device(queue.context) is device
    assert gt.ones(1, device=str(device)).uses_context(queue.context) and device in gt.devices()
    native = make_device("native")
    assert gt.pyopencl_device(native.queue) is gt.pyopencl_device(native.context) is native
    assert make_device("host").queue is None
    with gt.profile() as profile:
        assert_equal(gt.asarray(ONES, device=device) + 1, ONES + 1)
    assert profile.launches == 1 and "nan" in str(profile)


def test_an_out_of_order_queue_gets_an_in_order_one_beside_it():
    queue = cl.CommandQueue(gt.pyopencl_device(users_queue()).context, properties=OUT_OF_ORDER)
    device = gt.pyopencl_device(queue)
    assert not device.queue.properties & OUT_OF_ORDER and device.context == queue.context
    assert gt.pyopencl_device(queue) is device is gt.from_pyopencl(cla.to_device(queue, ONES)).device


@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:], np.s_[::-1, 1::2], np.s_[:0]], ids=str)
def test_views_are_wrapped_and_handed_out_with_no_copy(key):
    a = sample((4, 6))
    theirs = cla.to_device(users_queue(), a)
    with gt.profile() as profile:
        x = gt.from_pyopencl(theirs[key])
        back = gt.to_pyopencl(x)
    assert not (profile.launches or profile.bytes_to_host or profile.bytes_to_device)
    assert_equal(x, a[key])
    x += 1
    a[key] += 1
    assert np.array_equal(theirs.get(), a)
    if x.size:
        assert (back.base_data, back.offset, back.strides) == (
            theirs.base_data,
            theirs[key].offset,
            x.strides,
        )
        assert np.shares_memory(gt.from_pyopencl(back), x)


def test_their_work_comes_before_ours(queue):
    theirs = cla.to_device(queue, ONES)
    x = gt.from_pyopencl(theirs)
    assert x.device is gt.pyopencl_device(users_queue())
    gt.synchronize(x + 1)  # compiled, so that it can race
    for value, read in enumerate([lambda: np.asarray(x + 1) - 1, x.download], 5):
        hold_up(queue)
        fill(queue, theirs, value)
        assert np.all(read() == value)


def test_our_work_comes_before_theirs(queue):
    x = gt.asarray(ONES, device=gt.pyopencl_device(users_queue())) + 1
    earlier = x + 1
    theirs, got = gt.to_pyopencl(x, queue), np.empty_like(ONES)
    assert theirs.queue == queue and np.all(theirs.get() == 2)
    gt.synchronize(x + 1)
    hold_up(x.device.queue)
    x += 1
    cl.enqueue_copy(queue, got, theirs.base_data)
    assert np.all(got == 3)
    hold_up(x.device.queue)
    read = x + 1
    fill(queue, theirs, 0).wait()
    assert np.all(np.asarray(read) == 4) and np.all(np.asarray(earlier) == 3)


def test_an_arrays_events_order_a_queue_that_we_never_saw():
    first = users_queue()
    unseen, theirs = cl.CommandQueue(first.context), cla.to_device(first, ONES)
    x = gt.from_pyopencl(theirs)
    hold_up(unseen)
    theirs.add_event(fill(unseen, theirs, 7))
    assert np.all(np.asarray(x) == 7)
    hold_up(first)
    x[...] = ONES
    assert np.all(theirs.get(unseen) == 1)


def test_a_replay_is_ordered_too(queue):
    theirs = cla.to_device(queue, ONES)
    x = gt.from_pyopencl(theirs)
    with gt.CommandBuffer() as commands:
        x += 1
    hold_up(queue)
    fill(queue, theirs, 5)
    commands.run()
    assert np.all(theirs.get() == 6)


def test_an_array_that_was_handed_out_keeps_its_memory(native):
    part = gt.to_pyopencl(gt.asarray(ONES))[10:]
    gc.collect()
    gt.memory_pool().release()
    gt.synchronize([gt.asarray(ONES * 0) for _ in range(4)])
    assert part.queue == native.queue and np.all(part.get() == 1)
    del part
    gt.synchronize()
    assert not any(
        link().handed_out and link().mem.size == 4096 for link in native._backend.sharing.links.values()
    )


def allocators(queue):
    yield None
    yield pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
    if cl.characterize.has_coarse_grain_buffer_svm(queue.device):
        svm = pyopencl.tools.SVMAllocator(queue.context, alignment=0, queue=queue)
        yield from (svm, pyopencl.tools.SVMPool(svm))


def test_every_kind_of_allocation_works_even_where_blas_is_the_kernel():
    a, queue = sample((128, 128), np.complex64), users_queue()
    for allocator in allocators(queue):
        theirs = cla.to_device(queue, a, allocator=allocator)
        x = gt.from_pyopencl(theirs)
        x += 1
        assert np.array_equal(theirs.get(), a + 1)
        del theirs
        cla.to_device(queue, a * 0, allocator=allocator)
        with gt.profile() as profile:
            assert_equal(x @ x, (a + 1) @ (a + 1), rtol=1e-4, atol=1e-3)
        assert "matmul_blas" in kernels_run(profile) or x.device.kind == "gpu"
        gt.config.min_device_size = 1000  # small work must not try to bring it to the host
        assert x[3, 4] == a[3, 4] + 1 and np.array_equal(np.from_dlpack(x), a + 1)
        gt.config.min_device_size = 0


def test_a_buffer_is_one_axis():
    flags, context = cl.mem_flags, users_queue().context
    x = gt.from_pyopencl(cl.Buffer(context, flags.READ_ONLY | flags.COPY_HOST_PTR, 0, ONES), np.float32)
    assert_equal(x, ONES)
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    with pytest.raises(ValueError, match="WRITE_ONLY"):
        gt.from_pyopencl(cl.Buffer(context, flags.WRITE_ONLY, 16), np.float32)


def test_read_only_arrays_are_handed_out_as_copies(native):
    scalar = gt.asarray(ONES)[0]
    theirs = gt.to_pyopencl(scalar)
    fill(theirs.queue, theirs, 5)
    assert scalar == 1 and theirs.get() == 5


def test_mistakes_are_refused(native):
    queue = users_queue()
    theirs = cla.to_device(queue, ONES)
    data = theirs.base_data
    for error, call in [
        (TypeError, lambda: gt.pyopencl_device("gpu")),
        (TypeError, lambda: gt.from_pyopencl(ONES)),
        (TypeError, lambda: gt.from_pyopencl(data)),
        (TypeError, lambda: gt.from_pyopencl(theirs, np.int32)),
        (TypeError, lambda: gt.from_pyopencl(cla.empty(queue, 2, cl.cltypes.float4))),
        (ValueError, lambda: gt.from_pyopencl(cla.Array(queue, 2, np.float32, data=data, offset=2))),
        (gt.BufferSizeError, lambda: gt.from_pyopencl(cla.Array(queue, 1001, np.float32, data=data))),
        (gt.DeviceError, lambda: gt.from_pyopencl(theirs, device=native)),
        (gt.DeviceError, lambda: gt.from_pyopencl(theirs) + gt.asarray(ONES)),
        (gt.DeviceError, lambda: gt.to_pyopencl(gt.asarray(ONES), queue)),
        (gt.DeviceError, lambda: gt.to_pyopencl(gt.ones(3, device="host"))),
        (TypeError, lambda: gt.to_pyopencl(ONES)),
    ]:
        with pytest.raises(error):
            call()


@pytest.mark.filterwarnings("error")
def test_an_array_outlasts_the_users_queue_block_and_release():
    gt.pyopencl_device(users_queue())
    with cl.CommandQueue(users_context()) as queue:
        theirs = cla.to_device(queue, ONES)
        x = gt.from_pyopencl(theirs)
    theirs.data.release()
    assert_equal(x, ONES)


@pytest.mark.filterwarnings("error")
def test_a_device_outlasts_the_users_queue_block():
    with cl.CommandQueue(users_context()) as queue:
        x = gt.asarray(ONES, device=gt.pyopencl_device(queue))
    gt.to_pyopencl(x).data.release()
    assert_equal(x, ONES)


def test_lent_memory_is_not_handed_out(cl_device):
    x = gt.asarray(np.ones(4, np.float32))
    lent = np.asarray(x)
    with pytest.raises(BufferError, match="lent"):
        gt.to_pyopencl(x)
    lent[0] = 5
    del lent
    assert gt.to_pyopencl(x).get()[0] == 5 and x.device is cl_device


def test_the_host_cannot_write_to_a_copy_of_a_gpus_shared_array():
    x = gt.asarray(np.ones(4, np.float32), device=make_device("gpu-shaped"))
    gt.to_pyopencl(x)
    assert not np.asarray(x).flags.writeable and not np.from_dlpack(x).flags.writeable
    for address in (lambda: x.ctypes, lambda: np.from_dlpack(x, copy=False)):
        with pytest.raises(BufferError, match="pyopencl"):
            address()
