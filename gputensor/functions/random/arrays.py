"""`gt.rand` and `gt.randn`, and the default stream behind them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import numpy as np

from gputensor.core.dtypes import FLOAT16, FLOAT32, DType, as_dtype
from gputensor.functions.creation.destination import Destination
from gputensor.functions.creation.keywords import Extras, creation
from gputensor.functions.random.stream import Draw, Stream, shape_of
from gputensor.replay import redraws
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy

_default: Stream | None = None


def seed(seed: Any = None) -> None:
    """Do what `np.random.seed` does, and restart the stream of `gt.rand` and `gt.randn`."""
    seed = in_numpy(seed)
    redraws.repeat(partial(np.random.seed, seed))
    _stream(None)._restart(seed)  # in place, since a CommandBuffer may draw from it


def _stream(seed: Any) -> Stream:
    global _default
    if seed is not None:
        return Stream(seed)
    _default = _default or Stream()
    return _default


def _make(
    variates: Callable[[Draw, DType], TensorBuffer],
    shape: tuple[Any, ...],
    seed: Any,
    dtype: Any,
    extras: Extras,
) -> TensorBuffer:
    to, dtype = Destination(**extras), as_dtype(dtype)
    if dtype.kind != "f":
        raise TypeError(f"dtype must be float16, float32 or float64, not {dtype}")
    draw = Draw(_stream(seed), shape_of(shape[0] if len(shape) == 1 else shape), to.home)
    to.check_fits(math.prod(draw.shape), dtype)
    return to.finish(draw.finish(variates(draw, dtype), dtype))


def _uniform(draw: Draw, dtype: DType) -> TensorBuffer:
    if dtype != FLOAT16:
        return draw.uniform(dtype)
    # Rounding a float32 could give 1.
    steps = 1 << np.finfo(FLOAT16).nmant + 1
    return np.floor(draw.uniform(FLOAT32) * steps) / steps


def _normal(draw: Draw, dtype: DType) -> TensorBuffer:
    return draw.normal(1, np.promote_types(dtype, FLOAT32))


@creation()
def rand(*shape: Any, seed: Any = None, dtype: Any = np.float64, **extras: Unpack[Extras]) -> TensorBuffer:
    """Uniform floats in [0, 1), made on the device. The shape is separate integers, or one tuple.

    With a `seed` they are what `DeviceGenerator(seed).random` gives. Other keywords are as for `gt.zeros`.
    """
    return _make(_uniform, shape, seed, dtype, extras)


@creation()
def randn(*shape: Any, seed: Any = None, dtype: Any = np.float64, **extras: Unpack[Extras]) -> TensorBuffer:
    """Normal variates of mean 0 and variance 1, made on the device. The arguments are those of `rand`."""
    return _make(_normal, shape, seed, dtype, extras)
