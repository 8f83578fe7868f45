"""What the drop-in has in place of NumPy's own: all that makes an array out of none of ours."""

import copyreg
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from gputensor.core import numpy_release
from gputensor.core.device import Device
from gputensor.dispatch import array_likes
from gputensor.dispatch.quick_ways import QUICK_CREATORS, QUICK_WAYS
from gputensor.engine.marks import Marking, as_drop_in, call_and_take_over
from gputensor.engine.quick import Creator
from gputensor.engine.route import is_small
from gputensor.functions.creation import conversion, files, filled, ranges
from gputensor.namespace import array_type, iterators, makers
from gputensor.namespace.wrapping import DropInClass, reduce_class
from gputensor.tensor.buffer import TensorBuffer

# gputensor's function of the same name means what NumPy's does.
_AS_IN_GPUTENSOR = """
    arange bmat c_ empty empty_like eye full full_like geomspace identity indices isscalar linspace logspace
    mgrid nested_iters ogrid ones ones_like r_ tri zeros zeros_like
"""
# The same, but on none of our arrays it only runs NumPy's.
_MADE_BY_NUMPY = """
    bartlett blackman fromfile fromiter fromstring genfromtxt hamming hanning kaiser loadtxt mask_indices
    meshgrid repeat resize tile tril_indices triu_indices
"""
# gputensor's uploads a copy of other data, where NumPy's may share its memory.
_CONVERTING = (
    "array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray astype copy require"
)
_NEVER_SHARED = (TensorBuffer, list, tuple)
_PLACES = (Device, TensorBuffer)


def _in_gputensor(name: str) -> Any:
    """`gputensor`'s own. Asking the package for it would load everything, and end `thrift`."""
    modules = (conversion, filled, ranges, files, makers, iterators, array_type)
    return next(vars(each)[name] for each in modules if name in vars(each))


def _converting(name: str) -> Callable[..., Any]:
    numpy, ours, copies = getattr(np, name), _in_gputensor(name), name in ("array", "copy")

    def convert(*args: Any, **kwargs: Any) -> Any:
        source: Any = (
            args[0] if args else next((kwargs[key] for key in ("a", "object") if key in kwargs), None)
        )
        is_upload = copies and type(source) is np.ndarray and source.dtype.isnative and "copy" not in kwargs
        if type(source) in _NEVER_SHARED or (is_upload and not is_small(source.size)):
            return ours(*args, **kwargs)
        # `device=x.device` and `like=x` say where a new array goes. They are no reason to make one.
        where = {key: kwargs.pop(key) for key in ("device", "like") if type(kwargs.get(key)) in _PLACES}
        try:
            result = call_and_take_over(numpy, *map(array_likes.watched, args[:1]), *args[1:], **kwargs)
        except array_likes.HandedOver as handed:
            return ours(handed.tensor, *args[1:], **kwargs, **where)
        return conversion.asarray(result, **where) if where and type(result) is TensorBuffer else result

    return Creator(convert, QUICK_CREATORS.get(numpy) or QUICK_WAYS.get(numpy))


def _fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    return function(*as_drop_in(filled.indices(shape, dtype)), **kwargs)


def _from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    if isinstance(x, TensorBuffer):
        from gputensor.interop.dlpack import from_dlpack

        result = from_dlpack(x, copy=copy)
        if result.flags.writeable and not numpy_release.is_at_least("2.2.5"):
            result.flags.writeable = False  # as is all that those releases import
        return result
    return call_and_take_over(np.from_dlpack, x, device=device, copy=copy)


class _Archive(NpzFile):
    """An .npz file whose arrays are read as the drop-in's."""

    def __getitem__(self, key: str) -> Any:
        return call_and_take_over(super().__getitem__, key)


def _load(*args: Any, **kwargs: Any) -> Any:
    loaded = call_and_take_over(np.load, *args, **kwargs)
    if type(loaded) is NpzFile:
        loaded.__class__ = _Archive
    return loaded


class nditer(iterators.nditer, metaclass=DropInClass):
    __doc__, stands_for = np.nditer.__doc__, (np.nditer,)


class vectorize(iterators.vectorize, metaclass=DropInClass):
    __doc__, stands_for = np.vectorize.__doc__, (np.vectorize,)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) is not vectorize:
            return super().__reduce_ex__(protocol)
        return object.__new__, (np.vectorize,), vars(self)


class _DropInType(type(array_type.ndarray)):  # type: ignore[misc]
    """The type of the drop-in's `ndarray`."""


def _new_array(cls: type, *args: Any, **kwargs: Any) -> Any:
    return as_drop_in(
        array_type.ndarray.__new__(array_type.ndarray if cls is ndarray else cls, *args, **kwargs)
    )


_members = {name: value for name, value in vars(array_type.ndarray).items() if not name.startswith("_abc")}
_members |= {"__new__": _new_array, "__module__": "numpy", "__doc__": np.ndarray.__doc__}
ndarray = _DropInType(
    "ndarray", (np.ndarray,), {k: v for k, v in _members.items() if k not in ("__dict__", "__weakref__")}
)
copyreg.pickle(_DropInType, reduce_class)

_ours: dict[str, Any] = {name: _in_gputensor(name) for name in _AS_IN_GPUTENSOR.split()}
_ours |= {name: _converting(name) for name in _CONVERTING.split()}
_ours |= {"from_dlpack": _from_dlpack, "fromfunction": _fromfunction, "load": _load}
_ours["frombuffer"] = lambda *args, **kwargs: call_and_take_over(np.frombuffer, *args, **kwargs)

REPLACED: dict[str, Any] = {
    **{name: Marking(function, f"numpy:{name}") for name, function in _ours.items()},
    **{name: Marking(_in_gputensor(name), f"numpy:{name}", direct=True) for name in _MADE_BY_NUMPY.split()},
    **{"ndarray": ndarray, "nditer": nditer, "vectorize": vectorize},
}
