"""Joining arrays. A few pieces make a pending value, which fuses into its users: see `engine/rewrites.pyx`.

Otherwise each is written straight into the result, a pending one as it is computed.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.rules import is_tracked, partials
from gputensor.core.dtypes import INT64, DType
from gputensor.core.operation import Op, loop_of
from gputensor.core.sizes import MAX_DIMS
from gputensor.dispatch.operands import (
    ArrayLike,
    Out,
    as_tensor,
    check_cast,
    device_dtype,
    own,
    warn_if_discarding,
)
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import evaluate, graph, placement, trace
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import Layout, contiguous, layout_of, memory_order
from gputensor.engine.liveness import WORTH_A_GATHER
from gputensor.engine.rewrites import canvas
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.engine.write import store
from gputensor.functions.manipulation.positional import along, coordinate, replaced, weighted_index, with_rank
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import fortran_order, is_fortran

#: A view, and the index in the result of its first element.
Piece = tuple[Shape, View]

# Copying fewer elements than this takes less time than a launch.
_SMALL_PIECE = 1 << 15
# Columns written one by one each touch every cache line. A formula writes once, but reads every column
# for each element, which pays for up to this many.
_MAX_INTERLEAVED = 4
# Up to this many elements times levels of lists, NumPy's `block` concatenates. The order of its result's axes
# follows another rule beyond that.
_BLOCK_CONCATENATES = 2 * 512 * 512


def _pick(index: Any, number: Any, value: Any, other: Any) -> Any:
    return np.where(index == number, value, other)


_PICK = Op("pick", _pick, {"biufc": "F(select)(AS_INDEX(a) == AS_INDEX(b), c, d)"}, typed_by=2)
partials(_PICK, None, None, lambda g, x, y: np.where(x == y, g, 0), lambda g, x, y: np.where(x == y, 0, g))


def blank(shape: Shape, dtype: DType, operands: Sequence[View], order: Shape | None = None) -> TensorBuffer:
    """A result with undefined contents, in the place where an operation on these operands runs."""
    return own(_allocated(shape, dtype, tuple(operands), order))


@trace.step
def _allocated(shape: Shape, dtype: DType, operands: Sequence[View], order: Shape | None) -> View:
    with Work(*operands, size=contiguous(shape).size) as work:
        return work.empty(shape, dtype, order)


def paste(result: TensorBuffer, pieces: Iterable[Piece]) -> TensorBuffer:
    """Write pieces into a new array, and return it."""
    whole = result._view
    strides = whole.layout.strides
    for corner, view in pieces:
        shift = sum(index * stride for index, stride in zip(corner, strides, strict=True))
        store(whole.strided(view.shape, strides, shift), view)
    return result


def _check_shapes(views: Sequence[View], axis: int) -> None:
    first = views[0].shape
    for number, shape in enumerate(view.shape for view in views):
        if len(shape) != len(first):
            raise ValueError(
                "all the input arrays must have same number of dimensions, but the array at index 0 has "
                f"{len(first)} dimension(s) and the array at index {number} has {len(shape)} dimension(s)"
            )
        for other, (expected, length) in enumerate(zip(first, shape, strict=True)):
            if length != expected and other != axis:
                raise ValueError(
                    "all the input array dimensions except for the concatenation axis must match exactly, "
                    f"but along dimension {other}, the array at index 0 has size {expected} and the array "
                    f"at index {number} has size {length}"
                )


def _result_dtype(views: Sequence[View], out: Out, dtype: Any, casting: Any) -> DType:
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were provided.")
    if out is not None and not isinstance(out, (TensorBuffer, np.ndarray)):
        raise TypeError("'out' must be an array")
    given = {view.dtype for view in views}
    chosen = device_dtype(
        out.dtype if out is not None else np.result_type(*given) if dtype is None else dtype
    )
    for each in given:
        check_cast(each, chosen, casting)
        warn_if_discarding(each, chosen)
    return chosen


def _source(view: View) -> Any:
    """What neighbouring views must have in common to be written together."""
    if view.size >= _SMALL_PIECE or (view.storage.backend is None and is_tracked(view)):
        return object()
    return view.dtype if view.storage.backend is None else (view.storage, view.dtype, view.layout.canonical)


def _gathered(run: Sequence[View], axis: int) -> View:
    """Views that differ only in their offsets, laid end to end."""
    first, split = run[0], _with_axis(run[0], axis)
    within, bias = weighted_index(replaced(split.shape, axis, len(run)), split.layout.strides, own(first))
    starts = as_tensor(np.array([view.offset for view in run]) - (first.offset + bias))
    distances = within + along(starts, axis, within.ndim)
    shape = replaced(first.shape, axis, first.shape[axis] * len(run))
    return graph.gather(first, distances._view).strided(shape, contiguous(shape).strides)


def _pieces(views: Sequence[View], axis: int) -> Iterator[Piece]:
    """Views laid end to end. Small neighbours in host memory, or in one storage, become one piece."""
    start, origin = 0, (0,) * len(views[0].shape)
    for _, group in groupby(views, _source):
        run = list(group)
        if len(run) > 1 and run[0].storage.backend is None:
            run = [placement.borrow(np.concatenate([view.array() for view in run], axis))]
        elif len(run) >= WORTH_A_GATHER:
            run = [_gathered(run, axis)]
        for view in run:
            yield replaced(origin, axis, start), view
            start += view.shape[axis]


def _interleaved(views: Sequence[View], axis: int, shape: Shape, dtype: DType, order: Shape | None) -> View:
    """Views of length 1 along the fastest axis, as one formula that picks among them."""
    index = coordinate(shape, axis, own(views[0]))._view
    loop, chosen = loop_of(_PICK, (INT64, INT64, dtype, dtype), dtype), views[0]
    for number, view in enumerate(views[1:], 1):
        chosen = graph.elementwise(loop, (index, np.int64(number), view, chosen), order=order)
    return chosen


def _original(view: View) -> View:
    """`evaluate.original`, unless that would bring back a gradient that the copy was detached from."""
    source = evaluate.original(view)
    return view if is_tracked(source) else source


def _joint_order(shape: Shape, parts: Sequence[Layout]) -> Shape | None:
    """The order in which NumPy stores the axes of a concatenation."""
    return memory_order([layout_of(shape, each) for each in {part.canonical.strides for part in parts}])


def join(
    views: Sequence[View], axis: int, out: Out = None, dtype: Any = None, casting: Any = "same_kind"
) -> TensorBuffer:
    """`np.concatenate` on views."""
    if not views:
        raise ValueError("need at least one array to concatenate")
    if not views[0].shape:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, len(views[0].shape))
    _check_shapes(views, axis)
    views = [view if is_tracked(view) else _original(view) for view in views]
    shape = replaced(views[0].shape, axis, sum(view.shape[axis] for view in views))
    order = _joint_order(shape, [view.layout for view in views])
    dtype = _result_dtype(views, out, dtype, casting)
    fastest = order[-1] if order else len(shape) - 1
    if axis == fastest and 1 < len(views) <= _MAX_INTERLEAVED and all(v.shape[axis] == 1 for v in views):
        return deliver(own(_interleaved(views, axis, shape, dtype, order)), out)
    return deliver(paste(own(canvas(shape, dtype, order, views)), _pieces(views, axis)), out)


def _tensors(arrays: Any) -> list[TensorBuffer]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError('arrays to join must be passed as a "sequence" type such as list or tuple.')
    return [as_tensor(array) for array in arrays]


def _with_axis(view: View, axis: int) -> View:
    shape, strides = view.shape, view.layout.strides
    return view.strided((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))


def _flat(array: ArrayLike, dtype: DType | None = None) -> View:
    tensor = as_tensor(array, dtype)
    return tensor._view.reshape((tensor.size,)) or tensor.reshape(-1)._view


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: int | None = 0, out: Out = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> TensorBuffer:
    """Join arrays along an axis that they have, or flattened."""
    tensors = _tensors(arrays)
    if axis is not None:
        return join([tensor._view for tensor in tensors], axis, out, dtype, casting)
    # Python's own numbers take the dtype of the arrays beside them (NEP 50).
    weak = [type(array) in (int, float, complex) for array in arrays]
    common = np.result_type(*(a if w else t.dtype for a, t, w in zip(arrays, tensors, weak, strict=True)))
    views = [_flat(t, common if w else None) for t, w in zip(tensors, weak, strict=True)]
    return join(views, 0, out, dtype, casting)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Out = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> TensorBuffer:
    """Join arrays of one shape along a new axis."""
    tensors = _tensors(arrays)
    if len({tensor.shape for tensor in tensors}) != 1:
        raise ValueError("all input arrays must have the same shape" if tensors else "need an array to stack")
    axis = normalize_axis_index(axis, tensors[0].ndim + 1)
    if tensors[0].ndim >= MAX_DIMS:
        raise IndexError(f"number of dimensions must be within [0, {MAX_DIMS}]")
    return join([_with_axis(tensor._view, axis) for tensor in tensors], axis, out, dtype, casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> TensorBuffer:
    """Join vectors end to end, and other arrays along their second axis."""
    views = [with_rank(tensor._view, 1) for tensor in _tensors(tup)]
    return join(views, 0 if views and len(views[0].shape) == 1 else 1, None, dtype, casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> TensorBuffer:
    """Join arrays along their first axis, vectors as rows."""
    return join([with_rank(tensor._view, 2) for tensor in _tensors(tup)], 0, None, dtype, casting)


@implements(np.dstack)
def dstack(tup: Any) -> TensorBuffer:
    """Join arrays along their third axis."""
    views = [with_rank(tensor._view, 2) for tensor in _tensors(tup)]
    return join([_with_axis(view, 2) if len(view.shape) == 2 else view for view in views], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> TensorBuffer:
    """Join arrays along their second axis, vectors as columns."""
    views = [with_rank(tensor._view, 1) for tensor in _tensors(tup)]
    return join([_with_axis(view, 1) if len(view.shape) == 1 else view for view in views], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> TensorBuffer:
    """An array with values at its end."""
    return concatenate((as_tensor(arr), as_tensor(values)), axis)


def _blocks(arrays: Any, views: list[View]) -> tuple[Any, int]:
    """Nested lists with views for their arrays, which are also added to `views`, and how deep they are."""
    if isinstance(arrays, tuple):
        raise TypeError("np.block arranges blocks with lists only, and does not convert a tuple to an array")
    if not isinstance(arrays, list):
        views.append(as_tensor(arrays)._view)
        return views[-1], 0
    if not arrays:
        raise ValueError("a list of blocks cannot be empty")
    nested, depths = zip(*(_blocks(item, views) for item in arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(
            f"List depths are mismatched: blocks lie at depths {sorted(set(depths))} of one list"
        )
    return nested, depths[0] + 1


def _arrange(nested: Any, axis: int, ndim: int) -> tuple[Layout, list[Piece]]:
    """The layout, if concatenated, and the pieces of nested blocks. The outermost lie along `axis`."""
    if axis == ndim:
        view = with_rank(nested, ndim)
        return view.layout, [((0,) * ndim, view)]
    parts = [_arrange(item, axis + 1, ndim) for item in nested]
    shapes = [layout.shape for layout, _ in parts]
    if len({replaced(shape, axis, 0) for shape in shapes}) > 1:
        raise ValueError(f"Mismatched array shapes in block along axis {axis}: {shapes}")
    start, pieces = 0, []
    for layout, inner in parts:
        pieces += [(replaced(corner, axis, start), view) for corner, view in inner]
        start += layout.shape[axis]
    shape = replaced(shapes[0], axis, start)
    return contiguous(shape, _joint_order(shape, [layout for layout, _ in parts])), pieces


@implements(np.block)
def block(arrays: Any) -> TensorBuffer:
    """Assemble an array from nested lists of blocks."""
    views: list[View] = []
    nested, depth = _blocks(arrays, views)
    ndim = max(depth, *(len(view.shape) for view in views))
    layout, pieces = _arrange(nested, ndim - depth, ndim)
    if depth * layout.size <= _BLOCK_CONCATENATES:
        order = memory_order([layout]) if depth else None
    elif all(is_fortran(view.layout) for view in views) and not all(v.layout.contiguous for v in views):
        order = fortran_order(ndim)
    else:
        order = None
    dtype = np.result_type(*{view.dtype for view in views})
    return paste(own(canvas(layout.shape, dtype, order, [view for _, view in pieces])), pieces)
