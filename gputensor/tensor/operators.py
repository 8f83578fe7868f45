"""Python's operators, as ufunc calls."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.tensor import hooks
from gputensor.tensor.scalars import Scalars

_PLAIN = frozenset((int, float, bool, complex, np.ndarray))
_REPEATABLE = frozenset((list, tuple, str, bytes, bytearray))


def _defers(other: Any) -> bool:
    """Whether the other operand has asked, in one of NumPy's two ways, to handle operators itself."""
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > 0


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: hooks.operate(ufunc, (self,))


def _binary(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if type(other) is not type(self) and type(other) not in _PLAIN and _defers(other):
            return NotImplemented
        return hooks.operate(ufunc, (self, other))

    return method


def _reflected(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: hooks.operate(ufunc, (other, self))


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if self._scalar:
            return NotImplemented  # so Python rebinds the name
        return hooks.ufunc(ufunc, "__call__", (self, other), {"out": (self,)})

    return method


def _arithmetic(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], ...]:
    return _binary(ufunc), _reflected(ufunc), _in_place(ufunc)


def _product(multiply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Multiplication that leaves `[0] * n` to the list, where `n` is a scalar."""
    return lambda self, other: (
        NotImplemented if self._scalar and type(other) in _REPEATABLE else multiply(self, other)
    )


def _equality(ufunc: np.ufunc, with_other_things: bool) -> Callable[[Any, Any], Any]:
    """A comparison that, unlike the ufunc, has an answer for None and for text."""
    compare = _binary(ufunc)

    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, (str, bytes)):
            return np.full_like(self, with_other_things, bool) if self.ndim else np.bool_(with_other_things)
        return compare(self, other)

    return method


def _unary_power(base: Scalars, exponent: Any) -> np.ufunc | None:
    """The ufunc that an ndarray's `**` uses in place of `np.power`, if there is one."""
    if base._scalar or type(exponent) not in (int, float):
        return None
    if type(exponent) is int and exponent == 2:
        return np.square
    if base.dtype.kind not in "fc":
        return None
    return np.sqrt if exponent == 0.5 else np.reciprocal if type(exponent) is int and exponent == -1 else None


_power, _reflected_power, _power_in_place = _arithmetic(np.power)


class Operators(Scalars):
    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__ = _product(_binary(np.multiply)), _product(_reflected(np.multiply))
    __imul__ = _in_place(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __divmod__, __rdivmod__ = _binary(np.divmod), _reflected(np.divmod)
    __eq__, __ne__ = _equality(np.equal, False), _equality(np.not_equal, True)  # type: ignore[assignment]
    __hash__ = Scalars.__hash__  # defining __eq__ would remove it
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __rpow__ = _reflected_power

    def __pow__(self, other: Any) -> Any:
        ufunc = _unary_power(self, other)
        return _power(self, other) if ufunc is None else hooks.operate(ufunc, (self,))

    def __ipow__(self, other: Any) -> Any:
        ufunc = _unary_power(self, other)
        return _power_in_place(self, other) if ufunc is None else ufunc(self, out=self)
