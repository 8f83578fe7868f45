"""SGD and Adam against their definitions in NumPy, called directly and replayed."""

import numpy as np
import pytest
from support import assert_equal, sample

import gputensor as gt
from gputensor import nn


def sgd(p, momentum=0, weight_decay=0, nesterov=False):
    velocity = 0
    while True:
        g, lr = yield p
        g = g + weight_decay * p
        velocity = momentum * velocity + g
        p = p - lr * (g + momentum * velocity if nesterov else velocity)


def adam(p, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, decoupled_weight_decay=False):
    (b1, b2), m, v, t = betas, 0, 0, 0
    while True:
        g, lr = yield p
        p, g = (p - lr * weight_decay * p, g) if decoupled_weight_decay else (p, g + weight_decay * p)
        m, v, t = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g, t + 1
        p = p - lr * m / (1 - b1**t) / (np.sqrt(v / (1 - b2**t)) + eps)


def follow(kind, options, start, replayed=False, used=lambda step, number: True, tolerance=1e-5):
    """Five steps at a falling rate, on the loss sum(p ** 2 + p), checking each."""
    params = [gt.asarray(each, requires_grad=True) for each in start]
    optimiser, tape = kind(params, **options), None
    oracles = [(sgd if kind is nn.SGD else adam)(each + np.float64(0), **options) for each in start]
    want = list(map(next, oracles))

    def step(numbers):
        optimiser.zero_grad()
        for number in numbers:
            (params[number] * params[number] + params[number]).backward()
        optimiser.step()

    for turn in range(5):
        optimiser.lr = lr = 0.2 / (1 + turn)
        numbers = [number for number in range(len(params)) if used(turn, number)]
        if tape:
            tape.run()
        elif replayed:
            with gt.CommandBuffer() as tape:
                step(numbers)
        else:
            step(numbers)
        for number in numbers:
            want[number] = oracles[number].send((np.conj(2 * want[number] + 1), lr))
        for p, value, first in zip(params, want, start, strict=True):
            assert p.dtype == first.dtype
            np.testing.assert_allclose(p.detach(), value, rtol=tolerance, atol=tolerance)
        assert optimiser.lr == lr


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("where", ["host", "small", "native"])
@pytest.mark.parametrize(("kind", "options"), [(nn.SGD, {"momentum": 0.8}), (nn.Adam, {})])
def test_steps(native, kind, options, where, replayed):
    gt.config.min_device_size = 1 << 16 if where == "small" else 0
    with gt.use_device("host" if where == "host" else native):
        follow(kind, options, [sample((3, 7)).T, sample(())], replayed)


@pytest.mark.parametrize(
    ("kind", "options", "dtype"),
    [
        (nn.SGD, {}, complex),
        (nn.SGD, {"momentum": 0.5, "weight_decay": 0.1, "nesterov": True}, float),
        (nn.Adam, {"betas": (0, 0.5), "eps": 0.1, "weight_decay": 0.1}, float),
        (nn.Adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}, float),
    ],
)
@pytest.mark.filterwarnings("error")
def test_settings_and_missing_gradients(kind, options, dtype):
    with gt.use_device("host"):
        start = [sample(4, dtype), sample((2, 2), dtype, 1), sample(0, dtype)]
        follow(kind, options, start, used=lambda step, number: (step + number) % 3, tolerance=1e-12)


def test_float16_keeps_its_moments_in_float32(native):
    p = gt.zeros(5, np.float16, requires_grad=True)
    p.grad = np.float16([1e-4, -1e-4, 0, 1e3, -1e3])
    nn.Adam({"p": p}, lr=0.5).step()
    assert_equal(p.detach(), np.float16([-0.5, 0.5, 0, -0.5, 0.5]))


def test_a_step_is_a_write(native):
    start = sample((4, 4))
    p = gt.asarray(start, requires_grad=True)
    doubled, loss = p.detach() * 2, (p * p).sum()
    loss.backward(retain_graph=True)
    optimiser = nn.SGD([p], 0.25, 0.5)
    optimiser.step()
    assert_equal(p.detach(), start / 2)
    assert_equal(doubled, start * 2)
    optimiser.zero_grad()
    loss.backward()
    assert_equal(p.grad, start * 2)


@pytest.mark.parametrize("where", ["host", "native"])
def test_a_schedule_on_the_device_advances_in_replays(native, where):
    with gt.use_device("host" if where == "host" else native):
        p, rate = gt.zeros(3, np.float32, requires_grad=True), gt.ones((), np.float32)
        optimiser = nn.SGD([p])
        with gt.CommandBuffer() as tape:
            rate *= 0.5
            optimiser.lr = rate
            p.backward()
            optimiser.step()
            optimiser.zero_grad()
        tape.run()
        tape.run()
        assert float(optimiser.lr) == 0.125
        assert_equal(p.detach(), np.full(3, -0.875, np.float32))


def test_an_optimiser_cannot_be_made_while_recording():
    p = gt.zeros(3, requires_grad=True)
    with pytest.raises(gt.ReplayError, match="before the block"), gt.CommandBuffer():
        nn.Adam([p])


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (TypeError, "single array", lambda p: nn.SGD(p)),
        (ValueError, "empty", lambda p: nn.SGD([])),
        (TypeError, "ndarray", lambda p: nn.SGD([np.ones(3)])),
        (TypeError, "int64", lambda p: nn.SGD([gt.arange(3)])),
        (TypeError, "complex", lambda p: nn.Adam([gt.ones(3, complex)])),
        (ValueError, "result of multiply", lambda p: nn.SGD([p * 2])),
        (ValueError, "twice", lambda p: nn.SGD([p, p])),
        (ValueError, "twice", lambda p: nn.SGD([p, p[::-1]])),
        (ValueError, "lr must", lambda p: nn.SGD([p], -1)),
        (TypeError, "lr must", lambda p: nn.SGD([p], "fast")),
        (ValueError, "momentum", lambda p: nn.SGD([p], nesterov=True)),
        (ValueError, "betas", lambda p: nn.Adam([p], betas=(0.9, 1))),
        (ValueError, "betas", lambda p: nn.Adam([p], betas=0.9)),
        (ValueError, "eps", lambda p: nn.Adam([p], eps=np.nan)),
    ],
)
def test_bad_arguments(error, words, call):
    with pytest.raises(error, match=words):
        call(gt.ones(3, requires_grad=True))
