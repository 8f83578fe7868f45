"""The CSR, CSC and COO classes: how each is built, checked and converted.

A CSC matrix is handled as the CSR matrix of its transpose.
"""

import functools
import inspect
import operator
from typing import Any

import numpy as np
import scipy.sparse

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.device import requested
from gputensor.core.dtypes import FLOAT16, SUPPORTED
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, device_of
from gputensor.engine.storage import HOST_DEVICE
from gputensor.functions.creation.conversion import array
from gputensor.scipy._mirroring import implements
from gputensor.scipy.sparse._bridge import OURS, LeftToScipy, require_kernels, twin
from gputensor.scipy.sparse._entries import keys_of, summed, summed_rows, without_zeros
from gputensor.scipy.sparse._indices import (
    Rows,
    check_coordinates,
    check_rows,
    compressed,
    copied,
    expanded,
    index_dtype,
    is_regrouped,
    notes_of,
    picked,
    regrouped,
    transposed,
)
from gputensor.scipy.sparse._matrix import Matrix, or_in_scipy
from gputensor.tensor.buffer import TensorBuffer

_MAXPRINT = scipy.sparse.coo_array((1, 1)).maxprint
# SciPy's methods that need nothing but our other methods, and arithmetic on `data`.
_INHERITED = frozenset(
    [
        "asformat",
        "asfptype",
        "astype",
        "conj",
        "conjugate",
        "copy",
        "dot",
        "get_shape",
        "getformat",
        "getH",
        "getmaxprint",
        "power",
        "sorted_indices",
        "trace",
        "arcsin",
        "arcsinh",
        "arctan",
        "arctanh",
        "ceil",
        "deg2rad",
        "expm1",
        "floor",
        "log1p",
        "rad2deg",
        "rint",
        "sign",
        "sin",
        "sinh",
        "sqrt",
        "tan",
        "tanh",
        "trunc",
        "__abs__",
        "__bool__",
        "__iadd__",
        "__isub__",
        "__len__",
        "__neg__",
        "__radd__",
        "__repr__",
        "__round__",
        "__rtruediv__",
    ]
)


def _vectors(given: tuple[Any, ...], dtype: Any, copy: bool, gains_on_cpu: bool) -> list[Any]:
    """The values and the two index arrays that a constructor was given, as ours."""
    if not all(type(each) in (TensorBuffer, np.ndarray) and each.ndim == 1 for each in given):
        raise NoKernel
    dtype = given[0].dtype if dtype is None else np.dtype(dtype)
    if dtype == FLOAT16 or not {dtype, *(each.dtype for each in given)} <= {*SUPPORTED}:
        raise NoKernel
    if not all(each.dtype.kind in "iu" and each.size for each in given[1:]) or given[0].size != given[1].size:
        raise NoKernel
    ours = [each for each in given if type(each) is TensorBuffer]
    require_kernels(ours, given[0].size, gains_on_cpu=gains_on_cpu, home=HOST_DEVICE if ours else requested())
    options: Any = {"device": device_of(*ours) if ours else None, "requires_grad": False}
    values, *indices = (
        array(each, **options) if type(each) is np.ndarray else each.copy() if copy else each
        for each in given
    )
    return [as_tensor(values, dtype), *indices]


def _as_shape(shape: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        raise NoKernel from None
    if min(height, width) < 0 or max(height, width, height * width) >> 63:
        raise NoKernel
    return height, width


class _Format(Matrix):
    def _index_dtype(self, largest: int, *arrays: Any) -> Any:
        """An array keeps the dtype of the indices that it was given. A matrix makes them narrow if it can."""
        return index_dtype(
            largest, *[each.dtype for each in arrays if isinstance(self, scipy.sparse.sparray)]
        )

    def _built(self, source: Any, shape: Any, dtype: Any, copy: bool) -> Any:
        """A matrix of this format, from the constructor's arguments."""
        if dtype is not None and (np.dtype(dtype) not in SUPPORTED or np.dtype(dtype) == FLOAT16):
            raise NoKernel
        if isinstance(source, Matrix) and source._is_regular() and shape in (None, source.shape):
            matrix = source.asformat(self.format, copy=copy and source.format == self.format)
            return matrix._with_values(as_tensor(matrix.data, dtype), False)
        if type(source) is TensorBuffer and source.ndim == 2 and shape in (None, source.shape):
            return self._from_dense(source, dtype)
        if type(source) is not tuple:
            raise NoKernel
        if len(source) == 3 and self.format != "coo":
            return self._from_compressed(*_vectors(source, dtype, copy, True), shape)
        if (
            len(source) != 2
            or not isinstance(source[1], (tuple, list, TensorBuffer))
            or np.ndim(source[0]) != 1
        ):
            raise NoKernel
        if len(source[1]) != 2 or np.size(source[1][0]) != np.size(source[1][1]):
            raise NoKernel
        values, *coordinates = _vectors((source[0], *source[1]), dtype, copy, self.format == "coo")
        shape = _as_shape([int(each.max()) + 1 for each in coordinates] if shape is None else shape)
        check_coordinates(tuple(coordinates), shape)
        kind = self._index_dtype(max(shape), *coordinates)
        rows, columns = (as_tensor(each, kind) for each in coordinates)
        return self._sibling("coo")._of(rows, columns, values, shape).asformat(self.format)

    def _from_dense(self, dense: Any, dtype: Any) -> Any:
        if dtype is None and dense.dtype == FLOAT16:
            raise NoKernel
        require_kernels([dense], dense.size, gains_on_cpu=True)
        is_by_columns = self.format == "csc"
        source = dense.T if is_by_columns else dense
        is_kept = untracked(source) != 0
        rows, columns = (as_tensor(each, index_dtype(max(dense.shape))) for each in np.nonzero(is_kept))
        matrix = self._sibling("coo")._of(
            rows, columns, as_tensor(source[is_kept], dtype), source.shape, True
        )
        return (
            matrix
            if self.format == "coo"
            else matrix._sorted_to_rows().T
            if is_by_columns
            else matrix._sorted_to_rows()
        )

    def _with_values(self, values: Any, copy: bool) -> Any:
        """A matrix with the same indices, or with copies of them."""
        state = vars(self) | {"data": values, "maxprint": _MAXPRINT}
        if copy:
            state |= self._copied_indices() | {"_products_made": [0]}
        return twin(type(self), state)


class _Compressed(_Format):
    @classmethod
    def _of(cls, rows: Rows, is_canonical: bool = False) -> Any:
        """The matrix with these rows, or for CSC these columns."""
        shape = cls._swap((rows.height, rows.width))  # type: ignore[attr-defined]
        state = {"_shape": shape, "maxprint": _MAXPRINT, "data": rows.values}
        flags = {"_has_canonical_format": True, "_has_sorted_indices": True} if is_canonical else {}
        return twin(cls, state | {"indices": rows.indices, "indptr": rows.pointers} | flags)

    def _from_compressed(self, values: Any, indices: Any, pointers: Any, shape: Any) -> Any:
        height, width = (
            (pointers.size - 1, int(indices.max()) + 1) if shape is None else self._swap(_as_shape(shape))
        )
        if pointers.size != height + 1:
            raise NoKernel
        if (count := check_rows(pointers, indices, width)) < indices.size:
            values, indices = values[:count], indices[:count]
        kind = self._index_dtype(max(height, width, indices.size), indices, pointers)
        return self._of(Rows(as_tensor(pointers, kind), as_tensor(indices, kind), values, width))

    def _arrays(self) -> list[Any]:
        return [self.data, self.indices, self.indptr]

    def _index_sizes(self) -> tuple[int, int]:
        return self.data.size, self._swap(self._shape)[0] + 1

    def _copied_indices(self) -> dict[str, Any]:
        return {"indices": copied(self.indices), "indptr": copied(self.indptr)}

    def _check(self, moves: bool = True) -> None:
        count = check_rows(self.indptr, self.indices, self._swap(self._shape)[1], moves=moves)
        if count < self.indices.size:  # as when a matrix that shares its arrays has dropped some entries
            self._keep(count)

    def _keep(self, count: int) -> None:
        vars(self).update(indices=self.indices[:count], data=self.data[:count])

    def _compressed(self) -> Rows:
        """Its rows, or for CSC its columns."""
        self._check()
        return Rows(self.indptr, self.indices, self.data, self._swap(self._shape)[1])

    def _has_rows(self) -> bool:
        return self.format == "csr" or is_regrouped(self.indices, self.indptr, self._shape)

    def _in_rows(self) -> Rows:
        return self._compressed() if self.format == "csr" else transposed(self._compressed())

    def _coordinates(self) -> Any:
        self._check()
        return self._swap((expanded(self.indptr, self.indices.size), self.indices))

    def _transposed(self) -> Any:
        # The two share their arrays, so a sort through one changes what is true of the other.
        state = {name: value for name, value in vars(self).items() if value is not False}
        return twin(
            self._sibling("csc" if self.format == "csr" else "csr"), state | {"_shape": self._shape[::-1]}
        )

    def _getnnz(self, axis: Any = None) -> Any:
        if axis is not None:
            return self._in_scipy("_getnnz", (axis,))
        count = notes_of(self.indptr).get("count") if type(self.indptr) is TensorBuffer else None
        return int(self.indptr[-1]) if count is None else count

    def _in_other_format(self) -> Any:
        self._prepare()
        pointers, indices, values, width = transposed(self._compressed(), keeps=False)
        kind = self._sibling("csc" if self.format == "csr" else "csr")
        matrix = kind._of(Rows(copied(pointers), copied(indices), values.copy(), width))
        matrix.has_sorted_indices = True
        return matrix

    @or_in_scipy
    def tocsr(self, copy: bool = False) -> Any:
        return self._in_other_format() if self.format == "csc" else self.copy() if copy else self

    @or_in_scipy
    def tocsc(self, copy: bool = False) -> Any:
        return self._in_other_format() if self.format == "csr" else self.copy() if copy else self

    @or_in_scipy
    def tocoo(self, copy: bool | None = None) -> Any:
        self._prepare()
        copy = self.format == "csc" if copy is None else copy  # as SciPy's defaults differ
        major = copied(expanded(self.indptr, self.indices.size))
        minor, values = (copied(self.indices), self.data.copy()) if copy else (self.indices, self.data)
        is_canonical = self.format == "csr" and self.has_canonical_format
        return self._sibling("coo")._of(*self._swap((major, minor)), values, self._shape, is_canonical)

    def _is_in_order(self, flag: str, comparison: Any) -> bool:
        if f"_{flag}" not in vars(self):
            try:
                self._prepare()
            except NoKernel as refusal:
                return bool(self._in_scipy(flag, is_fallback=type(refusal) is not LeftToScipy))
            keys = keys_of(self._compressed())
            setattr(self, flag, bool(comparison(keys[:-1], keys[1:]).all()))
        return bool(vars(self)[f"_{flag}"])

    @property
    def has_sorted_indices(self) -> bool:
        return self._is_in_order("has_sorted_indices", operator.le)

    @has_sorted_indices.setter
    def has_sorted_indices(self, value: bool) -> None:
        self._has_sorted_indices = bool(value)

    @property
    def has_canonical_format(self) -> bool:
        return vars(self).get("_has_sorted_indices", True) and self._is_in_order(
            "has_canonical_format", operator.lt
        )

    @has_canonical_format.setter
    def has_canonical_format(self, value: bool) -> None:
        self._has_canonical_format = bool(value)
        if value:
            self._has_sorted_indices = True

    def _store(self, rows: Rows) -> None:
        """Put as many entries or fewer in its own arrays, so that a matrix that shares those agrees."""
        count = rows.values.size
        if is_tracked(self.data):  # which may be an input, whose gradient is for its present order
            self.indptr, self.indices, self.data = rows.pointers.copy(), rows.indices, rows.values
            return
        self.indptr[...], self.indices[:count], self.data[:count] = rows.pointers, rows.indices, rows.values
        self._keep(count)

    @or_in_scipy
    def sort_indices(self) -> None:
        if not self.has_sorted_indices:
            self._prepare()
            order = np.argsort(keys_of(rows := self._compressed()), kind="stable")
            self._store(rows._replace(indices=picked(rows.indices, order), values=picked(rows.values, order)))
            self.has_sorted_indices = True

    @or_in_scipy
    def sum_duplicates(self) -> None:
        if not self.has_canonical_format:
            self._prepare()
            major, minor = self._swap(self._coordinates())
            self._store(summed_rows(major, minor, self.data, self._swap(self._shape)))
            self.has_canonical_format = True

    @or_in_scipy
    def eliminate_zeros(self) -> None:
        self._prepare()
        if (kept := without_zeros(rows := self._compressed())) is not rows:
            self._store(kept)


class _Coordinates(_Format):
    coords: tuple[Any, Any]
    has_canonical_format: bool

    @classmethod
    def _of(
        cls, rows: Any, columns: Any, values: Any, shape: tuple[int, int], is_canonical: bool = False
    ) -> Any:
        state = {"_shape": shape, "maxprint": _MAXPRINT, "data": values, "coords": (rows, columns)}
        return twin(cls, state | {"has_canonical_format": is_canonical})

    def _arrays(self) -> list[Any]:
        return [self.data, *self.coords]

    def _index_sizes(self) -> tuple[int, int]:
        return self.data.size, self.data.size

    def _copied_indices(self) -> dict[str, Any]:
        return {"coords": tuple(map(copied, self.coords))}

    def _check(self, moves: bool = True) -> None:
        check_coordinates(self.coords, self._shape, moves=moves)

    def _has_rows(self) -> bool:
        return is_regrouped(*self.coords, self._shape)

    def _in_rows(self) -> Rows:
        rows, columns = self._coordinates()
        return regrouped(rows, columns, self.data, self._shape, is_compressed=False)

    def _coordinates(self) -> Any:
        self._check()
        return self.coords

    def _transposed(self) -> Any:
        changes = {"_shape": self._shape[::-1], "coords": self.coords[::-1], "has_canonical_format": False}
        return twin(type(self), vars(self) | changes)

    def _sorted_to_rows(self) -> Any:
        """A CSR matrix over its own arrays, which are known to be in order."""
        (rows, columns), (height, width) = self.coords, self._shape
        kind = index_dtype(max(height, width, rows.size), rows.dtype)
        found = Rows(compressed(rows, height, kind), as_tensor(columns, kind), self.data, width)
        return self._sibling("csr")._of(found, is_canonical=True)

    def tocoo(self, copy: bool = False) -> Any:
        return self.copy() if copy else self

    @or_in_scipy
    def tocsr(self, copy: bool = False) -> Any:
        self._prepare()
        return self._sibling("csr")._of(summed_rows(*self.coords, self.data, self._shape), is_canonical=True)

    @or_in_scipy
    def tocsc(self, copy: bool = False) -> Any:
        self._prepare()
        return self._transposed().tocsr()._transposed()

    @or_in_scipy
    def sum_duplicates(self) -> None:
        if not self.has_canonical_format:
            self._prepare()
            rows, columns, self.data = summed(*self.coords, self.data, self._shape)
            self.coords, self.has_canonical_format = (rows, columns), True

    @or_in_scipy
    def eliminate_zeros(self) -> None:
        self._prepare(gains_on_cpu=True)
        kept = untracked(self.data) != 0
        self.data, self.coords = self.data[kept], tuple(each[kept] for each in self.coords)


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
    ours = {name for each in base.__mro__[:-1] for name in vars(each)} | _INHERITED
    for name, value in inspect.getmembers_static(theirs, inspect.isfunction):
        if name not in ours and (name.endswith("__") or not name.startswith("_")):
            names[name] = _fallback(name, value)
    if issubclass(theirs, scipy.sparse.spmatrix):
        names["shape"] = property(theirs.get_shape, names["set_shape"])
    OURS[theirs] = implements(theirs)(type(theirs)(theirs.__name__, (base, theirs), names))


for _kind in ("array", "matrix"):
    for _format, _base in (("csr", _Compressed), ("csc", _Compressed), ("coo", _Coordinates)):
        _class_for(getattr(scipy.sparse, f"{_format}_{_kind}"), _base)
