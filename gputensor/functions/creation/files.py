"""Arrays from bytes, iterables and files, and back to files. NumPy does the reading and the writing."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from numpy.lib.npyio import NpzFile

from gputensor.functions.creation.destination import Destination
from gputensor.functions.creation.keywords import Extras, creation, split_extras
from gputensor.functions.manipulation.queries import left_to_numpy
from gputensor.tensor.buffer import TensorBuffer


@creation(np.frombuffer)
def frombuffer(
    buffer: Any, dtype: Any = None, count: int = -1, offset: int = 0, **extras: Unpack[Extras]
) -> Any:
    """A copy of the values in some bytes.

    Over bytes that can change, such as a bytearray or shared memory, it is NumPy's own array, which shares
    them. To get a TensorBuffer from those, name a device.
    """
    if not (extras or isinstance(buffer, (TensorBuffer, np.ndarray)) or memoryview(buffer).readonly):
        return np.frombuffer(buffer, dtype, count, offset)
    source = buffer.tobytes() if isinstance(buffer, TensorBuffer) else buffer
    return Destination(buffer, **extras).adopt(np.frombuffer(source, dtype, count, offset), copy=True)


@creation(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, **extras: Unpack[Extras]) -> Any:
    """The values of an iterable."""
    return Destination(**extras).adopt(np.fromiter(iter, dtype, count), dtype=dtype)


@creation(np.fromfile)
def fromfile(
    file: Any, dtype: Any = None, count: int = -1, sep: str = "", offset: int = 0, **extras: Unpack[Extras]
) -> Any:
    """The values in a file of raw bytes, or of text with a separator."""
    return Destination(**extras).adopt(np.fromfile(file, dtype, count, sep, offset))


@creation(np.fromstring)
def fromstring(
    string: Any, dtype: Any = float, count: int = -1, *, sep: str, **extras: Unpack[Extras]
) -> Any:
    """The values in text with a separator."""
    return Destination(**extras).adopt(np.fromstring(string, dtype, count, sep=sep))


def _read(reader: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    to = Destination(**split_extras(kwargs))
    result = reader(*args, **kwargs)
    return [to.adopt(column) for column in result] if isinstance(result, list) else to.adopt(result)


@creation(np.loadtxt)
def loadtxt(fname: Any, *args: Any, **kwargs: Any) -> Any:
    """A table from a text file, with the arguments of `np.loadtxt`."""
    return _read(np.loadtxt, (fname, *args), kwargs)


@creation(np.genfromtxt)
def genfromtxt(fname: Any, *args: Any, **kwargs: Any) -> Any:
    """A table with gaps from a text file, with the arguments of `np.genfromtxt`."""
    return _read(np.genfromtxt, (fname, *args), kwargs)


class _Archive(NpzFile):
    """An .npz file whose arrays are read as TensorBuffers."""

    _to: Destination

    def __getitem__(self, key: str) -> Any:
        return self._to.adopt(super().__getitem__(key))


@creation()
def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """An array from a .npy file, as `np.load` reads it. A memory map stays NumPy's."""
    to = Destination(**split_extras(kwargs))
    loaded = np.load(file, *args, **kwargs)
    if type(loaded) is NpzFile:
        loaded.__class__, loaded._to = _Archive, to  # type: ignore[attr-defined]
    return to.adopt(loaded)


left_to_numpy(TensorBuffer.download, np.save, np.savez, np.savez_compressed, np.savetxt)
