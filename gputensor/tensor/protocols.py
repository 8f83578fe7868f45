"""The attributes that Pillow, matplotlib, xarray and Dask look for on an array."""

import opcode
import sys
from types import FrameType
from typing import Any

from numpy.typing import NDArray

from gputensor.core.device import resolve
from gputensor.lazy.placement import HOST_DEVICE
from gputensor.tensor.scalars import Scalars

_INTERFACE = "__array_interface__"


def _is_calling(frame: FrameType) -> bool:
    return "CALL" in opcode.opname[frame.f_code.co_code[frame.f_lasti]]


class Protocols(Scalars):
    #: As an ndarray's. Dask's `tensordot` reads it.
    __array_priority__ = 0.0

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """NumPy's array interface to a copy of the values, for code that spells out this attribute.

        Probes do not find it. NumPy would prefer it to `__array__` and believe that the memory is shared, so
        `copy=False` would silently lose writes. And `hasattr` would download the whole array.
        """
        asker = sys._getframe().f_back
        if asker is None or _INTERFACE not in asker.f_code.co_names or _is_calling(asker):
            raise AttributeError("write x.__array_interface__ in full, or use np.asarray(x)")
        interface = {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "strides": self.strides}
        if asker.f_globals.get("__name__") == "PIL.Image":  # given any strides, it reads `tobytes()` instead
            return interface
        values = self.to_numpy()
        # `data` is the memory's owner and not its address, which would dangle.
        return interface | {
            "descr": self.dtype.descr,
            "strides": values.strides,
            "data": values.ravel("K").data.toreadonly(),
        }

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
