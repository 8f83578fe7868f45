"""`svd`, `qr` and `lstsq` of a tall matrix, without sending it to the host.

Matrix products reduce all but its first n rows to n rows, in an orthonormal basis. LAPACK then factorises
those 2n rows. Householder's method cannot tell them from the whole matrix, so even the signs are NumPy's.
Like NumPy, this works in double precision whatever the input. Each function raises `NoKernel` for any other
matrix, which LAPACK then takes whole.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.core.dtypes import FLOAT64, DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, device_of
from gputensor.engine.hosted import lift
from gputensor.engine.matrix_sizes import TALL_ASPECT
from gputensor.engine.route import runs_on_host
from gputensor.functions.creation.destination import Destination
from gputensor.functions.linalg.factorising import result_dtype
from gputensor.functions.random.arrays import randn
from gputensor.tensor.buffer import TensorBuffer

# A basis is orthonormal to about this many ulp, once the Gram matrix that gave it has this condition number.
_MAX_CONDITION = 32
# A pass gains seven digits of independence, so three suffice for any matrix whose rounding errors are random.
_MAX_PASSES = 5
# Columns are divided by their largest value. Beyond this, or its reciprocal, LAPACK's own scaling is needed.
_MAX_SCALE = 1e290
_EPSILON = np.finfo(np.float64).eps


class _Reduced(NamedTuple):
    """A matrix of n columns: the top half of `rows`, above `columns @ mixing @` their bottom half."""

    rows: NDArray[Any]
    #: Its product with `mixing` has orthonormal columns.
    columns: Any
    mixing: NDArray[Any]

    def expand(self, factor: NDArray[Any], dtype: DType) -> Any:
        """The left factor of the whole matrix, given that of `rows`."""
        top, bottom = np.split(factor, 2)
        return np.concatenate([top, self.columns @ (self.mixing @ bottom)], dtype=dtype, casting="same_kind")


def _check_tall(columns: int, a: TensorBuffer, *others: TensorBuffer) -> None:
    if a.ndim != 2 or not a.size or len(a) < TALL_ASPECT * columns:
        raise NoKernel
    if runs_on_host([each._view for each in (a, *others)], dtype=FLOAT64):
        raise NoKernel


def _reduce(a: Any) -> _Reduced:
    """Orthonormalise by SVQB, repeated: Stathopoulos and Wu, "A block orthogonalization procedure with
    constant synchronization requirements" (2002).

    A pass only scales and rotates, so it is backward stable at any rank. Where columns depend on each other,
    it leaves rounding errors, which the next pass makes into the rest of the basis. A column that
    no longer adds anything, as when rows repeat, is replaced by a random one.
    """
    n, working = a.shape[1], np.result_type(a.dtype, FLOAT64)
    top, rest = np.asarray(a[:n].download(), working), as_tensor(a[n:], working)
    scales = as_tensor(np.max(abs(rest), axis=0)).download()
    is_moderate = (scales == 0) | ((scales > 1 / _MAX_SCALE) & (scales < _MAX_SCALE))
    if not (is_moderate.all() and np.isfinite(top).all()):
        raise NoKernel
    columns, weights = rest / np.where(scales, scales, 1), np.diag(scales).astype(working)
    for number in range(_MAX_PASSES):
        gram = (columns.T.conj() @ columns).download()
        shares = np.sqrt(gram.diagonal().real)[:, None] * abs(weights)  # of each column in each of `rest`'s
        if (empty := (shares <= _EPSILON * shares.max(axis=0)).all(axis=1)).any():  # any direction will do
            columns = np.where(empty, randn(*columns.shape, seed=number, device=device_of(a)), columns)
            weights[empty] = 0
            gram = np.array(columns.T.conj() @ columns)
        lengths = np.sqrt(gram.diagonal().real)
        values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
        roots = np.sqrt(np.maximum(values, _EPSILON * values[-1]))
        mixing = vectors / lengths[:, None] / roots
        weights = roots[:, None] * (vectors.T.conj() @ (lengths[:, None] * weights))
        if values[0] * _MAX_CONDITION > values[-1]:
            return _Reduced(np.concatenate([top, weights]), columns, mixing)
        columns = columns @ mixing
    raise NoKernel


def beside(a: TensorBuffer, small: NDArray[Any], dtype: DType) -> Any:
    """One of LAPACK's results, on the device of `a`."""
    return Destination(like=a).adopt(small.astype(dtype))


def svd(a: TensorBuffer, with_vectors: bool = True) -> list[Any]:
    """The reduced singular value decomposition of a tall or a wide matrix, or only its singular values."""
    is_wide, dtype = a.shape[0] < a.shape[1], a.dtype
    tall = a.T if is_wide else a
    _check_tall(tall.shape[1], tall)
    reduced = _reduce(tall)
    rows = reduced.rows.T if is_wide else reduced.rows
    if not with_vectors:
        return [beside(a, np.linalg.svdvals(rows), real_dtype(dtype))]
    u, s, vh = np.linalg.svd(rows, full_matrices=False)
    values = beside(a, s, real_dtype(dtype))
    if is_wide:
        return [beside(a, u, dtype), values, reduced.expand(vh.T, dtype).T.copy()]
    return [reduced.expand(u, dtype), values, beside(a, vh, dtype)]


def qr(a: TensorBuffer, with_q: bool = True) -> list[Any]:
    """The reduced QR factorisation of a tall matrix, or only its R."""
    _check_tall(a.shape[1], a)
    reduced = _reduce(a)
    q, r = np.linalg.qr(reduced.rows)
    return [*([reduced.expand(q, a.dtype)] if with_q else []), beside(a, r, a.dtype)]


def lstsq(a: TensorBuffer, b: TensorBuffer, rcond: float | None) -> Any:
    """The least-squares solution of a tall system, with its residuals, rank and singular values."""
    n, dtype = a.shape[1], result_dtype(a, b)
    _check_tall(n + b.size // len(b), a, b)
    both = as_tensor(np.column_stack([as_tensor(a, dtype), as_tensor(b, dtype)]))
    rows = _reduce(both).rows
    cutoff: Any = _EPSILON * len(a) if rcond is None else np.asarray(rcond)
    x, residuals, rank, values = np.linalg.lstsq(
        rows[:, :n], rows[:, n] if b.ndim == 1 else rows[:, n:], cutoff
    )
    real = real_dtype(dtype)
    rank = lift(rank, both._view.storage.home)
    return beside(both, x, dtype), beside(both, residuals, real), rank, beside(both, values, real)
