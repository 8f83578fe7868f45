"""Splines through tracked samples. The fit solves a sparse system on the host, and so does its gradient."""

from typing import Any

import numpy as np
import scipy.interpolate
from numpy.typing import NDArray

from gputensor.autograd.rules import differentiable
from gputensor.core.errors import NoGradient, NoKernel
from gputensor.dispatch.operands import ArrayLike
from gputensor.engine.aliases import Shape
from gputensor.functions.indexing.taking import settled
from gputensor.scipy.interpolate._pieces import evaluate_b_spline
from gputensor.scipy.interpolate._tables import call_holding
from gputensor.tensor.buffer import TensorBuffer

#: For each end condition, the rows that it adds: a derivative's order, and its factor at each end.
END_CONDITIONS = {
    "not-a-knot": (),
    "clamped": ((1, 1, 0), (1, 0, 1)),
    "natural": ((2, 1, 0), (2, 0, 1)),
    "periodic": ((1, 1, -1), (2, 1, -1)),
}


def _system(spline: Any, x: NDArray[Any], ends: str) -> Any:
    """The sparse matrix that takes a spline's coefficients to its samples, and then to its end conditions."""
    from scipy.sparse import csr_array, vstack

    knots, count, degree = spline.t, len(spline.t) - spline.k - 1, spline.k
    blocks = [scipy.interpolate.BSpline.design_matrix(x, knots, degree, extrapolate=True)]
    for order, *factors in END_CONDITIONS[ends]:
        row = np.zeros((1, count))
        for end, first, factor in zip((x[0], x[-1]), (0, count - degree - 1), factors, strict=True):
            nearest = scipy.interpolate.BSpline(knots, np.eye(count, degree + 1, -first), degree)
            row[0, first : first + degree + 1] += factor * nearest(end, order)
        blocks.append(csr_array(row))
    return vstack(blocks, format="csr")


def _solved(system: Any, values: NDArray[Any]) -> Any:
    """The solution for values along the first axis. Any further rows, the end conditions, are zero."""
    from scipy.sparse.linalg import spsolve

    right = np.zeros((system.shape[0], values[0].size), np.result_type(values, float))
    right[: len(values)] = values.reshape(len(values), -1)
    return spsolve(system.astype(right.dtype), right).reshape(-1, *values.shape[1:])


@differentiable("spline fit")
def _coefficients(y: TensorBuffer, system: Any) -> TensorBuffer:
    return settled(_solved(system, y.download()), y)


@_coefficients.gradient("y", once=True)
def _(g: Any, system: Any, shape: Shape) -> Any:
    return settled(_solved(system.T, g.download())[: shape[0]], g)


class TrackedSpline:
    """The spline through tracked samples. It can only be called, since all else would lose their gradient."""

    def __init__(self, x: NDArray[Any], y: Any, degree: int, axis: int, ends: str, extrapolate: Any) -> None:
        self.x, self.axis, self.extrapolate = np.asarray(x, float), axis, extrapolate
        conditions = ends if END_CONDITIONS[ends] else None
        blank = scipy.interpolate.make_interp_spline(self.x, np.zeros(len(x)), degree, bc_type=conditions)
        self.tck = blank.t, _coefficients(np.moveaxis(y, axis, 0), _system(blank, self.x, ends)), degree

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> Any:
        try:
            return call_holding(self.tck[1], evaluate_b_spline, self, x, nu, extrapolate)
        except NoKernel:
            raise NoGradient("a spline's call with these arguments") from None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(scipy.interpolate.CubicSpline, name):
            raise AttributeError(name)
        raise NoGradient(f"a spline's {name}")
