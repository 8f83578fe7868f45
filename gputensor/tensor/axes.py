"""The methods that ndarray lacks for picking along axes and for reordering them."""

import operator
from typing import Any, Self, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.engine import graph, hooks
from gputensor.engine.handle import own
from gputensor.tensor.attributes import Attributes
from gputensor.tensor.formats import TO_NCHW, TO_NHWC, AxisLayout, as_axis_layout


def _from_start(index: int, length: int) -> int:
    index = operator.index(index)
    return index + length if index < 0 else index


class AxisMethods(Attributes):
    __slots__ = ()

    def _along(self, axis: int, item: Any) -> Self:
        return hooks.function(operator.getitem, (self, (*[slice(None)] * axis, item, ...)), {})

    def narrow(self, dim: int, start: int, length: int) -> Self:
        """The view of `length` positions along an axis, from `start` on. Going past the end is an error."""
        axis = normalize_axis_index(dim, self.ndim)
        first = _from_start(start, self.shape[axis])
        end = first + operator.index(length)
        if not 0 <= first <= end <= self.shape[axis]:
            raise IndexError(
                f"{length} positions from {start} on do not fit in axis {axis} with size {self.shape[axis]}"
            )
        return self._along(axis, slice(first, end))

    def slice_first(self, start: int, end: int) -> Self:
        """The view `x[start:end]`. Unlike in a slice, a bound that is out of range is an error."""
        length = self.shape[normalize_axis_index(0, self.ndim)]
        return self.narrow(0, start, _from_start(end, length) - _from_start(start, length))

    def select(self, dim: int, index: int) -> Self:
        """The view at one position of an axis, without that axis. It is never a scalar."""
        return self._along(normalize_axis_index(dim, self.ndim), operator.index(index))

    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        """The view at each position of an axis."""
        axis = normalize_axis_index(dim, self.ndim)
        return tuple(self._along(axis, index) for index in range(self.shape[axis]))

    def unsqueeze(self, dim: int) -> Self:
        """The view with a new axis of length 1."""
        return hooks.function(np.expand_dims, (self, operator.index(dim)), {})

    def _permuted_to(self, layout: AxisLayout) -> Self:
        if self.ndim != len(TO_NHWC):
            raise ValueError(f"only a 4-D array can be permuted to {layout}, and this has shape {self.shape}")
        permuted = self._derive(self._view.transpose(TO_NHWC if layout == "NHWC" else TO_NCHW))
        permuted._axis_layout = layout
        return permuted

    def to_channels_last(self) -> Self:
        """The view of an NCHW array as NHWC."""
        return self._permuted_to("NHWC")

    def to_channels_first(self) -> Self:
        """The view of an NHWC array as NCHW."""
        return self._permuted_to("NCHW")

    def convert_layout(self, target: AxisLayout) -> Self:
        """A contiguous copy, with its axes permuted from `layout` to `target`."""
        source = self if as_axis_layout(target) == self.layout else self._permuted_to(target)
        copy = own(graph.copy(source._view, order=None))._named_after(self)
        copy._axis_layout = target
        return cast(Self, copy)

    def contiguous(self) -> Self:
        """This array if it is in C order with no gaps, and otherwise a copy that is."""
        return self if self.is_contiguous else self.convert_layout(self.layout)

    def clone(self) -> Self:
        """A copy with the same label and layout, and its axes stored in the same order."""
        return hooks.function(np.copy, (self,), {})._named_after(self)

    def topk(self, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Any:
        """The k largest or smallest values along an axis, and their indices. See `gt.topk`."""
        return hooks.topk(self, k, axis, largest, sorted)
