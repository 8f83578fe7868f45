"""The fully connected layer, and dropout."""

from typing import Any

import numpy as np

from gputensor.autograd.rules import differentiable
from gputensor.core.dtypes import FLOAT32
from gputensor.dispatch.operands import ArrayLike, home_of
from gputensor.functions.linalg.contraction import contract
from gputensor.functions.random.arrays import _stream
from gputensor.functions.random.generator import DeviceGenerator
from gputensor.functions.random.stream import Draw
from gputensor.nn.arguments import check_shape, finished, floating, layer, number, working
from gputensor.tensor.buffer import TensorBuffer


@differentiable("linear")
def _affine(x: Any, weight: Any, bias: Any) -> TensorBuffer:
    batch = tuple(range(x.ndim - 1))
    product = contract(x, (*batch, "in"), weight, ("out", "in"), (*batch, "out"), x.dtype)
    return product if bias is None else product + bias


@_affine.gradient("x")
def _(g: Any, weight: Any) -> TensorBuffer:
    return g @ weight


@_affine.gradient("weight")
def _(g: Any, x: Any) -> Any:
    batch = tuple(range(x.ndim - 1))
    return np.tensordot(g, x, (batch, batch))


@_affine.gradient("bias")
def _(g: Any) -> TensorBuffer:
    return g


@layer
def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> TensorBuffer:
    """`x @ weight.T + bias`, for `x` of shape (..., in), `weight` of shape (out, in) and `bias` of (out,)."""
    x, weight, bias = floating(x, weight, bias, required=2)
    if weight.ndim != 2 or weight.shape[1:] != x.shape[-1:]:
        raise ValueError(
            "linear takes x of shape (..., in) and weight of shape (out, in), "
            f"not {x.shape} and {weight.shape}"
        )
    check_shape("bias", bias, weight.shape[:1], "a value for each output")
    return finished(_affine(x, weight, bias), x)


def dropout(x: ArrayLike, p: float = 0.5, training: bool = True, *, rng: Any = None) -> TensorBuffer:
    """Zero each element with probability `p`, and divide the rest by `1 - p`. Unless `training`, return `x`.

    `rng` is a `gt.random.DeviceGenerator` or a seed. By default the mask comes from the stream of `gt.rand`,
    which `gt.random.seed` restarts.
    """
    if number("p", p) > 1:
        raise ValueError(f"p must be a probability, from 0 to 1, not {p}")
    if hasattr(rng, "random") and not isinstance(rng, DeviceGenerator):
        raise TypeError("rng must be a seed or a gt.random.DeviceGenerator; NumPy's draw on the host")
    (x,), p = floating(x), float(p)
    if not (training and p):
        return x
    stream = rng.bit_generator if isinstance(rng, DeviceGenerator) else _stream(rng)
    draw = Draw(stream, x.shape, home_of(x))
    draw.beside = x._view
    draws = draw.uniform(FLOAT32).reshape(x.shape)
    return finished(np.where(draws < p, 0, working(x) * (1 / (1 - p) if p < 1 else 0)), x)
