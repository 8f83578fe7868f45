"""Walking over the elements of an array, and `x.flat`."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core import numpy_release
from gputensor.engine import evaluate, recording
from gputensor.engine.hosted import lift
from gputensor.engine.layout import contiguous
from gputensor.engine.lock import lock
from gputensor.engine.marks import as_drop_in
from gputensor.engine.placement import first_value
from gputensor.engine.recording import recordings
from gputensor.engine.storage import View

# A download this long takes far less time than Python does to walk over it.
_MAX_CHUNK = 1 << 16
_FIRST_CHUNK = 256
_0D = contiguous(())


def elements(array: Any) -> Iterator[Any]:
    """The elements as scalars, in C order. They come in chunks, yet each is current when its turn comes."""
    view = array._view.reshape((array.size,))
    if view is None:
        for row in array:
            yield from elements(row)
        return
    storage, (stride,) = view.storage, view.layout.strides

    def scalar(value: np.generic) -> Any:
        return as_drop_in(lift(value, storage.home)) if array._is_drop_in else lift(value, storage.home)

    done, chunk = 0, _FIRST_CHUNK
    while done < view.size:
        if (storage.tape is not None and storage.tape.is_tracked()) or (recordings and recording.current()):
            yield array._derive(view)[done]
            done += 1
            continue
        if storage.backend is None:
            yield scalar(first_value(View(storage, view.dtype, _0D, view.offset + done * stride)))
            done += 1
            continue
        # A write on the device drops a storage's notes, unless another library makes it.
        with lock:
            notes = storage.notes = {} if storage.notes is None else storage.notes
        count = 1 if storage.shared else min(chunk, view.size - done)
        chunk = min(4 * chunk, _MAX_CHUNK)
        for value in evaluate.read(view.strided((count,), (stride,), done * stride)):
            yield scalar(value)
            done += 1
            if storage.notes is not notes or storage.tape is not None:
                chunk = 1
                break


def _holds_integers(key: Any) -> bool:
    return hasattr(key, "dtype") and key.dtype.kind in "iu"


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: compare(self.base.ravel(), other)


class FlatIterator:
    """`x.flat`: an iterator over the elements in C order, which can also be indexed and assigned to."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self._index = 0
        self._elements = elements(base)

    @property
    def index(self) -> int:
        """The flat index of the next element."""
        return self._index

    @property
    def coords(self) -> tuple[int, ...]:
        """The index of the next element along each axis."""
        rest, coords = self.index, []
        for length in self.base.shape[:0:-1]:
            rest, coord = divmod(rest, length or 1)
            coords.append(coord)
        return (rest, *coords[::-1])[: self.base.ndim]

    def __iter__(self) -> "FlatIterator":
        return self

    def __next__(self) -> Any:
        value = next(self._elements)
        self._index += 1
        return value

    def __len__(self) -> int:
        return self.base.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        values = self.base.__array__(dtype, copy)
        flat = values.ravel()
        flat.flags.writeable &= bool(copy or values.flags.c_contiguous)  # a write to a copy would be lost
        return flat

    def copy(self) -> Any:
        return self.base.flatten()

    def _one_index(self, key: Any) -> tuple[Any, ...] | None:
        """The index along each axis, if the key is a single integer."""
        try:
            index = operator.index(key)
        except TypeError:
            return None
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of bounds for size {len(self)}")
        return np.unravel_index(index % len(self), self.base.shape)

    def _usual(self, key: Any) -> Any:
        """A key as an integer, a slice, `...`, an array of integers or a mask of the right length."""
        if type(key) is tuple and len(key) == 1 and type(key[0]) is not tuple:
            key = key[0]
        if key is ... or type(key) in (int, slice) or _holds_integers(key):
            return key
        if hasattr(key, "dtype") and key.dtype.kind == "b" and key.shape == (len(self),):
            return key
        if type(key) is list and (indices := np.asarray(key)).dtype.kind == "i":
            return indices
        # The rules for any other key differ from an array's, and between NumPy's versions.
        return np.arange(len(self)).flat[np.asarray(key) if hasattr(key, "dtype") else key]

    def __getitem__(self, key: Any) -> Any:
        if type(key) is tuple and not key and not numpy_release.is_at_least("2.4"):
            return self.base
        key = self._usual(key)
        if (index := self._one_index(key)) is not None:
            return self.base[index]
        if _holds_integers(key):
            return np.take(self.base, key)
        picked = self.base.reshape(-1)[key]
        return picked if picked.owns_buffer else picked.copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        """As in NumPy, too few values are repeated, and any left over are ignored."""
        base = self.base
        if not base._writeable:
            raise ValueError("underlying array is read-only")
        if type(key) is tuple and not key:
            raise IndexError("Assigning to a flat iterator with a 0-D index is not supported")
        key = self._usual(key)
        if (index := self._one_index(key)) is not None:
            try:
                base[index] = values
            except (OverflowError, TypeError) as error:
                raise ValueError("Error setting single item of array.") from error
            return
        line = base._view.reshape((base.size,))
        if key is ... or (type(key) is slice and (line is not None or key == slice(None))):
            target = base if line is None else base._derive(line)[key]
            values = np.asarray(values, base.dtype, like=base)
            if values.size in (1, target.size):
                target[...] = values.reshape(target.shape if values.size > 1 else ())
                return
        np.put(base, key if _holds_integers(key) else np.arange(base.size, like=base)[key], values)

    def __delitem__(self, key: Any) -> None:
        raise TypeError("Cannot delete iterator elements")

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
