"""The attributes that Pillow, matplotlib, xarray and Dask look for on an array."""

import sys
import threading
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gputensor.core.device import resolve
from gputensor.engine.storage import HOST_DEVICE
from gputensor.tensor.scalars import Scalars

#: `place` is where this thread last asked for an `__array_struct__`.
_conversion = threading.local()


def _place(array: object, frame: FrameType | None) -> tuple[int, ...]:
    """An array and the instruction that is asking about it. NumPy's two questions come from the same one."""
    return (id(array), id(frame), frame.f_lasti) if frame else (id(array),)


class Protocols(Scalars):
    __slots__ = ()

    #: As an ndarray's. Dask's `tensordot` reads it.
    __array_priority__ = 0.0

    @property
    def __array_struct__(self) -> NoReturn:
        """There is none. NumPy asks for it as a conversion begins, just before `__array_interface__`."""
        _conversion.place = _place(self, sys._getframe().f_back)
        raise AttributeError("a TensorBuffer has no __array_struct__; use np.asarray(x)")

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """NumPy's array interface to a read-only copy of the values. Its `data` owns the bytes.

        Only NumPy's own conversion does not find it, and goes on to `__array__`. It would take this memory
        for shared, so that `copy=False` could not raise, and its result would not be an array of its own.
        """
        asker = sys._getframe().f_back
        if vars(_conversion).pop("place", None) == _place(self, asker):
            raise AttributeError("NumPy converts a TensorBuffer through __array__")
        interface = {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "strides": self.strides}
        if asker and asker.f_globals.get("__name__") == "PIL.Image":  # it downloads through `tobytes()`
            return interface
        values = self.to_numpy()
        return interface | {
            "descr": self.dtype.descr,
            "strides": values.strides,
            "data": values.ravel("K").view(np.uint8).data.toreadonly(),
        }

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        """As an ndarray's: the plain array, without any subclass."""
        plain = array if isinstance(array, Protocols) else np.asarray(array)
        return plain[()] if return_scalar and not plain.ndim else plain

    def __sizeof__(self) -> int:
        """As an ndarray's: its shape and strides, and its elements unless it is a view."""
        return object.__sizeof__(self) + 16 * self.ndim + (self.nbytes if self.base is None else 0)

    def to_numpy(self) -> NDArray[Any]:
        """The values, as an ndarray of their own: the same as `np.asarray(x)`."""
        return self.__array__()

    def _repr_inline_(self, max_width: int) -> str:
        """Its first and last values, for a line in the repr of an xarray Dataset."""
        from xarray.core.formatting import format_array_flat

        return format_array_flat(self, max_width)

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        """Its identity in a Dask graph: its present values, and its device unless that is the best."""
        from dask.tokenize import tokenize

        home = self._view.storage.home
        is_best = home is None or (home is not HOST_DEVICE and home is resolve(None))
        return "TensorBuffer", None if is_best else str(home), self._scalar, tokenize(self._in_numpy())
