"""`a[key]` and `a[key] = value`: the choice between a view, NumPy on the host, and the kernels."""

import operator
import sys
from typing import Any

from gputensor.autograd.rules import is_tracked
from gputensor.core.origins import caller_level
from gputensor.dispatch.operands import ArrayLike, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import check_writeable, write
from gputensor.engine import graph, hosted, recording
from gputensor.engine.calls import is_left_to_numpy
from gputensor.engine.indexing import assign_in_numpy, basic_view
from gputensor.engine.recording import recordings
from gputensor.functions.indexing import advanced_indexing
from gputensor.functions.indexing.basic_indexing import (
    check_element,
    converted,
    has_ellipsis,
    is_basic,
    is_integer,
    without_leading_ones,
)
from gputensor.tensor.buffer import TensorBuffer


def _picks_on_device(a: TensorBuffer, items: tuple[Any, ...]) -> bool:
    """Whether a basic index names one element by our scalars, which a recording thread cannot read."""
    is_element = len(items) == a.ndim and all(map(is_integer, items))
    return is_element and TensorBuffer in map(type, items) and recording.current() is not None


@implements(operator.getitem, on_host=False)
def getitem(a: TensorBuffer, key: Any) -> Any:
    """`a[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    if is_basic(items) and not (recordings and _picks_on_device(a, items)):
        view = basic_view(a._view, items)
        if view.layout.shape or has_ellipsis(items):
            return a._derive(view)
        return scalar_if_0d(own(graph.copy(view)))
    items = advanced_indexing.as_key(key)
    if is_left_to_numpy((a, items), {}):
        return hosted.run(operator.getitem, (a, items), {})
    return advanced_indexing.getitem(a, items)


def _is_functional_update() -> bool:
    """Whether the caller is `at(x)[key].set(value)` of array-api-extra, which SciPy and scikit-learn vendor.

    It copies NumPy's scalars first, but takes any array that it does not know for writeable.
    """
    caller = sys._getframe(caller_level() - 1)
    return "array_api_extra" in caller.f_globals.get("__name__", "").split(".")


def _replace_scalar(a: TensorBuffer, key: Any, value: ArrayLike) -> None:
    """`a[key] = value` for such an update. The scalar gets new memory, so earlier readers stay right."""
    cell = own(graph.copy(a._view))
    cell[key] = value
    a._rebind(cell._view)
    a._known = None


@implements(operator.setitem, on_host=False)
def setitem(a: TensorBuffer, key: Any, value: ArrayLike) -> None:
    """`a[key] = value`."""
    if not a._writeable:
        if a._scalar and _is_functional_update():
            return _replace_scalar(a, key, value)
        if a._scalar:
            raise TypeError(f"a {a.dtype} scalar does not support item assignment")
        check_writeable(a)
    items = key if isinstance(key, tuple) else (key,)
    if is_basic(items) and not (recordings and _picks_on_device(a, items)):
        view = basic_view(a._view, items)
        operand = converted(value, view.dtype)
        if not (view.layout.shape or has_ellipsis(items)):
            check_element(operand)
        write(a._derive(view), without_leading_ones(operand, len(view.layout.shape)))
        return
    arguments = a, advanced_indexing.as_key(key), value
    if (a._view.storage.is_held_on_host and not is_tracked(a, value)) or is_left_to_numpy(arguments, {}):
        hosted.run(assign_in_numpy, arguments, {})
    else:
        advanced_indexing.setitem(*arguments)
