"""Laziness costs no memory: what only pending values keep alive is bounded."""

import gc
import tracemalloc
import warnings

import numpy as np
import pytest
from support import sample

import gputensor as gt
from gputensor import nn
from gputensor.engine.liveness import allow_orphans

FRAME = sample((512, 512))
COUNT = 60
# The allowance is scaled down with the frames, so that the tests stay quick.
ALLOWANCE = 4 * FRAME.nbytes
# The allowance, the frame being made, the last one, and a few results and temporaries.
BOUND = ALLOWANCE + 6 * FRAME.nbytes


@pytest.fixture
def growth(native):
    """A function that gives the most bytes that the test has had in use. Routing is the default."""
    gt.config.min_device_size = 1 << 16
    gc.collect()
    gt.synchronize()
    pool, old = gt.memory_pool(), allow_orphans(ALLOWANCE)
    pool.reset_peak()
    start = pool.used
    yield lambda: pool.peak - start
    allow_orphans(old)


def frames(xp):
    return (xp.asarray(FRAME + np.float32(number)) for number in range(COUNT))


KEPT = {
    "thumbnail": lambda x: x[::2, ::2].copy(),
    "small thumbnail": lambda x: x[::8, ::8].copy(),
    "formula of a crop": lambda x: x[:256, :256] * 2 + 1,
    "crop of a formula": lambda x: (x * 2 + 1)[:256, :256].copy(),
    "mask": lambda x: x > 30,
    "element": lambda x: (x * 2)[3, 4],
    "row maxima": lambda x: x.max(1),
    "maximum": lambda x: x.max(),
    "rows": lambda x: x[np.arange(128) ** 2 % 512],
    "difference": lambda x: np.diff(x[:130], axis=0),
}


@pytest.mark.parametrize("name", KEPT)
def test_small_results_do_not_keep_their_dead_inputs(growth, name):
    kept = [KEPT[name](frame) for frame in frames(gt)]
    assert growth() <= BOUND + 1.1 * sum(each.nbytes for each in kept)
    for got, frame in zip(kept, frames(np), strict=True):
        np.testing.assert_array_equal(got.download(), KEPT[name](frame))


@pytest.mark.parametrize("step", [np.add, np.maximum, lambda old, new: 0.5 * old + 0.5 * new])
def test_a_running_value_does_not_keep_its_terms(growth, step):
    totals = []
    for xp in (gt, np):
        total = xp.zeros(FRAME.shape, FRAME.dtype)
        for frame in frames(xp):
            total = step(total, frame)
        totals.append(total)
    np.testing.assert_array_equal(totals[0].download(), totals[1])
    assert growth() <= BOUND


def test_a_chain_of_results_takes_no_more_than_numpy_would(growth):
    x = gt.asarray(FRAME)
    for _ in range(COUNT):
        x = x + 1
        gt.synchronize(x)
    assert growth() <= 2 * FRAME.nbytes
    np.testing.assert_allclose(x.download(), FRAME + COUNT, atol=1e-3)


def test_kept_losses_do_not_keep_their_steps_inputs(growth):
    w = gt.ones(FRAME.shape, FRAME.dtype, requires_grad=True)
    optimiser, losses = nn.SGD([w], lr=1e-3), []
    for frame in frames(gt):
        optimiser.zero_grad()
        losses.append((w * frame).mean())
        losses[-1].backward()
        optimiser.step()
    assert growth() <= BOUND
    assert float(losses[-1].detach()) == pytest.approx(COUNT - 1, rel=0.01)


def test_zeros_that_are_only_read_take_no_memory(growth):
    table = gt.zeros((4096, 4096), np.float32)
    assert float((table + 1).max()) == 1
    assert growth() < FRAME.nbytes


def test_the_host_casts_a_large_operand_a_piece_at_a_time():
    pixels = gt.asarray(sample(1 << 21, np.uint8), device="host")
    tracemalloc.start()
    try:
        with warnings.catch_warnings():  # under which work does not join a batch at first
            scaled = pixels / 255.0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert scaled.nbytes <= peak < 1.1 * scaled.nbytes
