"""The attributes that Pillow, matplotlib, xarray and Dask look for on an array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.device import resolve
from gputensor.engine import loans
from gputensor.engine.array import conversion
from gputensor.engine.storage import HOST_DEVICE
from gputensor.tensor.scalars import Scalars


class Protocols(Scalars):
    __slots__ = ()

    #: As an ndarray's. Dask's `tensordot` reads it.
    __array_priority__ = 0.0

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """NumPy's array interface to its own memory. It stays on the host from then on, as for `ctypes`."""
        failure, conversion.failure = getattr(conversion, "failure", None), None
        if failure and failure[0] == id(self):
            raise failure[1]
        values = loans.lend_for_life(self)
        interface: dict[str, Any] = values.__array_interface__
        # A scalar's ndarray is a copy, which only this keeps alive.
        return interface if self._view.storage.is_pinned("lent") else interface | {"__ref": values}

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        """As an ndarray's: the plain array, without any subclass."""
        plain = array if isinstance(array, Protocols) else np.asarray(array)
        return plain[()] if return_scalar and not plain.ndim else plain

    def __sizeof__(self) -> int:
        """As an ndarray's: its shape and strides, and its elements unless it is a view."""
        return object.__sizeof__(self) + 16 * self.ndim + (self.nbytes if self.base is None else 0)

    def to_numpy(self) -> NDArray[Any]:
        """The values, as an ndarray of their own: the same as `x.download()`."""
        return self.download()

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
