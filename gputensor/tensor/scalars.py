"""A TensorBuffer where Python wants a number: conversions, rounding and hashing."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gputensor.core.errors import NoGradient
from gputensor.core.gradient_mode import no_grad
from gputensor.engine import loans
from gputensor.engine.storage import check_alive
from gputensor.tensor.attributes import Attributes
from gputensor.tensor.numbers import check_taker


def _number(array: "Scalars", convert: Callable[[Any], Any]) -> Any:
    """`convert(array)`, for the caller of the method that calls this."""
    # NumPy refuses any other size without looking at the values, so those are not downloaded.
    if array.size != 1:
        return convert(array._stand_in())
    try:
        return convert(array._in_numpy())
    except NoGradient:
        pass
    if convert in (float, complex):  # the others are constant in pieces, so they lose no gradient
        check_taker(sys._getframe(1).f_back)
    return convert(array._logged())


def _conversion(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda self: _number(self, convert)


def _scalar_attribute(name: str) -> Any:
    """An attribute that only some of NumPy's scalar types have."""

    def get(self: "Scalars") -> Any:
        if not (self._scalar and hasattr(self.dtype.type, name)):
            kind = "scalar" if self._scalar else "array"
            raise AttributeError(f"a {self.dtype} {kind} has no attribute {name!r}")
        if name == "as_integer_ratio":  # `fractions` and `statistics` compute with it, so it is no logging
            return lambda: self._in_numpy().as_integer_ratio()
        return getattr(self._logged(), name)

    return property(get)


class Scalars(Attributes):
    __slots__ = ()

    def _in_numpy(self) -> Any:
        """What NumPy would have in its place: a NumPy scalar, or an ndarray of its own."""
        if (value := self._host_copy()) is not None:
            return value
        if not self._scalar:
            return self.download()
        if self._known is None:
            value = cast(np.generic, self.download()[()])
            if self._view.storage.is_pinned("recorded"):  # a CommandBuffer may change it
                return value
            self._known = value
        elif (storage := self._view.storage).tape is not None:
            storage.tape.refuse("conversion to a NumPy scalar")
        else:
            check_alive(storage)
        return self._known

    def _logged(self) -> Any:
        """`_in_numpy`, for `float()`, `item()` and printing, which a tracked array allows."""
        try:
            return self._in_numpy()
        except NoGradient:
            with no_grad():
                return self._in_numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.download(), dtype) if copy else np.asarray(loans.lend(self), dtype, copy=copy)

    def _as_number(self, convert: Callable[[Any], Any]) -> Any:
        return _number(self, convert)

    __complex__, __trunc__ = _conversion(complex), _conversion(math.trunc)
    __floor__, __ceil__ = _conversion(math.floor), _conversion(math.ceil)

    def _as_index(self) -> int:
        # Libraries try this on anything, to find out whether it is an integer.
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(
                f"a {self.dtype} TensorBuffer of shape {self.shape} cannot be interpreted as an integer"
            )
        return operator.index(self._in_numpy())

    def __round__(self, ndigits: Any = None) -> Any:
        if not (self._scalar and hasattr(self.dtype.type, "__round__")):
            raise TypeError("round() takes a real scalar; for anything else use np.round")
        return round(self._logged()) if ndigits is None else np.round(self, ndigits)

    def __bytes__(self) -> bytes:
        return bytes(self._in_numpy())

    is_integer, as_integer_ratio = _scalar_attribute("is_integer"), _scalar_attribute("as_integer_ratio")
    numerator, denominator = _scalar_attribute("numerator"), _scalar_attribute("denominator")
    bit_count, hex = _scalar_attribute("bit_count"), _scalar_attribute("hex")


def in_numpy(value: Any) -> Any:
    """A TensorBuffer as NumPy's own scalar or array. Anything else passes through."""
    return value._in_numpy() if isinstance(value, Scalars) else value
