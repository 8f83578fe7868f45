"""No path through the compiled engine leaks a reference or memory, whether it succeeds or raises."""

import gc
import operator
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import sample

import gputensor as gt
from gputensor import nn
from gputensor.core import numpy_release

# Enough for recipes, plans and the lists of spare objects to settle.
WARM_UP = 30
REPEATS, SPELLS = 200, 20
# One leak in each call gives REPEATS. Caches and free lists give far less.
SLACK = REPEATS // 4


def raising(kind, call):
    def attempt(x):
        try:
            call(x)
        except kind:
            return
        raise AssertionError(f"it should raise {kind.__name__}")

    return attempt


def dividing_by_zero(x):
    with np.errstate(all="raise"):
        return x.v / 0


def training(x):
    x.optimiser.zero_grad()
    nn.relu(x.m @ x.w).sum().backward()  # `nn.linear` would reach a leak in NumPy 2.5's own `dot`
    x.optimiser.step()


def freeing(x):
    y = x.v + x.number
    y.free()
    return y + 1


PATHS = {
    "operator": lambda x: x.v * x.number + x.v,
    "broadcast and cast": lambda x: x.m.T + x.i,
    "ndarray operand": lambda x: x.v + x.ndarray,
    "in place": lambda x: operator.iadd(x.v, x.number),
    "overlap": lambda x: np.subtract(x.v[1:], x.v[:-1], out=x.v[1:]),
    "scalars": lambda x: float(x.v[1] * x.number),
    "views": lambda x: (x.m[1], x.m[x.slice, None], x.m.T, x.m.reshape(-1), np.flip(x.v)),
    "assignment": lambda x: operator.setitem(x.v, x.slice, x.number),
    "indices": lambda x: x.m[x.i],
    "mask": lambda x: operator.setitem(x.v, x.mask, x.v[x.mask]),
    "iteration": lambda x: (list(x.v), list(x.m), x.v.tolist()),
    "reduction": lambda x: (x.v.sum(), x.m.sum(0)),
    "product": lambda x: x.m @ x.m,
    "joining": lambda x: np.concatenate([x.v, x.v]),
    "creation": lambda x: (gt.zeros(4), gt.full(4, x.number), gt.asarray(x.ndarray), x.v.copy()),
    "fallback": lambda x: np.apply_over_axes(np.sum, x.v, 0),  # `apply_along_axis` leaks before NumPy 2.4
    "unused graph": lambda x: nn.linear(x.m, x.w).detach(),
    "training": training,
    "bad index": raising(IndexError, lambda x: x.m[1, 9]),
    "bad indices": raising(IndexError, lambda x: x.m[x.bad]),
    "bad label": raising(IndexError, lambda x: nn.embedding(x.bad, x.w)),
    "bad shapes": raising(ValueError, lambda x: x.v + x.v[1:]),
    "bad assignment": raising(ValueError, lambda x: operator.setitem(x.v, x.slice, x.m)),
    "bad join": raising(ValueError, lambda x: np.concatenate([x.v, x.m])),
    "bad cast": raising(TypeError, lambda x: operator.iadd(x.i, x.number)),
    "bad operand": raising(TypeError, lambda x: x.v + x.slice),
    "overflow": raising(OverflowError, lambda x: x.i + 2**70),
    "float error": raising(FloatingPointError, dividing_by_zero),
    "no gradient": raising(gt.GradientError, lambda x: x.w.tolist()),
    "freed": raising(gt.FreedBufferError, freeing),
}


@pytest.fixture(params=[1 << 16, 0], ids=["short ways", "kernels"])
def x(request, native):
    gt.config.min_device_size, gt.config.fallback = request.param, "allow"
    w = gt.asarray(sample((4, 4), np.float64, 1), requires_grad=True)
    return SimpleNamespace(
        v=gt.asarray([1.0, 2, 3, 4]),
        m=gt.asarray(sample((4, 4), np.float64)),
        i=gt.asarray([3, 0, 1, 1]),
        bad=gt.asarray([3, 0, 9, 1]),
        mask=gt.asarray([True, False, True, True]),
        w=w,
        optimiser=nn.Adam([w]),
        ndarray=np.ones(4),
        number=float("0.25"),
        slice=slice(1, 3),
    )


def counts(watched):
    gt.synchronize()
    gc.collect()
    return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)]), gt.memory_pool().used


@pytest.mark.parametrize("name", PATHS)
def test_repeating_a_call_holds_nothing_more(x, name):
    def repeat(count):
        for _ in range(count):
            result = PATHS[name](x)
            if isinstance(result, gt.TensorBuffer):
                gt.synchronize(result)

    arrays = [each for each in vars(x).values() if isinstance(each, gt.TensorBuffer)]
    parts = [part for each in arrays for part in (each.storage, each._view.layout)]
    if numpy_release.is_at_least("2.1.3"):  # before, NumPy's own `a / 2` leaks a reference to the dtype
        parts += [each.dtype for each in arrays]
    watched = [*vars(x).values(), *parts, gt.TensorBuffer, gt.default_device(), np.add, np.float64]
    repeat(WARM_UP)
    # A leak shows in every spell. A bounded cache that is still filling up shows only in the first few.
    for _ in range(SPELLS):
        references, used = counts(watched)
        repeat(REPEATS)
        later, later_used = counts(watched)
        if (later - references)[0] < SLACK:
            break
    assert (later - references)[0] < SLACK, "blocks of memory"
    assert abs(later - references)[1:].max() < SLACK, "references"
    assert later_used == used


@pytest.mark.parametrize("name", [name for name in PATHS if not name.startswith("bad")])
def test_operands_die_at_once_and_no_cache_keeps_them(x, name):
    gc.disable()
    try:
        for _ in range(4):
            PATHS[name](x)
        arrays = [each for each in vars(x).values() if isinstance(each, gt.TensorBuffer)]
        references = [weakref.ref(part) for each in arrays for part in (each, each.storage)]
        del arrays
        vars(x).clear()
        assert all(each() is None for each in references)
    finally:
        gc.enable()


def test_ever_new_shapes_leave_a_bounded_number_of_layouts(native):
    gt.config.min_device_size = 1 << 16
    x = gt.zeros(60_000)

    def blocks_after(lengths):
        for length in lengths:
            x[:length]
        return sys.getallocatedblocks()

    settled = blocks_after(range(10_000))
    assert blocks_after(range(10_000, 50_000)) - settled < 1000
