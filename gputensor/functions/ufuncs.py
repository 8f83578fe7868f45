"""Calling a ufunc: NumPy's type resolution and keywords, over the operations of `core/ops.py`."""

from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.backends.host import HOST
from gputensor.core import layout as layouts
from gputensor.core.dtypes import BOOL, SUPPORTED
from gputensor.core.layout import CACHE_SIZE
from gputensor.core.node import Operand
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import UFUNCS, WHERE
from gputensor.core.storage import View
from gputensor.functions import hosted
from gputensor.functions.operands import as_tensor, check_writeable, own, scalar_if_0d, write
from gputensor.functions.registry import NoKernel
from gputensor.lazy import placement, record
from gputensor.tensor.buffer import TensorBuffer

# Python's own numbers take the dtype of the array beside them (NEP 50).
_WEAK = (int, float, complex)


@lru_cache(CACHE_SIZE)
def resolve(
    ufunc: np.ufunc, kinds: tuple[Any, ...], outs: tuple[Any, ...] = (), **options: Any
) -> tuple[Loop, ...]:
    """The loop for each result, given each input's dtype or Python type. It raises what NumPy would."""
    dtypes = ufunc.resolve_dtypes((*kinds, *(outs or (None,) * ufunc.nout)), **options)
    if not SUPPORTED.issuperset(dtypes):
        raise NoKernel
    return tuple(
        loop_of(op, dtypes[: ufunc.nin], dtype)
        for op, dtype in zip(UFUNCS[ufunc], dtypes[ufunc.nin :], strict=True)
    )


def _typed(operands: list[Any], loop: Loop) -> list[Operand]:
    return [kind.type(x) if type(x) in _WEAK else x for x, kind in zip(operands, loop.inputs, strict=True)]


def call_plain(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """The commonest call, with little overhead: arrays on a device and Python numbers. Else None."""
    operands, kinds = [], []
    for value in inputs:
        kind: Any = type(value)
        if kind is TensorBuffer:
            value = value._view
            kind = value.dtype
            if value.storage.backend is None:
                return None
        elif kind is not float and kind is not int:
            return None
        operands.append(value)
        kinds.append(kind)
    if ufunc.nout != 1 or ufunc not in UFUNCS:
        return None
    (loop,) = resolve(ufunc, tuple(kinds))
    return scalar_if_0d(own(record.elementwise(loop, _typed(operands, loop))))


def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: tuple[Any, ...] = (),
    where: Any = True,
    casting: str = "same_kind",
    order: str = "K",
    dtype: Any = None,
    subok: bool = True,
    signature: Any = None,
) -> Any:
    """`ufunc(*inputs, ...)`."""
    operands = [x if type(x) in _WEAK else as_tensor(x)._view for x in inputs]
    mask = None if where is True else as_tensor(where, None if hasattr(where, "dtype") else bool)._view
    views = [x for x in (*operands, mask) if isinstance(x, View)]
    targets = [x for x in out if x is not None]
    shape = layouts.broadcast_shapes(*(x.shape for x in (*views, *targets)))
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None or signature is not None:
        options["signature"] = signature or (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    tensors = [x._view for x in targets if isinstance(x, TensorBuffer)]
    backend, home = placement.place([*views, *tensors], layouts.contiguous(shape).size)
    if backend is HOST:
        keywords = {"out": out} if out else {}
        return hosted.run(ufunc, inputs, {**keywords, **options, "where": where, "order": order})

    kinds = tuple(x.dtype if isinstance(x, View) else type(x) for x in operands)
    loops = resolve(ufunc, kinds, tuple(None if x is None else x.dtype for x in out), **options)
    if mask is not None and mask.dtype != BOOL:
        raise TypeError(
            f"Cannot cast array data from {mask.dtype!r} to dtype('bool') according to the rule 'safe'"
        )
    for target in targets:
        check_writeable(target, "output array")
        if target.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {layouts.describe(target.shape)} doesn't match "
                f"the broadcast shape {layouts.describe(shape)}"
            )
    axes: record.Order = {"C": None, "F": tuple(range(len(shape)))[::-1]}.get(order, "K")
    typed = _typed(operands, loops[0])
    values = [record.elementwise(loop, typed, shape=shape, order=axes, home=home) for loop in loops]
    # With two results, each must outlast the writing of the other.
    results: list[Any] = [own(value) for value in values] if len(values) > 1 or not targets else [None]
    for number, (value, target) in enumerate(zip(values, out or (None,) * len(values), strict=True)):
        if target is None:
            results[number] = scalar_if_0d(results[number])
            continue
        if mask is not None:
            kept = as_tensor(target)._view
            value = record.elementwise(
                loop_of(WHERE, (BOOL, kept.dtype, kept.dtype), kept.dtype), (mask, value, kept)
            )
        write(target, value)
        results[number] = target
    return results[0] if len(results) == 1 else tuple(results)
