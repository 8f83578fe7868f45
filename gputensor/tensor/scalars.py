"""A TensorBuffer where Python wants a number: conversions, rounding and hashing."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.errors import NoGradient
from gputensor.core.gradient_mode import no_grad
from gputensor.core.recording import is_pinned
from gputensor.core.storage import host_memory
from gputensor.tensor.mirror import Mirrored
from gputensor.tensor.numbers import check_taker


def _conversion(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        # NumPy refuses any other size without looking at the values, so those are not downloaded.
        if not (self._scalar or self.size == 1):
            return convert(self._stand_in())
        try:
            return convert(self._in_numpy())
        except NoGradient:
            pass
        if convert in (float, complex):  # the others are constant in pieces, so they lose no gradient
            check_taker(sys._getframe().f_back)
        return convert(self._logged())

    return method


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


class Scalars(Mirrored):
    #: A scalar's value, once it has been read.
    _known: Any = None

    def _in_numpy(self) -> Any:
        """What NumPy would have in its place: a NumPy scalar, or an ndarray of its own."""
        if not self._scalar:
            return self.download()
        value, storage, memory, _ = self._mirror
        if storage.host is memory:
            return value
        if self._known is None:
            value = self.download()[()]
            if is_pinned(self._view.storage):  # a CommandBuffer may change it
                return value
            self._known = value
        elif (storage := self._view.storage).tape is not None:
            storage.tape.refuse("conversion to a NumPy scalar")
        elif storage.backend is None:
            host_memory(storage)
        return self._known

    def _logged(self) -> Any:
        """`_in_numpy`, for `float()`, `item()` and printing, which a tracked array allows."""
        try:
            return self._in_numpy()
        except NoGradient:
            with no_grad():
                return self._in_numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a TensorBuffer cannot become an ndarray without a copy; leave out copy=False")
        array, storage, memory, _ = self._mirror
        return np.array(array, dtype) if storage.host is memory else np.asarray(self._in_numpy(), dtype)

    __bool__, __int__, __float__ = _conversion(bool), _conversion(int), _conversion(float)
    __complex__, __trunc__ = _conversion(complex), _conversion(math.trunc)
    __floor__, __ceil__ = _conversion(math.floor), _conversion(math.ceil)

    def __index__(self) -> int:
        value = self._mirror[0]
        if isinstance(value, np.integer):
            return operator.index(self._in_numpy())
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

    def __hash__(self) -> int:
        if not self._scalar:
            raise TypeError("unhashable type: 'TensorBuffer' (only a scalar, such as x[0], has a hash)")
        return hash(self._logged())

    def __bytes__(self) -> bytes:
        return bytes(self._in_numpy())

    is_integer, as_integer_ratio = _scalar_attribute("is_integer"), _scalar_attribute("as_integer_ratio")
    numerator, denominator = _scalar_attribute("numerator"), _scalar_attribute("denominator")
    bit_count, hex = _scalar_attribute("bit_count"), _scalar_attribute("hex")


def in_numpy(value: Any) -> Any:
    """A TensorBuffer as NumPy's own scalar or array. Anything else passes through."""
    return value._in_numpy() if isinstance(value, Scalars) else value
