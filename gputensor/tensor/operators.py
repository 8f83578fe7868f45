"""Operators whose other operand is not plainly an array or a number. `engine/array.pyx` has the rest."""

import operator
from typing import Any

import numpy as np

from gputensor.engine import hooks, recording
from gputensor.engine.ufuncs import OPERATORS
from gputensor.tensor.scalars import Scalars

_PLAIN = frozenset((int, float, bool, complex, np.ndarray))
_REFLECTED = ("__radd__", "__rmul__", "__rsub__", "__rtruediv__")
_REPEATABLE = frozenset((list, tuple, str, bytes, bytearray))


def _defers(other: Any) -> bool:
    """Whether the other operand has asked, in one of NumPy's two ways, to handle operators itself."""
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > 0


def _needs_ndarray(other: Any) -> bool:
    """Whether the other operand has operators that know only ndarrays, as a matrix or a masked array has."""
    if isinstance(other, np.ndarray):  # Python gives a subclass's reflected operator the first turn
        return any(getattr(type(other), name) is not getattr(np.ndarray, name) for name in _REFLECTED)
    is_aware = hasattr(type(other), "__array_ufunc__") or hasattr(type(other), "_takes_tensor_buffers")
    return not is_aware and _defers(other)


def _check_rebinding(scalar: Scalars) -> None:
    """Refuse `total += ...` in a recorded block, if each run would start from the same older scalar."""
    if (active := recording.current()) and scalar._view.storage not in active.born:
        recording.refuse(
            "an operator such as += on a scalar from before the block, which makes a new scalar",
            "Keep what must advance in a 0-d array, such as gt.zeros(()) or gt.array(total).",
        )


class Operators(Scalars):
    __slots__ = ()

    def _operate(self, ufunc: np.ufunc, other: Any, swap: bool) -> Any:
        """A binary operator as its ufunc, or as whatever an ndarray's operator does in the ufunc's place."""
        kind, inputs = type(other), (other, self) if swap else (self, other)
        compares = ufunc is np.equal or ufunc is np.not_equal
        if kind is np.ndarray and compares and other.dtype.kind in "SUTM":
            return _in_numpy(ufunc, inputs)  # the operator answers where the ufunc has no loop
        if kind is not type(self) and kind not in _PLAIN:
            if ufunc in OPERATORS and _needs_ndarray(other):
                return _in_numpy(ufunc, inputs)
            if not swap and _defers(other):
                return NotImplemented
            if ufunc is np.multiply and self._scalar and kind in _REPEATABLE:
                return NotImplemented  # `[0] * n` is the list's
            if compares and (other is None or isinstance(other, (str, bytes))):
                answer = ufunc is np.not_equal
                return np.full_like(self, answer, bool) if self.ndim else np.bool_(answer)
        return hooks.operate(ufunc, inputs)

    def _operate_in_place(self, ufunc: np.ufunc, other: Any) -> Any:
        if self._scalar:
            _check_rebinding(self)
            return NotImplemented  # so Python rebinds the name
        if (kind := type(other)) is not type(self) and kind not in _PLAIN:
            if hasattr(kind, "__array_ufunc__"):  # NumPy gives it its turn, or raises if that is None
                return ufunc(self, other, out=(self,))
            if _defers(other):
                return NotImplemented  # as an ndarray does, for `__array_priority__` alone
        if ufunc is np.matmul and np.ndim(other) == 1:  # the product would be broadcast into place
            raise ValueError("in-place matrix multiplication needs a second operand of at least two axes")
        return hooks.ufunc(ufunc, "__call__", (self, other), {"out": (self,)})


def _in_numpy(ufunc: np.ufunc, inputs: tuple[Any, Any]) -> Any:
    """The operator itself, as a fallback."""
    return hooks.function(getattr(operator, f"__{OPERATORS[ufunc]}__"), inputs, {})
