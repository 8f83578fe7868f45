"""ndarray's own attributes and methods. Nearly all are NumPy's function of the same name."""

import math
import operator
import os
import pickle
import sys
from typing import Any, Self

import numpy as np

from gputensor.core.errors import NoGradient
from gputensor.core.origins import is_ours
from gputensor.engine import hooks, loans
from gputensor.engine.calls import Method
from gputensor.engine.recording import recordings
from gputensor.tensor.callees import running
from gputensor.tensor.flags import Flags
from gputensor.tensor.formats import as_shape, order_letter
from gputensor.tensor.iteration import FlatIterator
from gputensor.tensor.numbers import note_taken
from gputensor.tensor.scalars import Scalars


def _spread(values: tuple[Any, ...]) -> Any:
    """A sequence that was given either as one argument or as several."""
    return values[0] if len(values) == 1 else values


class Methods(Scalars):
    __slots__ = ()

    def _assign(self, value: Any) -> None:
        hooks.function(operator.setitem, (self, ..., value), {})

    def _check_row_copy(self) -> None:
        """NumPy's `shuffle` swaps the items of anything but an ndarray, and would duplicate our rows."""
        frame = sys._getframe(1)
        instruction, callee = running(frame)
        if is_ours(frame.f_globals) or instruction.opname.startswith("STORE_"):
            return
        if getattr(callee, "__name__", None) not in ("setitem", "__setitem__"):  # `map` may hide a shuffle
            raise TypeError(
                "NumPy's own shuffle cannot swap the rows of a TensorBuffer. Shuffle np.asarray(x), which is "
                "the same memory, or take the generator from gputensor.numpy.random."
            )

    # Flags and flat access.

    @property
    def flags(self) -> Flags:
        return Flags(self)

    def setflags(self, write: Any = None, align: Any = None, uic: Any = None) -> None:
        """Make it read-only or writeable. It is always aligned."""
        if uic:
            raise ValueError("cannot set WRITEBACKIFCOPY flag to True")
        if write is not None and not self._scalar:
            self.flags.writeable = write

    @property
    def flat(self) -> FlatIterator:
        return FlatIterator(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        FlatIterator(self)[...] = values

    # Views and copies.

    @property
    def mT(self) -> Self:
        return hooks.function(np.matrix_transpose, (self,), {})

    @property
    def real(self) -> Self:
        return hooks.function(np.real, (self,), {})

    @real.setter
    def real(self, value: Any) -> None:
        self.real._assign(value)

    @property
    def imag(self) -> Self:
        return hooks.function(np.imag, (self,), {})

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag._assign(value)

    def resize(self, *new_shape: Any, refcheck: bool = True) -> None:
        """Change its shape and size in place, padding with zeros.

        Another size needs new memory, so it raises while a view lives, unless `refcheck` is false.
        """
        if not new_shape or new_shape[0] is None:
            return
        shape, storage = as_shape(_spread(new_shape)), self._view.storage
        is_viewed = storage.holder_count > 1 or storage.shared or loans.has_borrowers(storage)
        if refcheck and is_viewed and self.owns_buffer and math.prod(shape) != self.size:
            raise ValueError(
                "cannot resize an array that references or is referenced by another array in this way. "
                "Use the np.resize function or refcheck=False"
            )
        hooks.function(np.ndarray.resize, (self, shape), {})

    astype, view = Method(np.ndarray.astype), Method(np.ndarray.view)
    byteswap, getfield = Method(np.ndarray.byteswap), Method(np.ndarray.getfield)
    ravel, flatten = Method(np.ravel), Method(np.ndarray.flatten)
    squeeze, swapaxes, diagonal = Method(np.squeeze), Method(np.swapaxes), Method(np.diagonal)

    # Writes in place.

    def _fill(self, value: Any) -> None:
        is_ours = isinstance(value, Scalars) and not value.ndim
        if is_ours and value.dtype.kind == "f" and self.dtype.kind in "iu" and not recordings:
            is_ours, value = False, value._in_numpy()  # NumPy refuses one that no integer stands for
        if not is_ours:
            cell = np.empty((), self.dtype)
            cell.fill(value)
            value = cell[()]
        self._assign(value)

    def setfield(self, val: Any, /, dtype: Any, offset: int = 0) -> None:
        """Write to the bytes that `getfield` reads."""
        self.getfield(dtype, offset)[...] = val

    def put(self, indices: Any, values: Any, /, mode: Any = "raise") -> None:
        """Set the elements at these flat indices."""
        hooks.function(np.put, (self, indices, values, mode), {})

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sort in place, with the arguments of `np.sort`."""
        self._assign(hooks.function(np.sort, (self, operator.index(axis), *args), kwargs))

    def partition(self, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Partition in place, with the arguments of `np.partition`."""
        self._assign(hooks.function(np.partition, (self, kth, operator.index(axis), *args), kwargs))

    # Calculations.

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        """The values, limited to an interval."""
        return hooks.function(np.clip, (self, min, max, out), kwargs)

    def compress(self, condition: Any, axis: Any = None, out: Any = None) -> Any:
        """The slices along an axis where a condition holds."""
        return hooks.function(np.compress, (condition, self, axis, out), {})

    def choose(self, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
        """For each element, the value from the array that it names."""
        return hooks.function(np.choose, (self, _spread(choices), out, mode), {})

    def conjugate(self, out: Any = None, /) -> Any:
        """The complex conjugate. As in NumPy, a real array is its own."""
        return self if self.dtype.kind != "c" and out is None else np.conjugate(self, out=out)

    conj = conjugate
    sum, prod, min, max = Method(np.sum), Method(np.prod), Method(np.min), Method(np.max)
    mean, var, std = Method(np.mean), Method(np.var), Method(np.std)
    any, all, argmin, argmax = Method(np.any), Method(np.all), Method(np.argmin), Method(np.argmax)
    cumsum, cumprod, round = Method(np.cumsum), Method(np.cumprod), Method(np.round)
    argsort, argpartition = Method(np.argsort), Method(np.argpartition)
    searchsorted, nonzero = Method(np.searchsorted), Method(np.nonzero)
    take, repeat, dot, trace = Method(np.take), Method(np.repeat), Method(np.dot), Method(np.trace)

    # Reading on the host.

    def item(self, *args: Any) -> Any:
        """One element, as a Python number: the only one, or that at a flat or a full index."""
        if self.size == 1:
            try:
                return self._in_numpy().item(*args)
            except NoGradient:
                note_taken()
            return self._logged().item(*args)
        self._stand_in().item(*args)
        index = args[0] if isinstance(args[0], tuple) else args
        if len(index) == 1:
            return self.flat[index[0]].item()
        return hooks.function(operator.getitem, (self, tuple(map(operator.index, index))), {}).item()

    def tobytes(self, order: Any = "C") -> bytes:
        """The raw bytes of the values."""
        return self.download().tobytes("F" if order_letter(order, "C", self._view.layout) == "F" else "C")

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """Write the values to a file, in C order."""
        self.download().tofile(fid, sep, format)

    def dumps(self) -> bytes:
        """Its pickle."""
        return pickle.dumps(self)

    def dump(self, file: Any) -> None:
        """Write its pickle to a path or an open file."""
        if isinstance(file, (str, os.PathLike)):
            with open(file, "wb") as opened:
                pickle.dump(self, opened)
        else:
            pickle.dump(self, file)

    @property
    def data(self) -> memoryview:
        """Its own memory, as a memoryview."""
        return loans.lend(self).data

    @property
    def ctypes(self) -> Any:
        """As an ndarray's. An address may be kept, so the array stays in host memory from then on."""
        values = loans.lend_for_life(self)
        if self._writeable and not values.flags.writeable:  # it is a copy, and an address cannot say so
            raise BufferError(
                f"this array is shared with pyopencl on {self.device}, so it has no address in host memory. "
                "Use x.download().ctypes, and x.upload() for what is written there."
            )
        return values.ctypes
