"""The state of a TensorBuffer, and the attributes that describe it."""

import itertools
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from gputensor.core.device import Device
from gputensor.core.dtypes import DType
from gputensor.core.layout import Shape, Strides
from gputensor.core.storage import View, adopt, host_memory, host_storage, locate
from gputensor.lazy import evaluate, record
from gputensor.lazy.liveness import claim
from gputensor.lazy.pending import lock
from gputensor.tensor import hooks
from gputensor.tensor.formats import AxisLayout, MemoryFormat, as_axis_layout, as_numbers, format_of

_allocate = object.__new__
# Bytes of host memory, from which on it repays the bookkeeping to release them when a storage moves.
_WORTH_RELEASING = 1 << 20
_ids = itertools.count(1)
_ZERO = bytes(np.dtype(np.complex128).itemsize)


#: Stands for the storage of a mirror that has none yet. Nothing can move or free that, so it stays valid.
UNSTORED = host_storage(np.empty(0), None)
_NO_MIRROR = None, UNSTORED, None, None
_LAPSED = host_storage(np.empty(0), None)


class _ViewOfMirror:
    """Makes `_view` on first use, for an array that began as only a mirror."""

    def __get__(self, tensor: Any, owner: type) -> Any:
        if tensor is None:
            return self
        with lock:
            array, storage, memory, home = tensor._mirror
            if "_view" in vars(tensor):  # another thread was first
                return tensor._view
            if storage is UNSTORED:
                view = adopt(np.asarray(array), home)
                tensor._mirror = array, view.storage, view.storage.host, home
            else:
                view = locate(array, storage, memory)  # type: ignore[assignment]
            tensor._view = view
            tensor._mind_mirror()
        return view


class Handle:
    """What every part of TensorBuffer builds on. The defaults live in the class, so a new one sets little."""

    _view: View = _ViewOfMirror()  # type: ignore[assignment]
    #: NumPy's own array or scalar for it, its storage, that storage's host memory then, and its home.
    #: It holds while the storage still has that memory. See `mirror.py`.
    _mirror: tuple[Any, Any, Any, Any] = _NO_MIRROR
    #: The array that owns the storage, which keeps a pending value live. None for that array itself.
    _base: Any = None
    _writeable = True
    #: Whether it stands for a NumPy scalar: 0-d, immutable and hashable.
    _scalar = False
    _axis_layout: AxisLayout = "NCHW"
    _label: str | None = None

    @classmethod
    def _own(cls, view: View) -> Self:
        """The array that owns a new storage."""
        tensor = _allocate(cls)
        tensor._view = view
        if view.storage.node is not None:
            claim(tensor)
        if view.storage.tape is not None:
            view.storage.tape.owned_by(tensor)
        return tensor

    def _derive(self, view: View) -> Self:
        """An array over another view of this one's storage. As in NumPy, a scalar's views are copies."""
        if self._scalar:
            return self._own(record.copy(view))
        if view.storage.backend is None:
            host_memory(view.storage)
        tensor = _allocate(type(self))
        tensor._view = view
        tensor._base = self if self._base is None else self._base
        if not self._writeable:
            tensor._writeable = False
        if self._axis_layout != "NCHW" and tensor.ndim == self.ndim:
            tensor._axis_layout = self._axis_layout
        return tensor

    def _reflect(self) -> None:
        """Make the mirror, if the values are in host memory and it does not hold."""
        _, storage, memory, _ = self._mirror
        if self._axis_layout != "NCHW":  # the short way would lose it
            return
        if storage.host is not memory and (memory := (view := self._view).storage.host) is not None:
            if view.storage.tape is not None:  # which must see each operation
                return
            array = view.over(memory)
            array.flags.writeable = self._writeable
            self._mirror = array[()] if self._scalar else array, view.storage, memory, view.storage.home
            self._mind_mirror()

    def _mind_mirror(self) -> None:
        """See that its mirror will not keep much host memory alive once the storage has left that."""
        _, storage, memory, _ = self._mirror
        if memory is not None and memory.nbytes >= _WORTH_RELEASING:
            with lock:
                if storage.host is not memory:
                    return self._drop_mirror()
                if storage.mirrored is None:
                    storage.mirrored = WeakValueDictionary()
                storage.mirrored[id(self)] = self

    def _drop_mirror(self) -> None:
        # A thread that found it valid a moment ago may yet ask its size and its home.
        self._mirror = self._stand_in(), _LAPSED, None, self._view.storage.home

    def _rebind(self, view: View) -> None:
        """Change its view, or drop a mirror that its flags have outdated."""
        self._view, self._mirror = view, _NO_MIRROR

    def _tag(self, layout: AxisLayout) -> None:
        """Say what its axes mean."""
        if layout != self._axis_layout:
            self._rebind(self._view)
            self._axis_layout = layout

    def _frozen(self) -> Self:
        """Turn a new 0-d array into a scalar."""
        self._rebind(self._view)
        self._scalar, self._writeable = True, False
        return self

    def _named_after(self, source: "Handle") -> Self:
        """Give a new copy of `source` that array's label and layout, and make it a scalar if that is one."""
        if source._label is not None:
            self.label = source._label
        self._tag(source._axis_layout)
        return self._frozen() if source._scalar else self

    def _stand_in(self) -> NDArray[Any]:
        """Zeros of this shape and dtype that take no memory, for NumPy to check arguments against."""
        return np.ndarray(self.shape, self.dtype, _ZERO, 0, (0,) * self.ndim)

    @property
    def shape(self) -> Shape:
        array = self._mirror[0]
        return self._view.layout.shape if array is None else array.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        view = self._view.reshape(self._stand_in().reshape(as_numbers(shape)).shape)
        if view is None or self._scalar:
            raise AttributeError(
                "Incompatible shape for in-place modification. Use `.reshape()` to make a copy."
            )
        self._rebind(view)

    @property
    def dtype(self) -> DType:
        array = self._mirror[0]
        return self._view.dtype if array is None else array.dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        other = hooks.function(np.ndarray.view, (self, dtype), {})
        if not isinstance(other, Handle) or other._view.storage is not self._view.storage:
            raise AttributeError(f"this array cannot become {np.dtype(dtype)} in place. Use `.view(dtype)`.")
        self._rebind(other._view)

    @property
    def ndim(self) -> int:
        array = self._mirror[0]
        return len(self._view.layout.shape) if array is None else array.ndim

    @property
    def size(self) -> int:
        array = self._mirror[0]
        return self._view.layout.size if array is None else array.size

    rank, numel = ndim, size

    @property
    def itemsize(self) -> int:
        return self._view.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Strides:
        """The strides in bytes, as in NumPy."""
        return tuple(stride * self.itemsize for stride in self._view.layout.strides)

    @property
    def element_strides(self) -> Strides:
        return self._view.layout.strides

    @property
    def storage_offset(self) -> int:
        """How many elements into its storage the first element lies."""
        return self._view.offset

    @property
    def is_contiguous(self) -> bool:
        """Whether it is in C order, with no gaps."""
        return self._view.layout.contiguous

    @property
    def is_viewable(self) -> bool:
        """Whether it covers one gapless run of its storage, in any order."""
        return self._view.layout.dense

    @property
    def memory_format(self) -> MemoryFormat:
        """For an NCHW shape stored in NHWC order "channels_last", and for any other "contiguous"."""
        return format_of(self._view.layout)

    @property
    def layout(self) -> AxisLayout:
        """What the axes of an image batch mean: "NCHW" or "NHWC". Setting it moves no data."""
        return self._axis_layout

    @layout.setter
    def layout(self, layout: AxisLayout) -> None:
        self._tag(as_axis_layout(layout))

    @property
    def id(self) -> int:
        """A number that no other array in this process has had."""
        return vars(self).get("_id") or vars(self).setdefault("_id", next(_ids))

    @property
    def label(self) -> str | None:
        """A name of the user's choosing. Copies made by `clone`, `copy.copy` and pickle keep it."""
        return self._label

    @label.setter
    def label(self, label: str | None) -> None:
        self._label = label
        view = vars(self).get("_view")
        if view and view.storage.tape and (step := view.storage.tape.step) and view.covers_storage:
            step.label = label  # the graph outlives the array

    @property
    def base(self) -> Any:
        return self._base

    @property
    def device(self) -> Device:
        return self._view.storage.device

    def download(self) -> NDArray[Any]:
        """The values, as an ndarray of their own."""
        array, storage, memory, _ = self._mirror
        return np.array(array) if storage.host is memory else evaluate.read(self._view)
