"""Making a TensorBuffer from other data, copying it, and changing its dtype or its device."""

import operator
from typing import Any, Unpack

import numpy as np

from gputensor.core.device import BEST
from gputensor.core.dtypes import BOOL, SUPPORTED, DType, is_supported, named_dtype
from gputensor.core.errors import NoGradient
from gputensor.core.ops import WHERE
from gputensor.core.sizes import MAX_DIMS
from gputensor.dispatch import array_likes, float_errors
from gputensor.dispatch.fallback import fall_back
from gputensor.dispatch.operands import (
    ArrayLike,
    apply,
    as_mask,
    as_tensor,
    cast,
    check_cast,
    first_tensor,
    own,
    scalar_if_0d,
)
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import check_writeable, write
from gputensor.engine import evaluate, graph, hosted
from gputensor.engine.layout import contiguous
from gputensor.engine.storage import View
from gputensor.functions.creation.destination import Destination
from gputensor.functions.creation.keywords import Extras, creation
from gputensor.functions.indexing.basic_indexing import assigned_value
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import as_shape, fortran_order, is_fortran, order_letter, storage_order
from gputensor.tensor.scalars import in_numpy

# NumPy's signature gives `ndmax` the default 0, yet passing 0 asks for no axes. This zero can be told apart.
_NO_LIMIT: int = type("_Default", (int,), {})(0)


def _refuse_copy(reason: str) -> ValueError:
    return ValueError(f"Unable to avoid copy while creating an array as requested: {reason}. Use copy=None.")


def _is_in_order(a: TensorBuffer, letter: str) -> bool:
    return letter == "K" or (a.is_contiguous if letter == "C" else is_fortran(a._view.layout))


def _with_leading_axes(a: TensorBuffer, ndmin: int) -> TensorBuffer:
    return a if a.ndim >= ndmin else a.reshape((1,) * (ndmin - a.ndim) + a.shape)


def _from_tensor(a: TensorBuffer, dtype: DType, copy: bool | None, order: Any, to: Destination) -> Any:
    letter = order_letter(order, "K", a._view.layout)
    stays = a._lives_on(to.home)
    fits = stays and dtype == a.dtype and (order in ("A", "a") or _is_in_order(a, letter))
    if fits and not copy and not a._scalar and not to.reorders(a):
        return to.reuse(a)
    if copy is False:
        raise _refuse_copy("the dtype, order or device differs, or it is a scalar")
    axes = storage_order(letter, a._view.layout)
    if not stays:
        a = own(a.to_device(to.home or BEST)._view)
        if dtype == a.dtype and _is_in_order(a, letter):
            return to.finish(a)

    def convert() -> TensorBuffer:
        return to.finish(own(cast(a._view, dtype, axes)))

    if dtype == a.dtype or not float_errors.are_wanted():
        return convert()
    return float_errors.checked("asarray", np.asarray, (a, dtype), {}, convert)


def _first_item(value: Any) -> Any:
    for _ in range(MAX_DIMS):  # a bound, since a list may hold itself
        if not (isinstance(value, (list, tuple)) and value):
            break
        value = value[0]
    return value


def _downloaded(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        items = [_downloaded(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return in_numpy(value)


def _convert(
    value: Any,
    dtype: Any,
    copy: Any,
    order: Any,
    extras: Extras,
    ndmin: int = 0,
    *,
    is_upload: bool = False,
    **options: Any,
) -> Any:
    """What `array` and its relatives do. `options` are other keywords of `np.array`.

    An upload converts data in foreign byte order.
    """
    if copy is not None:
        if isinstance(copy, str):
            raise ValueError("strings are not allowed for 'copy' keyword. Use True/False/None instead.")
        copy = None if copy is np._CopyMode.IF_NEEDED else bool(copy)
    first = _first_item(value)
    to = Destination(first, **extras)
    to.swaps_bytes |= is_upload
    if isinstance(first, TensorBuffer) and (dtype is None or named_dtype(dtype) in SUPPORTED):
        if first is not value and first.ndim and copy is not False:
            # Arrays are joined where they are. Scalars are gathered faster on the host.
            parts = [_convert(item, dtype, None, None, {"like": first}) for item in value]
            if all(isinstance(part, TensorBuffer) for part in parts):
                value, copy, order = np.stack(parts), None, "C" if order in (None, "K", "A") else order
        if isinstance(value, TensorBuffer):
            wanted = value.dtype if dtype is None else named_dtype(dtype)
            if ndmin > value.ndim and not (value._scalar and copy is False):
                value = _with_leading_axes(value, ndmin)
            return _from_tensor(value, wanted, copy, order, to)
    if copy and order in ("A", "a"):
        order = "F" if isinstance(value, np.ndarray) and value.flags.fnc else "C"
    # What will stay NumPy's own is copied as NumPy copies it. The rest is copied once, on its way in.
    keywords: dict[str, Any] = dict(options, copy=None if copy else copy, order=order, ndmin=ndmin)
    try:
        array = np.array(array_likes.watched(value), dtype, **keywords)
    except array_likes.HandedOver as handed:
        return _convert(handed.tensor, dtype, copy, order, extras, ndmin, **options)
    except NoGradient:
        like = first_tensor(value)
        if like is None or like is value or not is_supported(named_dtype(dtype)) or copy is False:
            raise
        parts = [_convert(item, dtype, None, None, {"like": like}) for item in value]
        return _convert(np.stack(parts), dtype, None, order, {"like": like, **extras}, ndmin)
    except ValueError:
        # Beside text, NumPy mistakes a 0-d TensorBuffer for a sequence.
        if not any(isinstance(each, TensorBuffer) for each in hosted.arrays_in(value)):
            raise
        array = np.array(_downloaded(value), dtype, **keywords)
    is_new = array is not value and array.base is None and isinstance(value, (list, tuple, int, float))
    result = array
    if copy is not False:
        result = to.adopt(array, copy=not is_new, dtype=dtype)
    elif type(array) is np.ndarray and (
        array.dtype in SUPPORTED or (to.swaps_bytes and is_supported(array.dtype))
    ):
        raise _refuse_copy("a TensorBuffer never shares memory with the data that it is made from")
    if result is array and copy and not is_new:
        return np.array(array, order=order, subok=True)
    return result


@creation(np.array)
def array(
    object: ArrayLike,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = _NO_LIMIT,
    **extras: Unpack[Extras],
) -> Any:
    """A new array from any data. Text, objects, dates and records stay in an ndarray."""
    limit = {} if ndmax is _NO_LIMIT else {"ndmax": ndmax}
    return _convert(
        object, dtype, copy, order, extras, operator.index(ndmin), is_upload=True, subok=subok, **limit
    )


@creation(np.asarray)
def asarray(
    a: ArrayLike, dtype: Any = None, order: Any = None, *, copy: bool | None = None, **extras: Unpack[Extras]
) -> Any:
    """The data as a TensorBuffer. One that already fits is returned as it is, and anything else is copied."""
    if type(a) is TensorBuffer and dtype is order is copy is None and not extras and not a._scalar:
        return a
    return _convert(a, dtype, copy, order, extras, is_upload=True)


@creation(np.asanyarray)
def asanyarray(
    a: ArrayLike, dtype: Any = None, order: Any = None, *, copy: bool | None = None, **extras: Unpack[Extras]
) -> Any:
    """As `asarray`, but a subclass of ndarray, such as a masked array, stays what it is."""
    return _convert(a, dtype, copy, order, extras, subok=True)


@creation(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: Any = None, **extras: Unpack[Extras]) -> Any:
    """The data in C order, with at least one axis."""
    return _convert(a, dtype, None, "C", extras, 1)


@creation(np.asfortranarray)
def asfortranarray(a: ArrayLike, dtype: Any = None, **extras: Unpack[Extras]) -> Any:
    """The data in Fortran order, with at least one axis."""
    return _convert(a, dtype, None, "F", extras, 1)


@creation()
def asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: Any = None, **extras: Unpack[Extras]) -> Any:
    """As `asarray`, but NaN and infinity raise ValueError."""
    a = _convert(a, dtype, None, order, extras)
    if a.dtype.kind in "fc" and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


@creation(np.require)
def require(a: ArrayLike, dtype: Any = None, requirements: Any = None, **extras: Unpack[Extras]) -> Any:
    """The data as an array that has these flags, copied only if it lacks one."""
    np.require(np.empty(0), None, requirements)
    wanted = {name.upper() for name in requirements or ()}
    letters = {"C" if name == "CONTIGUOUS" else name[0] for name in wanted}
    order = "F" if "F" in letters else "C" if "C" in letters else "A"
    a = _convert(a, dtype, None, order, extras, subok="E" not in letters)
    if all(a.flags[letter] for letter in letters - {"E"}):
        return a
    return _convert(a, None, True, order, extras, subok=True)


@creation(np.copy)
def copy(a: ArrayLike, order: Any = "K", subok: bool = False, **extras: Unpack[Extras]) -> Any:
    """A copy, by default with its axes stored in the same order."""
    return _convert(a, None, True, order, extras, subok=subok)


@implements(np.ndarray.astype, shortcut=False)
def _astype_method(
    a: TensorBuffer,
    /,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    """`a.astype(...)`."""
    if named_dtype(dtype) not in SUPPORTED:
        return a._in_numpy().astype(dtype, order, casting)
    dtype = named_dtype(dtype)
    if casting == "same_value":
        return fall_back("astype", lambda x: x.astype(dtype, order, casting, subok, copy), (a,), {})
    if casting != "unsafe":
        check_cast(a.dtype, dtype, casting)
    letter = order_letter(order, "K", a._view.layout)
    if not copy and dtype == a.dtype and _is_in_order(a, letter):
        return a
    result = own(cast(a._view, dtype, storage_order(letter, a._view.layout)))
    if a._axis_layout != "NCHW":
        result._axis_layout = a._axis_layout
    return scalar_if_0d(result) if a._scalar else result


@creation(np.astype)
def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, **extras: Unpack[Extras]) -> Any:
    """The values cast to a dtype."""
    if not isinstance(x, (TensorBuffer, np.ndarray, np.generic)):
        raise TypeError(f"astype takes an array or a NumPy scalar, not {type(x).__name__}; use asarray")
    is_scalar = isinstance(x, np.generic) or (isinstance(x, TensorBuffer) and x._scalar)
    result = _convert(x, float if dtype is None else dtype, True if copy else None, "K", extras, subok=True)
    if not is_scalar:
        return result
    return scalar_if_0d(result) if isinstance(result, TensorBuffer) else result[()]


@implements(np.copyto)
def copyto(dst: Any, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    """Write values, broadcast and cast, into an array, wherever a mask allows."""
    if not isinstance(dst, TensorBuffer) or dst._scalar:
        dst, src, where = map(in_numpy, (dst, src, where))
        np.copyto(dst, src, casting, where)
        return
    check_writeable(dst)
    if type(src) in (int, float, complex):
        number, src = src, np.empty((), dst.dtype)
        np.copyto(src, number, casting)
    src = as_tensor(src)
    check_cast(src.dtype, dst.dtype, casting)
    value: Any = assigned_value(src, dst, dst.ndim)
    if where is not True:
        mask = as_mask(where, dst.shape)
        chosen = as_tensor(src._derive(value), dst.dtype)
        value = apply(WHERE, (BOOL, dst.dtype, dst.dtype), dst.dtype, mask, chosen, dst)._view
    write(dst, value)


@implements(np.ndarray.resize, on_host=False)
def _resize_method(a: TensorBuffer, shape: Any) -> None:
    """`a.resize(shape)`."""
    shape = as_shape(shape)
    if not a.flags.forc:
        raise ValueError("resize only works on single-segment arrays")
    layout = contiguous(shape, None if a.is_contiguous else fortran_order(len(shape)))
    old = a._view
    if layout.size == a.size and not a._scalar:
        a._rebind(View(old.storage, old.dtype, layout, old.offset))
        return
    if not a.owns_buffer or a._scalar:
        raise ValueError("cannot resize this array: it does not own its data")
    line = own(graph.fill(a.dtype.type(0), (layout.size,), old.storage.home))
    line[: a.size] = a.ravel("A")[: layout.size]
    evaluate.synchronize([old, line._view])  # `a` keeps only one storage live, and older views need theirs
    a._rebind(View(line._view.storage, old.dtype, layout))
