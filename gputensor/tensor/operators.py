"""Python's operators, as ufunc calls."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.backends.host import HOST
from gputensor.core import recording
from gputensor.core.config import config
from gputensor.lazy.placement import HOST_DEVICE
from gputensor.tensor import hooks
from gputensor.tensor.mirror import NUMBERS, broadcast_size, product_size
from gputensor.tensor.scalars import Scalars

_PLAIN = frozenset((int, float, bool, complex, np.ndarray))
_REPEATABLE = frozenset((list, tuple, str, bytes, bytearray))


def _defers(other: Any) -> bool:
    """Whether the other operand has asked, in one of NumPy's two ways, to handle operators itself."""
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > 0


def _needs_ndarray(other: Any) -> bool:
    """Whether the other operand has operators that know only ndarrays: a matrix, dense or sparse."""
    return isinstance(other, np.matrix) or (not hasattr(type(other), "__array_ufunc__") and _defers(other))


def _unary(ufunc: np.ufunc, plain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        a, storage, memory, home = self._mirror
        if storage.host is memory and (a.size < config.min_device_size or home is HOST_DEVICE):
            return self._fresh(plain(a), home)
        return hooks.operate(ufunc, (self,))

    return method


def _by_ufunc(ufunc: np.ufunc, plain: Any, self: Any, other: Any, swap: bool) -> Any:
    """A binary operator as its ufunc, or as whatever an ndarray's operator does in the ufunc's place."""
    kind = type(other)
    if kind is np.ndarray and other.dtype.kind in "SUTM" and ufunc in (np.equal, np.not_equal):
        return hooks.function(plain, (self, other), {})  # the operator answers where the ufunc has no loop
    if kind is not type(self) and kind not in _PLAIN:
        if plain and _needs_ndarray(other):  # the operator itself is then the fallback
            return hooks.function(plain, (other, self) if swap else (self, other), {})
        if not swap and _defers(other):
            return NotImplemented
        if ufunc is np.multiply and self._scalar and kind in _REPEATABLE:
            return NotImplemented  # `[0] * n` is the list's
        if ufunc in (np.equal, np.not_equal) and (other is None or isinstance(other, (str, bytes))):
            answer = ufunc is np.not_equal
            return np.full_like(self, answer, bool) if self.ndim else np.bool_(answer)
    if swap:
        return hooks.operate(ufunc, (other, self))
    if ufunc is np.power and (unary := _unary_power(self, other)):
        return hooks.operate(unary, (self,))
    return hooks.operate(ufunc, (self, other))


def _binary(
    ufunc: np.ufunc, plain: Callable[[Any, Any], Any] | None, swap: bool = False
) -> Callable[[Any, Any], Any]:
    """An operator: `plain` on mirrors, else the ufunc. `swap` makes it the reflected one."""
    result_size = product_size if ufunc is np.matmul else broadcast_size

    def method(self: Any, other: Any) -> Any:
        a, storage, memory, home = self._mirror
        if storage.host is memory and plain:
            limit = config.min_device_size
            if type(other) in NUMBERS:
                b, small = other, a.size < limit
            else:
                b, home = self._other(other, home)
                small = b is not None and (0 < a.size * b.size < limit or result_size(a, b) < limit)
            if small or (home is HOST_DEVICE and b is not None):
                if not small and type(b) is np.ndarray and ufunc is not np.matmul:
                    HOST.check_size(broadcast_size(a, b))
                return self._fresh(plain(b, a) if swap else plain(a, b), home)
        return _by_ufunc(ufunc, plain, self, other, swap)

    return method


def _check_rebinding(scalar: Scalars) -> None:
    """Refuse `total += ...` in a recorded block, if each run would start from the same older scalar."""
    if (active := recording.current()) and scalar._view.storage not in active.born:
        recording.refuse(
            "an operator such as += on a scalar from before the block, which makes a new scalar",
            "Keep what must advance in a 0-d array, such as gt.zeros(()) or gt.array(total).",
        )


def _in_place(ufunc: np.ufunc, plain: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if self._scalar:
            if recording.recordings:
                _check_rebinding(self)
            return NotImplemented  # so Python rebinds the name
        a, storage, memory, home = self._mirror
        if storage.host is memory and (a.size < config.min_device_size or home is HOST_DEVICE):
            b = other if type(other) in NUMBERS else self._other(other, home)[0]
            if b is not None:
                plain(a, b)
                if storage.host is not memory:
                    self._write_again(..., a)
                return self
        if (kind := type(other)) is not type(self) and kind not in _PLAIN:
            if hasattr(kind, "__array_ufunc__"):  # NumPy gives it its turn, or raises if that is None
                return ufunc(self, other, out=(self,))
            if _defers(other):
                return NotImplemented  # as an ndarray does, for `__array_priority__` alone
        return hooks.ufunc(ufunc, "__call__", (self, other), {"out": (self,)})

    return method


def _arithmetic(ufunc: np.ufunc, name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    """The three forms of the operator with this name."""
    plain, in_place = (getattr(operator, f"__{form}{name}__") for form in ("", "i"))
    return _binary(ufunc, plain), _binary(ufunc, plain, swap=True), _in_place(ufunc, in_place)


def _unary_power(base: Scalars, exponent: Any) -> np.ufunc | None:
    """The ufunc that an ndarray's `**` uses in place of `np.power`, if there is one."""
    if base._scalar or type(exponent) not in (int, float):
        return None
    if type(exponent) is int and exponent == 2:
        return np.square
    if exponent not in (0.5, -1) or base.dtype.kind not in "fc":
        return None
    return np.sqrt if exponent == 0.5 else np.reciprocal if type(exponent) is int and exponent == -1 else None


_power, _reflected_power, _power_in_place = _arithmetic(np.power, "pow")


class Operators(Scalars):
    __add__, __radd__, __iadd__ = _arithmetic(np.add, "add")
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract, "sub")
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply, "mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide, "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide, "floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder, "mod")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul, "matmul")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift, "lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift, "rshift")
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and, "and")
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or, "or")
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor, "xor")
    __divmod__, __rdivmod__ = _binary(np.divmod, None), _binary(np.divmod, None, swap=True)
    __eq__, __ne__ = _binary(np.equal, operator.eq), _binary(np.not_equal, operator.ne)  # type: ignore[assignment]
    __hash__ = Scalars.__hash__  # defining __eq__ would remove it
    __lt__, __le__ = _binary(np.less, operator.lt), _binary(np.less_equal, operator.le)
    __gt__, __ge__ = _binary(np.greater, operator.gt), _binary(np.greater_equal, operator.ge)
    __neg__, __pos__ = _unary(np.negative, operator.neg), _unary(np.positive, operator.pos)
    __abs__, __invert__ = _unary(np.absolute, operator.abs), _unary(np.invert, operator.invert)
    __pow__, __rpow__ = _power, _reflected_power

    def __ipow__(self, other: Any) -> Any:
        ufunc = _unary_power(self, other)
        return _power_in_place(self, other) if ufunc is None else ufunc(self, out=self)
