"""Where a factorisation runs: in a kernel, in LAPACK over the arrays' own memory, or as a fallback."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from gputensor.backends.base import Backend
from gputensor.backends.primitives.factorise import (
    BLOCKED,
    DECLINED,
    FAILED,
    MARKED,
    Job,
    by_lapack,
    factorise,
    has_stack_kernel,
    in_double,
)
from gputensor.core import profiling
from gputensor.core.dtypes import BOOL, FLOAT16, FLOAT64, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.fallback import fall_back
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.engine import evaluate, hosted, recording
from gputensor.engine import layout as layouts
from gputensor.engine.aliases import Shape
from gputensor.engine.route import route
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.tensor.buffer import TensorBuffer

#: The shape and the dtype of a result.
_Kind = tuple[Shape, DType]

_STATUS = np.dtype(np.int32)
# With more than this share of a stack marked, picking those matrices out saves less than it costs.
_MOST_MARKED = 0.5
_FAILURES = {
    **dict.fromkeys(("solve", "inv", "lu"), "Singular matrix"),
    "cholesky": "Matrix is not positive definite",
    **dict.fromkeys(
        ("qr", "qr_raw", "qr_beside"), "Incorrect argument found while performing QR factorization"
    ),
    **dict.fromkeys(("eigh", "eigh_upper"), "Eigenvalues did not converge"),
    "svd": "SVD did not converge",
}


def result_dtype(*operands: TensorBuffer) -> DType:
    """The dtype of a factorisation of these operands."""
    if any(each.dtype == FLOAT16 for each in operands):
        raise TypeError("array type float16 is unsupported in linalg")
    return np.result_type(*(each.dtype if each.dtype.kind in "fc" else FLOAT64 for each in operands))


def as_matrices(a: ArrayLike, square: bool = False) -> TensorBuffer:
    """An operand that must be a matrix, or a stack of them."""
    a = as_tensor(a)
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def as_factorable(a: ArrayLike, square: bool = False) -> TensorBuffer:
    """`as_matrices`, in the dtype of their factors."""
    a = as_matrices(a, square)
    return as_tensor(a, result_dtype(a))


def reaches_lapack(backend: Backend) -> bool:
    """Whether its arrays are in host memory, where LAPACK can work on them as they are."""
    return backend.works_in_place or backend.device.kind == "host"


def in_lapack(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function of ndarrays that is built on LAPACK. It is a fallback if they have to be copied out."""
    views = [each._view for each in hosted.arrays_in(args) if isinstance(each, TensorBuffer)]
    if recording.current() or not reaches_lapack(route(views)):
        return fall_back(name, function, args, {})
    return hosted.run(function, args, {})


def has_blocks(backend: Backend, precision: DType) -> bool:
    """Whether it factorises matrices of any size in kernels, in this precision."""
    return not reaches_lapack(backend) and (backend.has_float64 or precision != in_double(precision))


def as_one_stack(work: Work, view: View, own_axes: int = 2) -> View:
    """An operand in memory, with batch axes that can be merged into one."""
    view, split = work.computed(view), len(view.shape) - own_axes
    merged = layouts.reshaped(view.layout, (math.prod(view.shape[:split]), *view.shape[split:]))
    return work.contiguous(view) if merged is None else view


class _Declined(NoKernel):
    """The kernels have run, and the values that they met are for LAPACK to decide on."""


def _on_host(job: Job, wanted: Sequence[_Kind], *arrays: Any) -> list[Any]:
    results, status = [np.empty(*each) for each in wanted], np.zeros(1, _STATUS)
    by_lapack(job, arrays, [*results, np.empty(0, BOOL), status])
    if status[0]:
        raise LinAlgError(_FAILURES[job])
    return results


def _again_in_lapack(job: Job, operands: Sequence[TensorBuffer], wanted: Sequence[_Kind]) -> list[Any]:
    """LAPACK's results, or its error, for matrices that the kernels have declined.

    A profile shows it as a fallback. But it depends on the values, which a program cannot foresee, so
    `config.fallback` does not make it a warning or an error.
    """
    if not reaches_lapack(route([each._view for each in operands])):
        profiling.count_fallback(job.partition("_")[0])
    return hosted.run(partial(_on_host, job, wanted), tuple(operands), {})  # type: ignore[no-any-return]


def _mend(job: Job, operands: Sequence[View], results: Sequence[TensorBuffer], marks: NDArray[Any]) -> None:
    """Replace the results for the marked matrices with LAPACK's."""
    count = int(np.count_nonzero(marks))
    if count > _MOST_MARKED * marks.size:
        raise _Declined
    places = np.nonzero(marks)
    wanted = [((count, *each.shape[marks.ndim :]), each.dtype) for each in results]
    found = _again_in_lapack(job, [own(view)[places] for view in operands], wanted)
    for result, each in zip(results, found, strict=True):
        result[places] = each


def in_kernels(
    job: Job, operands: Sequence[View], *wanted: _Kind, precision: DType | None = None
) -> list[TensorBuffer]:
    """The results of the primitive `factorise`, which have these shapes and dtypes. None is tracked.

    By default it works in double precision, as NumPy does. It raises `NoKernel` if LAPACK must take a copy.
    """
    precision = in_double(operands[0].dtype) if precision is None else precision
    is_small = has_stack_kernel(job, operands[0].shape, precision)
    size = max(math.prod(shape) for shape, _ in wanted)
    with Work(*operands, size=size, dtype=precision if is_small else None) as work:
        if is_small or reaches_lapack(work.backend):
            operands = [work.computed(view) for view in operands]
        elif job in BLOCKED and has_blocks(work.backend, precision):
            operands = [as_one_stack(work, view) for view in operands]
        else:
            raise NoKernel
        views = [work.empty(*each) for each in wanted]
        marks, flag = work.empty(operands[0].shape[:-2], BOOL), work.empty((1,), _STATUS)
        work.backend.upload(flag, np.zeros(1, _STATUS))
        factorise(work.backend, job, operands, [*views, marks, flag], precision)
    results = [own(view) for view in views]
    if job not in _FAILURES and recording.current():
        return results  # a recorded block cannot wait, and a determinant has no error to wait for
    status = evaluate.read(flag)[0]
    if status & DECLINED:
        raise _Declined
    if status & FAILED and job in _FAILURES:
        raise LinAlgError(_FAILURES[job])
    if status & MARKED:
        _mend(job, operands, results, evaluate.read(marks))
    return results


def factorised(
    job: Job, operands: Sequence[View], *wanted: _Kind, precision: DType | None = None
) -> list[TensorBuffer]:
    """`in_kernels`, or else the same from LAPACK."""
    on_host = partial(_on_host, job, wanted)
    if not all(view.size for view in operands):
        return hosted.run(on_host, tuple(map(own, operands)), {})  # type: ignore[no-any-return]
    try:
        return in_kernels(job, operands, *wanted, precision=precision)
    except NoKernel as refusal:
        is_declined = isinstance(refusal, _Declined)
    # LAPACK runs outside that block, whose traceback holds the memory of the kernels' results.
    if is_declined:
        return _again_in_lapack(job, [own(view) for view in operands], wanted)
    return in_lapack(job.partition("_")[0], on_host, *map(own, operands))  # type: ignore[no-any-return]
