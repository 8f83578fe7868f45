"""Python's operators, as ufunc calls."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.core.config import config
from gputensor.lazy.placement import HOST_DEVICE
from gputensor.tensor import hooks
from gputensor.tensor.mirror import NUMBERS, broadcast_size
from gputensor.tensor.scalars import Scalars

_PLAIN = frozenset((int, float, bool, complex, np.ndarray))
_REPEATABLE = frozenset((list, tuple, str, bytes, bytearray))


def _defers(other: Any) -> bool:
    """Whether the other operand has asked, in one of NumPy's two ways, to handle operators itself."""
    if isinstance(
        other, np.matrix
    ):  # whose `*` is a product, and which Python would let go before an ndarray
        return True
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > 0


def _unary(ufunc: np.ufunc, plain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        a, storage, memory, home = self._mirror
        if storage.host is memory and (a.size < config.min_device_size or home is HOST_DEVICE):
            return self._fresh(plain(a), home)
        return hooks.operate(ufunc, (self,))

    return method


def _binary(
    ufunc: np.ufunc, plain: Callable[[Any, Any], Any] | None, swap: bool = False
) -> Callable[[Any, Any], Any]:
    """An operator: `plain` on mirrors, else the ufunc. `swap` makes it the reflected one."""

    def method(self: Any, other: Any) -> Any:
        a, storage, memory, home = self._mirror
        if storage.host is memory and plain:
            limit = config.min_device_size
            if type(other) in NUMBERS:
                b, small = other, a.size < limit
            else:
                b, home = self._other(other, home)
                small = b is not None and (0 < a.size * b.size < limit or broadcast_size(a, b) < limit)
            if small or (home is HOST_DEVICE and b is not None):
                return self._fresh(plain(b, a) if swap else plain(a, b), home)
        if swap:
            return hooks.operate(ufunc, (other, self))
        if type(other) is not type(self) and type(other) not in _PLAIN and _defers(other):
            return NotImplemented
        return hooks.operate(ufunc, (self, other))

    return method


def _in_place(ufunc: np.ufunc, plain: Callable[[Any, Any], Any] | None) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if self._scalar:
            return NotImplemented  # so Python rebinds the name
        a, storage, memory, home = self._mirror
        if storage.host is memory and plain and (a.size < config.min_device_size or home is HOST_DEVICE):
            b = other if type(other) in NUMBERS else self._other(other, home)[0]
            if b is not None:
                plain(a, b)
                if storage.host is not memory:
                    self._write_again(..., a)
                return self
        return hooks.ufunc(ufunc, "__call__", (self, other), {"out": (self,)})

    return method


def _arithmetic(ufunc: np.ufunc, name: str | None) -> tuple[Callable[[Any, Any], Any], ...]:
    """The three forms of the operator with this name. With no name, mirrors are left to the dispatcher."""
    plain, in_place = (getattr(operator, f"__{form}{name}__", None) for form in ("", "i"))
    return _binary(ufunc, plain), _binary(ufunc, plain, swap=True), _in_place(ufunc, in_place)


def _product(multiply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Multiplication that leaves `[0] * n` to the list, where `n` is a scalar."""
    return lambda self, other: (
        NotImplemented if self._scalar and type(other) in _REPEATABLE else multiply(self, other)
    )


def _equality(ufunc: np.ufunc, with_other_things: bool) -> Callable[[Any, Any], Any]:
    """A comparison that, unlike the ufunc, has an answer for None and for text."""
    compare = _binary(ufunc, operator.ne if with_other_things else operator.eq)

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
    if exponent not in (0.5, -1) or base.dtype.kind not in "fc":
        return None
    return np.sqrt if exponent == 0.5 else np.reciprocal if type(exponent) is int and exponent == -1 else None


_times, _reflected_times, _times_in_place = _arithmetic(np.multiply, "mul")
_power, _reflected_power, _power_in_place = _arithmetic(np.power, "pow")


class Operators(Scalars):
    __add__, __radd__, __iadd__ = _arithmetic(np.add, "add")
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract, "sub")
    __mul__, __rmul__, __imul__ = _product(_times), _product(_reflected_times), _times_in_place
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide, "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide, "floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder, "mod")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul, None)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift, "lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift, "rshift")
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and, "and")
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or, "or")
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor, "xor")
    __divmod__, __rdivmod__ = _binary(np.divmod, None), _binary(np.divmod, None, swap=True)
    __eq__, __ne__ = _equality(np.equal, False), _equality(np.not_equal, True)  # type: ignore[assignment]
    __hash__ = Scalars.__hash__  # defining __eq__ would remove it
    __lt__, __le__ = _binary(np.less, operator.lt), _binary(np.less_equal, operator.le)
    __gt__, __ge__ = _binary(np.greater, operator.gt), _binary(np.greater_equal, operator.ge)
    __neg__, __pos__ = _unary(np.negative, operator.neg), _unary(np.positive, operator.pos)
    __abs__, __invert__ = _unary(np.absolute, operator.abs), _unary(np.invert, operator.invert)
    __rpow__ = _reflected_power

    def __pow__(self, other: Any) -> Any:
        ufunc = _unary_power(self, other)
        return _power(self, other) if ufunc is None else hooks.operate(ufunc, (self,))

    def __ipow__(self, other: Any) -> Any:
        ufunc = _unary_power(self, other)
        return _power_in_place(self, other) if ufunc is None else ufunc(self, out=self)
