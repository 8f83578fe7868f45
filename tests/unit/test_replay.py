"""A CommandBuffer's runs do what its block would, or the block raises."""

import gc
import operator
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_equal, kernels_run, make_device, sample

import gputensor as gt
from gputensor.backends.base import TABLE_CACHES

# For a test that compiles many kernels, and that does not depend on their shape.
one_shape = pytest.mark.parametrize("device", ["host", "native"], indirect=True)


@pytest.fixture(autouse=True)
def _as_users_have_it():
    """Small arrays start in host memory, with every short way to NumPy open."""
    gt.config.min_device_size = 1 << 16


def check_runs(block, *arrays, runs=2, rtol=1e-5):
    """Runs on new data in the first array agree with the block on ndarrays: its results, and its writes."""
    theirs, ours = [array.copy() for array in arrays], [gt.asarray(array) for array in arrays]
    with gt.CommandBuffer() as tape:
        got = block(*ours)
    for run in range(runs + 1):
        if run:
            theirs[0][...] = sample(arrays[0].shape, arrays[0].dtype, 10 + run)
            ours[0].upload(theirs[0])
            tape.run()
        assert_equal([got, ours], [block(*theirs), theirs], rtol, rtol)
    return tape


def test_in_place_updates_advance(device):
    def block(x, w, count):
        w -= 0.5 * np.tanh(x * w)
        count += 1
        w[0] = x[1] * count
        return w.sum(), x[2], x.T * 2

    tape = check_runs(block, sample(5), sample(5, seed=1), np.zeros((), np.float32))
    with gt.profile() as profile:
        tape.run()
    assert profile.compiles == profile.bytes_to_host == profile.bytes_to_device == 0
    assert kernels_run(profile) >= (set() if device.kind == "host" else {"map"})


@one_shape
def test_scalars_that_stay_on_the_device(device):
    def block(x, counts):
        first, second = x[:2]
        place = x.argmax()
        counts[place] += first * second
        return x[place], x.max(initial=first + 1)

    check_runs(block, sample(5), sample(5, seed=1))


@one_shape
def test_arrays_made_in_the_block_start_afresh(device):
    def block(x):
        total, table = np.zeros(4, x.dtype, like=x), np.asarray([1.0, 2, 3, 4], x.dtype, like=x)
        before = table * x
        total += x
        table += total
        x[1:3] = np.array([7, 8], x.dtype)
        return total, table, before

    check_runs(block, sample(4))


def test_scalars_and_ndarrays_are_frozen(device):
    x, weights, scale = gt.ones(3), np.arange(3.0), np.array(2.0)
    with gt.CommandBuffer() as tape:
        y = x * weights * scale
    weights[...], scale[...] = 9, 9
    x += 1
    tape.run()
    assert_equal(y, np.arange(3.0) * 4)


def test_numpy_as_a_processors_kernel(native):
    def block(a):
        return np.sort(a.ravel()), a @ a

    check_runs(block, sample((300, 300)), rtol=1e-3)


def test_a_plan_that_is_dropped_keeps_its_tables(native):
    x = gt.asarray(sample(74, np.complex64))
    with gt.CommandBuffer() as tape:
        y = np.fft.fft(x)
    for clear in TABLE_CACHES:
        clear()
    litter = [gt.asarray(np.ones(size, np.uint8)) for size in range(1 << 16, 1 << 17, 1 << 13)]
    gt.config.min_device_size = 0
    litter += [gt.asarray(np.ones(size, np.uint8)) for size in range(64, 4096, 32)]
    x.upload(new := sample(74, np.complex64, 1))
    tape.run()
    assert_equal(y, np.fft.fft(new), 1e-4, 1e-4)


@one_shape
def test_what_was_known_of_values_is_not_relied_on(device):
    gt.config.min_device_size = 0
    x, mask, index = gt.zeros(4), gt.asarray([True, False, False, False]), gt.asarray([0, 1])
    x[mask], x[mask], x[index] = 1.0, 1.0, 0.0
    with gt.CommandBuffer() as tape:
        x[mask] = 5.0
        picked, inverse = x[index], ~mask
    assert x[inverse].shape == (3,)
    mask.upload([False, True, True, False]), index.upload([2, 3])
    tape.run()
    assert_equal([x, picked, x[inverse]], [np.array([5.0, 5, 5, 0]), np.array([5.0, 0]), np.array([5.0, 0])])


def test_a_run_is_a_write(device):
    x = gt.ones(3)
    with gt.CommandBuffer() as tape:
        x += 1
        total = x.sum()
    kept = []
    for expected in (6, 9, 12):
        assert float(total) == float(total + 0) == total.item() == expected
        kept.append((x * 10, total.copy(), x[0]))
        tape.run()
    assert_equal(kept, [(np.full(3, 10.0 * n), np.float64(3 * n), np.float64(n)) for n in (2, 3, 4)])


def test_pending_values_are_computed_on_entry(native):
    x = gt.ones(1 << 16, np.float32)
    earlier = x + 1
    with gt.CommandBuffer() as tape:
        later = earlier + x
    x[...] = 5
    tape.run()
    assert (float(earlier[0]), float(later[0])) == (2, 7)


def test_small_work_between_runs_leaves_arrays_in_place(device):
    x = gt.zeros(3)
    with gt.CommandBuffer() as tape:
        x += 1
    for _ in range(80):
        x[0] += 1
    tape.run()
    assert_equal(x, np.array([82.0, 2, 2]))
    assert x.device is device


@pytest.mark.parametrize(
    "action",
    [
        lambda x: float(x[0]),
        lambda x: bool(x.sum() > 0),
        np.asarray,
        repr,
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        np.unique,
        lambda x: x[: x.argmax()],
        lambda x: np.add(x, 1, out=np.empty(4, np.float32)),
        lambda x: np.polyder(x),
        lambda x: x.buffer,
        lambda x: gt.random.rand(),
        lambda x: gt.CommandBuffer().__enter__(),
    ],
)
def test_what_cannot_be_replayed_raises_and_leaves_all_usable(device, action):
    gt.config.fallback, gt.config.scalars = "allow", "numpy"
    x = gt.asarray(values := sample(4))
    tape = gt.CommandBuffer()
    with pytest.raises(gt.ReplayError, match="cannot replay"), tape:
        y = x * 2
        action(x)
    with pytest.raises(gt.ReplayError, match="exception"):
        tape.run()
    assert_equal([x, y + x], [values, values * 2 + values])
    assert (gt.config.min_device_size, gt.config.scalars) == (1 << 16, "numpy")


def test_errors_name_the_cause(native):
    x = gt.ones(4)
    with pytest.raises(gt.ReplayError, match="nonzero"), gt.CommandBuffer():
        np.nonzero(x)
    with pytest.raises(gt.ReplayError, match="polyder"), gt.CommandBuffer():
        np.polyder(x)
    with pytest.raises(gt.ReplayError, match="nothing yet"):
        gt.CommandBuffer().run()
    with gt.CommandBuffer() as tape, pytest.raises(gt.ReplayError, match="still recording"):
        tape.run()
    with pytest.raises(gt.ReplayError, match="one block"), tape:
        pass


def test_freed_and_dropped_arrays_keep_their_buffers(device):
    gt.config.min_device_size = 0
    x, dropped, total = gt.asarray(np.ones(4)), gt.asarray(np.ones(4)), gt.zeros(4)
    with gt.CommandBuffer() as tape:
        y = x + dropped
        total += y
    x.free(), y.free()
    del dropped
    others = [gt.asarray(np.full(4, 7.0)) for _ in range(8)]
    tape.run()
    assert_equal([total, others], [np.full(4, 4.0), [np.full(4, 7.0)] * 8])
    with pytest.raises(gt.FreedBufferError):
        y + 1


def test_temporaries_share_memory_and_go_with_the_tape(native):
    def used():
        gc.collect()
        return native._backend.pool.used

    x = gt.asarray(sample(1 << 18))
    before = used()
    with gt.CommandBuffer() as tape:
        y = x
        for _ in range(20):
            gt.synchronize(y := y[::-1] + 1)
    assert used() - before == 2 * x.nbytes
    del tape
    assert used() - before == x.nbytes


def test_host_arrays_feed_a_device(native):
    on_host, x = gt.ones(3, device="host"), gt.ones(3)
    with gt.CommandBuffer() as tape:
        on_host += 1
        y = x * on_host + on_host[0]
    tape.run()
    assert_equal([on_host, y], [np.full(3, 3.0), np.full(3, 6.0)])
    assert (on_host.device, y.device) == (make_device("host"), native)
    with pytest.raises(gt.ReplayError), gt.CommandBuffer():
        on_host[...] = x


def test_other_threads_are_not_recorded(device):
    x, other = gt.ones(1 << 16), gt.zeros(1 << 16)
    made = []

    def meddle():
        other[...] += 1
        gt.synchronize()  # which computes the block's pending value
        made.append(x * 3)
        assert float(gt.ones(2).sum()) == 2

    with ThreadPoolExecutor(1) as pool:
        with gt.CommandBuffer() as tape:
            y = x * 2
            pool.submit(meddle).result()
            z = y + made[0]
        x[...] = 10
        pool.submit(tape.run).result()
    assert [float(each[0]) for each in (other, y, made[0], z)] == [1, 20, 3, 23]


def test_two_threads_record_at_once(device):
    shared, meeting = gt.ones(3), threading.Barrier(2, timeout=60)

    def record(step):
        total = gt.zeros(3, device=device)
        with gt.CommandBuffer() as tape:
            meeting.wait()
            total += step * shared
            meeting.wait()
        tape.run()
        return total

    with ThreadPoolExecutor(2) as pool:
        assert_equal(list(pool.map(record, (1.0, 5.0))), [np.full(3, 2.0), np.full(3, 10.0)])


@one_shape
def test_a_run_can_be_recorded(device):
    x = gt.zeros(2)
    with gt.CommandBuffer() as inner:
        x += 1
    with gt.CommandBuffer() as outer:
        before = x * 1
        inner.run()
        x *= 2
        inner.run()
    del inner
    outer.run()
    assert_equal([before, x], [np.full(2, 5.0), np.full(2, 13.0)])


@one_shape
def test_runs_draw_what_the_block_would(device):
    def program(repeat):
        gt.random.seed(1)
        ours, numpys = gt.random.DeviceGenerator(2), gt.random.default_rng(3)
        deck = gt.arange(6)

        def block():
            numpys.shuffle(deck)
            fixed = gt.rand(3, seed=4)
            return (
                gt.rand(3),
                gt.rand(3),
                ours.integers(9, size=5),
                gt.random.rand(2),
                numpys.random(2),
                fixed,
            )

        drawn = []
        for results in repeat(block):
            drawn.append([np.array(each) for each in (*results, deck, gt.rand(2))])
            if len(drawn) == 2:
                gt.random.seed(7)
        return drawn

    def replayed(block):
        with gt.CommandBuffer() as tape:
            results = block()
        for _ in range(3):
            yield results
            tape.run()

    got = program(replayed)
    np.testing.assert_equal(got, program(lambda block: (block() for _ in range(3))))
    assert not np.array_equal(got[0][0], got[1][0])


@pytest.mark.parametrize("bad", [4, -5, 1 << 40])
@one_shape
def test_a_bad_index_raises_at_the_next_read_and_writes_nothing(device, bad):
    table, index = gt.asarray(sample((4, 64))), gt.asarray([0, -1, 0])
    assigned, added, multiplied = gt.zeros(4), gt.zeros(4), gt.ones(4)
    with gt.CommandBuffer() as tape:
        rows, column = table[index], np.take(table[:, 0], index)
        assigned[index] = column
        np.add.at(added, index, 1.0)
        np.multiply.at(multiplied, index, 2.0)
    before = [each.download() for each in (assigned, added, multiplied)]
    np.testing.assert_equal(before[1:], [[2, 0, 0, 1], [4, 1, 1, 2]])
    for read in (lambda: float(column.sum()), gt.synchronize):
        index.upload([1, bad, 2])
        tape.run()
        tape.run()
        with pytest.raises(IndexError, match="size 4"):
            read()
        assert_equal([assigned, added, multiplied], before)
    index.upload([1, 2, -1])
    tape.run()
    assert_equal([rows, added], [sample((4, 64))[[1, 2, -1]], np.array([2.0, 1, 1, 2])])


@one_shape
def test_a_bad_index_while_recording(device):
    x, index = gt.ones(3), gt.asarray([3])
    with gt.CommandBuffer():
        y = x[index]
        with pytest.raises(IndexError):
            x[[5]]
    with pytest.raises(IndexError):
        np.asarray(y)
    assert float(x.sum()) == 3


CHECKS = {
    "read": lambda x, index: x[index],
    "take": lambda x, index: np.take(x, index),
    "write": lambda x, index: np.put(np.zeros_like(x), index, 1),
    "embedding": lambda x, index: gt.nn.embedding(index, x[:, None]),
    "choose": lambda x, index: np.choose(index, [1, 2, 3, 4]),
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("min_device_size", [0, 1 << 16])
@one_shape
def test_no_write_follows_a_failed_check(device, min_device_size, check):
    gt.config.min_device_size = min_device_size

    def block(lookup, earlier, added, assigned, masked, scattered, ordered):
        earlier += 1
        lookup(earlier)
        added += 1
        assigned[1:3] = np.array([7.0, 8.0])
        masked[masked > 1] = -1.0
        np.add.at(scattered, [0, 0], 1.0)
        ordered.sort()

    index, theirs = gt.zeros(2, int), [np.array([3.0, 1, 2, 0]) for _ in range(6)]
    ours, tape = [gt.asarray(each) for each in theirs], None
    for last in (9, 9, 1, 9, 2):
        index.upload([0, last])
        if tape is None:
            with gt.CommandBuffer() as tape:
                block(lambda x: CHECKS[check](x, index), *ours)
        else:
            tape.run()
        try:
            block(operator.itemgetter(last), *theirs)
        except IndexError:
            with pytest.raises(ValueError if check == "choose" else IndexError):
                np.asarray(ours[0])
        assert_equal(ours, theirs)


@one_shape
def test_a_good_run_after_a_bad_one_writes_and_the_error_is_kept(device):
    x, index, total = gt.ones(3), gt.asarray([0]), gt.zeros(1)
    with gt.CommandBuffer() as tape:
        total += x[index]
    for value in (3, 1):
        index.upload([value])
        tape.run()
    with pytest.raises(IndexError):
        total.tolist()
    assert total.tolist() == [2]


@pytest.mark.parametrize("inner_writes", [False, True])
@one_shape
def test_a_bad_index_in_a_recorded_run_stops_the_outer_one(device, inner_writes):
    x, index, total, count = gt.ones(3), gt.asarray([0]), gt.zeros(1), gt.zeros(1)
    with gt.CommandBuffer() as inner:
        picked = x[index]
        if inner_writes:
            total += picked
    index.upload([3])
    with gt.CommandBuffer() as outer:
        inner.run()
        count += 1
    outer.run()
    with pytest.raises(IndexError):
        gt.synchronize()
    assert (total.item(), count.item()) == (inner_writes, 0)
    index.upload([2])
    outer.run()
    assert (total.item(), count.item()) == (2 * inner_writes, 1)


def test_a_run_reads_nothing_back_unless_it_writes_after_a_check(native):
    x, index, count = gt.ones(3), gt.asarray([0]), gt.zeros(1)
    with gt.CommandBuffer() as tape:
        count += 1
        picked = x[index]
        picked += 1
    with gt.profile() as profile:
        tape.run()
    assert (profile.bytes_to_host, picked.item(), count.item()) == (0, 2, 2)


@pytest.mark.parametrize("min_device_size", [0, 1 << 16])
@one_shape
def test_a_scalar_from_before_the_block_cannot_be_updated_in_place(device, min_device_size):
    gt.config.min_device_size = min_device_size
    x = gt.ones(4, int)
    for name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
        for total in (x.sum(), x[0]):
            with pytest.raises(gt.ReplayError, match="0-d array"), gt.CommandBuffer():
                getattr(operator, f"i{name}")(total, 2)
    total = gt.array(x.sum())
    with gt.CommandBuffer() as tape:
        part = x.sum()
        part += 1
        total += part
    tape.run()
    assert (int(part), int(total)) == (5, 14)


def test_a_kernel_can_be_recorded_after_its_program_has_left_the_cache(native):
    x = gt.asarray(np.zeros(8))
    x += 1
    native._backend._programs._built.clear()
    gc.collect()
    with gt.CommandBuffer() as tape:
        x += 1
    tape.run()
    assert_equal(x, np.full(8, 3.0))
