"""Printing, by NumPy itself, from no more values than it will show."""

from typing import Any

import numpy as np

from gputensor.core.errors import FreedBufferError
from gputensor.engine import evaluate
from gputensor.tensor.scalars import Scalars


class _Corners(np.ndarray):
    """The corners of a large array, which report its full shape. NumPy indexes a summary from both ends."""

    whole: Any

    @property  # type: ignore[misc]
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.whole.shape

    @property
    def size(self) -> int:
        return self.whole.size


_Corners.__name__ = "array"  # what NumPy's repr opens with


class Printing(Scalars):
    __slots__ = ()

    def _printable(self, threshold: Any = None, edgeitems: Any = None) -> Any:
        """Something that NumPy prints as it would this array. The defaults are NumPy's print options."""
        options: Any = np.get_printoptions()
        threshold = options["threshold"] if threshold is None else threshold
        edge = options["edgeitems"] if edgeitems is None else edgeitems
        if self.size <= max(threshold, 1) or edge < 1 or options.get("override_repr"):
            return self._logged()
        # Each long axis becomes two: which end, and how far into that end.
        axes: list[tuple[int, int]] = []
        kept = []
        for length, stride in zip(self.shape, self.element_strides, strict=True):
            is_long = length > 2 * edge
            axes += [(2, (length - edge) * stride), (edge, stride)] if is_long else [(length, stride)]
            kept.append(min(length, 2 * edge))
        shape, strides = zip(*axes, strict=True)
        corners = evaluate.fetch(self._view.strided(shape, strides)).reshape(kept).view(_Corners)
        corners.whole = self
        return corners

    def __repr__(self) -> str:
        try:
            return repr(self._printable())
        except FreedBufferError:  # debuggers and test reports ask for the repr of anything
            return f"<freed TensorBuffer of shape {self.shape} and dtype {self.dtype}>"

    def _repr_html_(self) -> str:
        """What a notebook shows: the label, shape, dtype and device, above the repr."""
        facts = {"shape": self.shape, "dtype": self.dtype, "device": f"{self.device} ({self.device.name})"}
        title = "TensorBuffer" if self.label is None else f"TensorBuffer {self.label}"
        details = ", ".join(f"{name}: {value}" for name, value in facts.items())
        import html  # whose table of entities would slow every import

        title, details, values = map(html.escape, (title, details, repr(self)))
        return f"<div><strong>{title}</strong> <small>{details}</small><pre>{values}</pre></div>"

    def __str__(self) -> str:
        return str(self._printable())

    def __format__(self, spec: str) -> str:
        if not self.shape:
            return format(self._logged(), spec)
        return object.__format__(self, spec)
