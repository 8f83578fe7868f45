"""How many launches the operations of gt.nn take, and what they store."""

import numpy as np
import pytest
from support import sample

import gputensor as gt
from gputensor import nn


def launches(function):
    gt.synchronize()
    with gt.profile() as profile:
        kept = function()
        gt.synchronize(*kept if isinstance(kept, list) else [kept])
    assert profile.bytes_to_host == 0
    return profile.launches


def tracked(*shape):
    return gt.asarray(sample(shape), requires_grad=True)


LABELS = np.arange(12, dtype=np.uint8).reshape(3, 4)


@pytest.mark.parametrize(
    ("function", "forward", "backward"),
    [
        (lambda x, w, b: nn.gelu(x), 1, 1),
        (lambda x, w, b: nn.softmax(x), 1, 1),
        (lambda x, w, b: nn.log_softmax(x), 1, 1),
        # One more for each weight's sum over the rows.
        (nn.layer_norm, 1, 3),
        (lambda x, w, b: nn.rms_norm(x, w), 1, 2),
        # One more for the mean over the rows.
        (lambda x, w, b: nn.cross_entropy(x, gt.asarray(LABELS, device="host")), 2, 1),
    ],
)
def test_row_operations_are_one_kernel_each_way(native, function, forward, backward):
    inputs, results = [tracked(3, 4, 20), tracked(20), tracked(20)], []

    def run_forward():
        results.append(function(*inputs))
        return results

    def run_backward():
        results.pop().backward(seed)
        return [each.grad for each in inputs if each.grad is not None]

    assert launches(run_forward) == forward
    seed = gt.asarray(sample(results[0].shape))
    assert launches(run_backward) == backward


@pytest.mark.parametrize(("kind", "options", "count"), [(nn.SGD, {"momentum": 0.9}, 3), (nn.Adam, {}, 2)])
def test_the_launches_of_an_optimiser(native, kind, options, count):
    params = [tracked(3, 7), tracked(20), tracked(5)]
    optimiser = kind(params, **options)
    for p in params:
        p.grad = sample(p.shape)
    assert launches(lambda: optimiser.step() or params) == count


def test_convolution_never_stores_its_windows(native):
    x, weight, pool = tracked(4, 16, 32, 32), tracked(16, 16, 5, 5), gt.memory_pool()
    gt.synchronize()
    pool.reset_peak()
    before = pool.used
    nn.conv2d(x, weight, padding=2).backward()
    gt.synchronize(x.grad, weight.grad)
    assert pool.peak - before < 25 * x.nbytes / 2
