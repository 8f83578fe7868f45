"""Which of NumPy's functions have a quick way in the engine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gputensor.engine import batched, quick, quick_math
from gputensor.engine.hooks import QUICK_ALONG_AXES
from gputensor.engine.hooks import QUICK_WAYS as QUICK_WAYS

QUICK_WAYS |= {
    np.copy: quick.copy,
    np.empty_like: quick.empty_like,
    np.ones_like: quick.ones_like,
    np.zeros_like: quick.zeros_like,
    np.ndarray.astype: quick.astype,
    np.ndarray.flatten: quick.flatten,
    np.shape: quick.shape,
    np.ndim: quick.ndim,
    np.size: quick.size,
    np.real: quick.real,
    np.imag: quick.imag,
    np.atleast_1d: partial(quick.at_least, 1),
    np.atleast_2d: partial(quick.at_least, 2),
    np.squeeze: quick.squeeze,
    np.swapaxes: quick.swapaxes,
    np.flip: quick.flip,
    np.ravel: quick.ravel,
    np.reshape: quick.reshape,
    np.transpose: quick.transpose,
    np.all: quick_math.all_true,
    np.any: quick_math.any_true,
    np.argmax: quick_math.argmax,
    np.argmin: quick_math.argmin,
    np.max: quick_math.largest,
    np.mean: quick_math.mean,
    np.min: quick_math.smallest,
    np.sum: quick_math.total,
    np.dot: quick_math.dot,
    np.matmul: quick_math.matmul,
    np.linalg.norm: quick_math.norm,
    np.outer: quick_math.outer,
    np.diff: quick_math.diff,
    np.where: batched.where,
    np.append: quick_math.append,
    np.concatenate: quick_math.concatenate,
    np.hstack: quick_math.hstack,
    np.stack: quick_math.stack,
    np.vstack: quick_math.vstack,
}
QUICK_ALONG_AXES |= {
    np.expand_dims: quick.expand_dims,
    np.roll: batched.roll,
    np.sum: batched.total,
    np.mean: batched.mean,
    np.max: batched.largest,
    np.min: batched.smallest,
}
#: Those that NumPy passes on only for `like=`. The quick way serves our function of the same name.
QUICK_CREATORS: dict[Any, Callable[..., Any]] = {
    np.arange: quick.arange,
    np.array: quick.array,
    np.asanyarray: quick.asarray,
    np.asarray: quick.asarray,
    np.ascontiguousarray: quick.ascontiguousarray,
    np.empty: quick.empty,
    np.full: quick.full,
    np.ones: quick.ones,
    np.zeros: quick.zeros,
}
