"""Where a factorisation runs: in a kernel, in LAPACK over the arrays' own memory, or as a fallback."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gputensor.backends.base import Backend
from gputensor.backends.primitives.factorise import (
    BLOCKED,
    CHECKED,
    DECLINED,
    Job,
    by_lapack,
    factorise,
    has_stack_kernel,
    in_double,
)
from gputensor.core.dtypes import FLOAT16, FLOAT64, DType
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

_STATUS = np.dtype(np.int32)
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


def in_kernels(
    job: Job, operands: Sequence[View], *wanted: tuple[Shape, DType], precision: DType | None = None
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
        results = [work.empty(*each) for each in wanted]
        if job in CHECKED:
            results.append(work.empty((1,), _STATUS))
            work.backend.upload(results[-1], np.zeros(1, _STATUS))
        factorise(work.backend, job, operands, results, precision)
    if status := job in CHECKED and evaluate.read(results.pop())[0]:
        raise NoKernel if status == DECLINED else LinAlgError(_FAILURES[job])
    return [own(view) for view in results]


def factorised(
    job: Job, operands: Sequence[View], *wanted: tuple[Shape, DType], precision: DType | None = None
) -> list[TensorBuffer]:
    """`in_kernels`, or else the same from LAPACK."""

    def on_host(*arrays: Any) -> list[Any]:
        results, status = [np.empty(*each) for each in wanted], np.zeros(1, _STATUS)
        by_lapack(job, arrays, [*results, status] if job in CHECKED else results)
        if status[0]:
            raise LinAlgError(_FAILURES[job])
        return results

    if not all(view.size for view in operands):
        return hosted.run(on_host, tuple(map(own, operands)), {})  # type: ignore[no-any-return]
    with suppress(NoKernel):
        return in_kernels(job, operands, *wanted, precision=precision)
    return in_lapack(job.partition("_")[0], on_host, *map(own, operands))  # type: ignore[no-any-return]
