"""Scaled dot-product attention."""

import math
import numbers
from typing import Any

import numpy as np

from gputensor.autograd.rules import differentiable
from gputensor.autograd.transforms import grad
from gputensor.backends.primitives.attention import Attention, attend, attend_backward
from gputensor.core.gradient_mode import no_grad
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.engine import trace
from gputensor.engine.aliases import Shape
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.functions.manipulation.positional import coordinate
from gputensor.nn.arguments import finished, floating, layer, tensors, working
from gputensor.tensor.buffer import TensorBuffer

# Up to this many queries, as when text is generated, the scores are no larger than the keys, and two matrix
# products spread over a device better than a kernel whose groups each own a block of queries.
_FEW_QUERIES = 4
# A mask's gradient holds about this many scores at once: enough for each launch to fill a GPU.
_BLOCK_SCORES = 1 << 22
# A pending mask is worked out in the kernels if it reads no more arrays and scalars than this.
_FUSED_OPERANDS = 4


def batch_shape(q: TensorBuffer, k: TensorBuffer, v: TensorBuffer, pairs: Any, name: str) -> Shape:
    """The batch axes of attention's operands. `pairs` is None, or has a value for each query and key."""
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "q, k and v must have shapes (..., queries, width), (..., keys, width) and (..., keys, value "
            f"width), not {q.shape}, {k.shape} and {v.shape}"
        )
    wanted = (q.shape[-2], k.shape[-2])
    if pairs is not None and any(
        n not in (1, m) for n, m in zip(pairs.shape[::-1], wanted[::-1], strict=False)
    ):
        raise ValueError(
            f"{name} must broadcast to (..., {wanted[0]}, {wanted[1]}), a value for each query and key, "
            f"but it has shape {pairs.shape}"
        )
    return np.broadcast_shapes(*(each.shape[:-2] for each in (q, k, v, pairs) if each is not None))


def exponentials(x: Any, axis: int) -> Any:
    """`exp(x)`, scaled so that the largest along an axis is 1. Where all are hidden, they stay 0."""
    peak = x.detach().max(axis, keepdims=True, initial=-np.inf)
    return np.exp(x - np.where(peak == -np.inf, 0, peak))


def _weights(q: Any, k: Any, mask: Any, causal: bool, scale: float, first: int = 0) -> Any:
    """The plain formula for the weights of some queries, which are numbered from `first`."""
    scores = q @ k.mT * scale
    if mask is not None and mask.dtype.kind == "b":
        scores = np.where(mask, scores, -np.inf)
    elif mask is not None:
        mask = as_tensor(mask, q.dtype)
        scores = np.where(mask == -np.inf, -np.inf, scores + mask)
    if causal:
        query, key = (coordinate(scores.shape[-2:], axis, q) for axis in (0, 1))
        scores = np.where(query + first >= key, scores, -np.inf)
    weights = exponentials(scores, -1)
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(total == 0, 1, total)


def _plain_gradient(
    name: str, g: Any, q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float, first: int = 0
) -> Any:
    """The plain formula for one operand's gradient."""
    weights = _weights(q, k, mask, causal, scale, first)
    if name == "v":
        return weights.mT @ g
    slopes = g @ v.mT
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
    if name == "mask":
        return slopes.sum(tuple(axis for axis, n in enumerate(mask.shape) if n == 1), keepdims=True)
    return (slopes @ k if name == "q" else slopes.mT @ q) * scale


def _given(work: Work, operands: list[View], causal: bool, scale: float) -> Attention:
    """The primitives' view of q, k, v and perhaps a mask."""
    q, k, v = map(work.computed, operands[:3])
    mask = None
    for view in operands[3:]:
        view = view.broadcast_to((*q.shape[:-1], k.shape[-2]))
        mask = work.fused(view)
        if len(mask.leaves) + len(mask.scalars) > _FUSED_OPERANDS:
            mask = work.fused(view, False)
    return Attention(q, k, v, mask, causal, scale)


def _result(work: Work, shape: Shape, like: View) -> View:
    """Rows in the order of an operand's, so that heads which were split from one axis merge with no copy."""
    last = len(shape) - 1
    order = like.layout.order and (*(axis for axis in like.layout.order if axis != last), last)
    return work.empty(shape, like.dtype, order)


@trace.step
def _attend(views: list[View], causal: bool, scale: float) -> tuple[View, View, View]:
    q, k, v = views[:3]
    rows = q.shape[:-1]
    with Work(*views, size=math.prod(rows) * k.shape[-2]) as work:
        out = _result(work, (*rows, v.shape[-1]), q)
        peaks, shares = work.empty(rows, q.dtype), work.empty(rows, q.dtype)
        attend(work.backend, _given(work, views, causal, scale), out, peaks, shares)
    return out, peaks, shares


@trace.step
def _attend_backward(
    g: View, views: list[View], rows: list[View], causal: bool, scale: float
) -> tuple[View, ...]:
    with Work(g, *views, *rows, size=rows[0].size * views[1].shape[-2]) as work:
        targets = [_result(work, view.shape, view) for view in views[:3]]
        given, seed = _given(work, views, causal, scale), work.computed(g)
        attend_backward(work.backend, given, seed, [*map(work.contiguous, rows)], targets)
    return tuple(targets)


@differentiable("scaled_dot_product_attention")
def _attention(q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float) -> Any:
    """The result, and each query's peak and share. The operands have one rank, and q, k and v one batch."""
    return tuple(
        map(own, _attend([each._view for each in (q, k, v, mask) if each is not None], causal, scale))
    )


@_attention.gradient("q", "k", "v")
def _(g: Any, result: Any, q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float) -> Any:
    out, peaks, shares = result
    views = [each._view for each in (q, k, v, mask) if each is not None]
    with no_grad():
        means = np.multiply(g, out, order="C").sum(-1)
        rows = [each._view for each in (peaks, shares, means)]
        targets = _attend_backward(g._view, views, rows, causal, scale)
    found = zip("qkv", map(own, targets), strict=True)
    return tuple(_gradient(name, value, g, q, k, v, mask, causal, scale) for name, value in found)


@_attention.gradient("mask")
def _(g: Any, q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float) -> Any:
    step = max(_BLOCK_SCORES // math.prod(k.shape[:-1]), _FEW_QUERIES)
    with no_grad():
        total = np.zeros_like(mask, q.dtype)
        for first in range(0, q.shape[-2], step):
            block = np.s_[..., first : first + step, :]
            part = block if mask.shape[-2] > 1 else ...
            total[part] += _plain_gradient("mask", g[block], q[block], k, v, mask[part], causal, scale, first)
    return _gradient("mask", total, g, q, k, v, mask, causal, scale)


@differentiable("the gradient of scaled_dot_product_attention")
def _gradient(
    name: str, value: Any, seed: Any, q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float
) -> Any:
    """An operand's finished gradient. Only if that is differentiated in turn are all the scores held."""
    return value


@_gradient.gradient("seed", "q", "k", "v", "mask")
def _(g: Any, name: str, seed: Any, q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float) -> Any:
    def along_g(seed: Any, q: Any, k: Any, v: Any, mask: Any) -> Any:
        return (g * _plain_gradient(name, seed, q, k, v, mask, causal, scale)).sum()

    if mask is not None and mask.dtype.kind == "f":
        return grad(along_g, range(5))(seed, q, k, v, mask)
    return *grad(along_g, range(4))(seed, q, k, v, mask), None


@layer
def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike = None,
    causal: bool = False,
    scale: Any = None,
    *,
    attn_mask: ArrayLike = None,
    is_causal: bool = False,
) -> TensorBuffer:
    """`softmax(scale * q @ k.mT + mask) @ v`, in memory that is linear in the length of the sequences.

    `q`, `k` and `v` have shapes (..., queries, width), (..., keys, width) and (..., keys, value width), and
    their leading axes broadcast. `mask` broadcasts to (..., queries, keys): it is boolean, where True
    attends, or floating, and added to the scores. With `causal`, query i attends only to keys 0 to i. A query
    that attends to nothing gives zeros. `scale` is `1 / sqrt(width)` by default.

    `attn_mask` and `is_causal` are PyTorch's names for `mask` and `causal`.
    """
    if mask is not None and attn_mask is not None:
        raise TypeError("mask and attn_mask are one argument, so give only one of them")
    if not isinstance(causal, (int, np.bool_)):
        raise TypeError(f"causal must be True or False, not {type(causal).__name__}")
    is_array = isinstance(scale, (TensorBuffer, np.ndarray)) and not scale.ndim and scale.dtype.kind in "iuf"
    if not (scale is None or is_array or isinstance(scale, numbers.Real)):
        raise TypeError(f"scale must be one real number, not {type(scale).__name__}")
    q, k, v, mask = tensors(q, k, v, attn_mask if mask is None else mask)
    like, k, v = floating(q, k, v)
    if mask is not None and mask.dtype.kind not in "bf":
        raise TypeError(
            f"mask must be boolean, where True attends, or floating, to be added; not {mask.dtype}"
        )
    batch, causal = batch_shape(like, k, v, mask, "mask"), bool(causal or is_causal)
    q, k, v = map(working, (like, k, v))
    if is_array:  # which may be tracked, or change between replays
        q, scale = q * as_tensor(scale, q.dtype), 1.0
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    q, k, v = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (q, k, v))
    if q.shape[-2] <= _FEW_QUERIES or not (q.size and v.size):
        return finished(_weights(q, k, mask, causal, scale) @ v, like)
    if mask is not None:
        mask = mask[(None,) * (q.ndim - mask.ndim) + (...,)]
    return finished(_attention(q, k, v, mask, causal, scale)[0], like)
