"""Calling a ufunc: NumPy's type resolution and keywords, over the operations of `core/ops.py`."""

from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.backends import host
from gputensor.core.dtypes import BOOL, SUPPORTED, DType
from gputensor.core.errors import NoKernel
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import COPY, UFUNCS, WHERE
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.comparisons import COMPARISONS, within_range
from gputensor.dispatch.operands import ArrayLike, as_mask, as_tensor, own, scalar_if_0d, warn_if_discarding
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import check_writeable, write
from gputensor.engine import graph, hosted, placement
from gputensor.engine import layout as layouts
from gputensor.engine.aliases import Operand, Order, Shape
from gputensor.engine.hooks import REWRITES
from gputensor.engine.route import runs_on_host
from gputensor.engine.storage import HOST_DEVICE, View
from gputensor.engine.tape import is_tracked
from gputensor.tensor.buffer import TensorBuffer

#: Python's own numbers take the dtype of the array beside them (NEP 50).
WEAK = (int, float, complex)


@lru_cache(CACHE_SIZE)
def resolve(
    ufunc: np.ufunc, kinds: tuple[Any, ...], outs: tuple[Any, ...] = (), **options: Any
) -> tuple[Loop, ...]:
    """The loop for each result, given each input's dtype or Python type. It raises what NumPy would."""
    dtypes = ufunc.resolve_dtypes((*kinds, *(outs or (None,) * ufunc.nout)), **options)
    if not (SUPPORTED.issuperset(dtypes) and UFUNCS[ufunc][0].takes(dtypes[0])):
        raise NoKernel
    return tuple(
        loop_of(op, dtypes[: ufunc.nin], dtype)
        for op, dtype in zip(UFUNCS[ufunc], dtypes[ufunc.nin :], strict=True)
    )


def plain_loop(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> Loop | None:
    """The loop of a call with no keywords, or None if that has no kernel or is an error."""
    try:
        return resolve(ufunc, kinds)[0]
    except (NoKernel, TypeError):
        return None


def _typed(operand: Any, dtype: DType) -> Operand:
    """An operand for a loop. A number, or one value in host memory, becomes a scalar of the loop's dtype."""
    kind = type(operand)
    if kind is int or (kind is float and dtype.kind in "fc"):
        return dtype.type(operand)  # type: ignore[no-any-return]
    view: View = operand if kind is View else as_tensor(operand)._view
    warn_if_discarding(view.dtype, dtype)
    if view.storage.backend is None and view.layout.size == 1 and not is_tracked(view):
        return host.apply(loop_of(COPY, (dtype,), dtype), [view.array()]).flat[0]  # type: ignore[no-any-return]
    return view


def _bind(loop: Loop, operands: list[Any], mask: View | None, size: int) -> tuple[Loop, list[Operand]]:
    """The loop that suits these operands, and what to give it."""
    if loop.op in COMPARISONS:
        loop, operands = within_range(loop, operands)
    typed = list(map(_typed, operands, loop.inputs))
    ufunc = loop.op.numpy
    if ufunc is np.power and loop.dtype.kind == "i" and mask is not None:
        # Where it is masked out, a negative exponent is no error.
        choose = loop_of(WHERE, (BOOL, loop.dtype, loop.dtype), loop.dtype)
        typed[1] = graph.elementwise(choose, (mask, typed[1], loop.dtype.type(0)))
    return REWRITES[ufunc](loop, typed) if size and ufunc in REWRITES else (loop, typed)


def _axis_order(order: Any, views: list[View], rank: int) -> Order:
    """An `order` argument as the order in which a new result's axes are stored."""
    if order in ("K", "k", None):
        return "K"
    # NumPy checks the argument, and shows on a small array what it means for such operands.
    fortran = all(view.transpose(tuple(range(len(view.shape)))[::-1]).layout.contiguous for view in views)
    result = np.positive(np.zeros((2, 2), order="F" if fortran else "C"), order=order)
    return None if result.flags.c_contiguous else tuple(range(rank))[::-1]


def _check_targets(targets: list[Any], shape: Shape) -> None:
    for target in targets:
        check_writeable(target, "output array")
        if target.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {layouts.describe(target.shape)} doesn't match "
                f"the broadcast shape {layouts.describe(shape)}"
            )


def _masked(value: View, mask: View, target: Any) -> View:
    """The value where the mask holds, and elsewhere what the target has now."""
    kept = as_tensor(target)._view
    warn_if_discarding(value.dtype, kept.dtype)
    return graph.elementwise(loop_of(WHERE, (BOOL, kept.dtype, kept.dtype), kept.dtype), (mask, value, kept))


def _within(mask: View, operand: Any) -> View:
    """An operand that gets no gradient where the mask is false, even if the ufunc's slope is NaN there."""
    dtype = operand.dtype
    return graph.elementwise(loop_of(WHERE, (BOOL, dtype, dtype), dtype), (mask, operand, dtype.type(1)))


def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: tuple[Any, ...] = (),
    where: Any = True,
    casting: str = "same_kind",
    order: Any = "K",
    dtype: Any = None,
    subok: bool = True,
    signature: Any = None,
) -> Any:
    """`ufunc(*inputs, ...)`, with `out` as NumPy passes it on: a tuple."""
    if ufunc is np.equal or ufunc is np.not_equal:  # no number equals None, just as none equals NaN
        inputs = tuple(np.float32("nan") if x is None else x for x in inputs)
    targets = [x for x in out if x is not None]
    if not all(isinstance(x, (TensorBuffer, np.ndarray)) and not getattr(x, "_scalar", 0) for x in targets):
        raise TypeError("return arrays must be of ArrayType")
    operands = [x if type(x) in WEAK else as_tensor(x)._view for x in inputs]
    mask = None if where is True else as_mask(where, np.shape(where))._view
    views = [x for x in (*operands, mask) if isinstance(x, View)]
    shape = layouts.broadcast_shapes(*(x.shape for x in (*views, *targets)))
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None or signature is not None:
        options["signature"] = signature or (None,) * ufunc.nin + (dtype,) * ufunc.nout
    tensors = [x._view for x in targets if isinstance(x, TensorBuffer)]
    size = layouts.contiguous(shape).size
    home = placement.home_of([*views, *tensors])
    is_watched = any(map(is_tracked, views)) or any(x.storage.tape for x in tensors)
    if not is_watched and runs_on_host(
        [x for x in (*views, *tensors) if x.storage.home is not HOST_DEVICE], size
    ):
        host.HOST.check_size(0 if out else size)
        keywords = {"out": out} if out else {}
        return hosted.run(ufunc, inputs, {**keywords, **options, "where": where, "order": order})

    kinds: tuple[Any, ...] = tuple(x.dtype if isinstance(x, View) else type(x) for x in operands)
    loops = resolve(ufunc, kinds, tuple(None if x is None else x.dtype for x in out), **options)
    _check_targets(targets, shape)
    axes = _axis_order(order, views, len(shape))
    if mask is not None:
        operands = [_within(mask, x) if is_tracked(x) else x for x in operands]
    bound = [_bind(loop, operands, mask, size) for loop in loops]
    values = [graph.elementwise(*each, shape=shape, order=axes, home=home) for each in bound]
    if not targets:
        results = [scalar_if_0d(own(value)) for value in values]
        return results[0] if len(results) == 1 else tuple(results)

    if mask is not None:
        values = [
            value if x is None else _masked(value, mask, x) for value, x in zip(values, out, strict=True)
        ]
    if len(values) == 1:
        write(out[0], values[0])
        return out[0]
    # Each of two results needs an owner, to outlast the writing of the other.
    owners = [own(value) for value in values]
    for owner, target in zip(owners, out, strict=True):
        if target is not None:
            write(target, owner._view)
    return tuple(scalar_if_0d(owner) if x is None else x for owner, x in zip(owners, out, strict=True))


@implements("outer", shortcut=False)
def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **kwargs: Any) -> Any:
    """The ufunc on every pair of an element of `a` and one of `b`."""
    a, b = as_tensor(a), as_tensor(b)
    column = a._view.strided(a.shape + (1,) * b.ndim, a._view.layout.strides + (0,) * b.ndim)
    return call(ufunc, a._derive(column), b, **kwargs)
