"""Attention and its gradients, without ever holding all the scores."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

# The scores that NumPy works on at once stay in a core's cache, unless that leaves BLAS too few rows.
_BLOCK_SCORES = 1 << 18
_LEAST_ROWS = 32

Index = tuple[Any, ...]


class Attention(NamedTuple):
    """The operands, with the same batch axes and any strides. They are float32 or float64, and not empty."""

    #: (batch, queries, width), (batch, keys, width) and (batch, keys, value width).
    q: View
    k: View
    v: View
    #: (batch, queries, keys). False or -inf hides a key, and any other number is added to the score.
    mask: Formula | None
    #: Whether query i sees only the keys up to i.
    causal: bool
    scale: float


def _blocks(shape: tuple[int, ...], keys: int) -> Iterator[Index]:
    """Indices that cut the batch and query axes, `shape`, into blocks. Each ends with a slice of queries."""
    rows = max(_BLOCK_SCORES // keys, _LEAST_ROWS)
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= rows)
    step = rows // math.prod(shape[axis + 1 :])
    whole = [slice(0, length) for length in shape[axis + 1 :]]
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, min(start + step, shape[axis])), *whole)


def _scores(given: Attention) -> Iterator[tuple[Index, Index, NDArray[Any]]]:
    """For each block: the index of its queries, that of the keys which they may see, and the scores."""
    q, k = given.q.array(), given.k.array()
    for queries in _blocks(q.shape[:-1], k.shape[-2]):
        rows = queries[-1]
        keys = (*queries[:-1], slice(rows.stop if given.causal else None))
        scores = q[queries] @ k[keys].mT
        scores *= given.scale
        if given.mask:
            mask = evaluate(given.mask)[(*queries, keys[-1])]
            if mask.dtype.kind == "f":
                mask = mask.astype(scores.dtype, copy=False)
                scores += mask
            np.copyto(scores, -np.inf, where=mask == -np.inf if mask.dtype.kind == "f" else ~mask)
        if given.causal:
            near = scores[..., rows.start :]
            np.copyto(near, -np.inf, where=np.less.outer(*map(np.arange, near.shape[-2:])))
        yield queries, keys, scores


@Primitive
@np.errstate(all="ignore")
def attend(backend: Backend, given: Attention, out: View, peaks: View, shares: View) -> None:
    """`out = softmax(scale * q @ k.mT + mask) @ v`, with zeros for a query that sees no key.

    A key's weight is `exp(score - peak) * share`. `peaks` and `shares` are C-contiguous, with a value for
    each query. They stay apart because a logarithm of the sum would be lost beside a huge peak.
    """
    for queries, keys, scores in _scores(given):
        peak = scores.max(axis=-1, keepdims=True)
        peak[peak == -np.inf] = 0
        weights = np.exp(np.subtract(scores, peak, out=scores), out=scores)
        total = weights.sum(axis=-1, keepdims=True)
        share = np.where(total == 0, 0, 1 / total)
        out.array()[queries] = weights @ given.v.array()[keys] * share
        peaks.array()[queries], shares.array()[queries] = peak[..., 0], share[..., 0]


@Primitive
@np.errstate(all="ignore")
def attend_backward(
    backend: Backend, given: Attention, g: View, rows: Sequence[View], targets: Sequence[View]
) -> None:
    """Fill `targets` with the gradients of q, k and v, where `g` is that of `out`.

    `rows` are C-contiguous: the peaks, the shares, and the sum of `g * out` for each query.
    """
    q, k, v = given.q.array(), given.k.array(), given.v.array()
    dq, dk, dv = (target.array() for target in targets)
    dk[...] = dv[...] = 0
    for queries, keys, scores in _scores(given):
        peak, share, mean = (each.array()[queries][..., None] for each in rows)
        weights = np.exp(np.subtract(scores, peak, out=scores), out=scores)
        weights *= share
        seed = g.array()[queries]
        slopes = seed @ v[keys].mT
        slopes -= mean
        slopes *= weights
        dq[queries] = slopes @ k[keys] * given.scale
        dk[keys] += slopes.mT @ q[queries] * given.scale
        dv[keys] += weights.mT @ seed
