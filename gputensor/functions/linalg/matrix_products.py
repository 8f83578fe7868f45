"""The generalised ufuncs that multiply stacks of matrices and vectors: matmul, matvec, vecmat and vecdot."""

import operator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.exceptions import AxisError
from numpy.lib.array_utils import normalize_axis_tuple

from gputensor.core.dtypes import DType, named_dtype
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import ArrayLike, as_tensor, device_dtype, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import check_writeable, deliver
from gputensor.engine import graph, hosted
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import broadcast_shapes, describe
from gputensor.engine.quick_math import product_work
from gputensor.functions.linalg.contraction import Labels, aligned, contract, in_order, stays_on_host
from gputensor.tensor.buffer import TensorBuffer

# The core axes of each operand and of the result, and whether the first operand is conjugated.
_SIGNATURES = {
    "matmul": (("nk", "km", "nm"), False),
    "matvec": (("nk", "k", "n"), False),
    "vecmat": (("k", "km", "m"), True),
    "vecdot": (("k", "k", ""), True),
}

# The labels of two vectors or matrices and of their product, by the ranks of the two.
_PLAIN_LABELS: dict[tuple[int, int], tuple[Labels, ...]] = {
    (2, 2): (("n", "k"), ("k", "m"), ("n", "m")),
    (2, 1): (("n", "k"), ("k",), ("n",)),
    (1, 2): (("k",), ("k", "m"), ("m",)),
    (1, 1): (("k",), ("k",), ()),
}

CoreAxes = tuple[tuple[int, ...], ...]


class _Call(NamedTuple):
    """Loop axes are labelled by their distance from the last of them, and core axes by letters."""

    a: Labels
    b: Labels
    #: The product's own axes, and those of what is returned, which `keepdims` and `out` may add to.
    product: Labels
    result: Labels
    shape: Shape


def _cores(name: str, ranks: tuple[int, int]) -> list[str]:
    cores = list(_SIGNATURES[name][0])
    if name == "matmul":
        for rank, optional in zip(ranks, "nm", strict=True):
            cores = [core.replace(optional, "") for core in cores] if rank == 1 else cores
    for number, rank in enumerate(ranks):
        if rank < len(cores[number]):
            raise ValueError(f"{name}: Input operand {number} does not have enough dimensions (has {rank})")
    return cores


def _labels(rank: int, core: str, axes: tuple[int, ...] | None) -> Labels:
    if axes is not None and len(axes) != len(core):
        raise AxisError(f"an operand has {len(core)} core dimensions, but its entry in axes has {len(axes)}")
    places = range(rank - len(core), rank) if axes is None else normalize_axis_tuple(axes, rank)
    named, loop = dict(zip(places, core, strict=True)), iter(range(len(core) - rank, 0))
    return tuple(named.get(axis) or next(loop) for axis in range(rank))


@lru_cache(CACHE_SIZE)
def _resolve(
    name: str, a: Shape, b: Shape, out: Shape | None, axes: CoreAxes | None, keepdims: bool
) -> _Call:
    cores = _cores(name, (len(a), len(b)))
    cores[2] += "1" * keepdims
    if axes is not None and len(axes) != 3 and (len(axes) != 2 or name != "vecdot"):
        raise ValueError("axes should be a list with an entry for all 3 inputs and outputs")
    given = (*(axes or ()), None, None, None)
    first, second = _labels(len(a), cores[0], given[0]), _labels(len(b), cores[1], given[1])
    left, right = dict(zip(first, a, strict=True)), dict(zip(second, b, strict=True))
    if left["k"] != right["k"]:
        raise ValueError(
            f"{name}: Input operand 1 has a mismatch in its core dimension (size {right['k']} is different "
            f"from {left['k']}), with shapes {describe(a)} and {describe(b)}"
        )
    operands = [left, right]
    if out is not None and len(out) >= len(cores[2]):
        operands.append(dict(zip(_labels(len(out), cores[2], given[2]), out, strict=True)))
    loop = broadcast_shapes(
        *(tuple(n for label, n in each.items() if type(label) is int) for each in operands)
    )
    lengths: dict[Any, int] = {**left, **right, **dict(enumerate(loop, -len(loop))), "1": 1}
    result = _labels(len(loop) + len(cores[2]), cores[2], given[2])
    product = tuple(label for label in result if label in left or label in right)
    return _Call(first, second, product, result, tuple(lengths[label] for label in result))


@lru_cache(CACHE_SIZE)
def _dtype(ufunc: np.ufunc, given: tuple[Any, ...], casting: Any, dtype: Any, signature: Any) -> DType:
    if dtype is not None:
        signature = (None, None, named_dtype(dtype))
    options = {} if signature is None else {"signature": signature}
    return device_dtype(ufunc.resolve_dtypes(given, casting=casting, **options)[2])


def _core_axes(name: str, axes: Any, axis: Any, keepdims: bool | None) -> CoreAxes | None:
    if name != "vecdot" and (axis is not None or keepdims is not None):
        raise TypeError(f"{name} supports neither axis nor keepdims, since its core dimensions differ")
    if axis is not None:
        return ((operator.index(axis),),) * (3 if keepdims else 2)
    if axes is None:
        return None
    if not isinstance(axes, list):
        raise TypeError("axes should be a list.")
    return tuple(each if isinstance(each, tuple) else (operator.index(each),) for each in axes)


def _multiply(ufunc: np.ufunc, x1: ArrayLike, x2: ArrayLike, /, **kwargs: Any) -> Any:
    """`ufunc(x1, x2, ...)`. The commonest call, `a @ b` on a device, takes a short way."""
    if not kwargs and ufunc is np.matmul and type(x1) is type(x2) is TensorBuffer:
        a, b = x1._view, x2._view
        if a.storage.backend is not None and a.dtype == b.dtype:
            left, right = a.shape, b.shape
            labels = _PLAIN_LABELS.get((len(left), len(right)))
            if labels is None or left[-1] != right[0]:
                labels = _resolve("matmul", left, right, None, None, False)[:3]
            return scalar_if_0d(contract(x1, labels[0], x2, labels[1], labels[2], a.dtype))
    return _with_keywords(ufunc, x1, x2, kwargs)


def _with_keywords(ufunc: np.ufunc, x1: ArrayLike, x2: ArrayLike, kwargs: dict[str, Any]) -> Any:
    """`ufunc(x1, x2, ...)`, with every keyword of a generalised ufunc."""
    a, b, name, option = as_tensor(x1), as_tensor(x2), ufunc.__name__, kwargs.get
    (out,) = option("out", (None,))
    if out is not None and not hasattr(out, "dtype"):
        raise TypeError("return arrays must be of ArrayType")
    axes = _core_axes(name, option("axes"), option("axis"), option("keepdims"))
    call = _resolve(
        name, a.shape, b.shape, None if out is None else out.shape, axes, bool(option("keepdims"))
    )
    if out is x1 and b.ndim == 1 and name == "matmul":
        raise ValueError("inplace matrix multiplication requires the second operand to have two dimensions")
    if stays_on_host(call.shape, a, b, out=out):
        return hosted.run(ufunc, (x1, x2), kwargs)

    given = (a.dtype, b.dtype, None if out is None else out.dtype)
    dtype = _dtype(ufunc, given, option("casting", "same_kind"), option("dtype"), option("signature"))
    if out is not None:
        check_writeable(out, "output array")
    if _SIGNATURES[name][1] and a.dtype.kind == "c":
        a = as_tensor(np.conjugate(a))
    result = contract(a, call.a, b, call.b, call.product, dtype)
    if result.shape != call.shape:
        result = own(graph.copy(aligned(result, call.product, call.result)._view.broadcast_to(call.shape)))
    extra = 0 if out is None else result.ndim - out.ndim
    if extra > 0 and all(type(call.result[axis]) is int and call.shape[axis] == 1 for axis in range(extra)):
        result = result.reshape(call.shape[extra:])  # `out` may leave out leading loop axes of length 1
    return deliver(in_order(result, option("order"), a, b), out, "unsafe")


for _name in _SIGNATURES:
    if _ufunc := getattr(np, _name, None):  # matvec and vecmat are new in NumPy 2.2
        implements(_ufunc, shortcut=False, work=product_work if _name == "matmul" else None)(
            partial(_multiply, _ufunc)
        )
