"""The full form of Zhai and others, "An Attention Free Transformer" (2021).

`exp(k + bias)` factorises, so both of its sums are matrix products. Each factor is scaled by its own largest
value, and where those two belong to different keys, every term can underflow. Such results, which are rare
unless a huge key is masked, are summed term by term instead.
"""

import math
from typing import Any

import numpy as np

from gputensor.autograd.rules import differentiable
from gputensor.backends.primitives.exponentials import fold_exponentials
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.engine.work import Work
from gputensor.nn.activations import sigmoid
from gputensor.nn.arguments import finished, floating, tensors, working
from gputensor.nn.attention import batch_shape, exponentials
from gputensor.tensor.buffer import TensorBuffer

# In a fold, each array has the axes (batch, query, key, feature), with length 1 along those that it lacks.
_QUERY, _KEY, _FEATURE = -3, -2, -1


def _fold(axes: tuple[int, ...], rare: Any, *terms: Any) -> Any:
    """`fold_exponentials` over some axes, which it keeps, for the results that have any rare term."""
    shape = np.broadcast_shapes(rare.shape, *map(np.shape, terms))
    axes = tuple(axis % len(shape) for axis in axes)
    kept = tuple(axis for axis in range(len(shape)) if axis not in axes)
    folded = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    views = [as_tensor(term, terms[0].dtype)._view for term in terms]
    wanted = rare.any(axes, keepdims=True)._view
    with Work(*views, wanted, size=math.prod(folded)) as work:
        out = work.empty(folded, terms[0].dtype)
        spread = [work.computed(view).broadcast_to(shape).transpose(kept + axes) for view in views]
        flags, target = (
            view.strided(
                tuple(shape[axis] for axis in kept), tuple(view.layout.strides[axis] for axis in kept)
            )
            for view in (work.computed(wanted).broadcast_to(folded), out)
        )
        fold_exponentials(work.backend, spread, flags, target)
    return own(out)


@differentiable("aft_full")
def _exact_means(k: Any, v: Any, bias: Any, rare: Any) -> Any:
    """The weighted means of `v` where `rare`, with the shift and share that give their weights."""
    peak = _fold((_KEY,), rare, k, bias)
    seen = rare & (peak != -np.inf)
    shift, one, zero = np.where(seen, peak, np.inf), np.ones_like(k, shape=()), np.zeros_like(k, shape=())
    share = seen / np.where(seen, _fold((_KEY,), seen, k, bias, shift, one, one, zero), 1)
    return _fold((_KEY,), seen, k, bias, shift, share, v, zero), shift, share


@_exact_means.gradient("k", "v", once=True)
def _(g: Any, result: Any, k: Any, v: Any, bias: Any, rare: Any) -> Any:
    mean, shift, share = result
    weighted = rare, k, bias, shift, g * share
    one, zero = np.ones_like(k, shape=()), np.zeros_like(k, shape=())
    return _fold((_QUERY,), *weighted, v, mean), _fold((_QUERY,), *weighted, one, zero)


@_exact_means.gradient("bias", once=True)
def _(g: Any, result: Any, k: Any, v: Any, bias: Any, rare: Any) -> Any:
    mean, shift, share = result
    shared = [axis for axis in range(-rare.ndim, _QUERY) if axis < -bias.ndim or bias.shape[axis] == 1]
    return _fold((*shared, _FEATURE), rare, k, bias, shift, g * share, v, mean)


def aft_full(q: ArrayLike, k: ArrayLike, v: ArrayLike, position_bias: ArrayLike) -> TensorBuffer:
    """`sigmoid(q[t])` times the mean of `v[s]` over s, weighted by `exp(k[s] + position_bias[t, s])`.

    `q` has shape (..., queries, width), `k` and `v` have (..., keys, width), `position_bias` broadcasts to
    (..., queries, keys), and leading axes broadcast. Keys and biases may be of any size. A bias of -inf hides
    a key, and a query that sees none gives zeros.
    """
    q, k, v, bias = tensors(q, k, v, position_bias)
    like, k, v = floating(q, k, v)
    if bias is None or bias.dtype.kind not in "iuf":
        raise TypeError("position_bias must be an array of real numbers. To hide a key, give it -inf.")
    batch = batch_shape(like, k, v, bias, "position_bias")
    if k.shape[-1] != v.shape[-1]:
        raise ValueError(f"k and v must have the same width, not shapes {k.shape} and {v.shape}")
    q, k, v = map(working, (like, k, v))
    k, v = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (k, v))
    bias = np.broadcast_to(as_tensor(bias, q.dtype), (*bias.shape[:-2], q.shape[-2], k.shape[-2]))
    by_position, by_key = exponentials(bias, -1), exponentials(k, -2)
    total = by_position @ by_key
    # Above this, what underflowed is far below rounding, and the gradient's 1 / total**2 cannot overflow.
    rare = total < np.finfo(q.dtype).tiny ** (1 / 3)
    mean = by_position @ (by_key * v) / np.where(rare, 1, total)
    if q.size and k.size:
        spread = k[..., None, :, :], v[..., None, :, :], bias[..., None], rare[..., None, :]
        mean = np.where(rare, _exact_means(*spread)[0][..., 0, :], mean)
    return finished(sigmoid(q) * mean, like)
