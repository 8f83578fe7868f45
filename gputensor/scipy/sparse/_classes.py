"""The six classes, each a subclass of SciPy's in which every method takes our arrays."""

import functools
import inspect
from typing import Any

import scipy.sparse

from gputensor.scipy._mirroring import implements
from gputensor.scipy.sparse._bridge import OURS
from gputensor.scipy.sparse._compressed import Compressed
from gputensor.scipy.sparse._coordinates import Coordinates
from gputensor.scipy.sparse._matrix import Matrix

# SciPy's methods that need nothing but our other methods, and arithmetic on `data`.
_INHERITED = """
    asformat asfptype astype conj conjugate copy dot get_shape getformat getH getmaxprint power sorted_indices
    trace arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt tan
    tanh trunc __abs__ __bool__ __iadd__ __isub__ __len__ __neg__ __radd__ __repr__ __round__ __rtruediv__
"""


def _fallback(name: str, theirs: Any) -> Any:
    @functools.wraps(theirs)
    def method(self: Matrix, *args: Any, **kwargs: Any) -> Any:
        return self._in_scipy(name, args, kwargs)

    return method


def _class_for(theirs: Any, base: type[Matrix]) -> None:
    """Make our subclass of one of SciPy's classes. Each method that we lack runs SciPy's own on a twin."""
    names: dict[str, Any] = {
        "_theirs": theirs,
        "__module__": __package__,
        "__doc__": theirs.__doc__,
        "__hash__": None,
    }
    ours = {name for each in base.__mro__[:-1] for name in vars(each)} | {*_INHERITED.split()}
    for name, value in inspect.getmembers_static(theirs, inspect.isfunction):
        if name not in ours and (name.endswith("__") or not name.startswith("_")):
            names[name] = _fallback(name, value)
    if issubclass(theirs, scipy.sparse.spmatrix):
        names["shape"] = property(theirs.get_shape, names["set_shape"])
    OURS[theirs] = implements(theirs)(type(theirs)(theirs.__name__, (base, theirs), names))


for _kind in ("array", "matrix"):
    for _format, _base in (("csr", Compressed), ("csc", Compressed), ("coo", Coordinates)):
        _class_for(getattr(scipy.sparse, f"{_format}_{_kind}"), _base)
