"""A stand-in gives the very bits of the kernel that it stands in for."""

import itertools

import numpy as np
import pytest
from support import make_device, put

import gputensor as gt
from gputensor.backends.opencl.runtime.stand_ins import StandIn, has_stand_in
from gputensor.core.ops import UFUNCS
from gputensor.engine.work import Work

SPECIAL = [0.0, -0.0, 1.0, -1.5, 2.5, 3.0, 1e-42, -1e-310, 1e38, 1e300, np.inf, -np.inf, 127, -128, 64]


class _Idle:
    """A build that is never worth starting."""

    seconds_without = -np.inf


def stand_in_of(x):
    """What the stand-in for a pending array gives, or None if it has none."""
    with Work(x._view) as work:
        formula, target = work.fused(x._view), work.empty(x.shape, x.dtype)
        if not has_stand_in(formula.structure):
            return None
        ((memory, values),) = StandIn(work.backend, _Idle()).work_out(formula, [target])
    return np.broadcast_to(values, memory.shape).copy()


def operands(dtype):
    with np.errstate(all="ignore"):
        values = np.array(SPECIAL).astype(np.int64 if np.dtype(dtype).kind in "iu" else dtype).astype(dtype)
    return [np.array(each) for each in zip(*itertools.product(values, repeat=2), strict=True)]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_every_operation_that_has_one(native, dtype):
    if not native._backend.works_in_place:
        assert make_device("native").kind == "gpu"  # which has none
        return
    given, results = put(operands(dtype)), {}
    for ufunc in UFUNCS:
        is_numpys = getattr(np, ufunc.__name__, None) is ufunc and ufunc.nout == 1 and ufunc.nin <= 2
        if is_numpys and f"{np.dtype(dtype).char * ufunc.nin}->" in " ".join(ufunc.types):
            result = ufunc(*given[: ufunc.nin]) if ufunc is not np.power else given[0] * 1
            if (values := stand_in_of(result)) is not None:
                results[ufunc.__name__] = result, values
    assert len(results) > 25 and "sin" not in results
    gt.synchronize()
    for name, (result, values) in results.items():
        got = result.download()
        is_nan = (got != got) & (values != values)
        assert got[~is_nan].tobytes() == values[~is_nan].tobytes(), name


def test_what_may_round_otherwise_has_none(native):
    x = put(np.linspace(0, 1, 50))
    for result in (np.exp(x), x.astype(np.uint8), x * 1j * x, x.astype(np.float16) + 1):
        with Work(result._view) as work:
            assert not has_stand_in(work.fused(result._view).structure)
