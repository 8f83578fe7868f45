"""Has pandas treat a TensorBuffer as the ndarray, or the NumPy scalar, with its values.

It recognises an array only by `isinstance`. It would take a mask of ours for the positions 0 and 1, and keep
our scalars as objects. It has no registry of array types, so its constructors, and a few small helpers that
all its keys and operands pass through, are made to convert ours first.
"""

import functools
from typing import Any

import numpy as np
import pandas as pd
from pandas._libs import lib
from pandas.core import algorithms, common
from pandas.core.dtypes import cast
from pandas.core.groupby import grouper
from pandas.core.ops import common as operators

from gputensor.interop.libraries.converting import convert_arguments, lending, lent
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy

# Most public methods are left alone: pandas counts their callers' references to find chained assignment.
_HELPERS = (
    (common, "apply_if_callable"),  # keys, and the arguments of `where` and `mask`
    (common, "convert_to_list_like"),  # categoricals, and the levels of a MultiIndex
    (operators, "item_from_zerodim"),  # operators
    (lib, "item_from_zerodim"),  # arithmetic methods
    (cast, "infer_dtype_from_scalar"),  # a scalar that fills a column
    (grouper, "_convert_grouper"),  # `groupby`
    (algorithms, "_ensure_arraylike"),  # `unique` and `factorize`
    # These two wrap a ufunc's result, which they expect to be NumPy's own.
    (pd.Index, "__array_ufunc__"),
    (pd.arrays.NumpyExtensionArray, "__array_ufunc__"),
)


def _is_our_scalar(value: Any) -> bool:
    return type(value) is TensorBuffer and value._scalar


_convert_objects = lib.maybe_convert_objects


@functools.wraps(_convert_objects)
def _convert_scalars_too(objects: Any, **options: Any) -> Any:
    """Infer the dtype of a list. Only its ends are looked at, so that other lists cost no more."""
    if objects.ndim == 1 and objects.size and (_is_our_scalar(objects[0]) or _is_our_scalar(objects[-1])):
        values = (in_numpy(each) if _is_our_scalar(each) else each for each in objects)
        objects = np.fromiter(values, object, objects.size)
    return _convert_objects(objects, **options)


for _module, _name in _HELPERS:
    convert_arguments(_module, _name)
# These decide by the type whether to copy or to share, and take any empty array but an ndarray for a list.
pd.Series.__init__, pd.DataFrame.__init__ = lending(pd.Series.__init__), lending(pd.DataFrame.__init__)
pd.array, pd.DataFrame.set_index = lending(pd.array), lending(pd.DataFrame.set_index)
if int(pd.__version__.partition(".")[0]) >= 3:
    convert_arguments(common, "maybe_iterable_to_list", lent)  # the columns of a dict
    convert_arguments(pd.Index, "_maybe_copy_array_input", lent)
lib.maybe_convert_objects = _convert_scalars_too
# Otherwise it and we would each leave a ufunc such as `np.maximum(series, x)` to the other.
pd.Series._HANDLED_TYPES += (TensorBuffer,)
pd.DataFrame._HANDLED_TYPES += (TensorBuffer,)
