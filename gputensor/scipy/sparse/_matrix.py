"""What the CSR, CSC and COO classes share: products, scaling, addition and sums.

A method here takes the usual calls. For any other, and wherever SciPy is quicker, it raises `NoKernel`, and
SciPy's own method runs.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from gputensor.autograd.rules import is_tracked
from gputensor.core.device import requested
from gputensor.core.dtypes import FLOAT16, FLOAT64, SUPPORTED
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor
from gputensor.engine import hosted
from gputensor.engine.marks import as_drop_in
from gputensor.scipy.sparse._bridge import (
    OURS,
    Bridged,
    LeftToScipy,
    in_scipy,
    is_scipy_nearer,
    require_kernels,
    twin,
)
from gputensor.scipy.sparse._entries import added
from gputensor.scipy.sparse._indices import Rows, at_places, copied, diagonal_runs, flat_keys, picked, zeros
from gputensor.scipy.sparse._products import product, run_sums
from gputensor.tensor.buffer import TensorBuffer

F = TypeVar("F", bound=Callable[..., Any])

_MAXPRINT = scipy.sparse.coo_array((1, 1)).maxprint
# SciPy takes about as long over this many terms of a product as the router allows for an element.
_TERMS_PER_ELEMENT = 4
# On a CPU, putting a matrix in rows takes as long as about this many of SciPy's products, which need no rows.
# So SciPy makes that many first. The kernel then adds the same terms in the same order.
_PRODUCTS_BEFORE_REGROUPING = 8


def or_in_scipy(method: F) -> F:
    """Make a method run SciPy's own of that name when it raises `NoKernel`, and track the drop-in's mark."""

    @functools.wraps(method)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = method(self, *args, **kwargs)
        except NoKernel as refusal:
            is_fallback = type(refusal) is not LeftToScipy
        else:
            return self._marked(result, args) if getattr(self.data, "_is_drop_in", False) else result
        return self._in_scipy(method.__name__, args, kwargs, is_fallback)

    return run  # type: ignore[return-value]


def _is_scalar(value: Any) -> bool:
    if isinstance(value, (TensorBuffer, np.ndarray, np.generic)):
        return not value.ndim and value.dtype in SUPPORTED
    return type(value) in (bool, int, float, complex)


def _as_dense(value: Any) -> Any:
    """An operand that must be a vector or a matrix."""
    if type(value) not in (TensorBuffer, np.ndarray, list) or (dense := as_tensor(value)).ndim not in (1, 2):
        raise NoKernel
    return as_tensor(dense, np.float32) if dense.dtype == FLOAT16 else dense


def _product_in_scipy(kind: type, state: dict[str, Any], dense: Any) -> Any:
    return twin(kind, state) @ dense


class Matrix(Bridged):
    """The base of our classes. SciPy's class comes after it."""

    def __init__(
        self, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, *, maxprint: Any = None
    ) -> None:
        try:
            made = self._built(arg1, shape, dtype, copy)
        except NoKernel as refusal:
            is_ours = isinstance(arg1, Bridged) or any(
                type(each) is TensorBuffer for each in hosted.arrays_in(arg1)
            )
            options: Any = {"is_fallback": type(refusal) is not LeftToScipy} | (
                {} if is_ours else {"home": requested()}
            )
            name = f"scipy.sparse.{self._theirs.__name__}"
            made = in_scipy(name, self._theirs, (arg1, shape, dtype, copy), {}, **options)
            if made._is_regular() and not isinstance(arg1, Bridged):
                made._check(moves=False)
        vars(self).update(vars(made), maxprint=made.maxprint if maxprint is None else maxprint)

    @classmethod
    def _holding(cls, shape: tuple[int, ...], **attributes: Any) -> Any:
        """A matrix with these attributes, which are not checked."""
        return twin(cls, {"_shape": shape, "maxprint": _MAXPRINT, **attributes})

    def _sibling(self, format: str) -> Any:
        """Our class for another format: a class of arrays for an array, and of matrices for a matrix."""
        kind = "array" if isinstance(self, scipy.sparse.sparray) else "matrix"
        return OURS[getattr(scipy.sparse, f"{format}_{kind}")]

    def _in_scipy(self, name: str, args: Any = (), kwargs: Any = None, is_fallback: bool = True) -> Any:
        theirs = getattr(self._theirs, name)
        function: Any = theirs.fget if isinstance(theirs, property) else theirs
        label = f"scipy.sparse.{self._theirs.__name__}.{name}"
        return in_scipy(label, function, (self, *args), kwargs or {}, is_fallback=is_fallback)

    def _marked(self, result: Any, operands: tuple[Any, ...]) -> Any:
        """A result of a matrix that has the drop-in's mark."""
        arrays = [each.data if isinstance(each, Bridged) else each for each in operands]
        if all(each._is_drop_in for each in arrays if isinstance(each, TensorBuffer)):
            if not isinstance(result, Bridged):
                return as_drop_in(result)
            as_drop_in(result._arrays())
        return result

    def _is_regular(self) -> bool:
        """Whether it has two axes, and vectors of ours whose lengths and dtypes fit together."""
        arrays = self._arrays()
        if len(self._shape) != 2 or not all(type(each) is TensorBuffer and each.ndim == 1 for each in arrays):
            return False
        are_indices = arrays[1].dtype.kind == arrays[2].dtype.kind == "i"
        return (
            are_indices
            and arrays[0].dtype != FLOAT16
            and self._index_sizes() == (arrays[1].size, arrays[2].size)
        )

    def _prepare(self, *operands: Any, work: int = 0, gains_on_cpu: bool = False) -> None:
        """Raise `NoKernel` unless kernels are to work on it, and ValueError if its indices are wrong."""
        if not self._is_regular() or math.prod(self._shape) >> 63:
            raise NoKernel
        require_kernels([*self._arrays(), *operands], work or self.data.size, gains_on_cpu=gains_on_cpu)
        self._check()

    @or_in_scipy
    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if axes is not None or len(self._shape) != 2:
            raise NoKernel
        matrix = self._transposed()
        matrix._products_made = vars(self).setdefault("_products_made", [0])
        return matrix.copy() if copy else matrix

    def _with_data(self, data: Any, copy: bool = True) -> Any:
        """The same pattern with other values. SciPy's elementwise methods are made of this."""
        if type(data) is TensorBuffer and data.dtype != FLOAT16 and self._is_regular():
            return self._with_values(data, copy)
        return self._in_scipy("_with_data", (data, copy))

    def _rows_for_product(self, *operands: Any, columns: int = 1) -> Rows:
        """The matrix in compressed rows, if a product with so many columns is for kernels."""
        if not self._is_regular():
            raise NoKernel
        arrays = [*self._arrays(), *operands]
        work = (self.data.size + self._shape[0]) * columns // _TERMS_PER_ELEMENT
        require_kernels(arrays, work, gains_on_cpu=True)
        if not self._has_rows() and not is_tracked(*arrays) and is_scipy_nearer(arrays, work):
            made = vars(self).setdefault("_products_made", [0])
            made[0] += columns
            if made[0] <= _PRODUCTS_BEFORE_REGROUPING:
                raise LeftToScipy
            made[0] = 0
        return self._in_rows()  # type: ignore[no-any-return]

    def _times(self, dense: Any) -> Any:
        if dense.shape[0] != self._shape[-1]:
            raise NoKernel
        try:
            rows = self._rows_for_product(dense, columns=math.prod(dense.shape[1:]))
        except LeftToScipy:
            return hosted.run(_product_in_scipy, (self._theirs, vars(self), dense), None)
        result = product(rows, dense)
        is_scalar = result.shape == (1,) and self.format == "coo" and isinstance(self, scipy.sparse.sparray)
        return result[0] if is_scalar else result

    @or_in_scipy
    def __matmul__(self, other: Any) -> Any:
        return self._times(_as_dense(other))

    @or_in_scipy
    def __rmatmul__(self, other: Any) -> Any:
        return self.T._times(_as_dense(other).T).T

    def _scaled(self, other: Any) -> Any:
        """The elementwise product with a scalar, or with an array that broadcasts to its shape."""
        if _is_scalar(other):
            return self._with_data(self.data * other)
        if type(other) not in (TensorBuffer, np.ndarray) or other.size == 1 or 1 in self._shape:
            raise NoKernel
        dense: Any = as_tensor(other)
        if dense.shape not in (self._shape, self._shape[1:], (1, self._shape[-1]), (self._shape[0], 1)):
            raise NoKernel
        self._prepare(dense, gains_on_cpu=True)
        matrix, dense = self.tocsr() if self.format == "coo" else self, np.broadcast_to(dense, self._shape)
        rows, columns = matrix._coordinates()
        factors = at_places(dense, rows, columns) if rows.size else zeros((0,), dense.dtype, dense)
        return self._sibling("coo")._of(copied(rows), copied(columns), matrix.data * factors, self._shape)

    @or_in_scipy
    def multiply(self, other: Any) -> Any:
        return self._scaled(other)

    @or_in_scipy
    def __mul__(self, other: Any) -> Any:
        is_product = isinstance(self, scipy.sparse.spmatrix) and not _is_scalar(other)
        return self._times(_as_dense(other)) if is_product else self._scaled(other)

    @or_in_scipy
    def __rmul__(self, other: Any) -> Any:
        is_product = isinstance(self, scipy.sparse.spmatrix) and not _is_scalar(other)
        return self.T._times(_as_dense(other).T).T if is_product else self._scaled(other)

    @or_in_scipy
    def __truediv__(self, other: Any) -> Any:
        if not _is_scalar(other):
            if type(other) not in (TensorBuffer, np.ndarray):
                raise NoKernel
            return self._scaled(np.divide(1, other))
        return (self.astype(FLOAT64, copy=False) if np.can_cast(self.dtype, FLOAT64) else self)._scaled(
            1 / other
        )

    def __imul__(self, other: Any) -> Any:
        if not (_is_scalar(other) or np.isscalar(other)):
            return NotImplemented
        self.data *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1.0 / other) if _is_scalar(other) or np.isscalar(other) else NotImplemented

    def _combined(self, other: Any, combine: Callable[[Any, Any], Any]) -> Any:
        """`combine(self, other)`, which adds or subtracts."""
        if (
            type(other) in (TensorBuffer, np.ndarray)
            and other.shape == self._shape
            and other.dtype != FLOAT16
        ):
            if not isinstance(self, scipy.sparse.sparray):  # the result is an `np.matrix`
                raise LeftToScipy
            self._prepare(as_tensor(other), work=other.size)
            return combine(self.toarray(), other)
        if not isinstance(other, Matrix) or other.shape != self._shape or not other._is_regular():
            raise NoKernel
        self._prepare(*other._arrays(), work=self.data.size + other.data.size)
        dtype, format = np.promote_types(self.dtype, other.dtype), "csc" if self.format == "csc" else "csr"
        if not (self.data.size and other.data.size) or (dtype.kind == "b" and combine is not operator.add):
            raise NoKernel
        a, b = self._canonical_in(format), other._canonical_in(format)
        addend = as_tensor(b.values, dtype)
        a = a._replace(values=as_tensor(a.values, dtype))
        b = b._replace(values=addend if combine is operator.add else -addend)
        return self._sibling(format)._of(added(a, b), is_canonical=True)

    @or_in_scipy
    def __add__(self, other: Any) -> Any:
        return self._combined(other, operator.add)

    @or_in_scipy
    def __sub__(self, other: Any) -> Any:
        return self._combined(other, operator.sub)

    @or_in_scipy
    def __rsub__(self, other: Any) -> Any:
        if scipy.sparse.issparse(other):
            raise NoKernel
        return self._combined(other, lambda mine, theirs: theirs - mine)

    def _require_usual_sum(self, axis: Any, dtype: Any, out: Any) -> None:
        """Only some versions of SciPy cast before adding, which shows in a dtype of a lower kind."""
        if out is not None or not (axis is None or (type(axis) is int and -2 <= axis < 2)):
            raise NoKernel
        is_plain = dtype is None or (
            np.dtype(dtype) in SUPPORTED and np.can_cast(self.dtype, dtype, "same_kind")
        )
        if not (is_plain and self._is_regular()):
            raise NoKernel

    @or_in_scipy
    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        self._require_usual_sum(axis, dtype, out)
        if axis is None:
            self._prepare(gains_on_cpu=True)
            if not is_tracked(self.data):  # as in SciPy, where it matters to integers that wrap
                self.sum_duplicates()
            return np.sum(self.data, dtype=dtype)
        matrix, wide = self if axis % 2 else self.T, np.zeros(0, self.dtype).sum().dtype
        if dtype is not None and np.dtype(dtype).kind in "fc":
            wide = np.promote_types(wide, dtype)
        if matrix.format == "csr":
            matrix._prepare(work=self.data.size + matrix.shape[0], gains_on_cpu=True)
            sums = run_sums(matrix.indptr, as_tensor(self.data, wide))
        else:
            sums = product(
                matrix._rows_for_product(), np.broadcast_to(zeros((), wide, self.data) + 1, matrix.shape[1])
            )
        sums = as_tensor(sums, dtype)
        if isinstance(self, scipy.sparse.sparray):
            return sums
        return self._ascontainer(sums.download().reshape((-1, 1) if axis % 2 else (1, -1)))

    @or_in_scipy
    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        self._require_usual_sum(axis, dtype, out)
        if 0 in self._shape or (dtype is not None and np.dtype(dtype).kind not in "fc"):
            raise NoKernel
        self._prepare(gains_on_cpu=True)
        matrix = self if self.dtype.kind in "fc" else self.astype(FLOAT64)
        count = math.prod(self._shape) if axis is None else self._shape[axis]
        shares = matrix.data * (1.0 / count)
        means = shares.sum() if axis is None else matrix._with_data(shares, copy=False).sum(axis)
        return means if dtype is None else means.astype(dtype, copy=False)

    @or_in_scipy
    def diagonal(self, k: Any = 0) -> Any:
        self._prepare()
        height, width = self._shape
        if type(k) is not int or not -height < k < width:
            raise NoKernel
        if self.format == "csc":
            return self.T.diagonal(-k)
        pointers, places = diagonal_runs(rows := self._in_rows(), k)
        return run_sums(pointers, picked(rows.values, places))

    @or_in_scipy
    def toarray(self, order: Any = None, out: Any = None) -> Any:
        if out is not None or order not in (None, "C", "F"):
            raise NoKernel
        self._prepare(work=math.prod(self._shape))
        if (order or ("F" if self.format == "csc" else "C")) == "F":
            return self.T.toarray("C").T
        dense = zeros((math.prod(self._shape),), self.dtype, self.data)
        rows, columns, values = self._distinct_entries()
        dense[flat_keys(rows, columns, self._shape)] = values
        return dense.reshape(self._shape)

    def todense(self, order: Any = None, out: Any = None) -> Any:
        dense = self.toarray(order, out)
        return dense if isinstance(self, scipy.sparse.sparray) else self._ascontainer(dense)

    def __iter__(self) -> Any:
        return map(_as_ours, self.download())


def _as_ours(row: Any) -> Any:
    return OURS[type(row)](row) if type(row) in OURS else row
