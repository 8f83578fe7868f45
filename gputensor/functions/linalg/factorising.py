"""Where a factorisation runs: in a kernel, in LAPACK over the arrays' own memory, or as a fallback."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gputensor.backends.base import Backend
from gputensor.backends.primitives.factorise import CHECKED, DECLINED, Job, by_lapack, factorise, has_kernel
from gputensor.core.dtypes import FLOAT16, FLOAT64, DType
from gputensor.dispatch.fallback import fall_back
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.engine import evaluate, hosted, recording
from gputensor.engine.aliases import Shape
from gputensor.engine.route import route
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.tensor.buffer import TensorBuffer

_STATUS = np.dtype(np.int32)
_FAILURES = {
    "solve": "Singular matrix",
    "inv": "Singular matrix",
    "cholesky": "Matrix is not positive definite",
    "qr": "Incorrect argument found while performing QR factorization",
    "eigh": "Eigenvalues did not converge",
    "eigh_upper": "Eigenvalues did not converge",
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


def factorised(job: Job, operands: Sequence[View], *wanted: tuple[Shape, DType]) -> list[TensorBuffer]:
    """The results of the primitive `factorise`, which have these shapes and dtypes. None is tracked."""

    def on_host(*arrays: Any) -> list[Any]:
        results, status = [np.empty(*each) for each in wanted], np.zeros(1, _STATUS)
        by_lapack(job, arrays, [*results, status] if job in CHECKED else results)
        if status[0]:
            raise LinAlgError(_FAILURES[job])
        return results

    if not all(view.size for view in operands):
        return hosted.run(on_host, tuple(map(own, operands)), {})  # type: ignore[no-any-return]
    results, is_for_kernel = [], has_kernel(job, operands[0].shape)
    size = max(math.prod(shape) for shape, _ in wanted)
    with Work(*operands, size=size, dtype=FLOAT64 if is_for_kernel else None) as work:
        if is_for_kernel or reaches_lapack(work.backend):
            results = [work.empty(*each) for each in wanted]
            if job in CHECKED:
                results.append(work.empty((1,), _STATUS))
                work.backend.upload(results[-1], np.zeros(1, _STATUS))
            factorise(work.backend, job, [work.computed(view) for view in operands], results)
    status = DECLINED if not results else evaluate.read(results.pop())[0] if job in CHECKED else 0
    if status == DECLINED:
        return in_lapack(job.removesuffix("_upper"), on_host, *map(own, operands))  # type: ignore[no-any-return]
    if status:
        raise LinAlgError(_FAILURES[job])
    return [own(view) for view in results]
