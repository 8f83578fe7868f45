"""Conversion shares an array's own memory: writes reach both ways, and afterwards it may move again."""

import contextlib
import copy
import ctypes
import functools
import inspect
import random
import threading
import warnings

import numpy as np
import pytest
from interpreter import interpreter
from support import make_device

import gputensor as gt
import gputensor.numpy as drop_in

N = 24


class _Interface:
    def __init__(self, x):
        self.__array_interface__, self.array = x.__array_interface__, x


def _at_address(x):
    return np.ctypeslib.as_array((ctypes.c_double * x.size).from_address(x.ctypes.data))


#: The ways to an ndarray whose loan ends when it dies.
LOANS = {
    "asarray": np.asarray,
    "__array__": lambda x: x.__array__(),
    "memoryview": lambda x: np.asarray(memoryview(x)),
    "data": lambda x: np.asarray(x.data),
}
ADDRESSES = {"ctypes": _at_address, "interface": lambda x: np.asarray(_Interface(x))}


@pytest.fixture
def gpu():
    with gt.use_device(make_device("gpu-shaped")) as device:
        yield device


def on_device(value=1.0):
    x = gt.asarray(np.full(N, value - 1)) + 1
    gt.synchronize(x)
    return x


def values(x):
    return set(x.tolist())


@pytest.mark.parametrize("min_device_size", [0, 1000])
@pytest.mark.parametrize("way", [*LOANS, *ADDRESSES])
def test_writes_reach_both_ways_and_spare_earlier_results(device, way, min_device_size):
    gt.config.min_device_size = min_device_size
    x = gt.ones(N) + 1
    before = x + 1
    held = (LOANS | ADDRESSES)[way](x)
    meanwhile = x + 1
    held[:] = 5
    assert (values(x), values(before), values(meanwhile)) == ({5}, {3}, {3})
    x += on_device()
    assert values(held) == {6}


def test_a_view_lends_its_own_elements_and_its_flag(device):
    x = gt.arange(N).reshape(4, 6) + 1
    part = x[::-1, 1::2].T
    held = np.asarray(part)
    assert held.strides == part.strides
    held[0, 0] = -1
    assert x[3, 1] == -1
    part.flags.writeable = False
    assert not np.asarray(part).flags.writeable and memoryview(part).readonly


def test_a_copy_is_no_loan(cl_device):
    x = on_device()
    for taken in (x.download(), x.to_numpy(), np.array(x), np.asarray(x, np.float32), np.asarray(x[0])):
        taken[...] = 9
    assert values(x) == {1} and not x.storage.is_pinned("lent")


def test_a_flat_iterator_that_must_copy_refuses_writes(device):
    x = gt.zeros((2, 3))
    np.asarray(x.flat)[4] = 1
    assert x[1, 1] == 1
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x.T.flat)[0] = 1


@pytest.mark.parametrize("way", LOANS)
def test_the_array_moves_back_when_its_last_holder_dies(cl_device, way):
    x = on_device()
    last = LOANS[way](x)[1:]
    assert values(x + 1) == {2} and x.storage.is_on_host
    last[:] = 3
    del last
    assert values(x + 1) == {2, 4} and not x.storage.is_on_host


@pytest.mark.parametrize("ending", ["free", "death", "donation"])
def test_lent_memory_outlives_its_array(device, ending):
    x = on_device()
    held = np.asarray(x)
    if ending == "free":
        x.free()
        with pytest.raises(gt.FreedBufferError):
            np.asarray(x)
    x = x + 1 if ending == "donation" else None
    others = [on_device(9.0) for _ in range(3)]
    assert values(held) == {1}
    held[:] = 0
    assert all(values(each) == {9} for each in others) and (x is None or values(x) == {2})


def test_a_gpu_uploads_again_only_what_was_written_to(gpu):
    x, out = on_device(), np.empty(N)
    with gt.profile() as reading:
        np.array(x)
        assert values(x + 1) == {2}
        out[:] = x
        assert values(x + 1) == {2}
    with gt.profile() as writing:
        np.asarray(x)[-1] = -1
        assert values(x + 1) == {0, 2}
    assert (reading.bytes_to_device, writing.bytes_to_device) == (0, x.nbytes)


def test_only_a_gpu_says_which_line_keeps_an_array_from_it_and_only_once(cl_device):
    x = on_device()
    held, line = np.asarray(x), inspect.currentframe().f_lineno
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(30):
            assert values(x + 1) == {2}
    expected = [] if cl_device._backend.works_in_place else [(__file__, line)]
    assert [(each.filename, each.lineno) for each in caught] == expected and held.size == N


@pytest.mark.parametrize("is_lent_first", [False, True])
def test_a_gradient_has_the_values_of_the_forward_pass(device, is_lent_first):
    factor, weights = on_device(2.0), on_device()
    weights.requires_grad = True
    held = np.asarray(factor) if is_lent_first else None
    loss = (weights * factor).sum()
    (np.asarray(factor) if held is None else held)[:] = 7
    loss.backward()
    assert values(weights.grad) == {2}


@pytest.mark.parametrize("way", [*LOANS, *ADDRESSES])
def test_a_tracked_array_is_not_lent(native, way):
    x = on_device()
    x.requires_grad = True
    with pytest.raises(gt.GradientError):
        (LOANS | ADDRESSES)[way](x + 1)


@pytest.mark.parametrize("is_lent_first", [False, True])
def test_a_replay_reads_and_writes_lent_memory(device, is_lent_first):
    step, total = on_device(), on_device()
    held = [*map(np.asarray, (step, total))] if is_lent_first else None
    with gt.CommandBuffer() as tape:
        total += step
    held_step, held_total = held or map(np.asarray, (step, total))
    held_step[:] = 10
    tape.run()
    assert values(held_total) == {12}


@pytest.mark.filterwarnings("ignore:an array of")
def test_threads_that_lend_and_threads_that_launch_lose_no_write(cl_device):
    x, rounds = gt.zeros((4, N)) + 1, 50

    def count(row):
        for _ in range(rounds):
            (np.asarray(x) if row % 2 else x)[row] += 1

    threads = [threading.Thread(target=count, args=(row,)) for row in range(len(x))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert values(x.ravel()) == {1 + rounds}


SHUFFLES = {
    "generator": lambda x: np.random.default_rng(0).shuffle(x),
    "legacy": lambda x: np.random.RandomState(0).shuffle(x),
    "partial": lambda x: functools.partial(np.random.RandomState(0).shuffle)(x),
    "map": lambda x: list(map(np.random.RandomState(0).shuffle, [x])),
    "columns": lambda x: np.random.default_rng(0).shuffle(x, axis=-1),
    "permuted": lambda x: np.random.default_rng(0).permuted(x, out=x),
}


@pytest.mark.parametrize("action", ["ignore", "error"])
@pytest.mark.parametrize("shape", [(N,), (6, 4)])
@pytest.mark.parametrize("way", SHUFFLES)
def test_numpys_own_shuffles_are_right_or_raise(way, shape, action):
    want = np.arange(N).reshape(shape)
    x = gt.asarray(want, device="host")
    with warnings.catch_warnings(action=action), contextlib.suppress(TypeError, NotImplementedError, Warning):
        SHUFFLES[way](x)
        SHUFFLES[way](want)
    assert x.tolist() == want.tolist()


# Random programs. A step takes two arrays of one shape, each ours or an ndarray, and may return another.

VIEWS = [lambda x, y: x[::-1], lambda x, y: x[::2], lambda x, y: x[len(x) // 2 :]]
COPIES = [
    lambda x, y: x - y,
    lambda x, y: y + x.sum(),
    lambda x, y: np.roll(x, 1),
    lambda x, y: np.concatenate([x, y])[::2],
    lambda x, y: np.array(x),
    lambda x, y: copy.copy(x),
]
WRITES = [
    lambda x, y: x.__setitem__(..., y.copy()),
    lambda x, y: x.__setitem__(y % 2 == 0, 3),
    lambda x, y: x.sort(),
]
LENDINGS = [lambda x, y, way=way: way(x) for way in LOANS.values()]
# These need few kernels, so a real device can run them.
PLAIN = [lambda x, y: x + 1, lambda x, y: x.__iadd__(y), lambda x, y: x.__setitem__(0, 7), *LENDINGS]


def _twice(x, y):
    x += y
    return x * 2


def run_program(seed, steps, has_replays):
    """Take random steps on our arrays and on NumPy's alike, and drop some arrays on the way."""
    draw, pairs, tapes = random.Random(seed), [], []
    gt.config.min_device_size, gt.config.fallback = draw.choice([0, 0, 6, N + 1]), "allow"
    for _ in range(50):
        if not pairs or draw.random() < 0.1:
            pairs.append((draw.choice([gt, drop_in]).arange(N) + 1, np.arange(N) + 1))
        x, a = draw.choice(pairs)
        y, b = draw.choice([pair for pair in pairs if pair[1].shape == a.shape])
        chance = draw.random()
        if chance < 0.25:
            x, a = pairs.pop(draw.randrange(len(pairs)))
            assert chance < 0.2 or x.tolist() == a.tolist(), seed
        elif has_replays and chance < 0.35 and type(x) is type(y) is gt.TensorBuffer:
            with gt.CommandBuffer() as tape:
                made = _twice(x, y)
            pairs.append((made, _twice(a, b)))
            tapes.append((tape, a, b, pairs[-1][1], x, y))
        elif tapes and chance < 0.5:
            tape, a, b, result, *_ = draw.choice(tapes)
            tape.run()
            result[:] = _twice(a, b)
        elif (made := (step := draw.choice(steps))(x, y)) is None:
            step(a, b)
        else:
            pairs.append((made, step(a, b)))
    assert [x.tolist() for x, _ in pairs] == [a.tolist() for _, a in pairs], seed


@pytest.mark.filterwarnings("ignore:an array of")
def test_random_programs_over_arrays_and_their_ndarrays():
    with gt.use_device(interpreter()):
        for seed in range(400):
            run_program(seed, VIEWS + COPIES + WRITES + PLAIN, has_replays=False)


@pytest.mark.filterwarnings("ignore:an array of")
def test_random_programs_with_replays(device):
    for seed in range(100):
        run_program(seed, PLAIN, has_replays=True)
