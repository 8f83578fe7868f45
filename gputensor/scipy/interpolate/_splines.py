"""Subclasses of SciPy's piecewise polynomials, whose calls take our arrays."""

from typing import Any

import scipy.interpolate

from gputensor.autograd.rules import is_tracked
from gputensor.dispatch.operands import ArrayLike
from gputensor.scipy._mirroring import implements, mirrored
from gputensor.scipy.interpolate._fitting import END_CONDITIONS, TrackedSpline


def _subclass(name: str, **methods: Any) -> None:
    theirs = getattr(scipy.interpolate, name)
    call = mirrored(f"scipy.interpolate.{name}.__call__", theirs.__call__)
    names = {"__call__": call, "__doc__": theirs.__doc__, "__module__": __package__}
    implements(theirs)(type(name, (theirs,), names | methods))


def _tracked_cubic(
    x: ArrayLike, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> TrackedSpline | None:
    if not (
        is_tracked(y) and hasattr(y, "detach") and isinstance(bc_type, str) and bc_type in END_CONDITIONS
    ):
        return None
    checked = scipy.interpolate.CubicSpline(x, y.detach().download(), axis, bc_type, extrapolate)
    # Through two or three samples with no other condition, it is a line or a parabola.
    degree = 3 if END_CONDITIONS[bc_type] else min(len(checked.x) - 1, 3)
    return TrackedSpline(checked.x, y, degree, checked.axis, bc_type, checked.extrapolate)


def _new_cubic(cls: type, *args: Any, **kwargs: Any) -> Any:
    """Tracked samples make a `TrackedSpline`."""
    is_ours = cls.__module__ == __package__ and is_tracked(*args, *kwargs.values())
    return (is_ours and _tracked_cubic(*args, **kwargs)) or object.__new__(cls)


for _name in ("PPoly", "CubicHermiteSpline", "PchipInterpolator", "Akima1DInterpolator", "BSpline"):
    _subclass(_name)
_subclass("CubicSpline", __new__=_new_cubic)
